"""Fills a function's folder for `sam build`: `python -m functions.bundle GatewayFunction FOLDER`."""

import shutil
import subprocess
import sys
import tempfile
from modulefinder import ModuleFinder
from pathlib import Path
from typing import NamedTuple

from farebox.catalog import load_catalog
from farebox.errors import FareboxError, Invalid

PYTHON_VERSION = "3.14"

_ROOT = Path(__file__).resolve().parents[1]
_UV = Path(sys.executable).with_name("uv")
_MACHINES = ("aarch64", "x86_64")
_SOURCES = {"farebox": _ROOT / "shared", "functions": _ROOT}


class Bundle(NamedTuple):
    folder: str
    requirements: str
    aws_services: tuple[str, ...]  # botocore describes hundreds, which would be most of the bundle.


_BUNDLES = {
    "GatewayFunction": Bundle("gateway", "gateway", ("s3", "secretsmanager", "ssm")),
    "SettlementFunction": Bundle("settlement", "workers", ("events",)),
    "SweeperFunction": Bundle("sweeper", "workers", ("s3",)),
    "AdminFunction": Bundle("admin", "admin", ()),
}


def build(bundle: Bundle, target: Path) -> None:
    if bundle.folder in ("gateway", "admin"):
        load_catalog(_ROOT / "catalog.toml")  # A mistake in it should stop the build, not the deployed gateway.
        shutil.copy(_ROOT / "catalog.toml", target)
    if bundle.folder == "gateway":
        Path(shutil.copy(_ROOT / "functions/gateway/run.sh", target)).chmod(0o755)
    _install(_ROOT / f"requirements/{bundle.requirements}.txt", target)
    for service in (target / "botocore/data").iterdir():
        if service.is_dir() and service.name not in ("dynamodb", *bundle.aws_services):
            shutil.rmtree(service)

    for name, source in _modules_used(bundle.folder).items():
        copy = target / source.relative_to(_SOURCES[name.partition(".")[0]])
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)

    # Lambda's folder is read-only and zip files round times, so bytecode must be shipped, and not checked by time.
    # uv fetches this Python if the machine lacks it.
    python = (_UV, "run", "--quiet", "--no-project", "--python", PYTHON_VERSION, "python")
    _run(*python, "-m", "compileall", "-q", "-f", "-s", target, "--invalidation-mode", "unchecked-hash", target)
    for path in target.rglob("*"):  # Lambda reads them as another user, whatever the umask was here.
        path.chmod(0o755 if path.is_dir() or path.suffix == ".sh" else 0o644)


def _modules_used(folder: str) -> dict[str, Path]:
    """The function's own modules and all of ours that they can import, at the top of a file or inside a function."""
    finder = ModuleFinder([str(root) for root in _SOURCES.values()])
    for entry in (_ROOT / "functions" / folder).glob("*.py"):
        finder.import_hook(f"functions.{folder}.{entry.stem}".removesuffix(".__init__"))
    ours = {name: module for name, module in finder.modules.items() if name.partition(".")[0] in _SOURCES}
    return {name: Path(vars(module)["__file__"]) for name, module in ours.items()}


def _install(requirements: Path, target: Path) -> None:
    """For both architectures, since SAM tells make of neither, and `sam deploy` may choose after the build.

    A native module has its machine in its name, so the two sets lie side by side.
    """
    for machine in _MACHINES:
        with tempfile.TemporaryDirectory() as scratch:
            _run(
                *(_UV, "pip", "install", "--quiet", "--python", sys.executable, "--target", scratch),
                *("--python-version", PYTHON_VERSION, "--python-platform", f"{machine}-manylinux_2_28"),
                *("--only-binary", ":all:", "--require-hashes", "--requirements", requirements),
            )
            if clashes := [path.name for path in Path(scratch).rglob("*.so") if machine not in path.name]:
                raise Invalid(f"{clashes[0]} would have one name on both architectures")
            shutil.rmtree(Path(scratch, "bin"), ignore_errors=True)
            shutil.copytree(scratch, target, ignore=shutil.ignore_patterns(".lock"), dirs_exist_ok=True)


def _run(*command: str | Path) -> None:
    if status := subprocess.run(command).returncode:
        sys.exit(status)


if __name__ == "__main__":
    try:
        build(_BUNDLES[sys.argv[1]], Path(sys.argv[2]).resolve())
    except FareboxError as error:
        sys.exit(str(error))
