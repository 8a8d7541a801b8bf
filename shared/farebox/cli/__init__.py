"""The `farebox` command. A command's module is imported only when it is wanted, to keep start-up quick."""

import atexit
import gc
import io
import os
import re
import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from farebox.cli.output import say
from farebox.errors import FareboxError, StorageError

# Each is the function of its name in `farebox.cli.{module}`. The summary is for the list in `farebox --help`.
_COMMANDS = {
    "dev": ("servers", "Run the whole system on loopback, with no AWS account."),
    "serve": ("servers", "Run the gateway alone, on existing tables."),
    "balance": ("manage.accounts", "An account's balance, holds and limits."),
    "apply": ("manage.apply", "Make an account's people and teams match a spreadsheet."),
    "usage": ("reports.usage", "Who spent what: tokens, cost, charge and margin."),
    "statement": ("reports.statement", "A month's balances, grants and charges."),
    "explain": ("reports.explain", "One call: how its charge adds up, or why it was refused."),
    "refusals": ("reports.explain", "Why calls were refused."),
    "console": ("console", "Open the operator's console in a browser."),
    "doctor": ("doctor", "Check a deployment, and say what to fix."),
}
# Each is the `app` of its module, with an example for its --help.
_GROUPS = {
    "account": ("manage.accounts", "Accounts, which own credit.", "create acme --spend-cap 500/hour"),
    "credit": ("manage.credit", "Put money into an account, or correct it.", "grant acme 25 --reference invoice-1001"),
    "resource": ("manage.resources", "An account's apps, teams or end users.", "create acme search --budget 50/day"),
    "key": ("manage.keys", "The keys that callers present.", "create acme --expires 90d"),
    "ledger": ("ledger", "Read the ledger, check it and repair State.", "show acme --last 20"),
    "catalog": ("catalog", "Check the catalog of models, and add to it.", "check --prices"),
    "secret": ("secret", "Providers' keys.", "set openai --stack farebox"),
}
_EXAMPLES = """\b
Examples:
  farebox dev
  farebox balance demo --local
  farebox usage --since this-month --stack farebox
"""
_LEADING_OPTIONS = {"--json": 1, "--local": 1, "--stack": 2, "--state": 2}
_LONGEST_CAUSE = 1_000
_INTERRUPTED = 130
_GC_THRESHOLD = 100_000


def build_app(wanted: str | None = None) -> typer.Typer:
    """With `wanted`, every other command is only a name and a summary."""
    app = typer.Typer(
        help="A serverless LLM gateway with prepaid credit.",
        epilog=_EXAMPLES,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(_options)
    for name, (module, summary, *example) in (_COMMANDS | _GROUPS).items():
        if wanted not in (None, name):
            app.command(name, help=summary)(lambda: None)
        elif example:
            epilog = f"\b\nExample:\n  farebox {name} {example[0]}"
            app.add_typer(import_module(f"farebox.cli.{module}").app, name=name, epilog=epilog)
        else:
            app.command(name)(getattr(import_module(f"farebox.cli.{module}"), name))
    return app


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"farebox {version('farebox')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(argv: list[str] | None = None) -> NoReturn:
    if argv is None:  # The process is ours. Pages of events and imported modules hold few cycles to look for.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)  # Or Python would search them all once more as it exits.
    arguments = command_first(list(sys.argv[1:] if argv is None else argv))
    if sys.stdout is None:
        _fail("standard output is closed; send it to /dev/null to discard it")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        wanted = None if "_FAREBOX_COMPLETE" in os.environ else next((word for word in arguments if word != "--"), "")
        status = build_app(wanted)(arguments, prog_name="farebox", standalone_mode=False)
        sys.stdout.flush()
    except (FareboxError, StorageError) as error:
        _fail(str(error))
    except typer.Abort:
        print(file=sys.stderr)  # The question's line is still open.
        _fail("nothing was changed")
    except typer.TyperException as error:
        _fail_usage(error.format_message(), arguments, error.exit_code)
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        _discard_output()
        status = 0
    except OSError as error:
        _discard_output()
        _fail(str(error))
    except Exception as error:
        if os.environ.get("FAREBOX_DEBUG"):
            raise
        _fail(f"unexpected {type(error).__name__}: {error} (FAREBOX_DEBUG=1 shows where)")
    if status == _INTERRUPTED:
        _fail("interrupted", _INTERRUPTED)
    sys.exit(status if isinstance(status, int) else 0)


def command_first(arguments: list[str]) -> list[str]:
    """`farebox --local balance acme` means `farebox balance acme --local`."""
    leading = 0
    while leading < len(arguments) and arguments[leading].partition("=")[0] in _LEADING_OPTIONS:
        leading += _LEADING_OPTIONS.get(arguments[leading], 1)
    end = arguments.index("--", leading) if "--" in arguments[leading:] else len(arguments)
    return arguments[leading:end] + arguments[:leading] + arguments[end:]


def _fail_usage(cause: str, arguments: list[str], status: int) -> NoReturn:
    if cause.startswith("Usage:"):  # A group with no subcommand shows its help.
        print(cause, file=sys.stderr)
        sys.exit(status)
    if re.match(r"No such option:? '?-[\d.$]", cause):
        cause = "a negative amount reads as an option here; to take credit away, use `credit adjust --amount=-5`"
    elif cause.startswith("Missing argument") and "AMOUNT" in cause:
        from farebox.cli.manage.amounts import SHELL_ADVICE

        cause = f"the AMOUNT is missing. If you typed $5 or the like: {SHELL_ADVICE}"
    elif arguments and arguments[0] in _COMMANDS | _GROUPS:
        cause += " (--help has examples)"
    _fail(cause, status)


def _discard_output() -> None:
    """Or Python would try the write that failed again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(cause: str, status: int = 1) -> NoReturn:
    cause = " ".join(cause.split())
    if len(cause) > _LONGEST_CAUSE:
        cause = f"{cause[: _LONGEST_CAUSE // 2]} ... {cause[-_LONGEST_CAUSE // 2 :]}"
    say(f"farebox: {cause}", file=sys.stderr)
    sys.exit(status)
