"""`farebox console`."""

import os
import signal
import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from farebox.cli.output import JsonOption, show
from farebox.cli.target import DEFAULT_STATE, LocalOption, StackOption, StateOption, select_target


def console(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 takes any free port.")] = 0,
    as_json: JsonOption = False,
    stack: StackOption = None,
    local: LocalOption = False,
    state: StateOption = DEFAULT_STATE,
) -> None:
    """Browse accounts, spend and the ledger, grant credit and issue keys, in this machine's browser.

    \b
    Examples:
      farebox console --local
      farebox console --stack farebox --port 8788
    """
    select_target(stack, local, state)
    from farebox.console.server import serving
    from farebox.console.visit import Place

    if local:
        place = Place("local")
    else:
        place = Place("stack", stack) if stack else Place("table", os.environ["FAREBOX_LEDGER_TABLE"])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serving(place, port) as link:
        greeting = f"{place}. The console is at this link, which is its password. Ctrl-C stops it.\n\n  {link}\n"
        show({"url": link, "ledger": str(place)}, as_json, lambda _: print(greeting))
        sys.stdout.flush()
        while True:
            time.sleep(60)
