"""What was typed into a form, and the mistakes in it."""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from farebox.errors import FareboxError, StorageError, Unavailable

_Value = TypeVar("_Value")

WHOLE_FORM = ""

_AS_SHOWN = "shown_"


class Form:
    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)
        self.errors: dict[str, str] = {}
        self.questions: list[str] = []
        self.status = 200
        # The same for every submission of one copy of a form, which is how a repeat is known.
        self.id = self.values.get("form_id") or secrets.token_hex(8)

    def text(self, field: str) -> str:
        return self.values.get(field, "").strip()

    def fill_in(self, values: Mapping[str, str]) -> None:
        self.values = {prefix + field: text for field, text in values.items() if text for prefix in ("", _AS_SHOWN)}

    @property
    def as_shown(self) -> dict[str, str]:
        """Hidden fields, which carry what was filled in."""
        return {field: text for field, text in self.values.items() if field.startswith(_AS_SHOWN)}

    def has_any(self, *fields: str) -> bool:
        return any(self.text(field) or field in self.errors for field in fields)

    def is_edited(self, field: str) -> bool:
        return self.text(field) != self.text(_AS_SHOWN + field)

    def read(self, field: str, parse: Callable[[str], _Value], *, required: bool = False) -> _Value | None:
        """None if the field is blank or wrong."""
        if text := self.text(field):
            with self.blaming(field):
                return parse(text)
        elif required:
            self.reject(field, "this is needed")
        return None

    def is_sure(self, questions: list[str]) -> bool:
        """Whether there is nothing to ask, or the box under these very questions was ticked. If not, they are asked."""
        self.questions = questions
        if not questions or self.text("sure") == self.questions_id:
            return True
        self.status = 422
        return False

    @property
    def questions_id(self) -> str:
        return hashlib.sha256("\n".join(self.questions).encode()).hexdigest()[:16]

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
