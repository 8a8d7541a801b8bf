"""Warnings about a change that was made as asked, but will likely not do what was meant.

The catalog is read only when there is something to compare with it.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal

from farebox.catalog import Catalog
from farebox.errors import FareboxError, StorageError
from farebox.ledger.store import Store
from farebox.money import dollar_text
from farebox.operations import Json, accounts
from farebox.operations.advice.patterns import idle_patterns
from farebox.operations.advice.small_amounts import below_a_hold
from farebox.operations.catalog.published import serving_catalog
from farebox.operations.ordinary_hold import nearest_catalog
from farebox.operations.terms import UNCHANGED, Amendment
from farebox.packaged import packaged_file


async def on_terms(store: Store, purse: Json, amendment: Amendment) -> list[str]:
    """`purse` is the account or resource as the amendment left it."""
    is_resource = "resource" in purse
    account = await accounts.show(store, purse["account"]) if is_resource else purse
    warnings = await on_models(store, purse, amendment)
    if is_resource and amendment.fit_output is False and account["fit_output"]:
        warnings.append("the account has --fit-output, which covers all of its resources.")
    sets_money = any(change.kind != "requests" for change in amendment.limit_changes)
    if sets_money or amendment.overdraft_usd is not UNCHANGED or amendment.fit_output is False:
        warnings += await _on_least_limit(store, account, purse)
    return warnings


async def on_models(store: Store, purse: Json, amendment: Amendment) -> list[str]:
    if amendment.models is UNCHANGED:
        return []
    return await on_key_models(store, purse) if "resource" in purse else await _on_patterns(store, purse["models"])


async def on_key_models(store: Store, key: Json) -> list[str]:
    """Or a resource's, which its account's bound in the same way."""
    if not key["models"]:
        return []
    return await _on_patterns(store, key["models"], await accounts.show(store, key["account"]))


async def on_grant(store: Store, account: Json) -> list[str]:
    if Decimal(account["balance_usd"]) <= 0:
        return ["the balance is not above zero, so requests are still refused."]
    return await _on_amount(
        store, account, account, f"the balance of {dollar_text(account['balance_usd'])}", account["balance_usd"]
    )


async def _on_least_limit(store: Store, account: Json, purse: Json) -> list[str]:
    limits = [limit for limit in purse["limits"] if "limit_usd" in limit]
    if not limits:
        return []
    least = min(limits, key=lambda limit: Decimal(limit["limit_usd"]))
    period = f"/{least['period']}" if least["period"] else ""
    what = f"the {least['kind'].replace('_', ' ')} of {dollar_text(least['limit_usd'])}{period}"
    if not Decimal(least["limit_usd"]):
        return [f"{what} refuses every request."]
    return await _on_amount(store, account, purse, what, least["limit_usd"])


async def _on_amount(store: Store, account: Json, purse: Json, what: str, usd: str) -> list[str]:
    if account["fit_output"] or purse["fit_output"]:
        return []
    return await _compared(store, what, lambda catalog: below_a_hold(catalog, account, purse, what, Decimal(usd)))


async def _on_patterns(store: Store, patterns: Sequence[str] | None, account_of_key: Json | None = None) -> list[str]:
    if not patterns:
        return []
    return await _compared(
        store, "the list of models", lambda catalog: idle_patterns(catalog, patterns, account_of_key)
    )


async def _compared(store: Store, what: str, compare: Callable[[Catalog], list[str]]) -> list[str]:
    try:
        return compare(await serving_catalog(store) or nearest_catalog(packaged_file("catalog.toml")))
    except (
        FareboxError,
        StorageError,
        OSError,
    ) as error:  # The change is made, and advice must not make it look failed.
        return [f"{what} was not compared with the catalog: {error}"]
