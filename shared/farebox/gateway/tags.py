"""The header in which a caller labels its request."""

from farebox.errors import Invalid
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.refusals import Refusal
from farebox.ledger.usage.tags import parse_tags


def read_tags(exchange: Exchange, brand: str) -> dict[str, str]:
    header = f"x-{brand.lower()}-tags"
    wanted = header.encode()
    if wanted not in exchange.headers:
        return {}
    # A header that is repeated means the same as its values with commas between.
    lines = [value.strip() for name, value in exchange.scope["headers"] if name == wanted]
    try:
        return parse_tags(b",".join(filter(None, lines)).decode("latin-1"))
    except Invalid as error:
        raise Refusal(None, f"In {header}, {error}. Write it like user=u123,feature=search.", header) from None
