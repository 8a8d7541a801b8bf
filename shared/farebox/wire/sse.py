"""Server-sent events as bytes: whole frames out of arbitrary reads, and where a frame's data sits."""

import re

# A blank line, under any mix of CRLF, LF and CR. The group is atomic so that one CRLF is never taken for two ends.
_FRAME_END = re.compile(rb"(?>\r\n|\n|\r){2}")
_LINE = re.compile(rb"[^\r\n]++")


class FrameSplitter:
    """Every byte comes out once and in order, and only when its frame is whole."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        if not self._partial and chunk.endswith(b"\n\n") and b"\r" not in chunk:
            frames = chunk[:-2].split(b"\n\n")
            return [chunk] if len(frames) == 1 else [frame + b"\n\n" for frame in frames]
        partial = self._partial
        searched = max(0, len(partial) - 3)
        partial += chunk
        frames = []
        start = 0
        if b"\n" in chunk or b"\r" in chunk:
            for found in _FRAME_END.finditer(partial, searched):
                if found.end() == len(partial) and found[0] == b"\r\n\r":
                    break  # This stream ends its lines with CRLF, so the frame's last byte is still to come.
                frames.append(bytes(partial[start : found.end()]))
                start = found.end()
        del partial[:start]
        return frames

    @property
    def pending_bytes(self) -> int:
        return len(self._partial)

    def rest(self) -> bytes:
        """What came after the last whole frame."""
        return bytes(self._partial)


def data_of(frame: bytes) -> tuple[bytes, int]:
    """The frame's data, and the offset in the frame at which it lines up byte for byte."""
    start = frame.find(b"data:")
    is_first_field = start == 0 or (start > 0 and frame[start - 1] == 10)
    if is_first_field and frame.find(b"\n", start) == len(frame) - 2 and b"\r" not in frame:
        return frame[start + 5 :], start + 5
    # Data may span lines or come before other fields. Blanking the rest keeps every offset true.
    data = bytearray(b" ") * len(frame)
    for line in _LINE.finditer(frame):
        start = line.start() + 3 * frame.startswith(b"\xef\xbb\xbf", line.start())
        if frame.startswith(b"data:", start):
            data[start + 5 : line.end()] = frame[start + 5 : line.end()]
    return bytes(data), 0
