"""What a catalog holds. `load` checks a file against these shapes."""

import datetime
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from farebox.wire.protocols import WRITING_PROTOCOLS, CeilingField, ProtocolName

MODEL_ID = re.compile(r"[A-Za-z0-9._:/@-]{1,128}")
TEXT_PROTOCOLS = (*WRITING_PROTOCOLS, "embeddings")

Place = tuple[str | int, ...]  # The keys and list positions that lead to a value in the file.
Positive = Annotated[int, Meta(gt=0, le=10**12)]
Count = Annotated[int, Meta(ge=0, le=10**9)]
Protocols = Annotated[tuple[ProtocolName, ...], Meta(min_length=1)]
AuthHeader = Literal["authorization", "x-api-key", "api-key"]
Modality = Literal["text", "image", "audio", "video", "file", "embedding"]


class Table(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    pass


class Allowances(Table, frozen=True):
    """What a hold sets aside for the things whose cost the body does not show."""

    image_tokens: Count = 8_000
    audio_tokens: Count = 50_000
    file_tokens: Count = 100_000
    builtin_tool_tokens: Count = 2_000
    server_tool_tokens: Count = 400_000
    server_tool_calls: Count = 10

    @property
    def round_tokens(self) -> int:
        """For one round of a tool whose results the provider chooses."""
        return self.server_tool_tokens // max(1, self.server_tool_calls)


class LongContext(Table, frozen=True):
    above_tokens: Positive
    input: Decimal
    output: Decimal


class Price(Table, frozen=True):
    """Dollars per million tokens; fees are dollars per call, or per unit of another protocol."""

    input: Decimal = Decimal(0)  # Only a model that is priced by its protocol's unit may leave it out.
    output: Decimal | None = None
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    cache_write_1h: Decimal | None = None
    audio_input: Decimal | None = None
    audio_output: Decimal | None = None
    image_input: Decimal | None = None
    image_text_input: Decimal | None = None
    image_output: Decimal | None = None
    fees: dict[str, Decimal] = field(default_factory=dict)
    multipliers: dict[str, Decimal] = field(default_factory=dict)
    long_context: LongContext | None = None
    as_of: datetime.date | None = None
    priced_as: str | None = None  # The genai-prices entry to compare with, where the upstream name does not say.
    starting: dict[str, dict[str, Any]] = field(default_factory=dict)  # By date, the keys that change on it.


class Parameter(Table, frozen=True):
    name: str
    type: Literal["boolean", "enum", "integer", "number", "string"]
    min: Decimal | None = None
    max: Decimal | None = None
    default: Any = None
    enum_values: tuple[str, ...] | None = None
    sent_by_default: bool = False
    note: str | None = None


class Provider(Table, frozen=True):
    base_url: str
    protocols: Protocols
    api_key: str | None = None
    auth: Literal["key", "aws"] = "key"
    region: str | None = None
    auth_header: AuthHeader = "authorization"
    chat_auth_header: AuthHeader | None = None
    ask_for_stream_usage: bool | None = None
    requires_max_tokens: bool = False
    billing: Literal["catalog", "reported"] = "catalog"
    markup_percent: Decimal | None = None
    surcharge_percent: Decimal = Decimal(0)
    default_tier: str | None = None
    counts_tokens: bool = False
    stops_on_close: bool = False
    ignored_ceilings: tuple[CeilingField, ...] = ()
    output_tokens_per_second: Positive | None = None
    caller_tools: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()

    @property
    def usual_protocols(self) -> tuple[ProtocolName, ...]:
        """For a model that names none. Where the provider also draws or listens, its chat models do not."""
        return tuple(each for each in self.protocols if each in TEXT_PROTOCOLS) or self.protocols

    def allows(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.allow)

    def leaves_to_caller(self, tool_type: str) -> bool:
        return any(fnmatchcase(tool_type, pattern) for pattern in self.caller_tools)


class ModelEntry(Table, frozen=True):
    provider: str
    upstream_model: Annotated[str, Meta(min_length=1)]
    context_window: Positive = 0  # Only a model that reads no conversation may leave it out.
    max_output_tokens: Positive | None = None
    protocols: Protocols | None = None
    status: Literal["active", "deprecated", "retired"] = "active"
    retires_on: datetime.date | None = None
    private: bool = False  # It exists only for the accounts that name it.
    display_name: str | None = None
    input_modalities: tuple[Modality, ...] = ("text",)
    output_modalities: tuple[Modality, ...] | None = None
    markup_percent: Decimal | None = None
    ignored_ceilings: tuple[CeilingField, ...] | None = None
    output_tokens_per_second: Positive | None = None
    price: Price | None = None
    allowances: dict[str, Any] = field(default_factory=dict)
    parameters: tuple[Parameter, ...] = ()


class Profile(Table, frozen=True):
    models: Annotated[tuple[str, ...], Meta(min_length=1)]


class Document(Table, frozen=True):
    brand: str = "farebox"
    markup_percent: Decimal = Decimal(0)
    output_tokens_per_second: Positive = 50
    max_prompt_bytes: Positive = 16 * 1024 * 1024
    allowances: dict[str, Any] = field(default_factory=dict)
    providers: dict[str, Any] = field(default_factory=dict)
    models: dict[str, Any] = field(default_factory=dict)
    profiles: dict[str, Any] = field(default_factory=dict)
    aliases: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    """An entry with its references followed and its defaults filled in."""

    id: str
    entry: ModelEntry
    provider: Provider
    protocols: tuple[ProtocolName, ...]
    markup_percent: Decimal
    allowances: Allowances
    price: Price | None  # What the operator pays: the entry's price, with the provider's surcharge.
    ignored_ceilings: tuple[CeilingField, ...]
    output_tokens_per_second: int
    account_markup_percent: Decimal | None = None  # Set where `markup_percent` is an account's own.

    @property
    def writes_text(self) -> bool:
        return any(protocol in WRITING_PROTOCOLS for protocol in self.protocols)


@dataclass(frozen=True, eq=False)
class Catalog:
    """As it stands on one day. It never changes: `on` gives another day's."""

    brand: str
    max_prompt_bytes: int
    providers: dict[str, Provider]
    models: dict[str, Model]
    profiles: dict[str, tuple[Model, ...]]  # By route: `profile/{identifier}`, and `{brand}/auto`.
    aliases: dict[str, str]
    day: datetime.date
    timelines: dict[str, dict[datetime.date, Model]]  # Of each model that changes: what it is from each day, in order.
    version: str | None = None

    def on(self, day: datetime.date) -> "Catalog":
        models = self.models | {
            name: timeline[max(start for start in timeline if start <= day)]
            for name, timeline in self.timelines.items()
        }
        profiles = {route: tuple(models[each.id] for each in members) for route, members in self.profiles.items()}
        return replace(self, models=models, profiles=profiles, day=day)

    @cached_property
    def later_days(self) -> list[datetime.date]:
        """Those on which a price changes or a model retires, in order."""
        return sorted({start for timeline in self.timelines.values() for start in timeline if start > self.day})

    def at_provider_of(self, model: Model, upstream_model: str | None) -> list[Model]:
        """The live, priced entries that this model's provider knows by that name."""
        return [
            other
            for other in self.models.values()
            if other.provider is model.provider and other.entry.upstream_model == upstream_model
            if other.price and other.entry.status != "retired"
        ]

    def sibling(self, model: Model, upstream_model: str) -> Model | None:
        """The priced entry for a model that the provider names, from the same provider if there is one."""
        named = [other for other in self.models.values() if other.entry.upstream_model == upstream_model]
        named += filter(None, [self.models.get(self.aliases.get(upstream_model, upstream_model))])
        priced = [other for other in named if other.price and not other.entry.private]
        return min(priced, key=lambda other: other.provider is not model.provider, default=None)
