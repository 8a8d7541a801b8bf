"""The files that `farebox dev` keeps beside its tables."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec

from farebox.errors import Invalid
from farebox.operations.catalog.toml_text import document_text


class _Admin(msgspec.Struct):
    token: Annotated[str, msgspec.Meta(pattern=r"^[!-~]{16,}\Z")]
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)]


class StateFolder:
    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self.log_file = self._path / "gateway.log"
        if not path.is_dir():
            try:
                path.mkdir(mode=0o700, parents=True)
            except OSError as error:
                raise Invalid(f"cannot make the folder {path}: {error.strerror}; choose another --state") from None
            self._write(".gitignore", "*\n")  # it holds a key

    def read_key(self) -> str | None:
        path = self._path / "demo.key"
        return path.read_text().strip() if path.exists() else None

    def write_key(self, secret: str) -> None:
        self._write("demo.key", secret)

    def read_admin(self) -> tuple[str, int] | None:
        """The admin API's token and port at the last start."""
        path = self._path / "admin.json"
        try:
            kept = msgspec.json.decode(path.read_bytes(), type=_Admin)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise Invalid(f"{path}: {error}; delete the file to get a new admin token") from None
        return kept.token, kept.port

    def write_admin(self, token: str, port: int) -> None:
        self._write("admin.json", json.dumps({"token": token, "port": port}) + "\n")

    def write_catalog(self, entries: dict[str, Any]) -> Path:
        """The catalog as served, demo models included, for other processes."""
        return self._write("dev-catalog.toml", document_text(entries))

    @contextmanager
    def advertising(self, facts: dict[str, Any], name: str = "dev.json") -> Iterator[None]:
        """Keep a file by which others find a running `dev`. `--local` reads dev.json."""
        path = self._write(name, json.dumps(facts) + "\n")
        try:
            yield
        finally:
            path.unlink(missing_ok=True)

    def _write(self, name: str, text: str) -> Path:
        """Whole or not at all, and for the owner alone."""
        draft = self._path / f"{name}.part"
        with open(draft, "w", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(text)
        return draft.replace(self._path / name)
