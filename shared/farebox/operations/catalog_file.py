"""Changing a catalog file while leaving the rest of it byte for byte."""

import datetime
import json
import os
import re
import shutil
from decimal import Decimal
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from farebox.catalog import Catalog
from farebox.catalog.load import parse_catalog, read_text
from farebox.errors import Conflict, Invalid


class CatalogFile:
    """Edits gather here; `save` writes them all or none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = self._saved_text = self._read()
        self._values: dict[tuple[str, ...], Any] = {}
        first_ending = re.search(r"\r\n|\r|\n", self.text)
        self._newline = first_ending[0] if first_ending else "\n"

    def catalog(self) -> Catalog:
        return parse_catalog(self.text, self.path)

    def append(self, keys: tuple[str, ...], table: dict[str, Any], comments: list[str] | None = None) -> None:
        lines = [f"[{'.'.join(map(_key, keys))}]", *(f"{_key(key)} = {_value(value)}" for key, value in table.items())]
        lines[1:1] = [f"# {comment}" for comment in comments or ()]
        if self.text and not self.text.endswith(("\n", "\r")):
            self.text += self._newline
        if self.text and not self.text.endswith(self._newline * 2):
            self.text += self._newline
        self.text += "".join(line + self._newline for line in lines)

    def set_values(self, values: dict[tuple[str, ...], Any]) -> None:
        """Each key is a path from the top of the file. None removes the value."""
        self._values |= values

    def _apply_values(self) -> None:
        """Once for all of them, since tomlkit is slow to read a large file."""
        body = self.text.removeprefix("\ufeff")
        mark = self.text.removesuffix(body)
        is_uniform = body.replace(self._newline, "\n").replace("\n", self._newline) == body
        newline = self._newline if is_uniform else "\n"
        body = body.replace(newline, "\n")
        try:
            document = tomlkit.parse(body)
            if document.as_string() != body:
                raise TOMLKitError
            for (*parents, key), value in self._values.items():
                table: Any = document
                for parent in parents:
                    if parent not in table:
                        table[parent] = tomlkit.inline_table()
                    table = table[parent]
                if value is None:
                    table.pop(key, None)
                else:
                    table[key] = tomlkit.value(_value(value))
        except TOMLKitError:
            raise Invalid(f"{self.path} cannot be edited without disturbing its layout; change it by hand") from None
        self.text = mark + document.as_string().replace("\n", newline)

    def save(self) -> bool:
        """Whether there was anything to write."""
        if self._values:
            self._apply_values()
        if self.text == self._saved_text:
            return False
        self.catalog()
        if self._read() != self._saved_text:
            raise Conflict(f"{self.path} changed while this command ran, so nothing was written; run it again")
        target = self.path.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            if target.exists() and not os.access(target, os.W_OK):
                raise Invalid(f"cannot write the catalog {self.path}: it is read-only")
            with draft.open("wb") as file:
                file.write(self.text.encode())
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise Invalid(f"cannot write the catalog {self.path}: {error.strerror}") from None
        return True

    def _read(self) -> str:
        return read_text(self.path) if self.path.exists() else ""


def _key(key: str) -> str:
    return tomlkit.key(key).as_string()


def _value(value: Any) -> str:
    """tomlkit would pass a Decimal through a float."""
    match value:
        case bool() | str():
            return json.dumps(value, ensure_ascii=False)
        case int():
            return f"{value:_}"
        case Decimal():
            return f"{value:f}"
        case datetime.date():
            return value.isoformat()
        case dict():
            return f"{{ {', '.join(f'{_key(key)} = {_value(item)}' for key, item in value.items())} }}"
    return f"[{', '.join(map(_value, value))}]"
