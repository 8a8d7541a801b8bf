"""What a survey finds."""

from dataclasses import dataclass, field
from typing import NamedTuple

from farebox.wire.survey.settings import Json, Reader, Settings, strings
from farebox.wire.survey.table import SHORT_CACHE_LIFETIMES, Facts


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool, or a field that acts as one, that costs more than its bytes."""

    name: str  # Its type or its path, as written. `allow` and `caller_tools` match this.
    facts: Facts
    param: str  # The top-level field that it was found in.
    is_field: bool = False
    max_uses: int | None = None
    model: str | None = None  # The other model that it names, if its facts say that it has one.
    max_tokens: int | None = None  # Of each call to that model.
    images: int = 0  # How many one use may draw.


class Reference(NamedTuple):
    """A provider's id that a request uses."""

    kind: str
    id: str
    param: str


@dataclass(slots=True)
class Media:
    images: int = 0
    sounds: int = 0
    files: int = 0

    def __bool__(self) -> bool:
        return bool(self.images or self.sounds or self.files)


@dataclass(slots=True)
class Findings:
    reader: Reader = field(default_factory=Reader)
    param: str = ""  # The top-level field that is being surveyed.
    tools: list[Tool] = field(default_factory=list)
    references: list[Reference] = field(default_factory=list)
    media: Media = field(default_factory=Media)
    linked: Media = field(default_factory=Media)  # The part of `media` that is given by URL.
    media_bytes: int = 0
    sound_bytes: int = 0
    long_cache: bool = False
    container_gb: int = 0  # The largest container that a tool asks for.

    def add_field(self, name: str, facts: Facts) -> None:
        self.tools.append(Tool(name, facts, self.param, is_field=True))

    def add_ids(self, kind: str, raw: Json) -> None:
        self.references += [Reference(kind, provider_id, self.param) for provider_id in strings(raw)]

    def add_skills(self, container: Settings) -> None:
        """The provider's own skills, and those that are sent whole, are nobody's data."""
        for skill in self.reader.objects(container.raw("skills")):
            if skill.value("type") != "anthropic":
                self.add_ids("skill_id", skill.raw("skill_id"))

    def add_cache_options(self, raw: Json) -> None:
        self.long_cache |= self.reader.object(raw).value("ttl") not in SHORT_CACHE_LIFETIMES
