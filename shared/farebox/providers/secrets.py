"""Providers' keys, from the environment, SSM or Secrets Manager. Stored ones are cached, and reread when rotated."""

import asyncio
import copy
import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from farebox.catalog import Catalog
from farebox.providers.auth import Auth, AwsAuth, KeyAuth
from farebox.providers.aws import AwsCredentials, CredentialsUnreadable, signing_service
from farebox.telemetry import log

_FOUND_SECONDS = 300
_MISSING_SECONDS = 10
_UNREADABLE_SECONDS = 1  # Long enough that those who waited for one failed read do not each make another.
_READ_TRIES = 3


class SecretUnreadable(Exception):
    """There may well be a key, but it cannot be read now."""

    @property
    def is_throttled(self) -> bool:
        return "Throttling" in str(self)


@dataclass(frozen=True, slots=True)
class _Read:
    key: str | None
    good_until: float
    failure: str | None = None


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
    def __init__(self, catalog: Catalog, aws_environment: Mapping[str, str] | None = None) -> None:
        self._use(catalog)
        self._aws = AwsCredentials(aws_environment)
        self._cache: dict[str, _Read] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def for_catalog(self, catalog: Catalog) -> "ProviderKeys":
        """It shares what has been read, so a new catalog makes nobody wait for a key."""
        keys = copy.copy(self)
        keys._use(catalog)
        return keys

    def _use(self, catalog: Catalog) -> None:
        stack = os.environ.get("FAREBOX_STACK")
        self._providers = catalog.providers
        self._sources = {name: key_sources(name, entry.api_key, stack) for name, entry in catalog.providers.items()}

    async def auth(self, provider: str, *, reread: bool = False) -> Auth | None:
        entry = self._providers[provider]
        if entry.auth == "aws":
            try:
                credentials = await self._aws.current(reread=reread)
            except CredentialsUnreadable as error:
                raise SecretUnreadable(str(error)) from None
            return _aws_auth(signing_service(entry.base_url), entry.region, credentials) if credentials else None
        key = await self.get(provider, reread=reread)
        return _key_auth(entry.auth_header, key, entry.chat_auth_header) if key else None

    async def get(self, provider: str, *, reread: bool = False) -> str | None:
        for source in self._sources[provider]:
            kind, _, name = source.partition(":")
            key = os.environ.get(name) if kind == "env" else await self._stored(source, reread)
            if key and (key := key.strip()):
                return key
        return None

    def advice(self, provider: str) -> str:
        if self._providers[provider].auth == "aws":
            return f"provider {provider} signs with AWS credentials, and the gateway has none"
        sources = " or ".join(self._sources[provider])
        return f"provider {provider} has no key: set {sources} (`farebox secret set {provider}` stores one in SSM)"

    async def _stored(self, source: str, reread: bool) -> str | None:
        async with self._locks[source]:
            read = self._cache.get(source, _Read(None, 0))
            if reread or time.time() > read.good_until:
                read = self._cache[source] = await _read(source, read.key)
        if read.failure:
            raise SecretUnreadable(read.failure)
        return read.key


_key_auth = lru_cache(maxsize=256)(KeyAuth)
_aws_auth = lru_cache(maxsize=16)(AwsAuth)


async def _read(source: str, earlier_key: str | None) -> _Read:
    try:
        key = await asyncio.to_thread(_fetch, source)
    except Exception as error:
        log.error("a provider's key cannot be read", extra={"source": source, "cause": str(error)})
        if earlier_key:  # It may well still work.
            return _Read(earlier_key, time.time() + _MISSING_SECONDS)
        return _Read(None, time.time() + _UNREADABLE_SECONDS, f"{source}: {error}")
    return _Read(key, time.time() + (_FOUND_SECONDS if key else _MISSING_SECONDS))


def _fetch(source: str) -> str | None:
    # Imported here: they bring boto3, which a gateway with keys in its environment never needs.
    from aws_lambda_powertools.utilities import parameters
    from botocore.config import Config

    kind, _, name = source.partition(":")
    config = Config(retries={"mode": "standard", "total_max_attempts": _READ_TRIES}, connect_timeout=2, read_timeout=3)
    try:
        if kind == "ssm":
            return str(parameters.SSMProvider(boto_config=config).get(name, decrypt=True))
        return str(parameters.SecretsProvider(boto_config=config).get(name))
    except parameters.GetParameterError as error:
        if "ParameterNotFound" in str(error) or "ResourceNotFound" in str(error):
            return None
        raise
