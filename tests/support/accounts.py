"""Accounts in the session's cloud, made and read as an operator would."""

import os
import secrets
from decimal import Decimal
from functools import cache

import boto3

from tests.support.cli import run_cli


class Account:
    """A new account with a `name` of its own, `credit_usd` of credit (None for no grant) and a `key` (id `key_id`).

    `options` go to `farebox account create`.
    """

    def __init__(self, pump, credit_usd="10", *options, name=None):
        self._pump = pump
        self.name = name or f"test-{secrets.token_hex(6)}"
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

    def run(self, group, command, *arguments):
        """`account.run("resource", "create", "app")` is that command on this account, and gives its JSON."""
        return _succeed(group, command, self.name, *arguments).json

    def key_for(self, resource, *options):
        """Make a resource with these options, and return a key of it."""
        self.run("resource", "create", resource, *options)
        return self.run("key", "create", "--resource", resource)["key"]

    def charges(self):
        """Each charge in order, having checked that no hold is open and that the balance is the ledger's sum."""
        events = self.events()
        charges = [Decimal(event["charge_usd"]) for event in events if "charge_usd" in event]
        left = sum(Decimal(event.get("amount_usd", 0)) for event in events) - sum(charges)
        assert self.stored() == {"balance_usd": left, "held_usd": 0, "available_usd": left}
        assert _succeed("ledger", "verify", self.name).json["ok"]
        return charges

    def stored(self):
        """What the purse item says. Unlike `balance`, that leaves out whatever has not been applied yet."""
        key = {"pk": {"S": f"account#{self.name}"}, "sk": {"S": "purse#0"}}
        item = tables().get_item(TableName=os.environ["FAREBOX_STATE_TABLE"], Key=key)["Item"]
        names = {"balance_usd": "left_credit", "held_usd": "held", "available_usd": "room_credit"}
        return {shown: Decimal(item[name]["N"]) / 10**9 for shown, name in names.items()}


@cache
def tables():
    """A boto3 client of the session's cloud."""
    return boto3.client("dynamodb")


def _succeed(*arguments):
    result = run_cli(*arguments, "--json")
    assert result.status == 0, result.stderr
    return result
