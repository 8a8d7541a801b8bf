"""`farebox doctor`."""

from collections import Counter
from dataclasses import asdict

import typer

from farebox.cli.output import JsonOption, show
from farebox.cli.secret import CatalogOption, catalog_file
from farebox.cli.target import DEFAULT_STATE, LocalOption, StackOption, StateOption, select_target
from farebox.ledger.views import Json


def doctor(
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
      farebox doctor --local --json
    """
    from farebox.local.template import table_definitions
    from farebox.operations.doctor.run import examine
    from farebox.providers.secrets import key_sources

    select_target(stack, local, state)
    findings = list(examine(stack, catalog_file(catalog), table_definitions(), key_sources))
    is_ok = all(finding.status != "failure" for finding in findings)
    show({"ok": is_ok, "checks": [asdict(finding) for finding in findings]}, as_json, _print)
    if not is_ok:
        raise typer.Exit(1)


def _print(report: Json) -> None:
    for finding in report["checks"]:
        print(f"{finding['status']:<8} {finding['check']}: {finding['detail']}")
        if finding["fix"]:
            print(f"{'':<8} {finding['fix']}")
    counts = Counter(finding["status"] for finding in report["checks"])
    print(f"\nFailures: {counts['failure']}. Warnings: {counts['warning']}. Could not run: {counts['unknown']}.")
