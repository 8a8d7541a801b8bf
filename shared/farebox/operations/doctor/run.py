"""All of the doctor's checks, in order, on the tables that the environment names."""

import asyncio
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from farebox.catalog import load_catalog
from farebox.errors import Invalid
from farebox.ledger.connect import open_store
from farebox.operations.aws import read_stack
from farebox.operations.catalog.check import warnings_about
from farebox.operations.catalog.published import published_if_readable
from farebox.operations.doctor import aws as doctor_aws
from farebox.operations.doctor.checks import Finding, attempt, check_holds, check_key

# From a provider's name, its api_key and the stack, to where the gateway looks.
KeySources = Callable[[str, str | None, str | None], list[str]]


def examine(
    stack: str | None, catalog: Path | None, expected: dict[str, Any], key_sources: KeySources
) -> Iterator[Finding]:
    """`expected` has the tables as the template defines them."""
    is_local = not stack and os.environ.get("FAREBOX_STACK") == "local"
    outputs, parameters = read_stack(stack) if stack else ({}, {})
    for label in ("Ledger", "State"):
        name, settler = os.environ[f"FAREBOX_{label.upper()}_TABLE"], outputs.get("SettlementFunction")
        yield from doctor_aws.check_table(label, name, expected[f"{label}Table"], settler, is_local)
    yield from attempt("settlement lag", lambda check: asyncio.run(_check_holds(check)))
    yield from attempt(
        "catalog", _check_catalog, catalog, stack, outputs.get("GatewayFunction"), parameters, key_sources
    )
    if is_local:
        yield Finding("AWS", "skipped", "`dev` has no backups, deletion protection, stream mappings or quota")
    else:
        yield from attempt("concurrency", doctor_aws.check_concurrency, outputs.get("GatewayFunction"))


async def _check_holds(check: str) -> list[Finding]:
    async with open_store() as store:
        return await check_holds(store, check)


def _check_catalog(
    check: str,
    file: Path | None,
    stack: str | None,
    gateway: str | None,
    parameters: dict[str, str],
    key_sources: KeySources,
) -> Iterator[Finding]:
    if published := published_if_readable():
        catalog, source, fix = published, f"published version {published.version}", "Edit the file and publish it."
    elif file is None:
        yield Finding(check, "unknown", "could not run, nor could the checks of keys", "Give --catalog FILE.")
        return
    else:
        try:
            catalog, source, fix = load_catalog(file), str(file), f"Edit {file}."
        except Invalid as error:
            yield Finding(check, "failure", str(error), "Correct it; providers' keys are checked after that.")
            return
    yield Finding(check, "ok", f"{source} has {len(catalog.models)} models")
    for warning in warnings_about(catalog):
        yield Finding(check, "warning", warning, fix)

    def check_provider(check: str, name: str) -> Iterator[Finding]:
        if catalog.providers[name].auth == "aws":
            return doctor_aws.check_bedrock(check, catalog.providers[name], parameters if stack else None)
        sources = key_sources(name, catalog.providers[name].api_key, os.environ.get("FAREBOX_STACK"))
        variables = doctor_aws.function_variables(gateway) if gateway else {} if stack else os.environ
        return check_key(check, name, sources, variables, stack)

    findings = [each for name in catalog.providers for each in attempt(f"key for {name}", check_provider, name)]
    if all(finding.status == "skipped" for finding in findings):
        # Without a stack the variables are only this shell's, and the gateway may well have others.
        findings = [replace(finding, status="failure" if stack else "warning") for finding in findings]
    yield from findings
