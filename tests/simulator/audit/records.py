"""The Ledger's items, read from DynamoDB's wire form."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal


def number(item, name, default=0):
    return int(item[name]["N"]) if name in item else default


def text(item, name, default=None):
    return item[name]["S"] if name in item else default


def nanos(item, name):
    return int(Decimal(item[name]["N"]).scaleb(9)) if name in item else 0


def moment_ms(item, name):
    return round(datetime.fromisoformat(item[name]["S"]).timestamp() * 1000) if name in item else None


class End:
    """An end event or a late settlement."""

    __slots__ = ("at_ms", "cut", "is_charge", "nanos", "row", "stretch", "team", "tick", "type", "was_admitted")

    def __init__(self, item, tick):
        self.tick = tick
        self.type = text(item, "type")
        self.at_ms = moment_ms(item, "at")
        self.nanos = nanos(item, "charge_usd")
        self.cut = text(item, "cut")
        self.team = text(item, "team")
        stamp = item.get("purses", {"M": {}})["M"].get("account")
        self.stretch = number(stamp["M"], "stretch_ms") if stamp else 0
        self.is_charge = self.type.startswith("generation.")
        self.was_admitted = text(item, "reason") != "not_admitted"
        self.row = (item["at"]["S"][:10], *(text(item, name) for name in ("account", "resource", "key_id", "model")))


@dataclass(eq=False, slots=True)
class Hold:
    id: str
    request: object = None
    nanos: int = 0
    # By resource, with None for the account: the version of the terms it was held under, and when it landed.
    versions: dict = field(default_factory=dict)
    ticks: dict = field(default_factory=dict)
    end: End | None = None
    late: End | None = None
    is_refunded: bool = False
    is_withdrawn: bool = False  # Its gateway took it back from a resource, with no event.
    team: str | None = None  # Its resource's, when the account took it.
    stretch: int = 0  # The earliest and the latest that its gateway's clock allows.
    latest_stretch: int = 0

    @property
    def made_ms(self):
        return int(self.id[:11], 16)

    @property
    def charge(self):
        return self.late or (self.end if self.end and self.end.is_charge else None)


class Key:
    def __init__(self, item):
        self.resource = text(item, "resource")
        self.is_revoked = "revoked" in item
        self.expires_ms = moment_ms(item, "expires_at")
        self.models = [model["S"] for model in item["models"]["L"]] if "models" in item else None
