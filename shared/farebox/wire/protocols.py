"""The facts that differ between protocols, so that admission and the relay exist once."""

from dataclasses import dataclass
from typing import Literal

ProtocolName = Literal[
    "chat", "responses", "messages", "embeddings", "images", "transcriptions", "speech", "moderations", "rerank"
]
WRITING_PROTOCOLS = ("chat", "responses", "messages")  # Their models write text, up to an output ceiling.
# The fee by which a protocol may be priced, in place of tokens or beside them.
UNIT_FEES = {"images": "image", "transcriptions": "second", "speech": "character", "rerank": "search_unit"}
CeilingField = Literal["max_tokens", "max_completion_tokens", "max_output_tokens"]


@dataclass(frozen=True, eq=False)
class Protocol:
    name: ProtocolName
    path: str  # Below /v1 here, and below a provider's base URL.
    prompt_field: str
    ceiling_fields: tuple[CeilingField, ...] = ()
    billed: bool = True
    cache_outside_input: bool = False  # Anthropic counts cached tokens apart from input_tokens.
    stores_items: bool = False  # The provider keeps each output item, and takes its id as input.
    limits_rounds_by: Literal["max_uses", "max_tool_calls"] | None = None
    ceiling_spans_rounds: bool = False  # Otherwise each round of a tool may write up to the ceiling.
    errors_need_event_name: bool = False  # Its SDK raises on `event: error`, rather than on an `error` field.
    counter: "Protocol | None" = None  # The free endpoint that counts this protocol's input.
    counted_fields: tuple[str, ...] = ()  # What a counter takes. It refuses any other field.
    echoes_input: bool = False  # Its output repeats the caller's items, so an id in it proves nothing.
    takes_forms: bool = False
    has_plain_replies: bool = False  # They may be text that is not JSON, and has no place for usage.
    has_binary_replies: bool = False
    may_omit_model: bool = False

    @property
    def writes_text(self) -> bool:
        return self.billed and self.name in WRITING_PROTOCOLS


COUNT_TOKENS = Protocol(
    "messages",
    "/messages/count_tokens",
    "messages",
    billed=False,
    counted_fields=(
        *("messages", "system", "tools", "tool_choice", "thinking", "output_config", "mcp_servers", "prefill"),
        *("cache_control", "context_management", "compaction", "resumption", "speed"),
    ),
)
INPUT_TOKENS = Protocol(
    "responses",
    "/responses/input_tokens",
    "input",
    billed=False,
    stores_items=True,
    counted_fields=(
        *("input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "reasoning", "text"),
        *("personality", "truncation"),
    ),
)
CHAT = Protocol("chat", "/chat/completions", "messages", ("max_tokens", "max_completion_tokens"))
RESPONSES = Protocol(
    "responses",
    "/responses",
    "input",
    ("max_output_tokens",),
    stores_items=True,
    limits_rounds_by="max_tool_calls",
    ceiling_spans_rounds=True,
    counter=INPUT_TOKENS,
)
MESSAGES = Protocol(
    "messages",
    "/messages",
    "messages",
    ("max_tokens",),
    cache_outside_input=True,
    limits_rounds_by="max_uses",
    errors_need_event_name=True,
    counter=COUNT_TOKENS,
)
COMPACT = Protocol(
    "responses", "/responses/compact", "input", stores_items=True, counter=INPUT_TOKENS, echoes_input=True
)
EMBEDDINGS = Protocol("embeddings", "/embeddings", "input")

PROTOCOLS = (
    *(CHAT, RESPONSES, MESSAGES, EMBEDDINGS, COUNT_TOKENS, INPUT_TOKENS, COMPACT),
    # How these are measured and metered is in tasks/.
    Protocol("images", "/images/generations", "prompt"),
    Protocol("images", "/images/edits", "prompt", takes_forms=True),
    Protocol("transcriptions", "/audio/transcriptions", "prompt", takes_forms=True, has_plain_replies=True),
    Protocol("speech", "/audio/speech", "input", has_binary_replies=True),
    Protocol("moderations", "/moderations", "input", may_omit_model=True),
    Protocol("rerank", "/rerank", "documents"),
)
