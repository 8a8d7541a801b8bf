"""Providers' keys, from the environment, SSM or Secrets Manager. Stored ones are cached, and reread when rotated."""

import asyncio
import os
import re
import time
from collections import defaultdict

from farebox.catalog import Catalog
from farebox.telemetry import log

_FOUND_SECONDS = 300
_MISSING_SECONDS = 10


def variable_name(provider: str) -> str:
    return re.sub(r"\W", "_", provider).upper() + "_API_KEY"


def parameter_name(stack: str, provider: str) -> str:
    return f"/farebox/{stack}/{provider}"


def key_sources(provider: str, api_key: str | None, stack: str | None) -> list[str]:
    """Where a provider's key is looked for, in order."""
    if api_key:
        return [api_key]
    return [f"env:{variable_name(provider)}", *([f"ssm:{parameter_name(stack, provider)}"] if stack else [])]


class ProviderKeys:
    def __init__(self, catalog: Catalog) -> None:
        stack = os.environ.get("FAREBOX_STACK")
        self._sources = {name: key_sources(name, entry.api_key, stack) for name, entry in catalog.providers.items()}
        self._cache: dict[str, tuple[str | None, float]] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, provider: str, *, reread: bool = False) -> str | None:
        for source in self._sources[provider]:
            kind, _, name = source.partition(":")
            key = os.environ.get(name) if kind == "env" else await self._stored(source, reread)
            if key and (key := key.strip()):
                return key
        return None

    def advice(self, provider: str) -> str:
        sources = " or ".join(self._sources[provider])
        return f"provider {provider} has no key: set {sources} (`farebox secret set {provider}` stores one in SSM)"

    async def _stored(self, source: str, reread: bool) -> str | None:
        async with self._locks[source]:
            key, good_until = self._cache.get(source, (None, 0))
            if reread or time.time() > good_until:
                try:
                    key = await asyncio.to_thread(_fetch, source)
                    seconds = _FOUND_SECONDS if key else _MISSING_SECONDS
                except Exception as error:
                    # The key that we have may well still work.
                    log.error("a provider's key cannot be read", extra={"source": source, "cause": str(error)})
                    seconds = _MISSING_SECONDS
                self._cache[source] = key, time.time() + seconds
            return key


def _fetch(source: str) -> str | None:
    # Imported here: it brings boto3, which a gateway with keys in its environment never needs.
    from aws_lambda_powertools.utilities import parameters

    kind, _, name = source.partition(":")
    try:
        if kind == "ssm":
            return str(parameters.get_parameter(name, decrypt=True, force_fetch=True))
        return str(parameters.get_secret(name, force_fetch=True))
    except parameters.GetParameterError as error:
        if "ParameterNotFound" in str(error) or "ResourceNotFound" in str(error):
            return None
        raise
