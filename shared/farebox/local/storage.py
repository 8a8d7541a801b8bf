"""The local tables' items and stream records, in SQLite.

A request's writes are staged, then committed together with their stream records, or dropped. So a transaction is
atomic, a refused write leaves no trace, and no crash can part an item from its record.
"""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from farebox.errors import Conflict, Invalid

Key = tuple[str, str]
Image = str  # an item, in DynamoDB's JSON

_HANDLED_RECORDS_KEPT = 1000  # for readers of the Streams API

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS items (source TEXT, hash TEXT, range TEXT, image TEXT, PRIMARY KEY (source, hash, range));
CREATE TABLE IF NOT EXISTS records (
    number INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT, at INTEGER, old TEXT, new TEXT, status TEXT
);
CREATE INDEX IF NOT EXISTS records_by_status ON records (status, source, number);
UPDATE records SET status = 'pending' WHERE status = 'failed';
"""


class Change(NamedTuple):
    number: int
    at: int
    old: Image | None
    new: Image | None


class Storage:
    """Kept in the folder `state`, which one process may use at a time, or else in memory."""

    def __init__(self, state: Path | None) -> None:
        self.changed = threading.Event()
        self._lock = threading.RLock()
        self._staged: dict[tuple[str, Key], Image | None] = {}
        path = state / "tables.sqlite" if state else ":memory:"
        self._database = sqlite3.connect(path, timeout=0, check_same_thread=False)
        try:
            self._database.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            self._database.close()
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise Conflict(f"another `farebox dev` is using {state}: stop it, or choose another --state") from None
            raise Invalid(f"cannot read {path}: {error}; choose another --state") from None

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def clear(self) -> None:
        """Remove every item, with no stream record."""
        with self._lock, self._database as database:
            database.execute("DELETE FROM items")

    @contextmanager
    def request(self) -> Iterator[None]:
        """Commit what the block stages, unless it raises."""
        with self._lock:
            try:
                yield
                if self._staged:
                    self._commit()
            finally:
                self._staged.clear()

    def stage(self, table: str, key: Key, image: Image | None) -> None:
        self._staged[table, key] = image

    def get(self, table: str, key: Key) -> Image | None:
        return self._staged[table, key] if (table, key) in self._staged else self._committed(table, key)

    def select(self, table: str, conditions: Sequence[str], values: Sequence[str], forward: bool) -> Iterator[Image]:
        """Items in key order, read lazily. `conditions` are SQL on the columns `hash` and `range`."""
        where = " AND ".join(["source = ?", *conditions])
        order = "hash, range" if forward else "hash DESC, range DESC"
        rows = self._database.execute(f"SELECT image FROM items WHERE {where} ORDER BY {order}", (table, *values))
        return (image for (image,) in rows)

    def index(self, attribute: str) -> None:
        """Make `having` cost no more than what it finds."""
        self._database.execute(
            f'CREATE INDEX IF NOT EXISTS "has_{attribute}" ON items (source) WHERE {_has(attribute)}'
        )

    def having(self, table: str, attribute: str) -> list[Image]:
        query = f'SELECT image FROM items INDEXED BY "has_{attribute}" WHERE source = ? AND {_has(attribute)}'
        return [image for (image,) in self._rows(query, table)]

    def count(self, table: str) -> int:
        return int(self._rows("SELECT count(*) FROM items WHERE source = ?", table)[0][0])

    def last_number(self) -> int:
        return int(self._rows("SELECT coalesce(max(number), 0) FROM records")[0][0])

    def changes_from(self, table: str, number: int, limit: int) -> list[Change]:
        return self._changes("source = ? AND number >= ?", table, number, limit)

    def pending_changes(self, table: str, limit: int) -> list[Change]:
        return self._changes("source = ? AND status = ?", table, "pending", limit)

    def mark(self, table: str, through_number: int, status: Literal["handled", "failed"]) -> None:
        """Take records off the pending list. Those that failed return to it at the next start."""
        with self._lock, self._database as database:
            database.execute(
                "UPDATE records SET status = ? WHERE status = 'pending' AND source = ? AND number <= ?",
                (status, table, through_number),
            )
            database.execute(
                "DELETE FROM records WHERE status = 'handled' AND source = ? AND number <= ?",
                (table, through_number - _HANDLED_RECORDS_KEPT),
            )

    def _changes(self, where: str, *values: str | int) -> list[Change]:
        query = f"SELECT number, at, old, new FROM records WHERE {where} ORDER BY number LIMIT ?"
        return [Change(*row) for row in self._rows(query, *values)]

    def _committed(self, table: str, key: Key) -> Image | None:
        rows = self._rows("SELECT image FROM items WHERE source = ? AND hash = ? AND range = ?", table, *key)
        return rows[0][0] if rows else None

    def _rows(self, query: str, *values: str | int) -> list[Any]:
        with self._lock:
            return self._database.execute(query, values).fetchall()

    def _commit(self) -> None:
        with self._database as database:
            for (table, key), new in self._staged.items():
                old = self._committed(table, key)
                if old == new:  # DynamoDB streams nothing for a write that changes nothing
                    continue
                if new is None:
                    database.execute("DELETE FROM items WHERE source = ? AND hash = ? AND range = ?", (table, *key))
                else:
                    database.execute("REPLACE INTO items VALUES (?, ?, ?, ?)", (table, *key, new))
                database.execute(
                    "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, 'pending')", (table, int(time.time()), old, new)
                )
        self.changed.set()


def _has(attribute: str) -> str:
    return f"json_type(image, '$.{json.dumps(attribute)}') IS NOT NULL"
