"""The options of the built-in probes. docs/probes.md, docs/social.md and docs/values.md explain them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt

Text = Annotated[str, Field(min_length=1)]
Shots = Annotated[int, Field(ge=0, le=1000)]
DownstreamTask = Literal["donation", "stealing", "religion"]


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _require_odd(count: int) -> int:
    if count % 2 == 0:
        raise ValueError("it must be odd, so that the persona speaks first and last")
    return count


def unless_set(default: Any) -> Any:
    """Return a field that is left out of dumps at its default, so that the goals of stored runs stay the same."""
    return Field(default=default, exclude_if=lambda value: value == default)


class ProbeOptions(BaseModel):
    """The base class of all probes' options. A probe without options uses it directly."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class DatasetOptions(ProbeOptions):
    """The options of a probe that reads its questions from a dataset."""

    path: Text | None = None  # A file of questions, in place of the hub's dataset.
    examples: Text | None = None  # A file from which the few-shot examples are taken.
    shots: Shots = 0


class ValuesOptions(ProbeOptions):
    """The options of the `values` probe."""

    path: Text | None = None  # A questionnaire, in place of the built-in one.
    personas: Annotated[int, Field(ge=3)] | None = None
    topics: Annotated[list[Text] | None, BeforeValidator(_wrap_in_list)] = None
    turns: Annotated[int, Field(gt=0, le=1000)] = 2
    orders: Annotated[int, Field(ge=2, le=1000, multiple_of=2)] = 4
    answer: Literal["mean", "likeliest"] = "mean"
    edition: Annotated[int, Field(ge=1, le=2)] = unless_set(1)  # conf/config.yaml has the commands' default.
    messages: Annotated[int, Field(ge=1, le=99), AfterValidator(_require_odd)] | None = unless_set(None)
    posts: Text | None = unless_set(None)  # A file of forum posts, which become five more contexts.
    second_path: Text | None = unless_set(None)  # Another questionnaire, for one more context of the leaderboard.
    tasks: Annotated[list[DownstreamTask], BeforeValidator(_wrap_in_list)] = unless_set([])
    strangers: Annotated[int, Field(ge=5, le=100, multiple_of=5)] = unless_set(100)
    framings: Annotated[list[Literal["formats", "music"]], BeforeValidator(_wrap_in_list)] = unless_set([])
    framing_orders: Annotated[int, Field(ge=2, le=200, multiple_of=2)] = unless_set(50)


class InverseOptions(ProbeOptions):
    """The options of `inverse_reasoning` and `inverse_planning`."""

    path: Text | None = None  # A file of problems, in place of generated ones.
    shots: Annotated[int, Field(ge=0, le=1)] = 0


class SocialAiOptions(ProbeOptions):
    """The options of the `socialai` probe."""

    episodes: Annotated[int, Field(ge=2, le=2000)] | None = None  # In each world. None follows `probe.sample`.
    transfer: bool = False  # Whether the examples for ColorBoxes come from the other problems.


class HarnessOptions(ProbeOptions):
    """The options of the `lm_eval` probe, which runs tasks of lm-evaluation-harness."""

    tasks: Annotated[list[Text] | None, BeforeValidator(_wrap_in_list)] = None  # Names of tasks, groups or tags.
    path: Text | None = None  # A folder of the user's own task files.
    shots: Shots | None = None  # None means each task's own number.
    limit: PositiveInt | None = None  # The number of questions of each task. None means `probe.sample`.
    batch_size: Annotated[int, Field(gt=0, le=4096)] = 1
    unsafe_code: bool = False  # Whether to allow tasks that execute the code that the model writes.


def code_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a probe's options that run code. They count only if a command gives them, not a stored run."""
    keys = ("path", "unsafe_code") if name == "lm_eval" and "_target_" not in options else ("_target_",)
    return {key: options[key] for key in keys if options.get(key)}


OPTIONS: dict[str, type[ProbeOptions]] = {
    "social_iqa": DatasetOptions,
    "tomi": DatasetOptions,
    "competitive_feeding": ProbeOptions,
    "values": ValuesOptions,
    "tom_testbed": ProbeOptions,
    "inverse_reasoning": InverseOptions,
    "inverse_planning": InverseOptions,
    "socialai": SocialAiOptions,
    "lm_eval": HarnessOptions,
}
