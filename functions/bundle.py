"""Fills a function's folder for `sam build`: `python -m functions.bundle GatewayFunction FOLDER`."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from farebox.catalog import load_catalog
from farebox.errors import FareboxError, Invalid

PYTHON_VERSION = "3.14"

_ROOT = Path(__file__).resolve().parents[1]
_UV = Path(sys.executable).with_name("uv")
_MACHINES = ("aarch64", "x86_64")
_NEVER_DEPLOYED = ("__main__.py", "cli", "client.py", "console", "local")


class Bundle(NamedTuple):
    folder: str
    requirements: str
    unused_modules: tuple[str, ...]
    aws_services: tuple[str, ...]  # botocore describes hundreds, which would be most of the bundle.


_BUNDLES = {
    "GatewayFunction": Bundle("gateway", "gateway", ("admin", "operations"), ("s3", "secretsmanager", "ssm")),
    "SettlementFunction": Bundle("settlement", "workers", ("admin", "gateway"), ("events",)),
    "SweeperFunction": Bundle("sweeper", "workers", ("admin", "gateway"), ("s3",)),
    "AdminFunction": Bundle("admin", "admin", ("gateway",), ()),
}


def build(bundle: Bundle, target: Path) -> None:
    if bundle.folder == "gateway":
        load_catalog(_ROOT / "catalog.toml")  # A mistake in it should stop the build, not the deployed gateway.
        shutil.copy(_ROOT / "catalog.toml", target)
        Path(shutil.copy(_ROOT / "functions/gateway/run.sh", target)).chmod(0o755)
    _install(_ROOT / f"requirements/{bundle.requirements}.txt", target)
    for service in (target / "botocore/data").iterdir():
        if service.is_dir() and service.name not in ("dynamodb", *bundle.aws_services):
            shutil.rmtree(service)

    _copy(_ROOT / "shared/farebox", target / "farebox", {*_NEVER_DEPLOYED, *bundle.unused_modules})
    other_folders = {other.folder for other in _BUNDLES.values()} - {bundle.folder}
    _copy(_ROOT / "functions", target / "functions", {"bundle.py", *other_folders})

    # Lambda's folder is read-only and zip files round times, so bytecode must be shipped, and not checked by time.
    # uv fetches this Python if the machine lacks it.
    python = (_UV, "run", "--quiet", "--no-project", "--python", PYTHON_VERSION, "python")
    _run(*python, "-m", "compileall", "-q", "-f", "-s", target, "--invalidation-mode", "unchecked-hash", target)
    for path in target.rglob("*"):  # Lambda reads them as another user, whatever the umask was here.
        path.chmod(0o755 if path.is_dir() or path.suffix == ".sh" else 0o644)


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
            _copy(Path(scratch), target, {"bin", ".lock"})


def _copy(source: Path, target: Path, left_out: set[str]) -> None:
    def ignored(folder: str, names: list[str]) -> set[str]:
        return {"__pycache__"} | (left_out if Path(folder) == source else set())

    shutil.copytree(source, target, ignore=ignored, dirs_exist_ok=True)


def _run(*command: str | Path) -> None:
    if status := subprocess.run(command).returncode:
        sys.exit(status)


if __name__ == "__main__":
    try:
        build(_BUNDLES[sys.argv[1]], Path(sys.argv[2]).resolve())
    except FareboxError as error:
        sys.exit(str(error))
