"""What a reply's output shows without its usage: how much text came, which tools ran, and the ids that it hands out."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw

from farebox.wire.survey.parts import stands_for_stored
from farebox.wire.survey.table import CONTAINER_FEES
from farebox.wire.usage import Json

_NOT_TEXT = frozenset(
    {"role", "type", "id", "call_id", "tool_use_id", "status", "signature", "encrypted_content", "format", "channel"}
    | {"stop_reason", "stop_sequence", "stop_details", "container", "container_id", "svg_usage"}
    | {"annotations", "citations", "logprobs", "reasoning_details", "result"}
)
# The items and blocks that show a round of a tool at the provider, and the name of its fee.
_TOOL_ROUNDS = {
    "web_search_call": "web_search",
    "web_search_tool_result": "web_search",
    "file_search_call": "file_search",
    "image_generation_call": "image_generation",
    "code_interpreter_call": "code_interpreter",
    "shell_call": "shell",
    "mcp_call": None,
}
_MADE_FILES = ("container_file_citation", "file_path", "code_execution_output", "bash_code_execution_output")


class _Choice(msgspec.Struct, gc=False):
    delta: Any = None
    message: Any = None
    finish_reason: Any = None
    usage: Any = None


# As Decimals, floats are exact and cannot overflow.
_decode_choices = msgspec.json.Decoder(list[_Choice] | None, float_hook=Decimal).decode
_decode_any = msgspec.json.Decoder(float_hook=Decimal).decode


@dataclass(frozen=True, slots=True)
class Item:
    """What is kept of a finished output item or content block."""

    type: str
    is_round: bool  # The provider ran a tool.
    fee: str | None
    container_id: str | None
    result_bytes: int  # What the tool gave the model to read.
    calls_advisor: bool
    svg_usage: Json | None


class Output:
    def __init__(self, *, has_hosted_shell: bool = False) -> None:
        self._has_hosted_shell = has_hosted_shell
        self.text_bytes = 0
        self.finishes = 0  # One for each choice that has given its finish reason.
        self.stop: Json = {}  # A Messages reply's `stop_reason` and `stop_details`.
        self.ids: dict[str, str] = {}  # The kind of each.
        self.whole_item_ids: set[str] = set()  # Of items that a caller can send back without referring to anything.
        self._items: dict[str | int, Item] = {}

    @property
    def items(self) -> list[Item]:
        return list(self._items.values())

    def add_unread(self, size: int) -> None:
        self.text_bytes += size

    def add_choices(self, raw: Raw) -> Any:
        """Returns the usage that some providers put in a choice."""
        usage = None
        for choice in self._decode(raw, _decode_choices) or ():
            message = choice.delta or choice.message
            self.text_bytes += _text_bytes(message)
            if type(message) is dict and "audio" in message:
                self._add_id("audio", _member(message, "audio").get("id"))
            if choice.finish_reason:
                self.finishes += 1
                usage = choice.usage
        return usage

    def add_delta(self, raw: Raw) -> None:
        delta = self._decode(raw)
        self.text_bytes += _text_bytes(delta)
        if type(delta) is dict and delta.get("stop_reason"):
            self.finishes += 1
            self.add_ending(delta["stop_reason"], delta.get("stop_details"), delta.get("container"))

    def add_ending(self, stop_reason: Any, stop_details: Any, container: Any) -> None:
        if stop_reason:
            self.stop = {"reason": stop_reason, "details": stop_details}
        if type(container) is dict:
            self._add_id("container", container.get("id"))

    def add_block(self, raw: Raw) -> None:
        """A Messages block as it starts. A tool's result comes whole."""
        if type(block := self._decode(raw)) is dict:
            self.text_bytes += _written_bytes(block)
            self._add_item(block, len(self._items))

    def start_item(self, raw: Raw) -> None:
        """A container is paid for from its start, whether or not its first call finishes."""
        if type(item := self._decode(raw)) is dict:
            self._add_id("item_reference", item.get("id"))
            if _TOOL_ROUNDS.get(str(item.get("type"))) in CONTAINER_FEES and _container_id(item):
                self._add_item(item, len(self._items))

    def finish_item(self, raw: Raw) -> None:
        """Its text has come already, as deltas."""
        if type(item := self._decode(raw)) is dict:
            self._add_item(item, len(self._items))

    def add_partial_image(self, item_id: Any) -> None:
        """The caller has the picture, near enough, so it is paid for even if its item never finishes."""
        self._add_item({"type": "image_generation_call", "id": str(item_id)}, 0)

    def add_whole(self, raw: Raw) -> None:
        """The whole output at once, which repeats whatever was streamed."""
        whole = self._decode(raw)
        items = [item for item in whole if type(item) is dict] if type(whole) is list else []
        if len(items) >= len(self._items):
            self._items = {}
            for position, item in enumerate(items):
                self._add_item(item, position)
        self.text_bytes = max(self.text_bytes, sum(map(_written_bytes, items)))

    def calls(self) -> dict[str, int]:
        """How many of each fee the finished items come to. A container is paid for once."""
        paid = [item for item in self._items.values() if item.fee]
        calls = Counter(item.fee for item in paid if item.fee and item.fee not in CONTAINER_FEES)
        containers = {(item.fee, item.container_id) for item in paid if item.fee and item.fee in CONTAINER_FEES}
        return dict(calls + Counter(fee for fee, _ in containers))

    def _add_item(self, item: Json, position: int) -> None:
        item_type, item_id = str(item.get("type")), item.get("id")
        container_id = _container_id(item)
        is_round = self._ran_at_provider(item, item_type)
        svg_usage = _member(item, "svg_usage")
        self._items[item_id if isinstance(item_id, str) else position] = Item(
            item_type,
            is_round,
            _TOOL_ROUNDS.get(item_type) if is_round and _is_paid(item) else None,
            container_id,
            _result_bytes(item) if is_round or item_type == "shell_call_output" else 0,
            item_type == "server_tool_use" and item.get("name") == "advisor",
            svg_usage or None,
        )
        self._add_id("item_reference", item_id)
        if isinstance(item_id, str) and not stands_for_stored(item_type, item.get):
            self.whole_item_ids.add(item_id)
        if is_round:
            self._add_id("container", container_id)
        if item_type == "message" or item_type.endswith("code_execution_tool_result"):
            for file_id in _made_files(item):
                self._add_id("file_id", file_id)

    def _ran_at_provider(self, item: Json, item_type: str) -> bool:
        if item_type == "shell_call":
            place = _member(item, "environment").get("type")
            return self._has_hosted_shell if place is None else place != "local"
        return item_type in _TOOL_ROUNDS or item_type.endswith("_tool_result")

    def _add_id(self, kind: str, provider_id: Any) -> None:
        if provider_id and isinstance(provider_id, str):
            self.ids[provider_id] = kind

    def _decode(self, raw: Raw, decode: Callable[[Raw], Any] = _decode_any) -> Any:
        try:
            return decode(raw)
        except (ValueError, ArithmeticError):
            self.add_unread(len(raw))
            return None


def _member(parent: Json, name: str) -> Json:
    return child if type(child := parent.get(name)) is dict else {}


def _container_id(item: Json) -> str | None:
    container_id = item.get("container_id") or _member(item, "environment").get("container_id")
    return container_id if isinstance(container_id, str) else None


def _is_paid(item: Json) -> bool:
    """A call that failed has no fee, and nor has opening a page."""
    has_failed = item.get("status") == "failed" or "error_code" in _member(item, "content")
    return not has_failed and (
        item["type"] != "web_search_call" or _member(item, "action").get("type", "search") == "search"
    )


def _made_files(item: Json) -> Iterator[Any]:
    """A `file_citation` is left out: it names one of the operator's own files."""
    pending: list[Any] = [item]
    while pending:
        value = pending.pop()
        if type(value) is list:
            pending += value
        elif type(value) is dict:
            if value.get("type") in _MADE_FILES:
                yield value.get("file_id")
            pending += value.get("content"), value.get("annotations")


def _written_bytes(item: Json) -> int:
    """What a server tool fetched is input, not output."""
    return 0 if str(item.get("type")).endswith("_tool_result") else _text_bytes(item)


def _result_bytes(item: Json) -> int:
    results = [item.get(name) for name in ("content", "output", "outputs", "results")]
    return _text_bytes(results, leaving_out=frozenset({"type"}))


def _text_bytes(root: Any, leaving_out: frozenset[str] = _NOT_TEXT) -> int:
    """With no recursion, since a caller can ask for output nested as deeply as the decoder allows."""
    size = 0
    pending = [root]
    while pending:
        value = pending.pop()
        if type(value) is str:
            size += len(value) if value.isascii() else len(value.encode())
        elif type(value) is dict:
            for name, member in value.items():
                if member and name not in leaving_out:
                    pending.append(member)
        elif type(value) is list:
            pending += value
    return size
