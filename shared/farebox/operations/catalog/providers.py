"""The providers whose table `catalog add` can write."""

from decimal import Decimal
from typing import Any, NamedTuple

from farebox.wire.protocols import CeilingField


class KnownProvider(NamedTuple):
    price_list: str  # Its id in genai-prices.
    base_url: str  # A part in capitals is the operator's to give.
    settings: dict[str, Any]

    @property
    def needs_base_url(self) -> bool:
        return not self.base_url.islower()


def _speaks(*protocols: str, **settings: Any) -> dict[str, Any]:
    return {"protocols": list(protocols), **settings}


_OPENAI_PROTOCOLS = ("chat", "responses", "embeddings", "images", "transcriptions", "speech")
CLAUDE_ON_BEDROCK = "bedrock-anthropic"

KNOWN_PROVIDERS = {
    "openai": KnownProvider(
        "openai",
        "https://api.openai.com/v1",
        _speaks(*_OPENAI_PROTOCOLS, "moderations", ask_for_stream_usage=True, counts_tokens=True, stops_on_close=True),
    ),
    "anthropic": KnownProvider(
        "anthropic",
        "https://api.anthropic.com/v1",
        _speaks("messages", "chat", auth_header="x-api-key", chat_auth_header="authorization")
        | {"ask_for_stream_usage": True, "requires_max_tokens": True, "counts_tokens": True},
    ),
    "azure": KnownProvider(
        "azure",
        "https://RESOURCE.openai.azure.com/openai/v1",
        _speaks(*_OPENAI_PROTOCOLS, auth_header="api-key", ask_for_stream_usage=True, stops_on_close=True),
    ),
    "bedrock": KnownProvider(
        "aws",
        "https://bedrock-runtime.REGION.amazonaws.com/openai/v1",
        _speaks("chat", "responses", auth="aws", ask_for_stream_usage=True),
    ),
    # Bedrock serves Claude below another path, and a provider has one base URL.
    CLAUDE_ON_BEDROCK: KnownProvider(
        "aws",
        "https://bedrock-mantle.REGION.api.aws/anthropic/v1",
        _speaks("messages", auth="aws", requires_max_tokens=True),
    ),
    "cohere": KnownProvider("cohere", "https://api.cohere.com/v2", _speaks("rerank")),
    "voyage": KnownProvider("voyageai", "https://api.voyageai.com/v1", _speaks("embeddings", "rerank")),
    "gemini": KnownProvider(
        "google",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        _speaks("chat", "embeddings", ask_for_stream_usage=True),
    ),
    "openrouter": KnownProvider(
        "openrouter",
        "https://openrouter.ai/api/v1",
        _speaks("chat", "responses", "messages", "embeddings", ask_for_stream_usage=False, billing="reported")
        | {"surcharge_percent": Decimal("5.5")},  # Its fee on buying credit.
    ),
    # Reports differ on whether DeepSeek streams usage unasked, and it takes the flag.
    "deepseek": KnownProvider(
        "deepseek", "https://api.deepseek.com/v1", _speaks("chat", ask_for_stream_usage=True, stops_on_close=True)
    ),
    "groq": KnownProvider(
        "groq",
        "https://api.groq.com/openai/v1",
        _speaks("chat", "responses", "transcriptions", "speech", ask_for_stream_usage=False),
    ),
    # Mistral refuses fields that it does not know, stream_options among them.
    "mistral": KnownProvider(
        "mistral",
        "https://api.mistral.ai/v1",
        _speaks("chat", "embeddings", "transcriptions", ask_for_stream_usage=False),
    ),
    "xai": KnownProvider(
        "x-ai", "https://api.x.ai/v1", _speaks("chat", "responses", ask_for_stream_usage=True, stops_on_close=True)
    ),
}

_EVERY_CEILING: list[CeilingField] = ["max_tokens", "max_completion_tokens", "max_output_tokens"]
# xAI's ceilings leave out reasoning. The others have only `max_tokens` on Chat.
_IGNORED_BY_HOST: dict[str, list[CeilingField]] = {
    "xai": _EVERY_CEILING,
    **{name: ["max_completion_tokens"] for name in ("ollama", "deepseek", "mistral")},
}


def ignored_ceilings(provider_name: str, upstream_model: str) -> list[CeilingField]:
    """The ceiling fields that are known not to bound this model's output."""
    return _EVERY_CEILING if upstream_model.startswith("x-ai/") else _IGNORED_BY_HOST.get(provider_name, [])
