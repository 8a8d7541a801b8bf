"""Finding keys and accounts from whatever an operator pastes."""

import re

from farebox.concurrency import gather_bounded
from farebox.errors import Invalid, NotFound
from farebox.ledger.rules.keys import SECRET_PREFIX, hash_of, id_of
from farebox.ledger.store import Store
from farebox.operations import Json
from farebox.operations.accounts import account_names
from farebox.operations.checks import folded
from farebox.operations.keys import list_keys, show_key

LONGEST_SEARCH = 2_000

# Each may come with quotes, `Bearer` or the rest of a line around it.
_SECRET = re.compile(rf"{SECRET_PREFIX}[0-9a-f]{{48}}")
_KEY_ID = re.compile(r"key_[0-9a-f]{20}")
_CALL_ID = re.compile(r"(gen|req)_[0-9a-f]{27}")


def call_id_in(text: str) -> str | None:
    found = _CALL_ID.search(text.lower())
    return found[0] if found else None


async def find_keys(store: Store, text: str) -> list[Json]:
    """By secret, id or part of a name. The text is never sent to a table, nor quoted in an error.

    A name costs a query for each account.
    """
    if not 0 < len(text.strip()) <= LONGEST_SEARCH:
        raise Invalid(f"give a key's secret, its id or its name, in at most {LONGEST_SEARCH:,} characters")
    secret, key_id = _SECRET.search(text.lower()), _KEY_ID.search(text.lower())
    if named := id_of(hash_of(secret[0])) if secret else key_id and key_id[0]:
        try:
            return [await show_key(store, named)]
        except NotFound:
            return []

    async def of_account(account: str) -> list[Json]:
        return [key for key in await list_keys(store, account, expired=True) if name_has(key["name"] or "", text)]

    return [key for found in await gather_bounded(map(of_account, await account_names(store))) for key in found]


async def find_accounts(store: Store, text: str) -> list[str]:
    return [name for name in await account_names(store) if name_has(name, text)]


def name_has(name: str, text: str) -> bool:
    return folded(text) in folded(name) if folded(text) else text.strip() in name
