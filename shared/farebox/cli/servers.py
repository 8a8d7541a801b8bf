"""`farebox dev` and `farebox serve`."""

from pathlib import Path
from typing import Annotated

import typer

from farebox.cli.output import JsonOption
from farebox.cli.target import DEFAULT_STATE, LocalOption, StackOption, StateOption, select_target

Port = Annotated[int, typer.Option(min=0, max=65535)]
CorsOrigins = Annotated[
    list[str] | None,
    typer.Option(
        "--cors-origin",
        metavar="ORIGIN",
        help="Let pages of this origin call from a browser. Repeat it, or set FAREBOX_CORS_ORIGINS.",
    ),
]
GraceSeconds = Annotated[
    int, typer.Option(min=0, max=900, help="How long a stop waits for running requests before it cuts them.")
]

_GRACE_SECONDS = 15


def dev(
    port: Port = 8787,
    catalog: Annotated[Path | None, typer.Option(metavar="FILE", help="Served beside the demo models.")] = None,
    state: Annotated[Path, typer.Option(metavar="DIR", help="Where the tables are kept.")] = DEFAULT_STATE,
    cors_origins: CorsOrigins = None,
    grace_seconds: GraceSeconds = _GRACE_SECONDS,
    as_json: JsonOption = False,
) -> None:
    """Run the whole system on loopback, with no AWS account or provider key.

    \b
    Examples:
      farebox dev
      OPENAI_API_KEY=sk-... farebox dev --port 9000
    """
    from farebox.local.dev import run

    run(port, catalog, state, as_json, cors_origins or (), grace_seconds)


def serve(
    host: str = "127.0.0.1",
    port: Port = 8787,
    catalog: Annotated[Path, typer.Option(metavar="FILE", envvar="FAREBOX_CATALOG")] = Path("catalog.toml"),
    cors_origins: CorsOrigins = None,
    grace_seconds: GraceSeconds = _GRACE_SECONDS,
    as_json: JsonOption = False,
    stack: StackOption = None,
    local: LocalOption = False,
    state: StateOption = DEFAULT_STATE,
) -> None:
    """Run the gateway alone, on existing tables. Its log is JSON lines on standard error.

    \b
    Example:
      farebox serve --stack farebox --port 8080
    """
    from farebox.gateway.catalogs.own import OwnCatalog
    from farebox.gateway.host import Host
    from farebox.gateway.http.server import Server
    from farebox.listening import listen

    place = Host.from_environment(cors_origins or ())
    place = place.with_present_aws_keys() if local else place
    select_target(stack, local, state)
    server = Server(OwnCatalog(catalog, is_watched=True), place, grace_seconds)
    server.run(listen(port, host=host))
