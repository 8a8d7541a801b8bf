"""The project's top-level files, wherever the package is installed."""

from pathlib import Path


def packaged_file(name: str) -> Path:
    """`template.yaml` or `catalog.toml`: a wheel's own copy, or the live file of a checkout."""
    here = Path(__file__).resolve().parent
    return here / name if (here / name).exists() else here.parents[2] / name
