"""The operations' warnings, on standard error."""

from collections.abc import Iterable

from farebox.cli.manage.amounts import SHELL_ADVICE
from farebox.cli.output import note
from farebox.operations import Json, advice
from farebox.operations.tables import Tables
from farebox.operations.terms import Amendment


def note_all(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"Note: {warning}")


async def note_terms(store: Tables, purse: Json, settings: Amendment) -> None:
    note_all(await advice.on_terms(store, purse, settings))
    if any(change.amount == 0 for change in settings.limit_changes):
        note(f"If you typed $10 or the like: {SHELL_ADVICE}.")
