"""`farebox catalog`: checking the catalog file and adding models to it."""

import sys
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from farebox.cli.output import JsonOption, print_table, show

app = typer.Typer(help="Check the catalog of models and prices, and add to it.", no_args_is_help=True)

_DEFAULT_FILE = Path("catalog.toml")


@app.command()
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
    from farebox.operations.catalog.check import price_drift, summarise

    catalog = load_catalog(file)
    report: dict[str, Any] = {"file": str(file)} | summarise(catalog)
    if prices:
        report["prices"] = price_drift(catalog, datetime.now(UTC).date())
    show(report, as_json, _print_check)
    if strict and (report["warnings"] or (prices and report["prices"]["drift"])):
        raise typer.Exit(1)


@app.command()
def add(
    models: Annotated[list[str], typer.Argument(metavar="PROVIDER/MODEL", help="MODEL as its provider names it.")],
    file: Annotated[
        Path, typer.Option("--catalog", envvar="FAREBOX_CATALOG", help="The file; created if it is missing.")
    ] = _DEFAULT_FILE,
    max_output_tokens: Annotated[int | None, typer.Option(min=1, help="The model's maximum output.")] = None,
    context_window: Annotated[int | None, typer.Option(min=1, help="In tokens; default: as listed.")] = None,
    protocol: Annotated[
        list[str] | None, typer.Option(help="chat, responses, messages or embeddings; repeat for more.")
    ] = None,
    input_modality: Annotated[
        list[str] | None, typer.Option(help="image, audio, video or file; repeat for more.")
    ] = None,
    priced_as: Annotated[
        str | None, typer.Option(metavar="ENTRY", help="The genai-prices entry to take the price from.")
    ] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="For a provider that is new to the file.")] = None,
    reprice: Annotated[bool, typer.Option("--reprice", help="Update models that are already there.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the result without writing it.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Add models at their list prices, from the data bundled with genai-prices.

    \b
    Examples:
      farebox catalog add mistral/mistral-large-latest
      farebox catalog add xai/grok-4.7 --max-output-tokens 500000
      farebox catalog add azure/my-deployment --priced-as openai/gpt-6-luna
      farebox catalog add openai/gpt-6.2-sol --reprice
    """
    from farebox.operations.catalog.add import Choices, add_models

    choices = Choices(
        max_output_tokens=max_output_tokens,
        context_window=context_window,
        protocols=protocol or (),
        input_modalities=input_modality or (),
        priced_as=priced_as,
        base_url=base_url,
        reprice=reprice,
        ask=partial(typer.prompt, default="", show_default=False, err=True) if sys.stdin.isatty() else None,
    )
    show(add_models(file, models, choices, datetime.now(UTC).date(), dry_run=dry_run), as_json, _print_added)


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
        rows = [[row["model"], row["key"], _figure(row["catalog"]), _figure(row["listed"])] for row in prices["drift"]]
        print_table(["Model", "Price", "Catalog", "Listed"], rows)
        print("To take a model's listed price: farebox catalog add MODEL --reprice")
    for row in prices["upcoming"]:
        print(f"{row['model']}: a listed price changes on {row['changes_on']}")
    for row in prices["not_compared"]:
        print(f"{row['model']}: not compared; {row['reason']}")


def _print_added(report: dict[str, Any]) -> None:
    for name in report["providers_added"]:
        print(f"Provider {name}: added. Give it a key with `farebox secret set {name}`.")
    for model in report["models"]:
        matched = f", from the genai-prices entry {model['matched']}" if "matched" in model else ""
        print(f"{model['id']}: {model['action']}{matched}")
        if price := model.get("price"):
            rates = ", ".join(f"${price[kind]} {kind}" for kind in ("input", "output") if kind in price)
            print(f"  {rates}, per million tokens")
        for change in model.get("changes", ()):
            print(f"  {change['key']}: {_figure(change['catalog'])} -> {_figure(change['listed'])}")
        for note in model["notes"]:
            print(f"  Note: {note}")
    print(f"Wrote {report['file']}." if report["written"] else f"{report['file']} is unchanged.")


def _figure(figure: str | int | None) -> str:
    return "none" if figure is None else str(figure)
