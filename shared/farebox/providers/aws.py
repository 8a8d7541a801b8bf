"""The AWS credentials that sign calls to Bedrock."""

import asyncio
import os
import time
from collections.abc import Mapping

from botocore.credentials import Credentials, EnvProvider, ReadOnlyCredentials, RefreshableCredentials

from farebox.telemetry import log

_KEPT_SECONDS = 300  # Of credentials that name no expiry, which a file may still replace.
_RETRY_SECONDS = 1


class CredentialsUnreadable(Exception):
    pass


def signing_service(base_url: str) -> str:
    return "bedrock-mantle" if "bedrock-mantle" in base_url else "bedrock"


def find_credentials(environment: Mapping[str, str] | None = None) -> Credentials | None:
    """The standard ones, or only those in `environment` if it is given. It may wait on the network."""
    credentials = EnvProvider(os.environ if environment is None else environment).load()
    if credentials or environment is not None:
        return credentials
    import botocore.session  # Slow to load, and Lambda's role is in the environment.

    return botocore.session.get_session().get_credentials()


class AwsCredentials:
    """botocore may fetch on any read of its credentials, so it is asked in a thread, and its answer is kept."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = environment
        self._source: Credentials | None = None
        self._frozen: ReadOnlyCredentials | None = None
        self._failure: str | None = None
        self._read_at = 0.0
        self._lock = asyncio.Lock()

    async def current(self, *, reread: bool = False) -> ReadOnlyCredentials | None:
        async with self._lock:
            age = time.time() - self._read_at
            if age > _RETRY_SECONDS and (reread or self._are_old(age)):
                await self._read()
        if self._failure and not self._frozen:
            raise CredentialsUnreadable(self._failure)
        return self._frozen

    def _are_old(self, age: float) -> bool:
        if self._frozen and isinstance(self._source, RefreshableCredentials):
            return bool(self._source.refresh_needed())
        return not self._frozen or age > _KEPT_SECONDS

    async def _read(self) -> None:
        try:
            self._frozen, self._failure = await asyncio.to_thread(self._fetch), None
        except Exception as error:  # The earlier ones may well still work.
            self._failure = f"AWS credentials: {error}"
            log.error("AWS credentials cannot be read", extra={"cause": str(error)})
        self._read_at = time.time()

    def _fetch(self) -> ReadOnlyCredentials | None:
        if not isinstance(self._source, RefreshableCredentials):
            self._source = find_credentials(self._environment)
        return self._source.get_frozen_credentials() if self._source else None
