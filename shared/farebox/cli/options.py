"""The arguments and options that many commands take."""

from typing import Annotated

import typer

Account = Annotated[str, typer.Argument(metavar="ACCOUNT", help="The account's name.")]
AnyAccount = Annotated[str | None, typer.Argument(metavar="[ACCOUNT]", help="Default: every account.")]
InAccount = Annotated[str | None, typer.Option("--account", metavar="ACCOUNT", help="Spares looking in every account.")]
Since = Annotated[str | None, typer.Option(metavar="WHEN", help="A UTC day, month or time, or 30min, 2h, 7d ago.")]
Until = Annotated[str | None, typer.Option(metavar="WHEN", help="Likewise. A day or month is included.")]
KeyFilter = Annotated[str | None, typer.Option("--key", metavar="KEY_ID", help="Only this key's.")]
