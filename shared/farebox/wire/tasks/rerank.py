"""Ordering documents by a query, which the model reads once for each of them."""

from farebox.wire.body import Body
from farebox.wire.members import opening
from farebox.wire.survey.findings import Findings
from farebox.wire.tasks.moderations import reported_input
from farebox.wire.tasks.task import Result, Size, Task, Unsupported, Work, listed
from farebox.wire.usage import BYTES_PER_TOKEN, count_in

# Cohere's search unit is a hundred pieces, each of up to 500 tokens with the query.
_PIECES_PER_UNIT = 100
_TOKENS_PER_PIECE = 500
_TEMPLATE_TOKENS = 100
_MAX_DOCUMENTS = 100_000


def _measure(body: Body, findings: Findings) -> Size:
    raw, documents = body.raw("documents"), listed(body, "documents", _MAX_DOCUMENTS)
    if not documents:
        raise Unsupported("documents", "it is empty")
    objects = [findings.reader.object(document) for document in documents if opening(document) == b"{"]
    pictures = [picture for each in objects for name in ("image", "image_url") if (picture := each.raw(name))]
    read_bytes = len(raw) - sum(map(len, pictures)) + len(documents) * len(body.raw("query"))
    seen = {"input": len(pictures)}

    def units(pieces: int) -> int:
        return -(-pieces // _PIECES_PER_UNIT)

    most_tokens, likely_tokens = read_bytes + len(documents) * _TEMPLATE_TOKENS, -(-read_bytes // BYTES_PER_TOKEN)
    return Size(
        Work(units(len(documents) + read_bytes // _TOKENS_PER_PIECE), {"input": most_tokens}, seen),
        Work(units(max(len(documents), likely_tokens // _TOKENS_PER_PIECE)), {"input": likely_tokens}, seen),
    )


def _reported(result: Result) -> Work:
    units = count_in(result.usages[-1], "search_units", rounding_up=True) if result.usages else 0
    return Work(units, reported_input(result))


TASK = Task(("query",), _measure, _reported)
