"""The catalog that the shared gateway serves."""

from decimal import Decimal

MODEL = "fake/small"
UPSTREAM_MODEL = "small-1"
PROVIDER_KEY = "sk-fake-provider-key"

STANDARD_CHARGE_USD = Decimal("0.0002")
"""100 tokens in at $1 a million, and 50 out at $2."""


def standard_catalog(base_url):
    """TOML for one provider, `fake`, with one model in all four protocols. Append tables to it as a test needs."""
    return f"""
[providers.fake]
base_url = "{base_url}"
protocols = ["chat", "responses", "messages", "embeddings"]
ask_for_stream_usage = true

[models."{MODEL}"]
provider = "fake"
upstream_model = "{UPSTREAM_MODEL}"
context_window = 200_000
max_output_tokens = 8_192
price = {{ input = 1, output = 2 }}
"""
