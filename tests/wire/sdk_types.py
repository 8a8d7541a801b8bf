"""What the installed SDKs' request types allow: each place where a tool or an id can stand."""

import types
import typing
from collections.abc import Iterable
from functools import cache

import typing_extensions as extensions
from anthropic.types import message_create_params
from anthropic.types.beta import message_create_params as beta_message_create_params
from openai.types.beta import response_create_params as beta_response_create_params
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params

from farebox.wire.protocols import CHAT, MESSAGES, RESPONSES

ROOTS = [
    (CHAT, completion_create_params.CompletionCreateParamsBase),
    (RESPONSES, response_create_params.ResponseCreateParamsBase),
    (RESPONSES, beta_response_create_params.ResponseCreateParamsBase),
    (MESSAGES, message_create_params.MessageCreateParamsBase),
    (MESSAGES, beta_message_create_params.MessageCreateParamsBase),
]
_WRAPPERS = (extensions.Required, extensions.NotRequired, extensions.Annotated)


@cache
def fields_of(shape):
    return extensions.get_type_hints(shape, include_extras=True)


def alternatives(shape, is_listed=False):
    """Each single type that a field may hold, and whether it is then in a list."""
    origin, arguments = extensions.get_origin(shape), extensions.get_args(shape)
    if origin in _WRAPPERS:
        yield from alternatives(arguments[0], is_listed)
    elif origin in (typing.Union, types.UnionType):
        for each in arguments:
            yield from alternatives(each, is_listed)
    elif (
        isinstance(origin, type) and origin is not dict and (issubclass(origin, Iterable) or "Sequence" in str(origin))
    ):
        yield from alternatives(arguments[0], True)
    else:
        yield shape, is_listed


def literals(shape, field):
    kinds = alternatives(fields_of(shape)[field]) if field in fields_of(shape) else ()
    return [value for kind, _ in kinds for value in extensions.get_args(kind) if isinstance(value, str)]


def objects(shape, path=(), above=()):
    """Each object type below `shape`, with the steps to it: a parent's tags, its field, and if that is a list."""
    yield shape, path
    known = tuple((field, values[0]) for field in ("type", "role") if (values := literals(shape, field)))
    for field, hint in fields_of(shape).items():
        for kind, is_listed in alternatives(hint):
            if extensions.is_typeddict(kind) and kind not in above:
                yield from objects(kind, (*path, (known, field, is_listed)), (*above, shape))


def placed(value, path):
    """The least body that has `value` at the end of `path`."""
    for known, field, is_listed in reversed(path):
        value = dict(known) | {field: [value] if is_listed else value}
    return value


@cache
def everything():
    return [(protocol, shape, path) for protocol, root in ROOTS for shape, path in objects(root)]


def _declares_a_tool(path):
    fields = [field for _, field, _ in path]
    return bool(fields) and fields[-1] in ("tools", "definition", "reference") and "url_sources" not in fields


def tool_types():
    """Of tools that are declared or switched on, which leaves out those that are only chosen or removed."""
    return {name for _, shape, path in everything() if _declares_a_tool(path) for name in literals(shape, "type")}


def tool_places():
    """Where a tool that the provider runs may be declared."""
    found = {
        (protocol.name, path): (protocol, path)
        for protocol, shape, path in everything()
        if _declares_a_tool(path) and any(name.startswith(("web_search", "mcp")) for name in literals(shape, "type"))
    }
    return [found[key] for key in sorted(found)]


def places_of(*names):
    """Each place of a field with one of these names: the protocol, and the path to its value."""
    found = {}
    for protocol, shape, path in everything():
        known = tuple((field, values[0]) for field in ("type", "role") if (values := literals(shape, field)))
        for name in fields_of(shape).keys() & names:
            step = (known, name, any(is_listed for _, is_listed in alternatives(fields_of(shape)[name])))
            found[protocol.name, (*path, step)] = protocol, (*path, step)
    return [found[key] for key in sorted(found)]
