"""A catalog of any size, with entries as full as the shipped ones."""

MODEL, UPSTREAM_MODEL = "bench/model", "model-1"
PROFILE = "profile/fallback"
# In genai-prices, so that it can be repriced.
LISTED_MODEL = "openai/gpt-4o-mini"
FIXED_MODELS = 3

_PROVIDER = """
[providers.{name}]
base_url = "{url}/v1"
protocols = ["chat", "responses", "messages", "embeddings"]
api_key = "env:BENCH_API_KEY"
ask_for_stream_usage = true
"""
_MODEL = """
[models."{id}"]
provider = "{provider}"
upstream_model = "{upstream_model}"
display_name = "The model {id}"
context_window = 20_000_000
max_output_tokens = 8_192
input_modalities = ["text", "image", "file"]
parameters = [
  {{ name = "reasoning_effort", type = "enum", enum_values = ["none", "low", "medium", "high"] }},
  {{ name = "temperature", type = "number", min = 0, max = 2, default = 1 }},
]

[models."{id}".price]
input = 1
output = 2
cache_read = 0.1
cache_write = 1.25
fees = {{ web_search = 0.01, file_search = 0.0025 }}
multipliers = {{ flex = 0.5, priority = 2 }}
as_of = 2026-01-01
"""


def catalog(url: str, models: int) -> str:
    """The first member of the profile always fails."""
    providers = {"bench": f"{url}/up", "openai": f"{url}/up", "down": f"{url}/down"}
    names = {MODEL: UPSTREAM_MODEL, "down/model": UPSTREAM_MODEL, LISTED_MODEL: LISTED_MODEL.partition("/")[2]}
    names |= {f"bench/other-{number:05}": f"other-{number:05}" for number in range(models - FIXED_MODELS)}
    tables = [_PROVIDER.format(name=name, url=address) for name, address in providers.items()]
    tables += (_MODEL.format(id=id, provider=id.partition("/")[0], upstream_model=name) for id, name in names.items())
    return "".join(tables) + f'\n[profiles.fallback]\nmodels = ["down/model", "{MODEL}"]\n'
