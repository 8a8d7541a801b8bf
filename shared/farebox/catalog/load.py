"""Reading a catalog file, with errors that name the place."""

import re
import tomllib
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from farebox.catalog.schema import MODEL_ID, Allowances, Catalog, Document, Model, ModelEntry, Price, Profile, Provider
from farebox.errors import Invalid

_Shape = TypeVar("_Shape")

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_BRAND = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,31}")
_KEY_SOURCE = re.compile(r"(env|ssm|secretsmanager):\S+")
_MAX_AMOUNT = 1_000_000
_MAX_DECIMALS = 18
_PLAIN_WORDS = {"Object contains unknown field": "unknown key", "Object missing required field": "missing key"}


class CatalogError(Invalid):
    """`place` is the path of keys to the fault."""

    def __init__(self, place: tuple[str, ...], cause: str) -> None:
        dotted = ".".join(key if re.fullmatch(r"[\w-]+", key) else f'"{key}"' for key in place)
        super().__init__(f"{dotted}: {cause}" if place else cause)
        self.place = place


def load_catalog(path: Path | str) -> Catalog:
    try:
        return build_catalog(read_toml(path))
    except CatalogError as error:
        from farebox.catalog.lines import line_of

        line = line_of(_read_text(path), error.place)
        raise Invalid(f"{path}{f', line {line}' if line else ''}: {error}") from None


def read_toml(path: Path | str) -> dict[str, Any]:
    try:
        return tomllib.loads(_read_text(path), parse_float=Decimal)
    except tomllib.TOMLDecodeError as error:
        raise Invalid(f"{path} is not valid TOML: {error}") from None


def _read_text(path: Path | str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"{path}, line {line}: the file is not UTF-8; save it with that encoding") from None
    except OSError as error:
        raise Invalid(f"cannot read the catalog {path}: {error.strerror}") from None


def build_catalog(toml: dict[str, Any]) -> Catalog:
    document = _convert(toml, Document, ())
    _require(_BRAND.fullmatch(document.brand), ("brand",), "use up to 32 letters, digits and hyphens")
    _check_amount(document.markup_percent, ("markup_percent",), lowest=-100)
    allowances = _convert(document.allowances, Allowances, ("allowances",))
    providers = {name: _provider(name, table) for name, table in document.providers.items()}
    models = {name: _model(name, table, providers, document, allowances) for name, table in document.models.items()}

    profiles = {}
    for name, table in document.profiles.items():
        _require(_NAME.fullmatch(name), ("profiles", name), "name a profile with letters, digits and . _ -")
        members = _convert(table, Profile, ("profiles", name)).models
        for member in members:
            _require(member in models, ("profiles", name, "models"), f'there is no model "{member}"')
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
        _require(target in models or target in profiles, place, f'there is no model or profile "{target}"')
    return Catalog(document.brand, document.max_prompt_bytes, providers, models, profiles, document.aliases)


def _provider(name: str, table: Any) -> Provider:
    place = ("providers", name)
    _require(_NAME.fullmatch(name), place, "name a provider with letters, digits and . _ -")
    provider = _convert(table, Provider, place)
    _require(_is_web_address(provider.base_url), (*place, "base_url"), "give an http(s) URL with no password in it")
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
    _check_amount(provider.markup_percent, (*place, "markup_percent"), lowest=-100)
    return provider


def _model(name: str, table: Any, providers: dict[str, Provider], document: Document, allowances: Allowances) -> Model:
    place = ("models", name)
    _require(
        MODEL_ID.fullmatch(name) and "/" in name.strip("/") and not name.startswith("profile/"),
        place,
        'a model id is "provider/name", in quotes: up to 128 letters, digits and . _ : / @ -',
    )
    entry = _convert(table, ModelEntry, place)
    _require(entry.provider in providers, (*place, "provider"), f'there is no provider "{entry.provider}"')
    provider = providers[entry.provider]
    protocols = entry.protocols or provider.protocols
    for protocol in protocols:
        _require(protocol in provider.protocols, (*place, "protocols"), f'its provider does not list "{protocol}"')
    _check_amount(entry.markup_percent, (*place, "markup_percent"), lowest=-100)
    if entry.price:
        has_output = entry.price.output is not None or protocols == ("embeddings",)
        _require(has_output, (*place, "price"), "missing key `output`")
        for keys, amount in _amounts(entry.price):
            _check_amount(amount, (*place, "price", *keys))
    for parameter in entry.parameters:
        bounds = (parameter.min, parameter.max, parameter.default)
        is_finite = all(bound.is_finite() for bound in bounds if isinstance(bound, Decimal))
        _require(is_finite, (*place, "parameters"), f"{parameter.name} needs finite numbers")
    if entry.allowances:
        allowances = _convert(document.allowances | entry.allowances, Allowances, (*place, "allowances"))
    markups = (entry.markup_percent, provider.markup_percent, document.markup_percent)
    return Model(name, entry, provider, protocols, next(m for m in markups if m is not None), allowances)


def _amounts(price: Price) -> Iterator[tuple[tuple[str, ...], Decimal]]:
    for key, value in msgspec.structs.asdict(price).items():
        if isinstance(value, Decimal):
            yield (key,), value
        elif isinstance(value, dict):
            yield from (((key, name), amount) for name, amount in value.items())
    if price.long_context:
        yield ("long_context", "input"), price.long_context.input
        yield ("long_context", "output"), price.long_context.output


def _check_amount(amount: Decimal | None, place: tuple[str, ...], lowest: int = 0) -> None:
    if amount is None:
        return
    if not (amount.is_finite() and lowest <= amount <= _MAX_AMOUNT):
        raise CatalogError(place, f"give a number from {lowest} to {_MAX_AMOUNT:,}")
    if int(amount.as_tuple().exponent) < -_MAX_DECIMALS:
        raise CatalogError(place, f"give at most {_MAX_DECIMALS} decimals")


def _is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and not url.username
    except ValueError:
        return False


def _require(condition: object, place: tuple[str, ...], cause: str) -> None:
    if not condition:
        raise CatalogError(place, cause)


def _convert(table: Any, shape: type[_Shape], place: tuple[str, ...]) -> _Shape:
    try:
        return msgspec.convert(table, shape)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
        keys = re.findall(r"\.(\w+)", path)
        if unknown := re.match(r"Object contains unknown field `(.*)`", cause):
            keys.append(unknown[1])
        for jargon, plain in _PLAIN_WORDS.items():
            cause = cause.replace(jargon, plain)
        if cause == "Invalid decimal string":
            cause = "write a plain number, such as 1.25, with no currency sign or comma"
        raise CatalogError((*place, *keys), cause) from None
