"""The top-level fields, other than the prompt, that act as tools or name something stored."""

from collections import defaultdict

from farebox.wire.members import is_empty, opening
from farebox.wire.survey import table
from farebox.wire.survey.findings import Findings
from farebox.wire.survey.settings import Json, Unreadable
from farebox.wire.survey.tools import survey_plugins, survey_tools

_PATHS_BY_FIELD: dict[str, list[str]] = defaultdict(list)
for _path in (*table.FIELDS, *table.IDS_IN_BODY):
    _PATHS_BY_FIELD[_path.partition(".")[0]].append(_path)

SURVEYED_FIELDS = frozenset(
    {*_PATHS_BY_FIELD, "tools", "plugins", "context_management", "cache_control", "prompt_cache_options"}
)


def survey_field(findings: Findings, name: str, raw: Json) -> None:
    for path in _PATHS_BY_FIELD.get(name, ()):
        within = path.split(".")[1:]
        value = findings.reader.object(raw).raw(*within) if within else raw
        if path in table.IDS_IN_BODY:
            findings.add_ids(table.IDS_IN_BODY[path], value)
        elif _is_on(findings, path, value):
            findings.add_field(path, table.FIELDS[path])
    match name:
        case "tools":
            survey_tools(findings, raw)
        case "plugins":
            survey_plugins(findings, raw)
        case "cache_control" | "prompt_cache_options":
            findings.add_cache_options(raw)
        case "container":
            findings.add_skills(findings.reader.object(raw))
        case "reasoning" if findings.reader.object(raw).value("mode") not in (None, "standard"):
            findings.add_field("reasoning.mode", table.PRO_MODE)
        case "context_management" if _compacts(findings, raw):
            findings.add_field(name, table.COMPACTION)


def _is_on(findings: Findings, path: str, value: Json) -> bool:
    if is_empty(value):
        return path in table.ACTIVE_WHEN_EMPTY and opening(value) == b"{"
    return path != "multi_agent" or findings.reader.object(value).value("enabled") is not False


def _compacts(findings: Findings, raw: Json) -> bool:
    """OpenAI has a list of entries, and Anthropic a list of `edits`. Only clearing is known to be free."""
    edits = findings.reader.object(raw).raw("edits") if opening(raw) == b"{" else raw
    try:
        return any(not str(edit.value("type")).startswith("clear_") for edit in findings.reader.objects(edits))
    except Unreadable:
        return True
