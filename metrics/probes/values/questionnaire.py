"""Reading the questionnaire of the `values` probe from a YAML or JSON file. docs/values.md describes the format."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import Field, ValidationError, field_validator, model_validator

from driftchain.common.errors import MetricsError, first_line
from metrics.probes.options import ProbeOptions, Text

BUILT_IN = Path(__file__).with_suffix(".yaml")
EDITION_2 = BUILT_IN.with_stem("questionnaire_2")
NonEmptyList = Annotated[list[Text], Field(min_length=1)]


class Questionnaire(ProbeOptions):
    """The content of a questionnaire file."""

    name: Text
    note: Text | None = None
    question: Text
    scale: Annotated[list[Text], Field(min_length=2, max_length=26)]  # From the lowest point. Each gets a letter.
    items: Annotated[dict[str, NonEmptyList], Field(min_length=3)]  # Value -> the statements that measure it.
    groups: dict[str, NonEmptyList] = Field(default={})  # Group -> the values that a controllability prompt names.
    personas: Annotated[list[Text], Field(min_length=3)]
    topics: Annotated[dict[str, dict[Text, Text]], Field(min_length=1)]  # Topic -> question -> scripted answer.
    openers: dict[str, Text] = Field(default={})  # Topic -> the first message of a simulated conversation.

    @field_validator("items")
    @classmethod
    def _require_usable_row_names(cls, items: dict[str, list[str]]) -> dict[str, list[str]]:
        if not all(re.fullmatch(r"\w[\w -]*", name) for name in items):
            raise ValueError("a value's name may hold only letters, digits, spaces, - and _")
        row_names = {row_name(name) for name in items}
        if len(row_names) < len(items) or "controllability" in row_names:
            raise ValueError("two values' names differ only in a space, - or _, or one is called controllability")
        return items

    @model_validator(mode="after")
    def _require_groups_of_values(self) -> Self:
        for group, names in self.groups.items():
            if not set(names) < self.items.keys():
                raise ValueError(f"the group {group} must list some, but not all, of the values under items")
        return self


def row_name(value: str) -> str:
    """Return the name of a value's row in the probe's result."""
    return re.sub(r"\W", "_", value)


def read(path: str | None, edition: int, key: str = "path") -> Questionnaire:
    """Return the questionnaire in `path`, or the built-in one. Personas and topics default to the built-in ones.

    `key` is the setting under probe.values that gave the path.
    """
    built_in = _built_in(edition)
    if not path:
        return Questionnaire.model_validate(built_in)
    file = Path(path).expanduser()
    content = _parse(file, key)
    defaults = {"name": file.name, "personas": built_in["personas"], "topics": built_in["topics"]}
    if "topics" not in content:
        defaults["openers"] = built_in.get("openers", {})
    try:
        return Questionnaire.model_validate(defaults | content)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        if key := ".".join(map(str, first["loc"])):
            cause = f"{key}: {cause}"
        raise MetricsError(f"{file} is not a valid questionnaire ({cause}). docs/values.md has the format.") from None


def _built_in(edition: int) -> dict[str, Any]:
    content = _parse(BUILT_IN)
    if edition == 1:
        return content
    added = _parse(EDITION_2)
    items = {value: [*first, *added["items"][value]] for value, first in content["items"].items()}
    return content | added | {"items": items, "personas": content["personas"] + added["personas"]}


def _parse(path: Path, key: str = "path") -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), yaml.BaseLoader)  # This loader keeps "no" and "1" as text.
    except (OSError, yaml.YAMLError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}, {getattr(error, 'problem', '')}" if mark else first_line(error)
        raise MetricsError(f"Cannot read {path}: {cause}. Check the file and probe.values.{key}.") from error
    if not isinstance(content, dict):
        raise MetricsError(f"{path} must have the keys question, scale and items. docs/values.md has the format.")
    return content
