"""What the catalog's commands share."""

from typing import Annotated

import typer

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show the result without writing it.")]


def figure(value: str | int | None) -> str:
    return "none" if value is None else str(value)
