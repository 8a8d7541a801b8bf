"""Installs the peers from their pinned lists, once for each version of a list."""

import shutil
from pathlib import Path

from tests.support.installs import installed, python_programs
from tests.support.processes import run

PINS = Path(__file__).parent / "peers"


def litellm() -> Path:
    return python_programs("litellm", PINS / "litellm.txt") / "litellm"


def portkey() -> Path:
    def install(home: Path) -> None:
        for name in ("package.json", "package-lock.json"):
            shutil.copy(PINS / name, home)
        run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=home)

    return installed("portkey", (PINS / "package-lock.json").read_text(), install) / "node_modules/@portkey-ai/gateway"
