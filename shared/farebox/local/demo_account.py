"""The funded account that `farebox dev` starts with."""

from contextlib import suppress

from farebox.errors import Conflict
from farebox.ledger.connect import open_store
from farebox.ledger.rules.keys import new_secret
from farebox.local.state import StateFolder
from farebox.operations.accounts import create_account
from farebox.operations.credit import grant
from farebox.operations.keys import create_key

NAME = "demo"
_CREDIT_NANOS = 10 * 10**9


async def open_demo_account(folder: StateFolder) -> str:
    """Return its key. Every step is safe to repeat, so a start that was killed is finished by the next."""
    secret = folder.read_key() or new_secret()
    async with open_store() as store:
        with suppress(Conflict):  # it exists
            await create_account(store, NAME)
        with suppress(Conflict):  # the user closed it, which must not keep them from their other accounts
            await grant(store, NAME, _CREDIT_NANOS, "farebox-dev")
            if (await create_key(store, NAME, secret=secret))["status"] != "active":
                secret = (await create_key(store, NAME, secret=new_secret()))["key"]
    folder.write_key(secret)
    return secret
