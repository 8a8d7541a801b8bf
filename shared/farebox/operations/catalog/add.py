"""Writing catalog entries from genai-prices."""

import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from farebox.catalog import Catalog, Model, build_catalog
from farebox.catalog.diagnostics import suggestion
from farebox.catalog.schema import MODEL_ID, Price, Provider
from farebox.errors import Invalid, NotFound
from farebox.money import decimal_text
from farebox.operations.catalog.check import figures, price_table
from farebox.operations.catalog.drift import dated_changes, differences, model_differences
from farebox.operations.catalog.endpoints import MODALITIES
from farebox.operations.catalog.file import CatalogFile
from farebox.operations.catalog.listings import Listing, find_listing, retires_on
from farebox.operations.catalog.prices import endpoint_of, list_price
from farebox.operations.catalog.providers import CLAUDE_ON_BEDROCK, KNOWN_PROVIDERS, ignored_ceilings
from farebox.wire.protocols import WRITING_PROTOCOLS

_TOKEN_COUNT = re.compile(r"[1-9][0-9]{0,11}|[1-9][0-9]{0,2}([,_ ][0-9]{3}){1,3}")
_REGION_IN_URL = re.compile(r"\.([a-z]{2,4}(?:-[a-z]+)+-[0-9]{1,2})\.")


@dataclass(frozen=True)
class Choices:
    """What the operator has said, and how to ask for the rest. `ask` is None where nobody can answer."""

    max_output_tokens: int | None = None
    context_window: int | None = None
    protocols: Sequence[str] = ()
    input_modalities: Sequence[str] = ()
    priced_as: str | None = None
    base_url: str | None = None
    region: str | None = None
    retires_on: date | None = None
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
    catalog = file.catalog().on(today)
    hosts = {each: _provider_name(each, choices) for each in model_ids if each not in catalog.models}
    names = dict.fromkeys(hosts.values())
    new_providers = [name for name in names if name not in catalog.providers]
    if choices.base_url and len(new_providers) > 1:
        raise Invalid("--base-url is the address of one provider; add the others separately")
    for name in new_providers:
        file.append(("providers", name), _provider_table(name, choices, catalog))
    providers = file.catalog().providers if new_providers else catalog.providers
    if choices.base_url and names and choices.base_url.rstrip("/") not in [providers[name].base_url for name in names]:
        raise Invalid(f"the provider is already in {path} with another base_url; change it there")
    if choices.region and names and choices.region not in [providers[name].region for name in names]:
        raise Invalid(f'--region is for a new provider with auth = "aws"; change any other in {path}')

    reports = [
        _revisit(file, catalog, catalog.models[model_id], choices, today)
        if model_id in catalog.models
        else _add(file, model_id, hosts[model_id], providers[hosts[model_id]], choices, today)
        for model_id in model_ids
    ]
    written = not dry_run and file.save()
    added = {
        "providers_added": new_providers,
        "signed_by_aws": [name for name in new_providers if providers[name].auth == "aws"],
    }
    return {"file": str(path), "written": written, **added, "models": reports}


def _provider_name(model_id: str, choices: Choices) -> str:
    name, _, upstream_model = model_id.partition("/")
    is_claude_on_bedrock = name == "bedrock" and "anthropic." in upstream_model
    return CLAUDE_ON_BEDROCK if is_claude_on_bedrock and set(choices.protocols) <= {"messages"} else name


def _region(name: str, choices: Choices, catalog: Catalog) -> str:
    in_url = _REGION_IN_URL.search(choices.base_url or "")
    in_file = (provider.region for provider in catalog.providers.values())
    given = (choices.region, in_url and in_url[1], *in_file, *map(os.environ.get, ("AWS_REGION", "AWS_DEFAULT_REGION")))
    return next(filter(None, given), None) or choices.answer(f"the AWS region for {name}", "--region")


def _provider_table(name: str, choices: Choices, catalog: Catalog) -> dict[str, Any]:
    known = KNOWN_PROVIDERS.get(name)
    if known is None:
        hint = (
            suggestion(name, [*catalog.providers, *KNOWN_PROVIDERS]) or f", or use one of {', '.join(KNOWN_PROVIDERS)}"
        )
        raise NotFound(f'the catalog has no provider "{name}": write its [providers.{name}] table first{hint}')
    base_url = choices.base_url or known.base_url
    settings = dict(known.settings)
    if settings.get("auth") == "aws":
        settings["region"] = _region(name, choices, catalog)
        build_catalog({"providers": {name: {"base_url": "https://example.com", **settings}}})  # To blame the region.
        base_url = choices.base_url or base_url.replace("REGION", settings["region"])
    elif known.needs_base_url and not choices.base_url:
        base_url = choices.answer(f"your base URL for {name} ({known.base_url})", "--base-url")
    table = {"base_url": base_url, **settings}
    build_catalog({"providers": {name: table}})
    return table


def _add(
    file: CatalogFile, model_id: str, provider_name: str, provider: Provider, choices: Choices, today: date
) -> dict[str, Any]:
    upstream_model = model_id.partition("/")[2]
    listing = find_listing(provider_name, provider, upstream_model, choices.priced_as)
    priced_as = _confirm(model_id, listing, choices)
    entry: dict[str, Any] = {"provider": provider_name, "upstream_model": upstream_model}
    protocols = list(choices.protocols) or list(filter(None, [endpoint_of(listing, today)]))
    if protocols and set(protocols) <= MODALITIES.keys():
        entry |= _endpoint_description(model_id, listing, provider, protocols, choices)
    else:  # The model's own rates show what kind it is. Its protocols then bring the rates of their tools.
        entry |= _description(model_id, listing, provider, list_price(listing, provider, today).price, choices)
    closes_on = choices.retires_on or retires_on(provider_name, provider, upstream_model)
    if closes_on or listing.model.deprecated:
        entry |= {"status": "deprecated"} | ({"retires_on": closes_on} if closes_on else {})
    listed = list_price(listing, provider, today, entry.get("protocols", provider.usual_protocols))
    price = msgspec.structs.replace(listed.price, priced_as=priced_as, starting=dated_changes(listed))
    own_table = {key: value for key, value in msgspec.structs.asdict(provider).items() if value is not None}
    build_catalog({"providers": {provider_name: own_table}, "models": {model_id: entry}})
    file.append(("models", model_id), entry)
    file.append(("models", model_id, "price"), price_table(price), listed.notes)
    return _report(model_id, "added", listing, price, listed.notes) | dict(msgspec.to_builtins(entry))


def _endpoint_description(
    model_id: str, listing: Listing, provider: Provider, protocols: list[str], choices: Choices
) -> dict[str, Any]:
    if protocols[0] not in provider.protocols:
        raise Invalid(f'{model_id} needs "{protocols[0]}" in its provider\'s `protocols`; add it to that table')
    inputs, outputs = MODALITIES[protocols[0]]
    entry = {
        "display_name": listing.model.name,
        "context_window": choices.context_window,  # A listed one bounds each document or stretch of audio, not a call.
        "protocols": protocols,
        "input_modalities": list(dict.fromkeys([*inputs, *choices.input_modalities])),
        "output_modalities": outputs,
    }
    return {key: value for key, value in entry.items() if value not in (None, ["text"])}


def _description(model_id: str, listing: Listing, provider: Provider, price: Price, choices: Choices) -> dict[str, Any]:
    name = listing.model.id.lower()
    is_embedding = not price.output and ("embed" in name or listing.price_list.id == "voyageai")
    protocols = list(choices.protocols) or [
        each for each in provider.protocols if each in (("embeddings",) if is_embedding else WRITING_PROTOCOLS)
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


def _revisit(file: CatalogFile, catalog: Catalog, model: Model, choices: Choices, today: date) -> dict[str, Any]:
    ours = model.entry.price
    if choices.retires_on:
        file.set_values({("models", model.id, "retires_on"): choices.retires_on})
    if choices.retires_on and not choices.reprice:
        return {"id": model.id, "action": "dated", "retires_on": choices.retires_on.isoformat(), "notes": []}
    if not choices.reprice:
        return {"id": model.id, "action": "kept", "notes": ["it is already there; --reprice takes the listed price"]}
    priced_as = choices.priced_as or (ours.priced_as if ours else None)
    listing = find_listing(model.entry.provider, model.provider, model.entry.upstream_model, priced_as)
    priced_as = _confirm(model.id, listing, choices) or priced_as
    listed = list_price(listing, model.provider, today, model.protocols)
    changes = model_differences(catalog, model, listed)
    # The listed dates replace the model's own, so what those have already changed moves into the price itself.
    written = catalog.timelines.get(model.id, {}).get(date.min, model).entry.price
    values: dict[tuple[str, ...], Any] = (
        dict(sorted(figures(ours).items() - figures(written).items())) if ours and written else {}
    )
    values |= {change.keys: change.listed for change in differences(ours, listed.price)}
    if listed.price.long_context is None:
        values = {keys: value for keys, value in values.items() if keys[0] != "long_context"}
        values["long_context",] = None
    values |= {("as_of",): today, ("priced_as",): priced_as, ("starting",): dated_changes(listed) or None}
    for change in changes:
        if change.keys == ("retires_on",) and not choices.retires_on:
            file.set_values({("models", model.id, "retires_on"): change.listed})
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
