"""A function with a setting missing fails as it starts, not in the middle of a request."""

import os

from farebox.errors import Invalid

_EVERY_FUNCTION = ("FAREBOX_STACK", "FAREBOX_LEDGER_TABLE", "FAREBOX_STATE_TABLE")


def require_settings(*names: str) -> None:
    if missing := [name for name in (*_EVERY_FUNCTION, *names) if not os.environ.get(name)]:
        raise Invalid(f"the function's environment lacks {', '.join(missing)}: compare it with template.yaml")
