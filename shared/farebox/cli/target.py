"""Which ledger a command works on. It is never guessed."""

import inspect
import json
import os
import re
import socket
from collections.abc import Awaitable, Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from farebox.errors import Invalid, NotFound
from farebox.operations.checks import check_text

DEFAULT_STATE = Path(".farebox")

_PANEL = "Which ledger"
StackOption = Annotated[
    str | None, typer.Option("--stack", metavar="NAME", help="A deployed stack.", rich_help_panel=_PANEL)
]
LocalOption = Annotated[bool, typer.Option("--local", help="A running `farebox dev`.", rich_help_panel=_PANEL)]
StateOption = Annotated[
    Path, typer.Option("--state", metavar="DIR", help="That `dev`'s folder.", rich_help_panel=_PANEL)
]

# A stack's outputs, and the variables that they stand for.
_OUTPUTS = {
    "LedgerTable": "FAREBOX_LEDGER_TABLE",
    "StateTable": "FAREBOX_STATE_TABLE",
    "UploadBucket": "FAREBOX_UPLOAD_BUCKET",
    "GatewayLogGroup": "FAREBOX_LOG_GROUP",
}


def select_target(stack: str | None, local: bool, state: Path = DEFAULT_STATE) -> None:
    """Point the environment at the ledger that the options name."""
    if stack is not None:
        check_text("a stack's name", stack, 2048)  # An empty one must not fall through to the environment.
    if stack and local:
        raise Invalid("give --stack or --local, not both")
    if state != DEFAULT_STATE and not local:
        raise Invalid("--state names the folder of a `farebox dev`, so it goes with --local")
    if stack or local:
        for name in (*_OUTPUTS.values(), "FAREBOX_STACK", "FAREBOX_LOG_FILE"):
            os.environ.pop(name, None)
    if stack:
        os.environ.update(_stack_environment(stack))
    elif local:
        from farebox.local.environment import use_local_cloud

        use_local_cloud(_dev_environment(state))
    elif not (os.environ.get("FAREBOX_LEDGER_TABLE") and os.environ.get("FAREBOX_STATE_TABLE")):
        raise Invalid("say which ledger: --local, --stack NAME, or FAREBOX_LEDGER_TABLE and FAREBOX_STATE_TABLE")
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_DYNAMODB"):
        if os.environ.get(name) and not re.match(r"https?://[^/]", os.environ[name]):
            raise Invalid(f"{name} must be an address that starts with http:// or https://")


def _dev_environment(state: Path) -> dict[str, str]:
    try:
        env: dict[str, str] = json.loads((state / "dev.json").read_bytes())["env"]
        endpoint = urlsplit(env["AWS_ENDPOINT_URL"])
        if endpoint.hostname != "127.0.0.1":
            raise ValueError
        socket.create_connection((endpoint.hostname, endpoint.port), timeout=5).close()
    except OSError:  # There is no file, or a `dev` that was killed left it behind.
        raise NotFound(f"no `farebox dev` is running on {state}: start one, or give its --state") from None
    except (ValueError, KeyError, TypeError):
        raise Invalid(f"{state / 'dev.json'} is not as `farebox dev` writes it: start `farebox dev` again") from None
    return env


def _stack_environment(stack: str) -> dict[str, str]:
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.parsers import ResponseParserError

    try:
        session = boto3.Session(region_name=os.environ.get("AWS_REGION"))
        outputs = session.client("cloudformation").describe_stacks(StackName=stack)["Stacks"][0].get("Outputs", [])
    except (BotoCoreError, ClientError, ResponseParserError, ValueError) as error:
        raise NotFound(f"cannot read stack {stack!r}: {error}") from None
    found = {
        _OUTPUTS[output["OutputKey"]]: output["OutputValue"] for output in outputs if output["OutputKey"] in _OUTPUTS
    }
    if "FAREBOX_LEDGER_TABLE" not in found:
        raise Invalid(
            f"stack {stack!r} has no LedgerTable output: it is not Farebox, or its deployment has not finished"
        )
    return found | {"FAREBOX_STACK": stack}


def on_ledger(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Make `async def command(store, ...)` a command that also takes the options that choose a ledger."""

    @wraps(command)
    def run(*, stack: str | None, local: bool, state: Path, **options: Any) -> None:
        for name, what in {"account": "an account's name", "resource": "a resource's name"}.items():
            if options.get(name) is not None:
                check_text(what, options[name])
        select_target(stack, local, state)
        import asyncio

        from farebox.operations.tables import open_tables

        async def with_tables() -> None:
            async with open_tables() as store:
                await command(store, **options)

        asyncio.run(with_tables())

    added = {"stack": (StackOption, None), "local": (LocalOption, False), "state": (StateOption, DEFAULT_STATE)}
    parameters = list(inspect.signature(command).parameters.values())[1:] + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, (annotation, default) in added.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
