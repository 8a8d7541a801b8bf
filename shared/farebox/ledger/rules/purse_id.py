"""Which purse is meant: an account's own, or that of one of its resources."""

from typing import Literal, NamedTuple

# What a purse is to one request. A team is a resource, and is a "team" only to its members.
Scope = Literal["account", "team", "resource"]


class PurseId(NamedTuple):
    account: str
    resource: str | None = None

    @property
    def scope(self) -> Scope:
        return "account" if self.resource is None else "resource"

    @property
    def is_account(self) -> bool:
        """The account's own purse is the one with the credit and the epoch. Every hold is in it."""
        return self.scope == "account"

    @property
    def label(self) -> str:
        """For messages: account 'acme', resource 'search'."""
        return f"{self.scope} {self.resource or self.account!r}"
