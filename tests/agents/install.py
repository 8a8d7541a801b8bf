"""Installs the pinned agents from npm, once for each pair of versions."""

import shutil
import subprocess
from pathlib import Path

CLAUDE_CODE_VERSION, CODEX_VERSION = "2.1.358", "0.177.4"
FOLDER = Path.home() / ".cache/farebox" / f"agents-{CLAUDE_CODE_VERSION}-{CODEX_VERSION}"
PROGRAMS = FOLDER / "node_modules/.bin"


def install():
    if (FOLDER / "installed").exists():
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    # Each depends only on its own binary, at the same exact version, so there is nothing more to lock.
    packages = [f"@anthropic-ai/claude-code@{CLAUDE_CODE_VERSION}", f"@openai/codex@{CODEX_VERSION}"]
    options = ["--prefix", FOLDER, "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund"]
    subprocess.run(["npm", "install", *options, *packages], check=True)
    # The one install script that is needed: it links the binary into place.
    subprocess.run(["node", FOLDER / "node_modules/@anthropic-ai/claude-code/install.cjs"], check=True)
    (FOLDER / "installed").touch()
