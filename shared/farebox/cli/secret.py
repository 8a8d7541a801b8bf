"""`farebox secret`."""

import os
import re
import sys
from getpass import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farebox.cli.output import JsonOption, show
from farebox.cli.target import DEFAULT_STATE, LocalOption, StackOption, StateOption, select_target
from farebox.errors import Invalid, NotFound
from farebox.operations import secrets

if TYPE_CHECKING:
    from farebox.catalog import Catalog

app = typer.Typer(help="Providers' keys.", no_args_is_help=True)

CatalogOption = Annotated[
    Path | None,
    typer.Option(
        "--catalog", metavar="FILE", help="Default: the published one, `dev`'s, $FAREBOX_CATALOG or ./catalog.toml."
    ),
]


def catalog_file(given: Path | None) -> Path | None:
    """Call it after `select_target`, which names the catalog of a running `dev`."""
    if named := given or os.environ.get("FAREBOX_CATALOG"):
        return Path(named)
    return Path("catalog.toml") if Path("catalog.toml").exists() else None


# Extra arguments are taken here because the usual refusal would print them, and one may be the key.
@app.command("set", context_settings={"allow_extra_args": True})
def set_key(
    context: typer.Context,
    provider: Annotated[str, typer.Argument(metavar="PROVIDER", help="Its name in the catalog.")],
    catalog: CatalogOption = None,
    as_json: JsonOption = False,
    stack: StackOption = None,
    local: LocalOption = False,
    state: StateOption = DEFAULT_STATE,
) -> None:
    """Store or rotate a provider's key, from a hidden prompt or standard input.

    \b
    Examples:
      farebox secret set openai --stack farebox
      farebox secret set anthropic --local < key.txt
    """
    if context.args:
        raise Invalid("a key is never an argument, where shell history keeps it: use the prompt or standard input")
    select_target(stack, local, state)
    served = _served(catalog)
    source = secrets.storable_source(provider, _sources(provider, served))
    secrets.store_key(source, secrets.clean_key(_read_key(provider)))

    notes = [] if served else ["No catalog was found, so the provider's name and its api_key were not checked."]
    if local:
        notes.append("It lasts until `farebox dev` stops, and a key in the environment of `dev` comes first.")
    elif stack and secrets.needs_permission(source, stack):
        notes.append("The gateway can read it only if the stack's ExtraSecretArns parameter has its ARN.")
    done = f"Stored in {source}. Gateways read a first key within 10 seconds, and a rotated one within 5 minutes."
    show({"provider": provider, "source": source, "notes": notes}, as_json, lambda _: print(done, *notes, sep="\n"))


def _served(given: Path | None) -> "tuple[object, Catalog] | None":
    """With what to call it. A file that is named comes first, so that a key can be stored before it is published."""
    from farebox.catalog import load_catalog
    from farebox.operations.catalog.published import published_if_readable

    if not given and (published := published_if_readable()):
        return f"published version {published.version} (--catalog names another)", published
    file = catalog_file(given)
    return (file, load_catalog(file)) if file else None


def _sources(provider: str, served: "tuple[object, Catalog] | None") -> list[str]:
    """A name that is refused is not repeated: it may be the key."""
    from farebox.providers.secrets import key_sources

    api_key = None
    if served:
        name, providers = served[0], served[1].providers
        if provider not in providers:
            raise NotFound(f"{name} has no such provider; it has {', '.join(providers) or 'none'}")
        if providers[provider].auth == "aws":
            raise Invalid(f'{provider} has auth = "aws", so it takes no key')
        api_key = providers[provider].api_key
    elif not re.fullmatch(r"[\w.-]{1,32}", provider, re.ASCII):
        raise Invalid("give the provider's name in the catalog, such as openai")
    return key_sources(provider, api_key, os.environ.get("FAREBOX_STACK"))


def _read_key(provider: str) -> str:
    try:
        return getpass(f"Key for {provider}: ") if sys.stdin.isatty() else sys.stdin.read(secrets.LONGEST_KEY + 1)
    except UnicodeError:
        raise Invalid("the key is not saved as UTF-8") from None
