"""What a usage row is, and where State keeps it.

An account's rows share one partition, in order of month, resource and day, so that one query reads any span of them.
A tagged charge is in two rows: one there, which says only that it was tagged, and one with its tags in a second
partition. So however many values its tags have, they add nothing to a report that does not ask for them.
"""

from collections import Counter
from collections.abc import Iterator
from hashlib import blake2s
from typing import NamedTuple

import msgspec

from farebox.dynamo.protocol import Item
from farebox.ledger.rules.events import Charge
from farebox.ledger.usage.tags import tags_text
from farebox.money import to_nanos
from farebox.pricing.bill import MILLION
from farebox.pricing.rates import INPUT_KINDS

ROW_PREFIX = "usage#"
SOME_TAGS = "*"
# input_tokens is all input, cached or not.
FIGURES = (
    "requests",
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "cost_nanos",
    "charge_nanos",
)


class Row(NamedTuple):
    day: str
    account: str
    resource: str
    key_id: str
    model: str
    provider: str
    team: str = ""
    tags: str = ""  # As `tags_text` writes them, or SOME_TAGS.

    @property
    def has_tag_values(self) -> bool:
        return self.tags not in ("", SOME_TAGS)

    @property
    def key(self) -> Item:
        rest = blake2s(msgspec.json.encode(self[3:]), digest_size=16).hexdigest()  # Or the key could be too long.
        sk = day_prefix(self.day, self.resource) + rest
        return {"pk": partition(self.account, tag_values=self.has_tag_values), "sk": sk}

    def item(self, figures: Counter[str]) -> Item:
        return self.key | {"usage_of": list(self)} | {name: figures[name] for name in FIGURES}


Totals = dict[Row, Counter[str]]


def partition(account: str, *, tag_values: bool = False) -> str:
    return f"{ROW_PREFIX}{'tags' if tag_values else 'account'}#{account}"


def day_prefix(day: str, resource: str) -> str:
    return f"{day[:7]}#{escaped(resource)}#{day[8:]}#"


def escaped(name: str) -> str:
    return name.replace("%", "%25").replace("#", "%23")


def named_provider(model: str) -> str:
    """The one in the model's id, which stands for a provider that was not recorded."""
    return model.partition("/")[0]


def figures_in(item: Item) -> Counter[str]:
    return Counter({name: item[name] for name in FIGURES})


def add_to(totals: Totals, event: Charge) -> None:
    provider = event.provider or named_provider(event.model)
    names = event.account, event.resource, event.key_id, event.model, provider, event.team or ""
    figures = totals.setdefault(Row(event.at[:10], *names, tags_text(event.tags)), Counter())
    figures["requests"] += 1
    figures["cost_nanos"] += to_nanos(event.cost_usd)
    figures["charge_nanos"] += event.charge_nanos
    for line in event.bill.lines:
        if line.per == MILLION:
            figures["input_tokens" if line.item in INPUT_KINDS else "output_tokens"] += line.count
            if line.item.startswith("cache_"):
                figures[line.item.removesuffix("_1h") + "_tokens"] += line.count


def as_stored(totals: Totals) -> Totals:
    """The rows that State has for these charges: each tagged one counts twice."""
    summaries: Totals = {}
    for row, figures in totals.items():
        if row.has_tag_values:
            summaries.setdefault(row._replace(tags=SOME_TAGS), Counter()).update(figures)
    return totals | summaries


def items_of(totals: Totals) -> Iterator[Item]:
    return (row.item(figures) for row, figures in as_stored(totals).items())
