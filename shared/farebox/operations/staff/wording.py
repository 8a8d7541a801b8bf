"""A plan in words, for the command and the console alike."""

from farebox.money import dollar_text
from farebox.operations import Json
from farebox.operations.staff.rows import BUDGETS, NONE


def describe_step(step: Json) -> str:
    """As in: per_day $20.00 -> $30.00; new key."""
    parts = []
    for column, change in step["changes"].items():
        sides = ("to",) if step["action"] == "create" else ("from", "to")
        parts.append(f"{column} {' -> '.join(_shown(column, change[side]) for side in sides)}")
    return "; ".join(parts + ["new key"] * step["key"])


def describe_counts(counts: Json) -> str:
    parts = [f"{counts[action]:,} to {action}" for action in ("create", "update", "suspend")]
    parts.append(f"{counts['unchanged']:,} unchanged")
    if counts["keys"]:
        parts.append(f"{counts['keys']:,} new {'key' if counts['keys'] == 1 else 'keys'}")
    return ", ".join(parts)


def _shown(column: str, text: str | None) -> str:
    if text is None:
        return "all" if column == "models" else NONE
    return dollar_text(text) if column in BUDGETS else text
