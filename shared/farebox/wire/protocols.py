"""The facts that differ between protocols, so that admission and the relay exist once."""

from dataclasses import dataclass
from typing import Literal

ProtocolName = Literal["chat", "responses", "messages", "embeddings"]


@dataclass(frozen=True, eq=False)
class Protocol:
    name: ProtocolName
    path: str  # Below /v1 here, and below a provider's base URL.
    prompt_field: str
    ceiling_fields: tuple[str, ...] = ()
    billed: bool = True
    cache_outside_input: bool = False  # Anthropic counts cached tokens apart from input_tokens.


CHAT = Protocol("chat", "/chat/completions", "messages", ("max_tokens", "max_completion_tokens"))
RESPONSES = Protocol("responses", "/responses", "input", ("max_output_tokens",))
MESSAGES = Protocol("messages", "/messages", "messages", ("max_tokens",), cache_outside_input=True)
EMBEDDINGS = Protocol("embeddings", "/embeddings", "input")
COUNT_TOKENS = Protocol("messages", "/messages/count_tokens", "messages", billed=False)

PROTOCOLS = (CHAT, RESPONSES, MESSAGES, EMBEDDINGS, COUNT_TOKENS)
