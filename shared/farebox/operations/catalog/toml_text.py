"""Writing TOML. tomlkit would pass a Decimal through a float, and takes seconds over a large catalog."""

import datetime
import json
import re
from decimal import Decimal
from typing import Any

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def document_text(document: dict[str, Any]) -> str:
    """Each top-level table gets a header, and each of its entries a line."""
    tables = {key: value for key, value in document.items() if isinstance(value, dict)}
    lines = assignments({key: value for key, value in document.items() if key not in tables})
    for key, table in tables.items():
        lines += [header((key,)), *assignments(table)]
    return "\n".join(lines) + "\n"


def header(keys: tuple[str, ...]) -> str:
    return f"[{'.'.join(map(_key_text, keys))}]"


def assignments(table: dict[str, Any]) -> list[str]:
    return [f"{_key_text(key)} = {value_text(value)}" for key, value in table.items()]


def value_text(value: Any) -> str:
    match value:
        case bool() | str():
            return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")  # JSON alone allows it bare.
        case int():
            return f"{value:_}"
        case Decimal():
            return f"{value:f}"
        case datetime.date():
            return value.isoformat()
        case dict():
            return f"{{ {', '.join(assignments(value))} }}"
    return f"[{', '.join(map(value_text, value))}]"


def _key_text(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else value_text(key)
