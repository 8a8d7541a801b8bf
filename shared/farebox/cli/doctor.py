"""`farebox doctor`."""

import asyncio
import json
from collections import Counter
from dataclasses import asdict
from typing import Annotated, Any

import typer

from farebox.cli.output import JsonOption, show
from farebox.cli.secret import CatalogOption, catalog_file
from farebox.cli.target import DEFAULT_STATE, LocalOption, StackOption, StateOption, select_target
from farebox.errors import Invalid
from farebox.terminal import visible


def doctor(
    live: Annotated[bool, typer.Option("--live", help="Also make a cheap call, from a throwaway account.")] = False,
    model: Annotated[str | None, typer.Option(metavar="ID", help="For --live. Default: the cheapest.")] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="For --live: another gateway.")] = None,
    catalog: CatalogOption = None,
    as_json: JsonOption = False,
    stack: StackOption = None,
    local: LocalOption = False,
    state: StateOption = DEFAULT_STATE,
) -> None:
    """Check the tables, streams, settlement, catalog, keys and quota, and say what to fix. Exits 1 on a failure.

    \b
    Examples:
      farebox doctor --stack farebox
      farebox doctor --live --stack farebox
      farebox doctor --local --json
    """
    from farebox.local.template import table_definitions
    from farebox.operations.doctor.live import examine_live, find_deployment
    from farebox.operations.doctor.run import examine
    from farebox.providers.secrets import key_sources

    if (model or url) and not live:
        raise Invalid("--model and --url go with --live")
    select_target(stack, local, state)
    if live and local and not url:
        url = json.loads((state / "dev.json").read_bytes())["base_url"]
    deployment = find_deployment(stack, url) if live else None
    findings = list(examine(stack, catalog_file(catalog), table_definitions(), key_sources))
    if deployment:
        findings += asyncio.run(examine_live(deployment, model))
    is_ok = all(finding.status != "failure" for finding in findings)
    show({"ok": is_ok, "checks": [asdict(finding) for finding in findings]}, as_json, _print)
    if not is_ok:
        raise typer.Exit(1)


def _print(report: dict[str, Any]) -> None:
    for finding in report["checks"]:
        print(f"{finding['status']:<8} {finding['check']}: {visible(finding['detail'])}")
        if finding["fix"]:
            print(f"{'':<8} {finding['fix']}")
    counts = Counter(finding["status"] for finding in report["checks"])
    print(f"\nFailures: {counts['failure']}. Warnings: {counts['warning']}. Could not run: {counts['unknown']}.")
