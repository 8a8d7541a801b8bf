"""Checking a catalog file, and adding models to it."""

import sys
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from farebox.cli.catalog.common import DryRunOption, figure
from farebox.cli.output import JsonOption, print_table, show

_DEFAULT_FILE = Path("catalog.toml")


def check(
    file: Annotated[Path, typer.Argument(envvar="FAREBOX_CATALOG", help="The catalog file.")] = _DEFAULT_FILE,
    prices: Annotated[bool, typer.Option("--prices", help="Also compare prices with genai-prices.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on any warning or price difference.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Validate a catalog and say what it holds. Changes nothing.

    \b
    Examples:
      farebox catalog check
      farebox catalog check staging.toml --prices --strict
    """
    from farebox.catalog import load_catalog
    from farebox.operations.catalog.check import summarise

    catalog = load_catalog(file)
    report: dict[str, Any] = {"file": str(file)} | summarise(catalog)
    if prices:
        from farebox.operations.catalog.drift import price_drift

        report["prices"] = price_drift(catalog, catalog.day)
    show(report, as_json, _print_check)
    if strict and (report["warnings"] or (prices and report["prices"]["drift"])):
        raise typer.Exit(1)


def add(
    models: Annotated[list[str], typer.Argument(metavar="PROVIDER/MODEL", help="MODEL as its provider names it.")],
    file: Annotated[
        Path, typer.Option("--catalog", envvar="FAREBOX_CATALOG", help="The file; created if it is missing.")
    ] = _DEFAULT_FILE,
    max_output_tokens: Annotated[int | None, typer.Option(min=1, help="The model's maximum output.")] = None,
    context_window: Annotated[int | None, typer.Option(min=1, help="In tokens; default: as listed.")] = None,
    protocol: Annotated[
        list[str] | None, typer.Option(help="Such as chat, messages or images; repeat for more.")
    ] = None,
    input_modality: Annotated[
        list[str] | None, typer.Option(help="image, audio, video or file; repeat for more.")
    ] = None,
    priced_as: Annotated[
        str | None, typer.Option(metavar="ENTRY", help="The genai-prices entry to take the price from.")
    ] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="For a provider that is new to the file.")] = None,
    region: Annotated[str | None, typer.Option(help="For Bedrock; default: $AWS_REGION.")] = None,
    retires_on: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="Default: the maker's date, if known.")
    ] = None,
    reprice: Annotated[bool, typer.Option("--reprice", help="Update models that are already there.")] = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Add models at their list prices, from the data bundled with genai-prices.

    \b
    Examples:
      farebox catalog add mistral/mistral-large-latest
      farebox catalog add xai/grok-4.7 --max-output-tokens 500000
      farebox catalog add azure/my-deployment --priced-as openai/gpt-6-luna
      farebox catalog add bedrock/global.openai.gpt-6-luna --region us-east-1
      farebox catalog add openai/gpt-6.2-sol --reprice
    """
    from farebox.catalog.load import today
    from farebox.operations.catalog.add import Choices, add_models

    choices = Choices(
        max_output_tokens=max_output_tokens,
        context_window=context_window,
        protocols=protocol or (),
        input_modalities=input_modality or (),
        priced_as=priced_as,
        base_url=base_url,
        region=region,
        retires_on=retires_on.date() if retires_on else None,
        reprice=reprice,
        ask=partial(typer.prompt, default="", show_default=False, err=True) if sys.stdin.isatty() else None,
    )
    show(add_models(file, models, choices, today(), dry_run=dry_run), as_json, _print_added)


def _print_check(report: dict[str, Any]) -> None:
    providers = report["providers"]
    counts = f"providers: {len(providers)}, models: {report['models']}, aliases: {report['aliases']}"
    print(f"{report['file']} is valid ({counts})")
    if providers:
        rows = [[name, str(p["models"]), ", ".join(p["protocols"]), p["billing"]] for name, p in providers.items()]
        print_table(["Provider", "Models", "Protocols", "Billing"], rows)
    for route, members in report["profiles"].items():
        print(f"{route}: {', then '.join(members)}")
    for warning in report["warnings"]:
        print(f"Warning: {warning}")
    if "prices" in report:
        _print_drift(report["prices"])


def _print_drift(prices: dict[str, Any]) -> None:
    differing = {row["model"] for row in prices["drift"]}
    print(f"\nCompared with genai-prices {prices['version']}: {len(differing)} of {prices['compared']} models differ.")
    if differing:
        rows = [[row["model"], row["key"], figure(row["catalog"]), figure(row["listed"])] for row in prices["drift"]]
        print_table(["Model", "Price", "Catalog", "Listed"], rows)
        print("To take a model's listed price: farebox catalog add MODEL --reprice")
    for row in prices["upcoming"]:
        print(f"{row['model']}: a listed price changes on {row['changes_on']}")
    for row in prices["not_compared"]:
        print(f"{row['model']}: not compared; {row['reason']}")


def _print_added(report: dict[str, Any]) -> None:
    for name in report["providers_added"]:
        if name in report["signed_by_aws"]:
            print(f"Provider {name}: added. It needs no key: deploy with the parameter Bedrock=enabled.")
        else:
            print(f"Provider {name}: added. Give it a key with `farebox secret set {name}`.")
    for model in report["models"]:
        matched = f", from the genai-prices entry {model['matched']}" if "matched" in model else ""
        print(f"{model['id']}: {model['action']}{matched}")
        if price := model.get("price"):
            _print_price(price)
        if day := model.get("retires_on"):
            print(f"  Its calls are refused from {day}, when it retires")
        for change in model.get("changes", ()):
            print(f"  {change['key']}: {figure(change['catalog'])} -> {figure(change['listed'])}")
        for remark in model["notes"]:
            print(f"  Note: {remark}")
    print(f"Wrote {report['file']}." if report["written"] else f"{report['file']} is unchanged.")


def _print_price(price: dict[str, Any]) -> None:
    from farebox.wire.protocols import UNIT_FEES

    if rates := ", ".join(f"${price[kind]} {kind}" for kind in ("input", "output") if kind in price):
        print(f"  {rates}, per million tokens")
    for unit, fee in price.get("fees", {}).items():
        if unit in UNIT_FEES.values():
            print(f"  ${fee} per {unit.replace('_', ' ')}")
    for day, keys in price.get("starting", {}).items():
        print(f"  From {day}, a change in {', '.join(keys)}")
