"""Installs the peers from their pinned lists, once for each version of a list."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

PINS = Path(__file__).parent / "peers"
CACHE = Path.home() / ".cache" / "farebox"


def litellm() -> Path:
    def install(home: Path) -> None:
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, home], check=True)
        # Without bytecode, LiteLLM's first start would be timed compiling itself.
        options = ["--python", str(home), "--require-hashes", "--compile-bytecode"]
        subprocess.run([*uv, "pip", "sync", *options, PINS / "litellm.txt"], check=True)

    return _installed("litellm", "litellm.txt", install) / "bin" / "litellm"


def portkey() -> Path:
    def install(home: Path) -> None:
        for name in ("package.json", "package-lock.json"):
            shutil.copy(PINS / name, home)
        subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=home, check=True)

    return _installed("portkey", "package-lock.json", install) / "node_modules/@portkey-ai/gateway"


def _installed(name: str, pins: str, install: Callable[[Path], None]) -> Path:
    home = CACHE / f"{name}-{hashlib.sha256((PINS / pins).read_bytes()).hexdigest()[:12]}"
    if not (home / "installed").exists():
        print(f"Installing {name} in {home}", file=sys.stderr)
        home.mkdir(parents=True, exist_ok=True)
        install(home)
        (home / "installed").touch()
    return home
