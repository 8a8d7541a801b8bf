"""The length of recordings whose header does not have it, laid out as ffmpeg and browsers write them."""

import struct
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farebox.wire.tasks.audio import stated_seconds

UNKNOWN_SIZE = b"\x01" + b"\xff" * 7


def wav(seconds, stated_bytes):
    layout = struct.pack("<IHHIIHH", 16, 1, 1, 8_000, 16_000, 2, 16)
    return b"RIFF\xff\xff\xff\xffWAVEfmt %bdata%b" % (layout, struct.pack("<I", stated_bytes)) + bytes(
        int(16_000 * seconds)
    )


def flac(frames):
    stream_info = struct.pack(">HH6xQ16x", 4_000, 4_000, 8_000 << 44 | 15 << 36)
    return b"fLaC\x80\0\0\x22" + stream_info + (b"\xff\xf8\x74\x08" + bytes(50)) * frames


def element(name, content):
    return name + (0x4000 | len(content)).to_bytes(2) + content


def webm(*cluster_ticks, nanos_per_tick=1_000_000):
    """Each cluster has blocks for 2,500 ticks."""
    head = element(b"\x1a\x45\xdf\xa3", b"") + b"\x18\x53\x80\x67" + UNKNOWN_SIZE
    head += element(b"\x15\x49\xa9\x66", element(b"\x2a\xd7\xb1", nanos_per_tick.to_bytes(4)))
    blocks = b"".join(element(b"\xa3", b"\x81" + tick.to_bytes(2) + bytes(20)) for tick in range(0, 2_500, 20))
    opening = b"\x1f\x43\xb6\x75" + UNKNOWN_SIZE
    return head + b"".join(opening + element(b"\xe7", ticks.to_bytes(4)) + blocks for ticks in cluster_ticks)


def box(name, content):
    return (len(content) + 8).to_bytes(4) + name + content


def mp4(seconds):
    media = box(b"trak", box(b"mdia", box(b"mdhd", struct.pack(">12xII4x", 48_000, 0))))
    starts = [box(b"tfdt", struct.pack(">B3xQ", 1, 48_000 * second)) for second in range(seconds)]
    fragments = [box(b"moof", box(b"traf", start)) + box(b"mdat", bytes(1_000)) for start in starts]
    return box(b"ftyp", b"iso5\0\0\0\0") + box(b"moov", media + box(b"mvex", b"")) + b"".join(fragments)


def opus(seconds, start=0):
    def page(kind, samples, packet):
        return b"OggS\0" + struct.pack("<Bq12xBB", kind, samples, 1, len(packet)) + packet

    pages = [page(0, 48_000 * (second + 1), bytes(9)) for second in range(start, start + seconds)]
    return page(2, 0, b"OpusHead" + bytes(11)) + b"".join(pages)


def mp3(frames, picture_bytes=0):
    """A frame is 24 ms at 64 kbit/s. The first says how many there are."""
    tag = b"ID3\3\0\0\0" + bytes([picture_bytes >> 14, 0, 0]) + bytes(picture_bytes)
    head = b"\xff\xfb\x54\xc0"
    count = head + bytes(17) + b"Xing" + struct.pack(">III", 3, frames, 192 * frames)
    return tag + count.ljust(192, b"\0") + head.ljust(192, b"\0") * frames


RECORDINGS = {
    "a whole WAV": (wav(4, 64_000), 4),
    "a WAV from a pipe": (wav(3.5, 0xFFFFFFFF), 4),
    "a WAV that says it is empty": (wav(3.5, 0), 4),
    "a FLAC from a pipe": (flac(120), 60),
    "a short WebM": (webm(0), 3),
    "a long WebM": (webm(0, 30_000, 60_000), 63),
    "the end of a long WebM": (webm(3_600_000, 3_605_000), 8),
    "a WebM that is cut off": (webm(0, 30_000)[:-24], 33),
    "a WebM with another tick": (webm(0, nanos_per_tick=10_000_000), 25),
    "an MP4 in fragments": (mp4(20), 20),
    "two WebMs, end to end": (webm(0, 30_000) + webm(0), 35),
    "a long Opus": (opus(30_000), 30_000),
    "Opus from a radio stream": (opus(60, start=3_600), 59),  # Less its first page.
    "two of Opus, end to end": (opus(60) + opus(1), 61),
    "many of Opus, end to end": (opus(2) * 100, 200),
    "an MP3 with a picture": (mp3(400, 1 << 17), 10),
    "two MP3s, end to end": (mp3(400) + mp3(2_100), 60),
    "no sound": (b"Hello", None),
}


@pytest.mark.parametrize("case", RECORDINGS)
def test_a_recording_has_its_length(case):
    file, seconds = RECORDINGS[case]
    assert stated_seconds(memoryview(file)) == seconds


@settings(max_examples=300)
@given(st.sampled_from(list(RECORDINGS)), st.integers(0, 130), st.binary(max_size=9), st.none() | st.integers(0, 200))
def test_a_damaged_recording_has_some_length_or_none(case, place, damage, end):
    file = RECORDINGS[case][0]
    seconds = stated_seconds(memoryview((file[:place] + damage + file[place + len(damage) :])[:end]))
    assert seconds is None or 0 < seconds <= 10**12


@pytest.mark.parametrize("junk", [b"\0", b"\xec\x80", b"\xa3\x83\x81\0\0"])
def test_a_webm_that_is_made_to_be_slow_to_read_is_not(junk):
    file = memoryview(webm(0) + junk * (25_000_000 // len(junk)))
    started = time.process_time()
    assert stated_seconds(file) == 3
    assert time.process_time() - started < 1
