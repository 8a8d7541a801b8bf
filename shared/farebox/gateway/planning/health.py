"""Which providers keep failing, so that routes try them last. Each process learns this for itself."""

from dataclasses import dataclass

_FAILURES_IN_A_ROW = 3
_REST_MS = 30_000


@dataclass(slots=True)
class _Trouble:
    failures: int = 0
    rest_until_ms: int = 0


class Health:
    def __init__(self) -> None:
        self._troubles: dict[str, _Trouble] = {}

    def note_failure(self, provider: str, now_ms: int) -> None:
        trouble = self._troubles.setdefault(provider, _Trouble())
        trouble.failures += 1
        if trouble.failures >= _FAILURES_IN_A_ROW:
            trouble.rest_until_ms = now_ms + _REST_MS

    def note_answer(self, provider: str) -> None:
        self._troubles.pop(provider, None)

    def note_try(self, provider: str, now_ms: int) -> None:
        """After a rest, one request finds out whether the provider is back, and the others do not wait for that."""
        if (trouble := self._troubles.get(provider)) and 0 < trouble.rest_until_ms <= now_ms:
            trouble.rest_until_ms = now_ms + _REST_MS

    def is_resting(self, provider: str, now_ms: int) -> bool:
        trouble = self._troubles.get(provider)
        return trouble is not None and now_ms < trouble.rest_until_ms
