"""The options that set an account's or a resource's terms."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from farebox.cli.manage.amounts import check_whole
from farebox.cli.output import note
from farebox.errors import Invalid
from farebox.operations.advice.doubts import about_rate_limits
from farebox.operations.parsing import parse_amendment
from farebox.operations.terms import UNCHANGED, Amendment

_SEVERAL = "Repeat it for several periods. `none/day` removes one, and `none` all."

SpendCaps = Annotated[
    list[str] | None, typer.Option("--spend-cap", metavar="500/hour", help=f"Spend plus open holds. {_SEVERAL}")
]
Budgets = Annotated[
    list[str] | None, typer.Option("--budget", metavar="50/day", help=f"With no period, for life. {_SEVERAL}")
]
RateLimits = Annotated[
    list[str] | None, typer.Option("--rate-limit", metavar="60/minute", help=f"Requests. {_SEVERAL}")
]
Overdraft = Annotated[str | None, typer.Option(metavar="USD", help="How far holds may exceed what is left.")]
OpenHolds = Annotated[int | None, typer.Option(metavar="N", help="Requests running at once, up to 500.")]
LowBalance = Annotated[str | None, typer.Option(metavar="USD", help="Announce a fall below this; `none` for never.")]
Markup = Annotated[str | None, typer.Option(metavar="PERCENT", help="In place of the catalog's; `none` clears it.")]
Models = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERNS", help="Such as 'openai/*'; repeat it, or use commas. `all` removes the list."),
]
Timezone = Annotated[
    str | None, typer.Option(metavar="ZONE", help="Where its limits' days, weeks and months begin: Europe/Berlin.")
]
Parent = Annotated[
    str | None, typer.Option(metavar="TEAM", help="A resource whose limits it shares; `none` takes it out.")
]
FitOutput = Annotated[
    bool | None,
    typer.Option("--fit-output/--no-fit-output", help="Lower a request's output ceiling to the money left."),
]


def amendment(max_open_holds: int | None, fit_output: bool | None, **typed: Any) -> Amendment:
    """`typed` has the options that are text, as `parse_amendment` names them."""
    amounts = [typed.get("overdraft"), typed.get("low_balance")]
    for name in ("spend_cap", "budget", "requests"):
        amounts += typed.get(name) or ()
    for text in amounts:
        if text is not None:
            check_whole(text)
    settings = parse_amendment(**typed)
    for question in about_rate_limits(typed.get("requests") or ()):
        note(f"Note: with no period, a limit is for life. {question}")
    return replace(
        settings,
        max_open_holds=UNCHANGED if max_open_holds is None else max_open_holds,
        fit_output=UNCHANGED if fit_output is None else fit_output,
    )


def require_change(settings: Amendment) -> None:
    if settings == Amendment():
        raise Invalid("say what to change, such as --overdraft or --rate-limit; --help lists the options")
