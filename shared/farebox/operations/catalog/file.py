"""Changing a catalog file while leaving the rest of it byte for byte."""

import os
import re
import shutil
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from farebox.catalog import Catalog
from farebox.catalog.lines import model_headers
from farebox.catalog.load import parse_catalog, read_text
from farebox.catalog.schema import Place
from farebox.errors import Conflict, Invalid
from farebox.operations.catalog.toml_text import assignments, header, value_text

Values = dict[tuple[str, ...], Any]


class CatalogFile:
    """Edits gather here; `save` writes them all or none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = self._saved_text = self._read()
        self._values: Values = {}
        first_ending = re.search(r"\r\n|\r|\n", self.text)
        self._newline = first_ending[0] if first_ending else "\n"

    def catalog(self) -> Catalog:
        return parse_catalog(self.text, self.path)

    def append(self, keys: tuple[str, ...], table: dict[str, Any], comments: list[str] | None = None) -> None:
        lines = [header(keys), *(f"# {comment}" for comment in comments or ()), *assignments(table)]
        if self.text and not self.text.endswith(("\n", "\r")):
            self.text += self._newline
        if self.text and not self.text.endswith(self._newline * 2):
            self.text += self._newline
        self.text += "".join(line + self._newline for line in lines)

    def set_values(self, values: Values) -> None:
        """Each key is a path from the top of the file. None removes the value."""
        self._values |= values

    def _apply_values(self) -> None:
        """tomlkit sees only the models that change, since it takes seconds to read a large file."""
        body = self.text.removeprefix("\ufeff")
        mark = self.text.removesuffix(body)
        is_uniform = body.replace(self._newline, "\n").replace("\n", self._newline) == body
        newline = self._newline if is_uniform else "\n"
        body = body.replace(newline, "\n")
        pieces: list[str] = []
        done = 0
        try:
            for start, end, values in _stretches(body, self._values):
                pieces += body[done:start], _edited(body[start:end], values)
                done = end
        except TOMLKitError:
            raise Invalid(f"{self.path} cannot be edited without disturbing its layout; change it by hand") from None
        self.text = mark + "".join([*pieces, body[done:]]).replace("\n", newline)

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


def _stretches(text: str, values: Values) -> list[tuple[int, int, Values]]:
    """Parts of the text that do not overlap, in order, each with the values of the models that it holds whole."""
    by_model: dict[Place, Values] = defaultdict(dict)
    for path, value in values.items():
        by_model[path[:2]][path] = value
    headers = model_headers(text)
    if not by_model.keys() <= {keys for _, keys in headers}:  # An inline model has no header to find it by.
        return [(0, len(text), values)]
    spans: dict[Place, tuple[int, int]] = {}
    for (start, keys), (end, _) in pairwise([*headers, (len(text), ())]):
        if (model := keys[:2]) in by_model:
            spans[model] = spans.get(model, (start,))[0], end
    stretches: list[tuple[int, int, Values]] = []
    for model, (start, end) in spans.items():
        if stretches and start < stretches[-1][1]:
            start, earlier_end, earlier_values = stretches.pop()
            end, by_model[model] = max(end, earlier_end), earlier_values | by_model[model]
        stretches.append((start, end, by_model[model]))
    return stretches


def _edited(text: str, values: Values) -> str:
    document = tomlkit.parse(text)
    if document.as_string() != text:
        raise TOMLKitError
    for (*parents, key), value in values.items():
        table: Any = document
        for parent in parents:
            if parent not in table:
                table[parent] = tomlkit.inline_table()
            table = table[parent]
        if value is None:
            table.pop(key, None)
        else:
            table[key] = tomlkit.value(value_text(value))
    return document.as_string()
