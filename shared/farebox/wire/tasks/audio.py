"""How long a recording says that it is. Several providers report no length, so this is often what is charged.

A recorder that cannot seek, such as a browser or a pipe, leaves the length out of the header or writes a huge one.
"""

import io
import math
import re
import struct
from collections.abc import Callable, Iterator
from itertools import islice, pairwise

from farebox.wire.usage import MAX_COUNT

_MAX_READS = 50_000  # A file that is made to be slow to parse gets only so many.
_MAX_BLOCKS = 4_000  # Of one cluster, which lasts half a minute at most.
_MAX_JOINED = 16
_HEAD_BYTES = 4096

_OGG_PAGE = b"OggS\0"
_OGG = _OGG_PAGE + b"\x02"
_OPUS_RATE = 48_000
_OPENING_PAGES = 50
_LONGEST_PAGE_SECONDS = 10

_WEBM = b"\x1a\x45\xdf\xa3"
_CLUSTER = b"\x1f\x43\xb6\x75"
_NANOS_PER_TICK = b"\x2a\xd7\xb1"
_CLUSTER_TIME, _BLOCK_GROUP, _BLOCKS = b"\xe7", b"\xa0", (b"\xa1", b"\xa3")

_FLAC_HEAD_BYTES = 42
_FLAC_FRAME = b"\xff\xf8"


class _Impatient(io.BytesIO):
    reads_left = _MAX_READS

    def read(self, size: int | None = -1) -> bytes:
        self.reads_left -= 1
        if self.reads_left < 0:
            raise OSError("too many reads")
        return super().read(size)


def stated_seconds(file: memoryview) -> int | None:
    audio = bytes(file)
    try:
        joined = _of_joined(audio, _WEBM, _of_webm) or _of_joined(audio, _OGG, _of_ogg)
        seconds = joined or _of_fragments(audio) or _of_header(audio)
    except (ValueError, LookupError, ArithmeticError, struct.error):  # It is damaged, which is the provider's to say.
        return None
    return math.ceil(min(seconds, MAX_COUNT)) if seconds > 0 else None


def _of_joined(audio: bytes, opening: bytes, measure: Callable[[bytes], float]) -> float:
    """Such files play as one when they are put end to end. Past the first few, they are judged by their size."""
    if not audio.startswith(opening):
        return 0
    starts = [found.start() for found in islice(re.finditer(re.escape(opening), audio), _MAX_JOINED + 1)]
    edges = [*starts, len(audio)][: _MAX_JOINED + 1]
    return sum(measure(audio[start:end]) for start, end in pairwise(edges)) * len(audio) / edges[-1]


def _of_header(audio: bytes) -> float:
    from tinytag import TinyTag, TinyTagException  # Here, so that only a gateway that is sent audio loads it.

    try:
        header = TinyTag.get(file_obj=_Impatient(audio), tags=False)
    except TinyTagException:
        return 0
    if audio.startswith(b"RIFF") and header.bitrate:
        return min(header.duration or math.inf, len(audio) * 8 / (header.bitrate * 1000))
    if audio.startswith(b"fLaC") and header.samplerate and not header.duration:
        return _flac_samples(audio) / header.samplerate
    if audio.startswith((b"ID3", b"\xff")) and header.bitrate:  # The header of joined MP3s is that of the first.
        return max(header.duration or 0, (len(audio) - _tag_bytes(audio)) * 8 / (header.bitrate * 1000) - 1)
    return header.duration or 0


def _tag_bytes(audio: bytes) -> int:
    """An MP3 may open with a tag that holds a picture. Its size has seven bits in each byte."""
    return sum(byte << 7 * place for place, byte in enumerate(audio[9:5:-1])) if audio.startswith(b"ID3") else 0


def _of_ogg(audio: bytes) -> float:
    """Each page gives the count of samples so far."""
    if audio.startswith(b"\x01vorbis", 28):
        rate = int.from_bytes(audio[40:44], "little")
    elif audio.startswith(b"OpusHead", 28):
        rate = _OPUS_RATE
    else:
        return 0

    def seconds_at(page: int) -> float:
        return int.from_bytes(audio[page + 6 : page + 14], "little", signed=True) / rate

    opening = [seconds_at(page.start()) for page in islice(re.finditer(_OGG_PAGE, audio), _OPENING_PAGES)]
    first = next((seconds for seconds in opening if seconds > 0), 0)
    start = first if first > _LONGEST_PAGE_SECONDS else 0  # It was cut from a longer stream.
    return max(0, seconds_at(audio.rindex(_OGG_PAGE)) - start)


def _flac_samples(audio: bytes) -> int:
    """Every frame but the last is of one size, and starts with the same three bytes."""
    first = audio.index(_FLAC_FRAME, _FLAC_HEAD_BYTES)
    return audio.count(audio[first : first + 3]) * int.from_bytes(audio[10:12])


def _of_fragments(audio: bytes) -> float:
    """An MP4 of one track, in fragments that each give their starting time. The last is judged by its size."""
    if not (
        audio.startswith(b"ftyp", 4) and b"mvex" in audio[:_HEAD_BYTES] and audio.count(b"mdhd", 0, _HEAD_BYTES) == 1
    ):
        return 0
    media, first, last = audio.index(b"mdhd"), audio.find(b"tfdt"), audio.rfind(b"tfdt")
    if first == last:
        return 0
    # After its name, each box has a version: 1 for times of eight bytes, and 0 for four.
    (ticks_per_second,) = struct.unpack_from(">I", audio, media + (24 if audio[media + 4] else 16))
    start, end = (struct.unpack_from(">Q" if audio[box + 4] else ">I", audio, box + 8)[0] for box in (first, last))
    return float((end - start) / ticks_per_second * (len(audio) - first) / (last - first))


def _of_webm(audio: bytes) -> float:
    """From the first block of sound to the last. A block's time counts from its cluster's."""
    start = next(_block_times(audio, audio.index(_CLUSTER)), 0)
    end = max(_block_times(audio, audio.rindex(_CLUSTER)), default=0)
    scale = audio.find(_NANOS_PER_TICK, 0, _HEAD_BYTES)
    nanos_per_tick = int.from_bytes(audio[slice(*_element(audio, scale)[1:])][:8]) if scale >= 0 else 1_000_000
    return (end - start) * nanos_per_tick / 1e9


def _block_times(audio: bytes, position: int) -> Iterator[int]:
    cluster_time = 0
    for _ in range(_MAX_BLOCKS):
        if position >= len(audio):
            return
        name, start, end = _element(audio, position)
        if name == _CLUSTER_TIME:
            cluster_time = int.from_bytes(audio[start : min(end, start + 8)])
            yield cluster_time
        elif name in _BLOCKS:
            after_track = _number_end(audio, start)
            yield cluster_time + int.from_bytes(audio[after_track : after_track + 2], signed=True)
        position = start if name in (_CLUSTER, _BLOCK_GROUP) else end


def _element(audio: bytes, position: int) -> tuple[bytes, int, int]:
    """Its name, and where its content starts and ends."""
    size_start = _number_end(audio, position)
    start = _number_end(audio, size_start)
    size = int.from_bytes(audio[size_start:start]) % (1 << 7 * (start - size_start))
    return audio[position:size_start], start, start + size


def _number_end(audio: bytes, position: int) -> int:
    """Its leading zero bits say how many bytes follow the first. A recording may be cut off anywhere."""
    return position + 9 - int.from_bytes(audio[position : position + 1]).bit_length()
