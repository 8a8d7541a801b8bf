"""The providers whose table `catalog add` can write."""

from typing import Any, NamedTuple


class KnownProvider(NamedTuple):
    price_list: str  # Its id in genai-prices.
    base_url: str  # A part in capitals is the operator's to give.
    settings: dict[str, Any]

    @property
    def needs_base_url(self) -> bool:
        return not self.base_url.islower()


def _speaks(*protocols: str, **settings: Any) -> dict[str, Any]:
    return {"protocols": list(protocols), **settings}


KNOWN_PROVIDERS = {
    "openai": KnownProvider(
        "openai", "https://api.openai.com/v1", _speaks("chat", "responses", "embeddings", ask_for_stream_usage=True)
    ),
    "anthropic": KnownProvider(
        "anthropic",
        "https://api.anthropic.com/v1",
        _speaks("messages", auth_header="x-api-key", requires_max_tokens=True),
    ),
    "azure": KnownProvider(
        "azure",
        "https://RESOURCE.openai.azure.com/openai/v1",
        _speaks("chat", "responses", "embeddings", auth_header="api-key", ask_for_stream_usage=True),
    ),
    "bedrock": KnownProvider(
        "aws",
        "https://bedrock-mantle.REGION.api.aws/openai/v1",
        _speaks("chat", "responses", ask_for_stream_usage=True),
    ),
    # Bedrock serves Claude below another path, and a provider has one base URL.
    "bedrock-anthropic": KnownProvider(
        "aws",
        "https://bedrock-mantle.REGION.api.aws/anthropic/v1",
        _speaks("messages", auth_header="x-api-key", requires_max_tokens=True),
    ),
    "gemini": KnownProvider(
        "google",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        _speaks("chat", "embeddings", ask_for_stream_usage=True),
    ),
    "openrouter": KnownProvider(
        "openrouter",
        "https://openrouter.ai/api/v1",
        _speaks("chat", "responses", "messages", "embeddings", ask_for_stream_usage=False, billing="reported"),
    ),
    # Reports differ on whether DeepSeek streams usage unasked, and it takes the flag.
    "deepseek": KnownProvider("deepseek", "https://api.deepseek.com/v1", _speaks("chat", ask_for_stream_usage=True)),
    "groq": KnownProvider(
        "groq", "https://api.groq.com/openai/v1", _speaks("chat", "responses", ask_for_stream_usage=False)
    ),
    # Mistral refuses fields that it does not know, stream_options among them.
    "mistral": KnownProvider(
        "mistral", "https://api.mistral.ai/v1", _speaks("chat", "embeddings", ask_for_stream_usage=False)
    ),
    "xai": KnownProvider("x-ai", "https://api.x.ai/v1", _speaks("chat", "responses", ask_for_stream_usage=True)),
}
