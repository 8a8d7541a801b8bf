"""The catalog that a gateway was started with."""

import os
from pathlib import Path

from farebox.catalog import Catalog
from farebox.catalog.halves import check_is_whole
from farebox.catalog.load import parse_catalog, read_text


class OwnCatalog:
    """With `text`, `path` is only its name."""

    def __init__(self, path: Path | str, *, text: str | None = None, is_watched: bool = False) -> None:
        self.path = path
        self.is_watched = is_watched
        self._seen = self._settled = self._stamp()
        self.text = read_text(path) if text is None else text
        self.catalog = self.parse(self.text, path)

    def parse(self, text: str, name: Path | str, version: str | None = None) -> Catalog:
        """Published catalogs come through here too, so that `dev` can add its demo models to all."""
        return parse_catalog(text, name, version)

    def has_changed(self) -> bool:
        """True once for each change, when the file is as it was at the last look: a save in progress may finish."""
        before, self._seen = self._seen, self._stamp()
        if self._seen != before or self._seen == self._settled:
            return False
        self._settled = self._seen
        return True

    def reload(self) -> None:
        """Raises, and keeps the last good catalog, if the file is not a good one."""
        text = read_text(self.path)
        if text != self.text and self._stamp() == self._settled:
            catalog = self.parse(text, self.path)
            check_is_whole(text, catalog, self.text, self.path)
            self.text, self.catalog = text, catalog

    def _stamp(self) -> tuple[int, ...]:
        try:
            status = os.stat(self.path)
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
