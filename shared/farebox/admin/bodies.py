"""What clients send. In a change, a field that is left out keeps its value."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from farebox.admin.fields import MomentMs, Name, Patterns, Percent, Period, Usd
from farebox.operations.terms import UNCHANGED, Amendment, LimitChange

_LIMIT_KINDS: dict[str, Any] = {"spend_caps": "spend_cap", "budgets": "budget", "rate_limits": "requests"}

_Period = Annotated[Period | None, Field(description="A window in the account's time zone; null for a lifetime.")]
_Limits: Any = Field(default_factory=list, max_length=6, description="Replaces all of this kind; [] removes them.")


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    def given(self, name: str) -> Any:
        return getattr(self, name) if name in self.model_fields_set else UNCHANGED


class MoneyLimit(Body):
    limit_usd: Usd
    period: _Period = None

    @property
    def amount(self) -> Decimal:
        return self.limit_usd


class RateLimit(Body):
    limit: int = Field(ge=1, le=10**12, description="Requests.")
    period: _Period = None

    @property
    def amount(self) -> Decimal:
        return Decimal(self.limit)


class Settings(Body):
    # These have factories so that the schema shows no default, which a generated client would send in a change.
    rate_limits: list[RateLimit] = _Limits
    overdraft_usd: Usd = Field(default_factory=Decimal)
    max_open_holds: int = Field(default_factory=int, ge=1, description="Requests running at once, up to 500.")
    fit_output: bool = Field(default_factory=bool, description="Lower a request's output ceiling to the money left.")
    models: Patterns | None = Field(None, description="Patterns that bound all of its keys; null for no list.")

    def amendment(self) -> Amendment:
        lists = {kind: getattr(self, name) for name, kind in _LIMIT_KINDS.items() if name in self.model_fields_set}
        changes = [LimitChange(kind, limit.amount, limit.period) for kind, some in lists.items() for limit in some]
        others: tuple[str, ...] = (
            "overdraft_usd",
            "max_open_holds",
            "low_balance_usd",
            "fit_output",
            "markup_percent",
            "models",
        )
        others += ("timezone", "parent")
        settings = {name: self.given(name) for name in others}
        return Amendment(limits=dict.fromkeys(lists, ()), limit_changes=changes, **settings)


class AccountSettings(Settings):
    spend_caps: list[MoneyLimit] = _Limits
    low_balance_usd: Usd | None = None
    markup_percent: Percent | None = Field(None, description="In place of the catalog's; null for the catalog's.")
    timezone: Name | None = Field(None, description="Where its limits' days begin: Europe/Berlin. Null for UTC.")


class ResourceSettings(Settings):
    budgets: list[MoneyLimit] = _Limits
    parent: Name | None = Field(None, description="Its team: a resource whose limits it shares. Null for none.")


class NewAccount(AccountSettings):
    name: Name


class NewResource(ResourceSettings):
    name: Name


class Movement(Body):
    amount_usd: Usd
    reference: str = Field(description="Unique in the account, such as a payment's id. A repeat does nothing.")


class Grant(Movement):
    expires_at: MomentMs | None = Field(None, description="What is left of it then is lost.")


class Adjustment(Movement):
    reason: str
    grant: str | None = Field(None, description="The reference of an expiring grant that this undoes.")


class Boost(Body):
    amount_usd: Usd
    until: MomentMs


class Refund(Body):
    reason: str | None = None


class KeySettings(Body):
    name: Name | None = None
    models: Patterns | None = Field(None, description="Patterns such as `openai/*`; null allows every model.")
    expires_at: MomentMs | None = None


class NewKey(KeySettings):
    resource: Name | None = Field(None, description="Null for `default`.")
    manage: bool = Field(False, description="Let it issue and revoke keys, and see usage, for its whole account.")
