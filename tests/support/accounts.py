"""Accounts in the session's cloud, made and read as an operator would."""

import secrets
from decimal import Decimal

from tests.support.cli import run_cli


class Account:
    """A new account with a `name` of its own, `credit_usd` of credit (None for no grant) and a `key` (id `key_id`).

    `options` go to `farebox account create`.
    """

    def __init__(self, pump, credit_usd="10", *options):
        self._pump = pump
        self.name = f"test-{secrets.token_hex(6)}"
        _succeed("account", "create", self.name, *options)
        if credit_usd is not None:
            _succeed("credit", "grant", self.name, credit_usd, "--reference", "opening")
        created = _succeed("key", "create", self.name).json
        self.key, self.key_id = created["key"], created["id"]

    def balance(self, *, drain=True):
        """`balance_usd`, `held_usd` and `available_usd` as Decimals, after pending stream records are settled."""
        if drain:
            self._pump.drain()
        shown = _succeed("balance", self.name).json
        return {name: Decimal(shown[name]) for name in ("balance_usd", "held_usd", "available_usd")}

    def events(self, kind=None, *, drain=True):
        """The lines of `farebox ledger show`, or those of one `type`, after pending stream records are settled."""
        if drain:
            self._pump.drain()
        return [event for event in _succeed("ledger", "show", self.name).json_lines if kind in (None, event["type"])]


def _succeed(*arguments):
    result = run_cli(*arguments, "--json")
    assert result.status == 0, result.stderr
    return result
