"""Whatever the code imports is declared by name, and does not just happen to come with something else."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

from functions import bundle
from tests.support.processes import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DISTRIBUTIONS = packages_distributions() | {"backports": ["backports.zstd"]}
OURS = {"farebox", "functions", "tests", "benchmarks", "examples"}
STANDARD = sys.stdlib_module_names | {"compression"}  # Since Python 3.14.


def name_of(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def group(name):
    entries = PROJECT["dependency-groups"][name]
    return {
        each for entry in entries for each in ([entry] if isinstance(entry, str) else group(entry["include-group"]))
    }


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def undeclared(paths, requirements):
    declared = set(map(name_of, requirements))
    found = {(module.partition(".")[0], path) for path in paths for module in imports(path)}
    assert found
    return sorted(
        f"{path.relative_to(ROOT)}: {package}"
        for package, path in found
        if package not in OURS | STANDARD and not declared & set(map(name_of, DISTRIBUTIONS.get(package, ())))
    )


def test_the_package_declares_what_it_imports():
    assert undeclared((ROOT / "shared").rglob("*.py"), PROJECT["project"]["dependencies"]) == []


def test_the_tests_and_benchmarks_declare_what_they_import():
    paths = [path for folder in ("tests", "benchmarks") for path in (ROOT / folder).rglob("*.py")]
    # These run in environments of their own.
    paths = [path for path in paths if not path.name.startswith("inside_") and path.parent.name != "real_model"]
    assert undeclared(paths, {*PROJECT["project"]["dependencies"], *group("dev")}) == []


@pytest.mark.parametrize("function", bundle._BUNDLES.values(), ids=lambda function: function.folder)
def test_a_bundle_declares_and_pins_what_its_function_imports(function):
    requirements = group(function.requirements)
    assert undeclared(bundle._modules_used(function.folder).values(), requirements) == []
    pins = re.findall(r"^([\w.-]+)==", (ROOT / f"requirements/{function.requirements}.txt").read_text(), re.M)
    assert {name_of(requirement) for requirement in requirements if ";" not in requirement} <= set(map(name_of, pins))
