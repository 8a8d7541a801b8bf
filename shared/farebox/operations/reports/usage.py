"""Who spent what, grouped as an operator asks."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import cast, get_args

from farebox.errors import Invalid
from farebox.ledger.changes import read_purse
from farebox.ledger.store import Store
from farebox.ledger.usage.reports import Dimension, usage_report, usage_totals
from farebox.ledger.usage.rollups import Totals
from farebox.operations import Json
from farebox.operations.checks import quoted

GROUPINGS: tuple[str, ...] = get_args(Dimension)

# Two accounts may each have one of the same name, and they must never share a row.
_WITHIN_AN_ACCOUNT = {"resource", "key"}


@dataclass(frozen=True)
class Usage:
    """Of one account or all, read once so that it can be grouped in several ways."""

    account: str | None
    totals: Totals

    def by(self, *names: str) -> Json:
        """`by`, `rows` in order of their names, and `total`."""
        if self.account is None and "account" not in names and _WITHIN_AN_ACCOUNT.intersection(names):
            names = ("account", *names)
        return usage_report(self.totals, cast(Sequence[Dimension], names))


def parse_groupings(texts: Sequence[str]) -> list[str]:
    names = [name.strip().lower() for text in texts for name in text.split(",")]
    for name in names:
        if name not in GROUPINGS:
            raise Invalid(f"{quoted(name)}: `by` is one or more of {', '.join(GROUPINGS)}")
    return list(dict.fromkeys(names))


async def read_usage(
    store: Store, account: str | None, since: date | None, until: date | None, resource: str | None = None
) -> Usage:
    """Both days are UTC and included. With none given, it runs from the opening of the account to today."""
    if resource is not None:
        if account is None:
            raise Invalid("a resource's usage needs the account that it belongs to")
        await read_purse(store, account, resource)
    return Usage(account, await usage_totals(store, account, resource, since, until))
