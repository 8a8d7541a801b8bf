"""Putting the catalog's id in a reply's own `model` field, and changing no other byte."""

from msgspec import Raw

from farebox.wire.members import Edit, members, splice

_QUOTE, _COLON, _BRACE = b'":{'


def rename(original: bytes, data: bytes, offset: int, served: list[Raw], model: bytes) -> bytes:
    """`data` is the JSON that lies at `offset` in `original`, and `served` are the `model` values found in it."""
    name = bytes(served[0])
    if len(served) == 1 and name[0] == _QUOTE:
        start = data.find(name)
        if data[start + len(name)] == _COLON:  # That was a member's name.
            start = data.find(name, start + 1)
        if data.find(name, start + 1) < 0:  # The usual case, and much quicker than finding every member.
            return original[: offset + start] + model + original[offset + start + len(name) :]
    spans = members(data)
    for parent in [span for span in spans if span.name in ("response", "message") and data[span.start] == _BRACE]:
        spans += members(memoryview(data)[parent.start : parent.end], parent.start)
    edits = [
        Edit(offset + span.start, offset + span.end, model)
        for span in spans
        if span.name == "model" and data[span.start] == _QUOTE
    ]
    return b"".join(splice(original, edits))
