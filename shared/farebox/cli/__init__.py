"""The `farebox` command. A command's module is imported only when it is wanted, to keep start-up quick."""

import os
import sys
from importlib import import_module
from typing import NoReturn

import typer

from farebox.errors import FareboxError
from farebox.ledger.dynamo import TableError

# Each is the `app` of `farebox.cli.{module}`, or the function of that name.
_GROUPS = {
    "account": "accounts",
    "credit": "credit",
    "resource": "resources",
    "key": "keys",
    "ledger": "ledger",
    "catalog": "catalog",
}
_COMMANDS = {"dev": "servers", "serve": "servers", "balance": "accounts"}
_LEADING_OPTIONS = {"--json": 1, "--local": 1, "--stack": 2, "--state": 2}


def build_app(wanted: str | None = None) -> typer.Typer:
    app = typer.Typer(
        help="A serverless LLM gateway with prepaid credit.", no_args_is_help=True, pretty_exceptions_enable=False
    )
    app.callback()(lambda: None)
    is_known = wanted in _GROUPS or wanted in _COMMANDS
    for name, module in (_COMMANDS | _GROUPS).items():
        if name == wanted or not is_known:
            loaded = import_module(f"farebox.cli.{module}")
            if name in _GROUPS:
                app.add_typer(loaded.app, name=name)
            else:
                app.command(name)(getattr(loaded, name))
    return app


def main(argv: list[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if argv is None else argv)
    leading = 0
    while leading < len(arguments) and arguments[leading].partition("=")[0] in _LEADING_OPTIONS:
        leading += _LEADING_OPTIONS.get(arguments[leading], 1)
    arguments = arguments[leading:] + arguments[:leading]
    try:
        status = build_app(arguments[0] if arguments else None)(arguments, prog_name="farebox", standalone_mode=False)
        sys.stdout.flush()
    except (FareboxError, TableError) as error:
        _fail(str(error), 1)
    except typer.Abort:
        _fail("nothing was changed", 1)
    except typer.TyperException as error:
        _fail(error.format_message(), error.exit_code)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    sys.exit(status if isinstance(status, int) else 0)


def _fail(cause: str, status: int) -> NoReturn:
    if cause:
        print("farebox:", *cause.split(), file=sys.stderr)
    sys.exit(status)
