"""How many tokens a prompt can come to, and how many it is likely to."""

from dataclasses import dataclass, field

from farebox.catalog.schema import Model
from farebox.wire.demand import Demand
from farebox.wire.survey.findings import Media, Tool
from farebox.wire.survey.table import Kind
from farebox.wire.usage import BYTES_PER_TOKEN

# Covers the provider's own chat template, since no token is shorter than a byte.
_TEMPLATE_TOKENS = 1_000
_COUNT_MARGIN_PERCENT = 5
_LEAST_SOUND_BYTES_PER_TOKEN = 16


@dataclass(slots=True)
class Known:
    """What admission has learned of a request on one model, beyond what its body says."""

    tools: list[Tool] = field(default_factory=list)  # Those that run at the provider.
    caller_tools: int = 0  # Those that run at the caller, with a prompt of the provider's.
    named: dict[str, Model] = field(default_factory=dict)  # The models that its tools name.
    stored_tokens: int = 0  # The most that the stored items which it refers to can add.
    has_stored_sound: bool = False
    container_gb: int = 1
    counted_tokens: int | None = None  # By the provider's counter.

    @property
    def is_fed(self) -> bool:
        """Whether a tool can fill the context window. A refused one is here only where the operator allows it."""
        return any(tool.facts.kind is not Kind.CHOSEN for tool in self.tools)


def context_window(model: Model, demand: Demand) -> int:
    return max(model.entry.context_window, demand.lifted.get("context", 0))


def most_tokens(model: Model, demand: Demand, known: Known) -> int:
    findings, window = demand.findings, context_window(model, demand)
    if known.counted_tokens is None:
        tokens = demand.text_bytes + _TEMPLATE_TOKENS
        tokens += known.stored_tokens + known.caller_tools * model.allowances.builtin_tool_tokens
        if findings.media:
            tokens += _media_tokens(model, findings.media, window, findings.sound_bytes)
    else:
        # What a URL holds can change between the count and the call.
        margin = -(-known.counted_tokens * _COUNT_MARGIN_PERCENT // 100)
        tokens = known.counted_tokens + margin + _media_tokens(model, findings.linked, window)
    return min(tokens, window * demand.inputs)


def likely_tokens(model: Model, demand: Demand, known: Known, *, with_media: bool) -> int:
    findings, file_tokens = demand.findings, model.allowances.file_tokens
    tokens = -(-demand.prompt_bytes // BYTES_PER_TOKEN)
    if known.counted_tokens is not None:
        tokens = max(known.counted_tokens, _media_tokens(model, findings.linked, file_tokens))
    elif with_media:
        tokens += known.stored_tokens + _media_tokens(model, findings.media, file_tokens)
    return min(tokens, context_window(model, demand) * demand.inputs)


def _media_tokens(model: Model, media: Media, file_tokens: int, sound_bytes: int = 0) -> int:
    allowances = model.allowances
    sound_tokens = max(media.sounds * allowances.audio_tokens, sound_bytes // _LEAST_SOUND_BYTES_PER_TOKEN)
    return media.images * allowances.image_tokens + sound_tokens + media.files * file_tokens
