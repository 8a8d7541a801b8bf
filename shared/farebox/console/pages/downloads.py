"""A page's rows as a CSV file: all of them, and not only those in view."""

import io
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from starlette.responses import Response

from farebox.console.visit import Visit
from farebox.operations import Json
from farebox.operations.csv_text import write_csv


def is_download(visit: Visit) -> bool:
    """With a mistake in a filter, the page is shown instead, to explain it."""
    return visit.query.get("format") == "csv" and not visit.form.errors


def download(name_parts: Sequence[object], columns: Sequence[str], rows: Iterable[Json]) -> Response:
    text = io.StringIO(newline="")
    write_csv(text, columns, (dict.fromkeys(columns) | row for row in rows))
    name = quote("-".join(str(part) for part in name_parts if part), safe="")
    disposition = f"attachment; filename*=UTF-8''{name}.csv"
    return Response(text.getvalue(), media_type="text/csv", headers={"content-disposition": disposition})
