"""Telling a catalog from the first part of one, which is often valid too."""

from farebox.catalog import Catalog
from farebox.catalog.lines import places_set
from farebox.catalog.load import plain
from farebox.catalog.schema import Place
from farebox.errors import Invalid

END_MARK = "# end"


def check_is_whole(text: str, catalog: Catalog, earlier_text: str, name: object) -> None:
    """`text`, which has parsed as `catalog`, is about to replace `earlier_text`."""
    text, earlier_text = plain(text), plain(earlier_text)
    places = places_set(text)
    if not (catalog.models and any(place[0] == "models" for place in places)):  # `dev` adds models of its own.
        raise Invalid(f"{name} has no models")
    lines = text.rstrip().split("\n")
    has_lost_mark = END_MARK in earlier_text.split("\n") and END_MARK not in lines
    if has_lost_mark or (lines[-1] != END_MARK and _stops_short(text, places, earlier_text)):
        advice = f"If it is whole, end it with the line `{END_MARK}`"
        raise Invalid(f"{name} looks half saved: it stops before the place where the last catalog ended. {advice}")


def _stops_short(text: str, places: list[Place], earlier_text: str) -> bool:
    earlier_places = places_set(earlier_text)
    if places[-1] not in earlier_places:
        return False
    if rest := earlier_places[earlier_places.index(places[-1]) + 1 :]:
        return set(rest).isdisjoint(places)
    last_line, earlier_last_line = text.rpartition("\n")[2], earlier_text.rstrip().rpartition("\n")[2]
    return bool(last_line) and last_line != earlier_last_line and earlier_last_line.startswith(last_line)  # 1 of 15.
