"""What commands print: JSON for scripts, text for people. Stored text is never markup or a terminal escape."""

import json
import shutil
import signal
import sys
import textwrap
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, TextIO, TypeVar

import typer

from farebox.cli.output.table import table_lines
from farebox.terminal import visible

_Data = TypeVar("_Data")

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, with dollars as decimal strings.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


def show(data: _Data, as_json: bool, render: Callable[[_Data], None]) -> None:
    if as_json:
        print(json.dumps(data))
    else:
        render(data)


def say(text: str, indent: int = 0, *, file: TextIO | None = None) -> None:
    """One line. A terminal gets it broken between words, so that no id or amount is folded."""
    file = file or sys.stdout
    text = visible(text)
    if width := _width(file):
        text = textwrap.fill(
            text, width, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
        )
    print(text, file=file)


def note(text: str) -> None:
    """On standard error, so that JSON and CSV stay clean."""
    sys.stdout.flush()
    say(text, file=sys.stderr)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], *, names: int = 1) -> None:
    """The first `names` columns say what a row is about."""
    cells = [[visible(cell) for cell in row] for row in rows]
    print(*table_lines(columns, cells, _width(sys.stdout), names), sep="\n")


def print_facts(facts: Mapping[str, Any]) -> None:
    """A label and a value a line, leaving out what is None."""
    shown = {label: value for label, value in facts.items() if value is not None}
    width = max(map(len, shown)) + 2
    for label, value in shown.items():
        say(f"{label:<{width}}{value}", width)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def moment(at: str | None) -> str | None:
    """To the second, in UTC."""
    return at and at[:19].replace("T", " ")


def confirm(question: str, yes: bool) -> None:
    """Only a person is asked: a script has no terminal, and has said what it wants."""
    if not yes and sys.stdin and sys.stdin.isatty():
        with interruptible():
            typer.confirm(visible(question), abort=True, err=True)


@contextmanager
def interruptible() -> Iterator[None]:
    """For blocking work in a coroutine, where asyncio would put Ctrl-C off until the next await."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def progress_bar(task: str = "reading") -> Iterator[Callable[[str, int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda task, done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        bar = progress.add_task(task, total=None)
        yield lambda task, done, total: progress.update(bar, description=task, completed=done, total=total)


def _width(file: TextIO) -> int | None:
    return shutil.get_terminal_size().columns if file.isatty() else None
