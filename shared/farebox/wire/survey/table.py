"""All that Farebox knows of providers' tools, fields and parts. What is not here is forwarded as written."""

import re
from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    OWN = auto()  # The caller defines it and runs it, so its bytes are all that it costs.
    CALLER = auto()  # The caller runs it, and the provider adds a prompt for it.
    CHOSEN = auto()  # The provider runs it, and chooses how much it adds to the prompt.
    FED = auto()  # The provider runs it, and the caller can make it fill the context window.
    REFUSED = auto()  # It has no bound, or reaches the operator's workspace.


@dataclass(frozen=True, slots=True)
class Facts:
    kind: Kind
    fee: str | None = None  # Its name among a price's fees.
    rounds: int | None = None  # Where it cannot run more often than this.
    keeps_max_uses: bool = False
    model_at: tuple[str, ...] = ()  # Where it names another model to run.
    reason: str = ""  # Why it is refused.


UNKNOWN = Facts(Kind.FED, fee="unknown")

_OWN = Facts(Kind.OWN)
_CALLER = Facts(Kind.CALLER)
_SEARCH = Facts(Kind.CHOSEN, fee="web_search")
_ONE_MORE_PASS = Facts(Kind.CHOSEN, rounds=1)
_UNBOUNDED = Facts(Kind.REFUSED, reason="nothing bounds what it can cost")
_OTHER_MODELS = Facts(Kind.REFUSED, reason="it runs models that this gateway cannot price")
_WORKSPACE = Facts(Kind.REFUSED, reason="it reaches the operator's own workspace at the provider")

# By `type`, less any version.
TOOLS = {
    **dict.fromkeys(("function", "custom", "namespace"), _OWN),
    **dict.fromkeys(("tool_definition", "tool_reference", "mcp_tool_reference", "mcp_toolset_reference"), _OWN),
    **dict.fromkeys(("bash", "text_editor", "memory", "wait", "local_shell", "apply_patch"), _CALLER),
    **dict.fromkeys(("computer", "computer_use", "computer_use_preview"), _CALLER),
    **dict.fromkeys(("computer_toolset", "browser_toolset"), _CALLER),
    **dict.fromkeys(("tool_search", "tool_search_tool_bm25", "tool_search_tool_regex", "clock"), Facts(Kind.CHOSEN)),
    **dict.fromkeys(("web_search_preview", "openrouter:web_search"), _SEARCH),
    "web_search": Facts(Kind.CHOSEN, fee="web_search", keeps_max_uses=True),
    "x_search": Facts(Kind.CHOSEN, fee="x_search"),
    "file_search": Facts(Kind.CHOSEN, fee="file_search"),
    "image_generation": Facts(Kind.CHOSEN, fee="image_generation"),
    "advisor": Facts(Kind.CHOSEN, keeps_max_uses=True, model_at=("model",)),
    "web_fetch": Facts(Kind.FED, fee="web_fetch", keeps_max_uses=True),
    "mcp": Facts(Kind.FED, fee="mcp"),
    "mcp_toolset": Facts(Kind.FED, fee="mcp"),
    "shell": Facts(Kind.FED, fee="shell"),
    "code_interpreter": Facts(Kind.FED, fee="code_interpreter"),
    "code_execution": Facts(Kind.FED, fee="code_execution"),
    "programmatic_tool_calling": Facts(Kind.FED),
    "video_read": Facts(Kind.FED),
}
_TOOL_PREFIXES = {"openrouter:": Facts(Kind.REFUSED, reason="it reaches other models, or the operator's workspace")}

# A setting that makes a tool another one: its type, the path to the setting, its value, and what the tool then is.
VARIANTS = {
    "shell": (("environment", "type"), "local", _CALLER),
    "tool_search": (("execution",), "client", _CALLER),
    "video_read": (("execution",), "client", _CALLER),
    "image_generation": (("output_format",), "svg", Facts(Kind.CHOSEN, "image_generation", model_at=("svg", "model"))),
}
GIF_FRAMES = 9  # Where the image tool's `frame_count` is not given.
LARGEST_CONTAINER_GB = 64
CONTAINER_FEES = ("code_interpreter", "shell")  # These are paid for each GB of a container.

# OpenRouter's, by `id`.
PLUGINS = {
    "web": _SEARCH,
    "web-fetch": Facts(Kind.FED, fee="web_fetch"),
    "file-parser": _ONE_MORE_PASS,
    **dict.fromkeys(("moderation", "response-healing", "context-compression"), _OWN),
    **dict.fromkeys(("fusion", "alignment", "armor"), _OTHER_MODELS),
}

# What a field does when it is active, by its path in the body.
FIELDS = {
    "web_search_options": _SEARCH,
    "search_parameters": _SEARCH,
    "mcp_servers": TOOLS["mcp"],
    "data_sources": UNKNOWN,
    "compaction": _ONE_MORE_PASS,
    "multi_agent": _UNBOUNDED,
    "stop_server_tools_when": _UNBOUNDED,
    "reasoning.experimental.persistent": _UNBOUNDED,
    "route": _OTHER_MODELS,
    "compound_custom": _OTHER_MODELS,
    "provider.options": Facts(Kind.REFUSED, reason="what it passes on cannot be priced"),
    **dict.fromkeys(("preset", "access_programs", "storage_routing"), _WORKSPACE),
}
ACTIVE_WHEN_EMPTY = frozenset({"web_search_options", "compaction", "reasoning.experimental.persistent"})
COMPACTION = PRO_MODE = _ONE_MORE_PASS

# A generation is one model and one synchronous call, so no setting lifts these.
NEVER_SERVED = {
    "background": "a request is one synchronous call",
    "background_options": "a request is one synchronous call",
    "models": "a request names one model",
    "fallbacks": "a request names one model",
    **dict.fromkeys(
        ("previous_response_id", "conversation", "thread", "prompt"),
        "it reads what the provider has stored, which all of this gateway's customers share",
    ),
}

# Where a provider's id can stand in the body or in a tool, and its kind, which is its name in `allow`.
IDS_IN_BODY = {
    "container": "container",
    "container.id": "container",
    "audio.voice.id": "voice",
    "cached_content": "cached_content",
    "google.cached_content": "cached_content",
    "extra_body.google.cached_content": "cached_content",
}
IDS_IN_TOOL = {
    "vector_store_ids": "vector_store_ids",
    "tunnel_id": "tunnel_id",
    "container": "container",
    "container.file_ids": "file_id",
    "environment.container_id": "container",
    "environment.file_ids": "file_id",
    "input_image_mask.file_id": "file_id",
}
ISSUED_KINDS = frozenset({"item_reference", "container", "file_id", "audio"})  # Those that a response hands out.

# An item with an id stands for a stored one, unless it has one of these.
OWN_CONTENT = {
    "item_reference": (),
    "message": ("content",),
    "reasoning": ("encrypted_content", "content"),
    "compaction": ("encrypted_content",),
    "image_generation_call": ("result",),
}
OWN_CONTENT_OF_OTHERS = ("call_id", "content", "output", "action", "arguments", "code", "queries", "tools")
NEVER_STORED = frozenset(
    {"additional_tools", "configuration_update", "compaction_trigger", "current_time_reminder", "reasoning_deadline"}
    | {"mcp_approval_response"}
)

IMAGE_PARTS = frozenset({"image", "image_url", "input_image", "computer_screenshot", "image_generation_call"})
SOUND_PARTS = frozenset({"input_audio", "audio", "audio_url"})
FILE_PARTS = frozenset(
    {"file", "input_file", "document", "document_url", "video_url", "input_video", "container_upload"}
)
RESULT_PARTS = frozenset({"tool_result", "mcp_tool_result"})
RESULT_ROLES = frozenset({"tool", "function"})
SHORT_CACHE_LIFETIMES = (None, "5m", "30m")

_VERSION = re.compile(r"_(\d{8}|\d{4}_\d\d_\d\d)\Z")


def tool_facts(tool_type: str) -> Facts:
    if facts := TOOLS.get(tool_type) or TOOLS.get(_VERSION.sub("", tool_type)):
        return facts
    spelling = tool_type.strip().lower()
    return next((facts for prefix, facts in _TOOL_PREFIXES.items() if spelling.startswith(prefix)), UNKNOWN)


def plugin_facts(plugin_id: str) -> Facts:
    return PLUGINS.get(plugin_id) or (_OTHER_MODELS if "router" in plugin_id.lower() else UNKNOWN)
