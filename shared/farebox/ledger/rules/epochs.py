"""Which cached callers a change makes stale.

An account's epoch counts the changes to its keys and terms. Its purse also has a short mark for what each of the
latest of them touched, so that a caller who is a few changes behind, but was touched by none, still holds first time.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from zlib import crc32

from farebox.dynamo.expressions import Update
from farebox.dynamo.protocol import Item

_MARK_LENGTH = 4
_MARKS_KEPT = 16


def mark_of(kind: str, name: str | None) -> str:
    """Two things may share a mark, which costs one of them a needless read."""
    return f"{crc32(f'{kind} {name}'.encode()):08x}"[:_MARK_LENGTH]


class Touched(NamedTuple):
    """The marks of the changes that took the epoch from `first` to `last`. They say nothing of any other."""

    marks: str = ""
    first: int = 0
    last: int = -1

    def spares(self, marks: Iterable[str], since: int, epoch: int) -> bool:
        is_covered = self.first <= since <= epoch == self.last
        return since == epoch or (is_covered and not any(mark in self.marks for mark in marks))

    @staticmethod
    def from_item(item: Item) -> "Touched":
        if "touched" not in item:
            return Touched()
        return Touched(str(item["touched"]), int(item["touched_from"]), int(item["touched_to"]))


def add_epoch(update: Update, epoch: int, touched: Touched, new_marks: Sequence[str]) -> None:
    """One step for each mark."""
    if not new_marks:
        return
    marks = ((touched.marks if touched.last == epoch else "") + "".join(new_marks))[-_MARKS_KEPT * _MARK_LENGTH :]
    update.increase("epoch", len(new_marks))
    update.set("touched", marks)
    update.set("touched_from", epoch + len(new_marks) - len(marks) // _MARK_LENGTH)
    update.set("touched_to", epoch + len(new_marks))


def require_spared(update: Update, marks: Iterable[str], since: int) -> None:
    """`Touched.spares`, as a condition."""
    known = update.value(since)
    untouched = "".join(f" AND NOT contains(touched, {update.value(mark)})" for mark in marks)
    is_covered = f"touched_from <= {known} AND epoch > {known} AND epoch = touched_to"
    update.conditions.append(f"(epoch = {known} OR {is_covered}{untouched})")
