"""What a reply's output shows without its usage: how much text came, whether it finished, and which tools ran."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw

_NOT_TEXT = frozenset(
    {"role", "type", "id", "call_id", "tool_use_id", "status", "signature", "encrypted_content", "format", "channel"}
    | {"stop_reason", "stop_sequence", "annotations", "citations", "logprobs", "reasoning_details", "result"}
)


_BATCH_BYTES = 4096


class _Choice(msgspec.Struct, gc=False):
    delta: Any = None
    message: Any = None
    finish_reason: Any = None
    usage: Any = None


# As Decimals, floats are exact and cannot overflow.
_decode_choices = msgspec.json.Decoder(list[_Choice] | None, float_hook=Decimal).decode
_decode_any = msgspec.json.Decoder(float_hook=Decimal).decode


class Output:
    def __init__(self) -> None:
        self._counted_bytes = 0
        # Counted in batches: a process that has just woken for one chunk runs this much more slowly.
        self._uncounted: list[Any] = []
        self._uncounted_bytes = 0
        self.finishes = 0  # One for each choice that has given its finish reason.
        self._items: list[Any] = []

    @property
    def text_bytes(self) -> int:
        if self._uncounted:
            self._count()
        return self._counted_bytes

    def add_unread(self, size: int) -> None:
        self._counted_bytes += size

    def add_choices(self, raw: Raw) -> Any:
        """Returns the usage that some providers put in a choice."""
        usage = None
        for choice in self._decode(raw, _decode_choices) or ():
            self._uncounted.append(choice.delta or choice.message)
            if choice.finish_reason:
                self.finishes += 1
                usage = choice.usage
        return usage

    def add_delta(self, raw: Raw) -> None:
        delta = self._decode(raw)
        if type(delta) is dict and str(delta.get("type")).endswith("_tool_result"):
            return  # What a server tool fetched is input, not output.
        self._uncounted.append(delta)
        if type(delta) is dict and delta.get("stop_reason"):
            self.finishes += 1

    def add_item(self, raw: Raw) -> None:
        self._items += _tool_calls([self._decode(raw)])

    def add_whole(self, raw: Raw) -> None:
        """The whole output at once, which repeats whatever was streamed."""
        items = self._decode(raw)
        if items and type(items) is list:
            self._items = _tool_calls(items)
            self._counted_bytes = max(self.text_bytes, _text_bytes(items))

    def calls(self) -> dict[str, int]:
        """Responses items that carry a fee. Opening a page has none, and a container is paid for once."""
        if not self._items:
            return {}
        actions = [item.get("action") for item in self._items if item["type"] == "web_search_call"]
        containers = {str(item.get("container_id")) for item in self._items if item["type"] == "code_interpreter_call"}
        return {
            "web_search": sum(type(action) is not dict or action.get("type") == "search" for action in actions),
            "file_search": sum(item["type"] == "file_search_call" for item in self._items),
            "code_interpreter": len(containers),
            "image_generation": sum(item["type"] == "image_generation_call" for item in self._items),
        }

    def _count(self) -> None:
        self._counted_bytes += _text_bytes(self._uncounted)
        self._uncounted, self._uncounted_bytes = [], 0

    def _decode(self, raw: Raw, decode: Callable[[Raw], Any] = _decode_any) -> Any:
        self._uncounted_bytes += len(raw)
        if self._uncounted_bytes > _BATCH_BYTES:
            self._count()
        try:
            return decode(raw)
        except (ValueError, ArithmeticError):
            self.add_unread(len(raw))
            return None


def _tool_calls(items: list[Any]) -> list[Any]:
    paid = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call")
    calls = [item for item in items if type(item) is dict and item.get("type") in paid]
    return [call | {"result": None} for call in calls if call.get("status") != "failed"]


def _text_bytes(values: list[Any]) -> int:
    """With no recursion, since a caller can ask for output nested as deeply as the decoder allows."""
    size = 0
    pending = list(values)
    while pending:
        value = pending.pop()
        if type(value) is str:
            size += len(value) if value.isascii() else len(value.encode())
        elif type(value) is dict:
            for name, member in value.items():
                if member and name not in _NOT_TEXT:
                    pending.append(member)
        elif type(value) is list:
            pending += value
    return size
