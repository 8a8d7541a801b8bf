"""Patterns of models that allow nothing, and what each was likely meant to be."""

from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from farebox.catalog import Catalog
from farebox.operations import Json
from farebox.pricing.offer import Offer


def idle_patterns(catalog: Catalog, patterns: Sequence[str], account_of_key: Json | None) -> list[str]:
    """The patterns are an account's own, or else those of a key of that account."""
    names = [*catalog.models, *catalog.profiles, *catalog.aliases]
    bounds = account_of_key["models"] if account_of_key else None
    warnings = []
    for pattern in patterns:
        if account_of_key is None:
            offer = Offer(catalog, account_models=tuple(patterns))
        else:
            offer = Offer(catalog, account_models=tuple(bounds) if bounds else None, key_models=(pattern,))
        matched = [name for name in names if fnmatchcase(name, pattern)]
        if not matched:
            warnings.append(f"{pattern!r} matches no model in the catalog. {_likely_fix(pattern, names)}")
        elif not any(map(offer.members, matched)):
            warnings.append(f"{pattern!r} allows no model: {_why_hidden(catalog, matched[0], bounds)}.")
    return warnings


def _likely_fix(pattern: str, names: list[str]) -> str:
    lower = pattern.lower()
    respelled = [lower, lower.replace(".*", "*"), f"{lower.rstrip('/')}/*", f"*/{lower}", f"{lower}*", f"*/{lower}*"]
    working = [guess for guess in respelled if any(fnmatchcase(name, guess) for name in names)]
    families = sorted({f"{name.partition('/')[0]}/*" for name in names if "/" in name})
    guesses = working or get_close_matches(lower, [*families, *names], n=1, cutoff=0.7)
    return f"Did you mean {guesses[0]!r}?" if guesses else f"The catalog has {', '.join(families) or 'none'}."


def _why_hidden(catalog: Catalog, name: str, bounds: Sequence[str] | None) -> str:
    if bounds and Offer(catalog).members(name):
        return f"the account allows only {', '.join(bounds)}, and a key cannot widen that"
    return f"{name} is private, so the account's own list of models must name it"
