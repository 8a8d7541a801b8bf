"""The templates, and how they write money, counts and times."""

from decimal import Decimal
from typing import Any

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse

from farebox.money import dollar_text, percent_text


def usd(amount: str | Decimal) -> str:
    return dollar_text(amount, grouped=True)


def money(amount: str | Decimal) -> Markup:
    """Like `usd`, with the fractions of a cent set apart, so that they can be fainter."""
    whole, _, fraction = usd(amount).partition(".")
    kind = "money negative" if whole.startswith("-") else "money"
    return Markup('<span class="{}">{}.{}<small>{}</small></span>').format(kind, whole, fraction[:2], fraction[2:])


def percent(part: str | int | Decimal, whole: str | int | Decimal) -> Decimal:
    """From 0 to 100, for drawing."""
    share = Decimal(part) * 100 / Decimal(whole) if Decimal(whole) > 0 else Decimal(0)
    return round(max(Decimal(0), min(Decimal(100), share)), 2)


def moment(at: str) -> Markup:
    return Markup('<time datetime="{0}" title="{0}">{1} {2}</time>').format(at, at[:10], at[11:19])


def commands(text: str) -> Markup:
    """What stands between backticks is set as code."""
    parts = enumerate(text.split("`"))
    return Markup().join(Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in parts)


def sentence(cause: str) -> str:
    return cause[:1].upper() + cause[1:] + ("" if cause.endswith((".", "?")) else ".")


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("farebox.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "usd": usd,
    "money": money,
    "percent": percent,
    "moment": moment,
    "sentence": sentence,
    "commands": commands,
    "decimal": Decimal,
    "percent_text": percent_text,
    "grouped": "{:,}".format,
    # Isolated, so that right-to-left text does not reorder what is around it.
    "name": Markup('<bdi class="name">{}</bdi>').format,
}


def render(template: str, status: int, /, **context: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{template}.html").render(context), status)
