"""Reading a catalog file, with errors that name the place."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import tomli

from farebox.catalog.amounts import plus_percent, storable
from farebox.catalog.schema import (
    MODEL_ID,
    TEXT_PROTOCOLS,
    Allowances,
    Catalog,
    Document,
    Model,
    ModelEntry,
    Parameter,
    Place,
    Price,
    Profile,
    Provider,
)
from farebox.errors import Invalid
from farebox.wire.protocols import PROTOCOLS, UNIT_FEES, WRITING_PROTOCOLS

_Shape = TypeVar("_Shape")
Amend = Callable[[dict[str, Any]], dict[str, Any]]

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_BRAND = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,31}")
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]{1,200}")
_KEY_SOURCE = re.compile(r"env:[A-Za-z_]\w*|(ssm|secretsmanager):\S+")
_REGION = re.compile(r"[a-z]{2,4}(-[a-z]+)+-[0-9]{1,2}")
_MAX_DATED_PRICES = 100
_MAX_AMOUNT = 1_000_000
MAX_DECIMALS = 18
_PROTOCOL_PATHS = tuple(protocol.path for protocol in PROTOCOLS)
_DEFAULT_TYPES = {"boolean": (bool,), "enum": (str,), "string": (str,), "integer": (int,), "number": (int, Decimal)}


class CatalogError(Invalid):
    """`place` is the path of keys to the fault."""

    def __init__(self, place: Place, cause: str) -> None:
        from farebox.catalog.diagnostics import without_secrets

        super().__init__(without_secrets(f"{_dotted(place)}: {cause}" if place else cause))
        self.place = place


def load_catalog(path: Path | str) -> Catalog:
    return parse_catalog(read_text(path), path)


def today() -> date:
    """A catalog's days begin at midnight UTC."""
    return datetime.now(UTC).date()


def parse_catalog(text: str, path: Path | str, version: str | None = None, amend: Amend = dict) -> Catalog:
    """`text` is, or is about to be, the content of `path`. `amend` may add to its tables."""
    version = version or f"file-{sha256(text.encode()).hexdigest()[:12]}"
    try:
        return replace(build_catalog(amend(parse_toml(text, path))), version=version)
    except CatalogError as error:
        from farebox.catalog.lines import line_of

        line = line_of(plain(text), error.place)
        raise Invalid(f"{path}{f', line {line}' if line else ''}: {error}") from None


def read_toml(path: Path | str) -> dict[str, Any]:
    return parse_toml(read_text(path), path)


def read_text(path: Path | str) -> str:
    """The file as it is, with its byte order mark and line endings."""
    try:
        return Path(path).read_bytes().decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"{path}, line {line}: the file is not UTF-8; save it with that encoding") from None
    except OSError as error:
        raise Invalid(f"cannot read the catalog {path}: {error.strerror}") from None


def plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str, path: Path | str) -> dict[str, Any]:
    text = plain(text)
    try:
        return tomli.loads(text, parse_float=_decimal)
    except tomli.TOMLDecodeError as error:
        from farebox.catalog.diagnostics import syntax_cause

        cause = syntax_cause(text.split("\n")[error.lineno - 1], error.msg)
        raise Invalid(f"{path}, line {error.lineno}: {cause}") from None
    except (ArithmeticError, ValueError, RecursionError):
        raise Invalid(f"{path}: a number is too large, or a value too deeply nested, to be read") from None


def _decimal(digits: str) -> Decimal:
    """The parser is compiled, and lets other threads run only while it calls Python. A gateway loads in a thread."""
    return Decimal(digits)


def build_catalog(toml: dict[str, Any]) -> Catalog:
    document = _convert(toml, Document, ())
    _require(_BRAND.fullmatch(document.brand), ("brand",), "use up to 32 letters, digits and hyphens")
    _check_amount(document.markup_percent, ("markup_percent",), lowest=-100)
    allowances = _convert(document.allowances, Allowances, ("allowances",))
    providers = {name: _provider(name, table) for name, table in document.providers.items()}
    models = {name: _model(name, table, providers, document, allowances) for name, table in document.models.items()}
    timelines = {
        name: _timeline(model, document.models[name])
        for name, model in models.items()
        if model.entry.retires_on or (model.price and model.price.starting)
    }

    profiles = {}
    for name, table in document.profiles.items():
        _require(_NAME.fullmatch(name), ("profiles", name), "name a profile with letters, digits and . _ -")
        members = _convert(table, Profile, ("profiles", name)).models
        for index, member in enumerate(members):
            if member not in models:
                raise _no_such("model", member, models, ("profiles", name, "models", index))
        profiles[f"profile/{name}"] = tuple(models[member] for member in dict.fromkeys(members))
    if "profile/auto" in profiles:
        profiles[f"{document.brand}/auto"] = profiles["profile/auto"]
    for route in profiles:
        _require(route not in models, ("models", route), "this id is taken by a profile")

    for name, target in document.aliases.items():
        place = ("aliases", name)
        _require(isinstance(target, str), place, "give a model id in quotes, and quote an alias that has a dot")
        _require(MODEL_ID.fullmatch(name), place, "use up to 128 letters, digits and . _ : / @ -")
        _require(name not in models and name not in profiles, place, "a model or profile has this id")
        if target not in models and target not in profiles:
            raise _no_such("model or profile", target, [*models, *profiles], place)
    limit = document.max_prompt_bytes
    return Catalog(document.brand, limit, providers, models, profiles, document.aliases, date.min, timelines).on(
        today()
    )


def _provider(name: str, table: Any) -> Provider:
    place = ("providers", name)
    _require(_NAME.fullmatch(name), place, "name a provider with letters, digits and . _ -")
    provider = _convert(table, Provider, place)
    base_url = provider.base_url.strip().rstrip("/")
    _require(_is_web_address(base_url), (*place, "base_url"), "give an http(s) URL with no password, query or space")
    _require(
        not base_url.endswith(_PROTOCOL_PATHS),
        (*place, "base_url"),
        "end the URL where the endpoint's own path begins, such as https://api.openai.com/v1",
    )
    _require(
        provider.api_key is None or _KEY_SOURCE.fullmatch(provider.api_key),
        (*place, "api_key"),
        'the catalog holds no secret: write "env:NAME", "ssm:/path" or "secretsmanager:name"',
    )
    _require(
        "chat" not in provider.protocols or provider.ask_for_stream_usage is not None,
        place,
        "a chat provider must set ask_for_stream_usage: true if it reports streamed usage only when asked (OpenAI)",
    )
    if provider.auth == "aws":
        _require(provider.region, place, 'auth = "aws" needs a `region`, such as "us-east-1"')
        _require(
            _REGION.fullmatch(provider.region or ""), (*place, "region"), 'name an AWS region, such as "us-east-1"'
        )
        _require(provider.api_key is None, (*place, "api_key"), 'auth = "aws" takes no key; keep one of the two')
        named = {part for part in (urlsplit(base_url).hostname or "").split(".")[1:] if _REGION.fullmatch(part)}
        _require(named <= {provider.region}, (*place, "region"), "base_url is in another region")
    else:
        _require(provider.region is None, (*place, "region"), 'this goes with auth = "aws"')
    _check_amount(provider.markup_percent, (*place, "markup_percent"), lowest=-100)
    _check_amount(provider.surcharge_percent, (*place, "surcharge_percent"))
    return msgspec.structs.replace(provider, base_url=base_url)


def _model(name: str, table: Any, providers: dict[str, Provider], document: Document, allowances: Allowances) -> Model:
    place = ("models", name)
    _require(
        MODEL_ID.fullmatch(name) and "/" in name.strip("/") and not name.startswith("profile/"),
        place,
        'a model id is "provider/name", in quotes: up to 128 letters, digits and . _ : / @ -',
    )
    entry = _convert(table, ModelEntry, place)
    if entry.provider not in providers:
        raise _no_such("provider", entry.provider, providers, (*place, "provider"))
    provider = providers[entry.provider]
    protocols = entry.protocols or provider.usual_protocols
    for protocol in protocols:
        _require(protocol in provider.protocols, (*place, "protocols"), f'its provider does not list "{protocol}"')
    _check_amount(entry.markup_percent, (*place, "markup_percent"), lowest=-100)
    has_window = entry.context_window or set(protocols).isdisjoint(TEXT_PROTOCOLS)
    _require(has_window, place, "missing key `context_window`")
    if entry.price:
        for protocol in protocols:
            _check_is_priced(protocol, table["price"], (*place, "price"))
        _check_price(entry.price, (*place, "price"))
    for index, parameter in enumerate(entry.parameters):
        _check_parameter(parameter, (*place, "parameters", index))
    if entry.allowances:
        allowances = _convert(document.allowances | entry.allowances, Allowances, (*place, "allowances"))
    markups = (entry.markup_percent, provider.markup_percent, document.markup_percent)
    speeds = (entry.output_tokens_per_second, provider.output_tokens_per_second, document.output_tokens_per_second)
    return Model(
        name,
        entry,
        provider,
        protocols,
        next(markup for markup in markups if markup is not None),
        allowances,
        entry.price and _surcharged(entry.price, provider.surcharge_percent),
        provider.ignored_ceilings if entry.ignored_ceilings is None else entry.ignored_ceilings,
        next(filter(None, speeds)),
    )


def _timeline(first: Model, table: dict[str, Any]) -> dict[date, Model]:
    """Each dated price is laid over the one before it."""
    place, entry = ("models", first.id, "price", "starting"), first.entry
    starting = entry.price.starting if entry.price else {}
    _require(len(starting) <= _MAX_DATED_PRICES, place, f"give at most {_MAX_DATED_PRICES} dates")
    changes = {_convert(day, date, (*place, day)): keys for day, keys in starting.items()}
    timeline, model, written = {date.min: first}, first, table.get("price")
    for day in sorted({*changes, *filter(None, [entry.retires_on])}):
        if day in changes:
            here = (*place, day.isoformat())
            _require("starting" not in changes[day], (*here, "starting"), "give each date beside the others")
            written = _laid_over(written, changes[day])
            price = _convert(written, Price, here)
            _check_price(price, here)
            entry = msgspec.structs.replace(entry, price=price)
            model = replace(model, price=_surcharged(price, model.provider.surcharge_percent))
        if day == entry.retires_on:
            entry = msgspec.structs.replace(entry, status="retired")
        timeline[day] = model = replace(model, entry=entry)
    return timeline


def _laid_over(table: Any, changes: dict[str, Any]) -> dict[str, Any]:
    return dict(table) | {
        key: table[key] | value if isinstance(value, dict) and isinstance(table.get(key), dict) else value
        for key, value in changes.items()
    }


def _check_price(price: Price, place: Place) -> None:
    for keys, amount in _amounts(price):
        _check_amount(amount, (*place, *keys))
    for key in (*price.fees, *price.multipliers):
        if key != key.lower():  # It would never match what a provider reports.
            raise CatalogError(
                (*place, "fees" if key in price.fees else "multipliers", key), "write this name in lower case"
            )


def _check_is_priced(protocol: str, price: dict[str, Any], place: Place) -> None:
    """Nothing is free by accident: a price of zero has to be written."""
    unit = UNIT_FEES.get(protocol)
    if unit in price.get("fees", {}):
        return
    instead = f", or price it by the unit with fees = {{ {unit} = ... }}" if unit else ""
    _require("input" in price, place, f"missing key `input`{instead}")
    outputs = {"images": "image_output", "speech": "audio_output", "transcriptions": "output"}
    if output := "output" if protocol in WRITING_PROTOCOLS else outputs.get(protocol):
        _require(output in price or "output" in price, place, f"missing key `{output}`{instead}")


def _surcharged(price: Price, percent: Decimal) -> Price:
    if not percent:
        return price

    def raised(amounts: dict[str, Any]) -> dict[str, Any]:
        return {name: storable(plus_percent(usd, percent)) for name, usd in amounts.items() if isinstance(usd, Decimal)}

    asdict, replace = msgspec.structs.asdict, msgspec.structs.replace
    long_context = price.long_context and replace(price.long_context, **raised(asdict(price.long_context)))
    return replace(price, **raised(asdict(price)), fees=raised(price.fees), long_context=long_context)


def _check_parameter(parameter: Parameter, place: Place) -> None:
    for key in ("min", "max", "default"):
        bound = getattr(parameter, key)
        if isinstance(bound, Decimal) and not (bound.is_finite() and bound.adjusted() < 20):
            raise CatalogError((*place, key), "give a finite number of up to 20 digits")
    if parameter.default is not None and type(parameter.default) not in _DEFAULT_TYPES[parameter.type]:
        raise CatalogError((*place, "default"), f'this does not fit type = "{parameter.type}"; only text takes quotes')
    if parameter.min is not None and parameter.max is not None:
        _require(parameter.min <= parameter.max, (*place, "min"), "this is above max")


def _amounts(price: Price) -> Iterator[tuple[tuple[str, ...], Decimal]]:
    for key, value in msgspec.structs.asdict(price).items():
        if isinstance(value, Decimal):
            yield (key,), value
        elif key in ("fees", "multipliers"):
            yield from (((key, name), amount) for name, amount in value.items())
    if price.long_context:
        yield ("long_context", "input"), price.long_context.input
        yield ("long_context", "output"), price.long_context.output


def _check_amount(amount: Decimal | None, place: Place, lowest: int = 0) -> None:
    if amount is None:
        return
    if not (amount.is_finite() and lowest <= amount <= _MAX_AMOUNT):
        raise CatalogError(place, f"give a number from {lowest} to {_MAX_AMOUNT:,}")
    if int(amount.as_tuple().exponent) < -MAX_DECIMALS:
        raise CatalogError(place, f"give at most {MAX_DECIMALS} decimals")


def _is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        is_bare = "@" not in url.netloc and text.isprintable() and not re.search(r"[ ?#]", text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and is_bare
    except ValueError:
        return False


def _require(condition: object, place: Place, cause: str) -> None:
    if not condition:
        raise CatalogError(place, cause)


def _convert(table: Any, shape: type[_Shape], place: Place) -> _Shape:
    try:
        return msgspec.convert(table, shape)
    except msgspec.ValidationError:
        from farebox.catalog.diagnostics import shape_faults

        raise CatalogError(*next(shape_faults(table, shape, place))) from None


def _no_such(kind: str, name: str, names: Iterable[str], place: Place) -> CatalogError:
    from farebox.catalog.diagnostics import suggestion

    return CatalogError(place, f"there is no {kind} {_quoted(name)}{suggestion(name, names)}")


def _dotted(place: Place) -> str:
    steps = (
        f"[{key}]" if isinstance(key, int) else f".{key if _BARE_KEY.fullmatch(key) else _quoted(key)}" for key in place
    )
    return "".join(steps).removeprefix(".")


def _quoted(name: str) -> str:
    return msgspec.json.encode(name[:200]).decode()
