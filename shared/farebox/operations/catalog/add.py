"""Writing catalog entries from genai-prices."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from farebox.catalog import Model, build_catalog
from farebox.catalog.diagnostics import suggestion
from farebox.catalog.schema import MODEL_ID, Price, Provider
from farebox.errors import Invalid, NotFound
from farebox.money import decimal_text
from farebox.operations.catalog.check import differences, price_table
from farebox.operations.catalog.file import CatalogFile
from farebox.operations.catalog.listings import Listing, find_listing
from farebox.operations.catalog.prices import list_price
from farebox.operations.catalog.providers import KNOWN_PROVIDERS, ignored_ceilings

_TOKEN_COUNT = re.compile(r"[1-9][0-9]{0,11}|[1-9][0-9]{0,2}([,_ ][0-9]{3}){1,3}")


@dataclass(frozen=True)
class Choices:
    """What the operator has said, and how to ask for the rest. `ask` is None where nobody can answer."""

    max_output_tokens: int | None = None
    context_window: int | None = None
    protocols: Sequence[str] = ()
    input_modalities: Sequence[str] = ()
    priced_as: str | None = None
    base_url: str | None = None
    reprice: bool = False
    ask: Callable[[str], str] | None = None

    def answer(self, question: str, option: str) -> str:
        if self.ask is None:
            raise Invalid(f"{question} is needed, and there is no terminal to ask at; give it with {option}")
        return self.ask(question[0].upper() + question[1:]).strip()

    def token_count(self, question: str, option: str) -> int:
        while not _TOKEN_COUNT.fullmatch(answer := self.answer(question, option)):
            question = "a whole number of tokens, such as 128000"
        return int(re.sub(r"\D", "", answer))


def add_models(
    path: Path, model_ids: Sequence[str], choices: Choices, today: date, *, dry_run: bool = False
) -> dict[str, Any]:
    """All the models are written, or none."""
    model_ids = list(dict.fromkeys(model_ids))
    if choices.priced_as and len(model_ids) > 1:
        raise Invalid("--priced-as names the price of one model; add the others separately")
    for model_id in model_ids:
        if not (MODEL_ID.fullmatch(model_id) and all(model_id.partition("/"))):
            raise Invalid(f"{json.dumps(model_id)} is not PROVIDER/MODEL, such as openai/gpt-6-luna")
    file = CatalogFile(path)
    catalog = file.catalog()
    names = dict.fromkeys(model_id.partition("/")[0] for model_id in model_ids if model_id not in catalog.models)
    new_providers = [name for name in names if name not in catalog.providers]
    if choices.base_url and len(new_providers) > 1:
        raise Invalid("--base-url is the address of one provider; add the others separately")
    for name in new_providers:
        file.append(("providers", name), _provider_table(name, choices, [*catalog.providers]))
    providers = file.catalog().providers if new_providers else catalog.providers
    if choices.base_url and names and choices.base_url.rstrip("/") not in [providers[name].base_url for name in names]:
        raise Invalid(f"the provider is already in {path} with another base_url; change it there")

    reports = [
        _revisit(file, catalog.models[model_id], choices, today)
        if model_id in catalog.models
        else _add(file, model_id, providers[model_id.partition("/")[0]], choices, today)
        for model_id in model_ids
    ]
    written = not dry_run and file.save()
    return {"file": str(path), "written": written, "providers_added": new_providers, "models": reports}


def _provider_table(name: str, choices: Choices, present: list[str]) -> dict[str, Any]:
    known = KNOWN_PROVIDERS.get(name)
    if known is None:
        hint = suggestion(name, [*present, *KNOWN_PROVIDERS]) or f", or use one of {', '.join(KNOWN_PROVIDERS)}"
        raise NotFound(f'the catalog has no provider "{name}": write its [providers.{name}] table first{hint}')
    base_url = choices.base_url or known.base_url
    if known.needs_base_url and not choices.base_url:
        base_url = choices.answer(f"your base URL for {name} ({known.base_url})", "--base-url")
    table = {"base_url": base_url, **known.settings}
    build_catalog({"providers": {name: table}})
    return table


def _add(file: CatalogFile, model_id: str, provider: Provider, choices: Choices, today: date) -> dict[str, Any]:
    provider_name, _, upstream_model = model_id.partition("/")
    listing = find_listing(provider_name, provider, upstream_model, choices.priced_as)
    priced_as = _confirm(model_id, listing, choices)
    entry: dict[str, Any] = {"provider": provider_name, "upstream_model": upstream_model}
    # The model's own rates show what kind it is. Its protocols then bring the rates of their tools.
    entry |= _description(model_id, listing, provider, list_price(listing, provider, today).price, choices)
    listed = list_price(listing, provider, today, entry.get("protocols", provider.protocols))
    price = msgspec.structs.replace(listed.price, priced_as=priced_as)
    own_table = {key: value for key, value in msgspec.structs.asdict(provider).items() if value is not None}
    build_catalog({"providers": {provider_name: own_table}, "models": {model_id: entry}})
    file.append(("models", model_id), entry)
    file.append(("models", model_id, "price"), price_table(price), listed.notes)
    return _report(model_id, "added", listing, price, listed.notes) | entry


def _description(model_id: str, listing: Listing, provider: Provider, price: Price, choices: Choices) -> dict[str, Any]:
    name = listing.model.id.lower()
    is_embedding = not price.output and ("embed" in name or listing.price_list.id == "voyageai")
    protocols = list(choices.protocols) or [
        each for each in provider.protocols if (each == "embeddings") == is_embedding
    ]
    if not protocols:
        raise Invalid(f"the provider of {model_id} lists no protocol for this kind of model; add one to its table")
    generates = protocols != ["embeddings"]
    if generates and price.output is None:
        raise Invalid(f"genai-prices has no output price for {listing.name}; if it embeds, say --protocol embeddings")

    entry: dict[str, Any] = {"display_name": listing.model.name}
    entry["context_window"] = (
        choices.context_window
        or listing.model.context_window
        or choices.token_count(f"the context window of {model_id} (priced as {listing.name})", "--context-window")
    )
    if generates:
        entry["max_output_tokens"] = choices.max_output_tokens or choices.token_count(
            f"the maximum output of {model_id} (priced as {listing.name})", "--max-output-tokens"
        )
        provider_name, _, upstream_model = model_id.partition("/")
        ignored = [*provider.ignored_ceilings, *ignored_ceilings(provider_name, upstream_model)]
        entry["ignored_ceilings"] = (
            list(dict.fromkeys(ignored)) if set(ignored) - set(provider.ignored_ceilings) else None
        )
    entry["protocols"] = protocols if tuple(protocols) != provider.protocols else None
    entry["status"] = "deprecated" if listing.model.deprecated else None
    inputs = list(dict.fromkeys(["text", *choices.input_modalities, *(["audio"] if price.audio_input else [])]))
    outputs = [kind for kind in ("audio", "image") if getattr(price, f"{kind}_output")]
    entry["input_modalities"] = inputs if len(inputs) > 1 else None
    entry["output_modalities"] = ["text", *outputs] if outputs else None if generates else ["embedding"]
    return {key: value for key, value in entry.items() if value is not None}


def _confirm(model_id: str, listing: Listing, choices: Choices) -> str | None:
    """The `priced_as` to record, where the model's name does not lead to its listing."""
    if not listing.exact:
        resembles = f"{model_id} is not in genai-prices; it only resembles {listing.name}"
        if choices.ask is None:
            raise NotFound(f"{resembles}. Check the name, or take that price with --priced-as {listing.name}")
        if choices.ask(f"{resembles}. Take that price? [y/N]").strip().lower() not in ("y", "yes"):
            raise NotFound(f"{model_id} has no price, so nothing was written")
    return listing.name if choices.priced_as or not listing.exact else None


def _revisit(file: CatalogFile, model: Model, choices: Choices, today: date) -> dict[str, Any]:
    ours = model.entry.price
    if not choices.reprice:
        return {"id": model.id, "action": "kept", "notes": ["it is already there; --reprice takes the listed price"]}
    priced_as = choices.priced_as or (ours.priced_as if ours else None)
    listing = find_listing(model.entry.provider, model.provider, model.entry.upstream_model, priced_as)
    priced_as = _confirm(model.id, listing, choices) or priced_as
    listed = list_price(listing, model.provider, today, model.protocols)
    changes = differences(ours, listed.price)
    values: dict[tuple[str, ...], Any] = {change.keys: change.listed for change in changes}
    if listed.price.long_context is None:
        values = {keys: value for keys, value in values.items() if keys[0] != "long_context"}
        values["long_context",] = None
    values |= {("as_of",): today, ("priced_as",): priced_as}
    file.set_values({("models", model.id, "price", *keys): value for keys, value in values.items()})
    report = _report(model.id, "repriced", listing, listed.price, listed.notes)
    return report | {"changes": [change.as_json() for change in changes]}


def _report(model_id: str, action: str, listing: Listing, price: Price, notes: list[str]) -> dict[str, Any]:
    return {
        "id": model_id,
        "action": action,
        "matched": listing.name,
        "price": _json(price_table(price)),
        "notes": notes,
    }


def _json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _json(item) for key, item in value.items()}
    return decimal_text(value) if isinstance(value, Decimal) else msgspec.to_builtins(value)
