"""Who spent what, grouped as an operator asks."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from farebox.errors import Invalid
from farebox.ledger.changes import read_purse
from farebox.ledger.store import Store
from farebox.ledger.usage.reports import DIMENSIONS, TAG, parse_dimensions, usage_report, usage_totals
from farebox.ledger.usage.rows import Totals
from farebox.operations import Json

# Whatever zone an account's limits follow, a charge is counted in the UTC day on which its request ended.
TIMEZONE = "UTC"

# Under any other name, such as a resource's or a tag's value, two accounts' usage must never share a row.
_COMMON_TO_ACCOUNTS = {"day", "model", "provider"}


@dataclass(frozen=True)
class Usage:
    """Of one account or all, read once so that it can be grouped in several ways."""

    account: str | None
    totals: Totals

    def by(self, *names: str) -> Json:
        """The rows are in order of their names. Usage with no such tag, or no team, has None and comes last."""
        if self.account is None and "account" not in names and not _COMMON_TO_ACCOUNTS.issuperset(names):
            names = ("account", *names)
        return usage_report(self.totals, names) | {"timezone": TIMEZONE}


def groupings() -> list[str]:
    """What usage can be grouped by. A tag's name follows the last."""
    return [*DIMENSIONS, TAG]


def parse_groupings(texts: Sequence[str]) -> list[str]:
    try:
        return parse_dimensions(",".join(texts))
    except Invalid as error:
        raise Invalid(f"`by`: {error}") from None


async def read_usage(
    store: Store,
    account: str | None,
    since: date | None,
    until: date | None,
    resource: str | None = None,
    *,
    by: Sequence[str] = (),
) -> Usage:
    """Both days are included, and None is no bound. The result can be grouped by a tag only if `by` has one."""
    if resource is not None:
        if account is None:
            raise Invalid("a resource's usage needs the account that it belongs to")
        await read_purse(store, account, resource)
    return Usage(account, await usage_totals(store, account, resource, since, until, by))
