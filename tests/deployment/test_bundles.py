"""What `sam build` puts in each function's folder."""

import re
import subprocess

import pytest

from tests.deployment.deployed import FUNCTIONS
from tests.deployment.tools import programs
from tests.support.processes import ROOT, run


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_module_has_bytecode_that_the_runtime_takes_unchecked(built, stack, function):
    tag = "cpython-" + stack[function]["Runtime"].removeprefix("python").replace(".", "")
    script = "import importlib.util as util; print(util.MAGIC_NUMBER.hex())"
    head = bytes.fromhex(run(programs("lambda-runtime") / "python", "-c", script)) + b"\1\0\0\0"
    sources = list((built / function).rglob("*.py"))
    assert sources
    for source in sources:
        assert (source.parent / f"__pycache__/{source.stem}.{tag}.pyc").read_bytes().startswith(head)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_native_module_is_there_for_both_architectures(built, function):
    modules = [str(path) for path in (built / function).rglob("*.so")]
    arm = {path.replace("aarch64", "x86_64") for path in modules if "aarch64" in path}
    assert arm
    assert arm == {path for path in modules if "aarch64" not in path}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_bundle_leaves_out_the_tools(built, function):
    for name in ("moto", "typer", "rich", "genai_prices", "farebox/local", "farebox/cli", "botocore/data/ec2"):
        assert not (built / function / name).exists()
    users = {"admin": {"Admin"}, "gateway": {"Gateway"}, "providers": {"Gateway"}, "workers": {"Settlement", "Sweeper"}}
    users["operations/catalog"] = {"Admin"}  # It checks model patterns against the published catalog.
    for package, functions in (
        users | {"console": (), "operations/doctor": (), "operations/catalog/add.py": ()}
    ).items():
        assert (built / function / "farebox" / package).exists() == (function.removesuffix("Function") in functions)


def test_the_gateway_has_the_catalog_where_the_template_says(built, stack):
    name = stack["GatewayFunction"]["Environment"]["Variables"]["FAREBOX_CATALOG"]
    assert (built / "GatewayFunction" / name).read_bytes() == (ROOT / "catalog.toml").read_bytes()


@pytest.mark.parametrize(
    "module", ["gateway.streaming", "gateway.buffered", "settlement.app", "sweeper.app", "admin.app"]
)
def test_a_function_without_its_settings_does_not_start(built, module):
    command = [programs("lambda-runtime") / "python", "-m", f"functions.{module}"]
    folder = built / f"{module.partition('.')[0].title()}Function"
    done = subprocess.run(command, cwd=folder, env={"FAREBOX_STACK": "a"}, capture_output=True, text=True)
    assert done.returncode != 0
    assert "lacks FAREBOX_LEDGER_TABLE, FAREBOX_STATE_TABLE" in done.stderr


@pytest.mark.parametrize("group", ["gateway", "workers", "admin"])
def test_a_bundle_pins_the_versions_that_the_tests_run_on(group):
    def pins(name):
        return set(re.findall(r"^\S+==\S+", (ROOT / f"requirements/{name}.txt").read_text(), re.MULTILINE))

    assert pins(group) <= pins("dev")
