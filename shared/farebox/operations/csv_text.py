"""Text in a CSV cell. What a spreadsheet would convert has an apostrophe in front, which reading takes off again."""

import re

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# Of what starts with a letter, a spreadsheet converts truth values, dates such as MARCH1, and sums such as USD 5.
_CONVERTED = re.compile(rf"true|false|({_MONTHS})[a-z]*[\s./-]*\d[\d\s,./:-]*|(usd|eur|gbp|us\$)\s*[\d,.]+", re.I)


def escaped(text: str) -> str:
    return text if text[:1].isalpha() and not _CONVERTED.fullmatch(text) else f"'{text}"


def unescaped(cell: str) -> str:
    """A typed name such as 't Hooft keeps its apostrophe, since `escaped` would not have put it there."""
    return cell[1:] if escaped(cell[1:]) == cell else cell
