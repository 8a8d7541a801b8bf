"""What commands print: JSON for scripts, tables for people. Names are always printed as text, never as markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import typer

_Data = TypeVar("_Data")

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, with dollars as decimal strings.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


def show(data: _Data, as_json: bool, render: Callable[[_Data], None]) -> None:
    if as_json:
        print(json.dumps(data))
    else:
        render(data)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text("" if cell is None else str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def usd(text: str) -> str:
    return f"-${text[1:]}" if text.startswith("-") else f"${text}"


def confirm(question: str, yes: bool) -> None:
    """Only a person is asked: a script has no terminal, and has said what it wants."""
    if not yes and sys.stdin.isatty():
        typer.confirm(question, abort=True, err=True)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda task, done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("reading", total=None)
        yield lambda task, done, total: progress.update(bar, description=task, completed=done, total=total)
