"""When makers close their models, which genai-prices does not say. The dates are those in their SDKs and notices."""

import re
from datetime import date

_OPENAI = {
    "2024-09-13": "gpt-3.5-turbo-0301 gpt-3.5-turbo-0613 gpt-3.5-turbo-16k gpt-3.5-turbo-16k-0613",
    "2024-12-06": "gpt-4-vision-preview",
    "2025-06-06": "gpt-4-32k gpt-4-32k-0314 gpt-4-32k-0613",
    "2025-07-14": "gpt-4.5-preview",
    "2025-07-28": "o1-preview",
    "2025-10-10": "gpt-4o-audio-preview-2024-10-01 gpt-4o-realtime-preview-2024-10-01",
    "2025-10-27": "o1-mini text-moderation-latest text-moderation-stable",
    "2026-02-12": "codex-mini-latest",
    "2026-02-17": "chatgpt-4o-latest",
    "2026-03-26": "gpt-4-0125-preview gpt-4-0314 gpt-4-turbo-preview",
    "2026-05-07": "gpt-4o-audio-preview gpt-4o-mini-audio-preview gpt-4o-realtime-preview gpt-4o-mini-realtime-preview",
    "2026-07-23": "computer-use-preview gpt-4o-search-preview gpt-4o-mini-search-preview gpt-5-chat-latest gpt-5-codex "
    "gpt-5.1-chat-latest gpt-5.1-codex gpt-5.1-codex-max gpt-audio-mini-2025-10-06 gpt-realtime-mini-2025-10-06 "
    "o3-deep-research o4-mini-deep-research",
    "2026-08-10": "gpt-5.2-chat-latest gpt-5.3-chat-latest",
    "2026-09-28": "babbage-002 davinci-002 gpt-3.5-turbo-1106 gpt-3.5-turbo-instruct",
    "2026-10-23": "gpt-3.5-turbo gpt-3.5-turbo-0125 gpt-4 gpt-4-0613 gpt-4-1106-preview gpt-4-turbo gpt-4.1-nano "
    "gpt-4o-2024-05-13 gpt-image-1 o1 o1-pro o3-mini o4-mini",
    "2026-12-01": "chatgpt-image-latest gpt-image-1-mini gpt-image-1.5",
    "2026-12-11": "gpt-5 gpt-5-mini gpt-5-nano gpt-5-pro o3 o3-pro",
    "2027-01-06": "gpt-4o-mini-tts tts-1 tts-1-hd",
    "2027-01-14": "gpt-4.1 gpt-4.1-mini gpt-4o gpt-4o-mini",
    "2027-01-20": "gpt-audio-mini gpt-realtime gpt-realtime-mini",
    "2027-02-10": "gpt-image-2",
    "2027-02-26": "gpt-4o-transcribe gpt-4o-mini-transcribe gpt-4o-transcribe-diarize whisper-1",
    "2027-04-01": "gpt-5.1 gpt-5.3-codex gpt-5.4-nano",
    "2027-06-01": "gpt-live-1 gpt-realtime-2",
}
_ANTHROPIC = {"2027-01-22": "claude-opus-4-5"}

_DATES = {
    (maker, name): date.fromisoformat(day)
    for maker, closings in (("openai", _OPENAI), ("anthropic", _ANTHROPIC))
    for day, names in closings.items()
    for name in names.split()
}
SNAPSHOT_DATE = re.compile(r"-20\d\d(-?)(0[1-9]|1[0-2])\1(0[1-9]|[12]\d|3[01])$")


def retirement(price_list: str, name: str) -> date | None:
    """At the maker's own API; other hosts keep their own dates. A snapshot with none goes with its model."""
    return _DATES.get((price_list, name)) or _DATES.get((price_list, SNAPSHOT_DATE.sub("", name)))
