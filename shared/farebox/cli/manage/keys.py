"""`farebox key`."""

import sys
from typing import Annotated

import typer

from farebox.cli.manage.notes import note_all
from farebox.cli.manage.settings import Models
from farebox.cli.options import Account
from farebox.cli.output import JsonOption, YesOption, confirm, interruptible, moment, print_table, say, show
from farebox.cli.target import on_ledger
from farebox.errors import Invalid, NotFound
from farebox.operations import Json, advice, keys
from farebox.operations.parsing import parse_expiry, parse_patterns
from farebox.operations.reports.search import LONGEST_SEARCH, find_keys
from farebox.operations.tables import Tables
from farebox.operations.terms import UNCHANGED

app = typer.Typer(help="The keys that callers present.", no_args_is_help=True)

KeyId = Annotated[str, typer.Argument(metavar="KEY_ID", help="As `farebox key list` shows it.")]
Name = Annotated[str | None, typer.Option(metavar="TEXT", help="A label for your own use.")]
Expires = Annotated[str | None, typer.Option(metavar="WHEN", help="The last day (UTC), a time, 30d, or `never`.")]


@app.command()
@on_ledger
async def create(
    store: Tables,
    account: Account,
    resource: Annotated[str | None, typer.Option(metavar="NAME", help="What it spends from. Default: default.")] = None,
    models: Models = None,
    expires: Expires = None,
    name: Name = None,
    manage: Annotated[
        bool, typer.Option("--manage", help="Let it issue and revoke keys, and see usage, for its whole account.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Issue a key. It is shown this once.

    \b
    Examples:
      farebox key create acme
      farebox key create acme --resource search --models 'openai/*' --expires 90d
      farebox key create acme --manage --name backend
    """
    allowed = parse_patterns(models) if models else None
    expires_ms = None if expires is None else parse_expiry(expires, store.now_ms())
    created = await keys.create_key(
        store, account, resource, name=name, models=allowed, expires_ms=expires_ms, manage=manage
    )
    show(created, as_json, _print_created)
    note_all(await advice.on_key_models(store, created))


@app.command("list")
@on_ledger
async def list_all(
    store: Tables,
    account: Account,
    expired: Annotated[bool, typer.Option("--expired", help="Also those that have expired.")] = False,
    as_json: JsonOption = False,
) -> None:
    """An account's keys, less those that have expired.

    \b
    Example:
      farebox key list acme
    """
    show(await keys.list_keys(store, account, expired=expired), as_json, _print_keys)


@app.command()
@on_ledger
async def find(store: Tables, as_json: JsonOption = False) -> None:
    """Whose key is this? It reads a secret, an id or a name from standard input, so no history keeps it.

    \b
    Examples:
      farebox key find
      farebox key find < leaked.txt
    """
    with interruptible():
        if sys.stdin.isatty():
            text = typer.prompt("Secret, id or name (not shown)", hide_input=True, err=True)
        else:
            text = sys.stdin.read(LONGEST_SEARCH + 1)
    if not (found := await find_keys(store, text)):
        raise NotFound("no key of this ledger has that secret, id or name")
    show(found, as_json, lambda _: _print_keys(found, with_account=True))


@app.command()
@on_ledger
async def update(
    store: Tables,
    key_id: KeyId,
    models: Models = None,
    expires: Expires = None,
    name: Name = None,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Change a key's models, expiry or name, from its next request.

    \b
    Example:
      farebox key update key_ebf5e05cf329dbfe2b72 --models all --expires never
    """
    if not models and expires is None and name is None:
        raise Invalid("say what to change: --models, --expires or --name")
    expires_ms = None if expires is None else parse_expiry(expires, store.now_ms())
    if expires_ms is not None and expires_ms <= store.now_ms():
        confirm(f"That time has passed, so {key_id} stops working at once. Go on?", yes)
    updated = await keys.update_key(
        store,
        key_id,
        name=UNCHANGED if name is None else name or None,
        models=parse_patterns(models) if models else UNCHANGED,
        expires_ms=UNCHANGED if expires is None else expires_ms,
    )
    show(updated, as_json, lambda key: _print_keys([key]))
    if models:
        note_all(await advice.on_key_models(store, updated))


@app.command()
@on_ledger
async def revoke(store: Tables, key_id: KeyId, yes: YesOption = False, as_json: JsonOption = False) -> None:
    """End a key for good. Its very next request fails, as do those of any keys that it made.

    \b
    Example:
      farebox key revoke key_ebf5e05cf329dbfe2b72
    """
    key = await keys.show_key(store, key_id)
    others = ", and every key that it made" if key["manage"] else ""
    confirm(f"Revoke {key_id} of {key['account']!r}{others}? This cannot be undone.", yes)
    show(await keys.revoke_key(store, key_id), as_json, lambda key: _print_keys([key]))


def _print_created(key: Json) -> None:
    say(f"Key {key['id']} of {key['account']}. It is not stored, so copy it now:")
    print(f"\n  {key['key']}")


def _print_keys(views: list[Json], *, with_account: bool = False) -> None:
    if not views:
        print("No key: `farebox key create ACCOUNT` issues one, and --expired lists any that have expired.")
        return
    rows = [
        [
            key["id"],
            key["account"] if with_account else None,
            key["name"],
            key["resource"],
            key["status"],
            ", ".join(key["models"] or ["*"]),
            moment(key["expires_at"]),
            "yes" if key["manage"] else None,
            key["made_by"],
        ]
        for key in views
    ]
    print_table(["Key", "Account", "Name", "Resource", "Status", "Models", "Expires (UTC)", "Manages", "Made by"], rows)
