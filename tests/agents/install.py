"""Installs the clients from the lists in `pins`.

To move a pin, edit `package.json` or `python.in`, and in that folder run one of:

    npm install --package-lock-only --omit-lockfile-registry-resolved
    uv pip compile --generate-hashes --no-header --no-annotate --universal --python-version 3.11 python.in -o python.txt
"""

import shutil
from pathlib import Path

from tests.support.installs import installed, python_programs
from tests.support.processes import run

PINS = Path(__file__).parent / "pins"


def node_modules():
    def install(folder):
        for name in ("package.json", "package-lock.json"):
            shutil.copy(PINS / name, folder)
        run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=folder)
        # The one install script that is needed: it links the binary into place.
        run("node", folder / "node_modules/@anthropic-ai/claude-code/install.cjs")

    return installed("node-clients", (PINS / "package-lock.json").read_text(), install) / "node_modules"


def program_folders():
    """Those of `claude`, `codex`, a `python` that has the frameworks, and `node`."""
    frameworks = python_programs("python-clients", PINS / "python.txt")
    return [node_modules() / ".bin", frameworks, Path(shutil.which("node")).parent]
