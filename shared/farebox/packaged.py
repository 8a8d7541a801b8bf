"""The project's top-level files, wherever the package is installed."""

from pathlib import Path


def packaged_file(name: str) -> Path:
    """`template.yaml` or `catalog.toml`: a wheel's own copy, or the live file of a checkout."""
    package = Path(__file__).resolve().parent
    in_wheel = package / "local" / name
    return in_wheel if in_wheel.exists() else package.parents[1] / name
