"""What was typed into a form, and the mistakes in it."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from farebox.errors import FareboxError, StorageError, Unavailable

_Value = TypeVar("_Value")

WHOLE_FORM = ""


class Form:
    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)
        self.errors: dict[str, str] = {}
        self.status = 200
        # The same for every submission of one copy of a form, which is how a repeat is known.
        self.id = self.values.get("form_id") or secrets.token_hex(8)

    def text(self, field: str) -> str:
        return self.values.get(field, "").strip()

    def read(self, field: str, parse: Callable[[str], _Value], *, required: bool = False) -> _Value | None:
        """None if the field is blank or wrong."""
        if text := self.text(field):
            with self.blaming(field):
                return parse(text)
        elif required:
            self.reject(field, "this is needed")
        return None

    def reject(self, field: str, cause: str, status: int = 422) -> None:
        self.errors[field] = cause
        self.status = status

    @contextmanager
    def blaming(self, field: str = WHOLE_FORM) -> Iterator[None]:
        """A mistake made in the block ends it, and is shown beside `field`."""
        try:
            yield
        except (StorageError, Unavailable) as error:
            cause = f"the ledger did not confirm this ({error}). Sending the form again is safe"
            self.reject(WHOLE_FORM, cause, 503)
        except FareboxError as error:
            self.reject(field, str(error))
