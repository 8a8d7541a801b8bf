"""What clients get. Dollars are decimal strings, and times are ISO 8601 in UTC."""

from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from farebox.admin.fields import Period, Status

Scope = Literal["account", "resource"]
_Item = TypeVar("_Item")


class Error(BaseModel):
    code: str
    message: str
    field: str | None


class Failure(BaseModel):
    error: Error


class Page(BaseModel, Generic[_Item]):
    data: list[_Item]
    next_cursor: str | None = Field(description="Null on the last page.")


def _left_out_if_empty(description: str) -> Any:
    return Field(None, exclude_if=lambda value: not value, description=description)


class Advised(BaseModel):
    warnings: list[str] | None = _left_out_if_empty("There only if the change, though made, may not do what was meant.")


class MoneyLimitState(BaseModel):
    scope: Scope
    kind: Literal["budget", "spend_cap"]
    period: Period | None
    limit_usd: str
    boost_usd: str | None = _left_out_if_empty("The part of the limit that is boosts, if any are running.")
    spent_usd: str
    held_usd: str
    available_usd: str
    resets_at: str | None


class RateLimitState(BaseModel):
    scope: Scope
    kind: Literal["requests"]
    period: Period | None
    limit: int
    available: int
    resets_at: str | None


class ExpiringCredit(BaseModel):
    amount_usd: str = Field(description="What is left of the grant.")
    expires_at: str


class Boost(BaseModel):
    amount_usd: str
    until: str


class Balance(BaseModel):
    account: str
    balance_usd: str = Field(description="Grants, adjustments and refunds, less charges and expiries.")
    held_usd: str
    available_usd: str
    expiring: list[ExpiringCredit] | None = _left_out_if_empty("The parts of the balance that expire, soonest first.")


class Terms(BaseModel):
    status: Status
    limits: list[MoneyLimitState | RateLimitState]
    overdraft_usd: str
    fit_output: bool
    open_holds: int
    max_open_holds: int
    models: list[str] | None = None


class Account(Terms, Balance):
    expiring: list[ExpiringCredit]
    low_balance_usd: str | None
    markup_percent: str | None
    timezone: str


class AdvisedAccount(Account, Advised):
    pass


class Resource(Terms):
    account: str
    resource: str
    parent: str | None
    members: int
    boosts: list[Boost]


class AdvisedResource(Resource, Advised):
    pass


class UnavailableAccount(BaseModel):
    """In a list, one that is damaged or is being rebuilt."""

    account: str
    trouble: str


class UnavailableResource(UnavailableAccount):
    resource: str


class Movement(Balance):
    amount_usd: str
    reference: str
    applied: bool = Field(description="False if this reference had already been recorded.")


class Refunded(Balance):
    amount_usd: str
    forfeited_usd: str | None = _left_out_if_empty("The rest of the charge, paid by credit that has since expired.")
    generation_id: str
    applied: bool = Field(description="False if this generation had already been refunded.")


class Key(BaseModel):
    id: str
    account: str
    resource: str
    name: str | None
    status: Literal["active", "expired", "revoked"]
    models: list[str] | None
    expires_at: str | None
    created_at: str
    manage: bool
    made_by: str | None = Field(description="The id of the managing key that issued it.")


class AdvisedKey(Key, Advised):
    pass


class IssuedKey(AdvisedKey):
    key: str = Field(description="The secret. It is not stored.")


class Event(BaseModel):
    """A field is there only where it applies, and some types have more."""

    model_config = ConfigDict(extra="allow")

    account: str
    entry: str
    type: str
    at: str
    resource: str | None = None
    team: str | None = None
    key_id: str | None = None
    generation_id: str | None = None
    model: str | None = None
    hold_usd: str | None = None
    charge_usd: str | None = None
    cost_usd: str | None = None
    estimated: bool | None = None
    cut: str | None = None
    provider: str | None = None
    provider_request_id: str | None = None
    tags: dict[str, str] | None = None
    bill: dict[str, Any] | None = None
    amount_usd: str | None = None
    expires_at: str | None = None
    reference: str | None = None
    reason: str | None = None


class ReceiptLine(BaseModel):
    item: str
    count: int
    model: str | None = None
    reported: bool | None = Field(None, description="In an estimated charge, true for a count that is not an estimate.")
    rate_usd: str | None = None
    per: int | None = None


class Receipt(BaseModel):
    """As its caller sees it, with the events behind it."""

    model_config = ConfigDict(extra="allow")

    id: str
    status: Literal["running", "settled", "released", "expired"]
    at: str
    model: str | None = None
    hold_usd: str | None = None
    charge_usd: str | None = None
    estimated: bool | None = None
    cut: str | None = Field(None, description="Why Farebox cut the call short, if it did.")
    tags: dict[str, str] | None = None
    lines: list[ReceiptLine] | None = None
    refunded_usd: str | None = None
    refunded_at: str | None = None
    events: list[Event]


class RetailFigures(BaseModel):
    requests: int
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    charge_usd: str


class Figures(RetailFigures):
    cost_usd: str
    margin_usd: str


class UsageRow(Figures):
    """It has a field for each name in `by`, such as `tag:user`, which is null for usage with no such tag or team."""

    model_config = ConfigDict(extra="allow")

    day: str | None = None
    account: str | None = None
    resource: str | None = None
    team: str | None = None
    key: str | None = None
    model: str | None = None
    provider: str | None = None


class Usage(Page[UsageRow]):
    by: list[str]
    timezone: str = Field(description="The zone that its days are in.")
    total: Figures = Field(description="Of every page.")


class StatementMovement(BaseModel):
    at: str
    type: str
    amount_usd: str
    reference: str
    reason: str | None
    expires_at: str | None


class StatementModel(RetailFigures):
    model: str


class Statement(BaseModel):
    """Opening balance + grants + adjustments - charges = closing balance."""

    account: str
    month: str
    timezone: str = Field(description="The zone that its month is in.")
    month_has_ended: bool
    opening_balance_usd: str
    grants_usd: str
    adjustments_usd: str
    refunds_usd: str = Field(description="Their part of the adjustments.")
    expiries_usd: str = Field(description="Their part of the adjustments, so zero or less.")
    charges_usd: str
    closing_balance_usd: str
    requests: int
    movements: list[StatementMovement]
    models: list[StatementModel]
    replayed: bool = Field(description="True if usage lacked charges, so that the events were added up instead.")
