"""The catalog as one account and key see it: which models exist for them, and at what markup."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache

from farebox.catalog.schema import Catalog, Model

Patterns = tuple[str, ...] | None  # None allows every model.


@dataclass(frozen=True, slots=True)
class Offer:
    catalog: Catalog
    markup_percent: Decimal | None = None  # The account's, which replaces the catalog's.
    account_models: Patterns = None
    key_models: Patterns = None
    other_models: tuple[Patterns, ...] = ()  # Of the key's resource, team and maker. Each narrows as the key's do.

    def members(self, name: str) -> list[Model]:
        """What a model's id, a profile or an alias leads to, at this account's prices."""
        target = self.catalog.aliases.get(name, name)
        listed = (
            [self.catalog.models[target]] if target in self.catalog.models else self.catalog.profiles.get(target, ())
        )
        members = [model for model in listed if self._exists(model)]
        for patterns in (self.account_models, self.key_models, *self.other_models):
            if patterns is not None:
                # A list filters a profile's members. One that names only the profile or alias allows them all.
                is_named = _matches(patterns, name) or _matches(patterns, target)
                picked = [model for model in listed if _matches(patterns, model.id)]
                members = [model for model in members if model in picked or (is_named and not picked)]
        return [with_markup(model, self.markup_percent) for model in members]

    def models(self, among: Sequence[Model] | None = None) -> list[Model]:
        """Those that can be called by their own id, at this account's prices."""
        ids = self.catalog.models if among is None else [model.id for model in among]
        return [member for model_id in ids for member in self.members(model_id)]

    def _exists(self, model: Model) -> bool:
        if not model.entry.private:
            return True
        return any(names_private(self.catalog, pattern, model.id) for pattern in self.account_models or ())


@lru_cache(maxsize=20_000)
def names_private(catalog: Catalog, pattern: str, model_id: str) -> bool:
    """`bigco/*` names a private model. `*` does not, and nor does a pattern that takes in public models too."""
    if not (pattern.startswith(model_id.partition("/")[0] + "/") and fnmatchcase(model_id, pattern)):
        return False
    return not any(fnmatchcase(model.id, pattern) for model in catalog.models.values() if not model.entry.private)


def with_markup(model: Model, account_markup_percent: Decimal | None) -> Model:
    return model if account_markup_percent is None else _repriced(model, account_markup_percent)


@lru_cache(maxsize=20_000)
def _repriced(model: Model, markup_percent: Decimal) -> Model:
    return replace(model, markup_percent=markup_percent, account_markup_percent=markup_percent)


def _matches(patterns: tuple[str, ...], name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
