"""The smaller sections of the config. schema.py puts them together, and gives each its role."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, PositiveInt, WrapSerializer, WrapValidator, model_validator

from driftchain.common.settings import RUNS, SCORES, Section, Text, defines_chain, listed
from metrics.judge.prompts import criterion_prompt
from metrics.options import ServerOptions
from metrics.probes.options import (
    DatasetOptions,
    HarnessOptions,
    InverseOptions,
    SocialAiOptions,
    ValuesOptions,
    unless_set,
)

HYDRA_SYNTAX = "hydra syntax"
"""Marks a text field whose value is parsed by Hydra's grammar. Any other text field is taken as it is typed."""

Identifiers = Annotated[list[str], BeforeValidator(listed), HYDRA_SYNTAX]  # Names of metrics or probes.

# For a key that changes the posts, but whose value is not hashed as it is. chain/identity.py hashes what follows from
# the value instead, such as the digest of the corpus.
HASHED_INDIRECTLY = defines_chain(hashed="no")


class Models(Section):
    """The base models, of which each generation draws one."""

    names: Annotated[list[Text], BeforeValidator(listed), Field(min_length=1), HASHED_INDIRECTLY]
    # Whether each cluster's chains draw their own sequence of base models.
    draw_per_cluster: Annotated[bool, HASHED_INDIRECTLY] = False


class Ngram(Section):
    """The settings of learner=ngram."""

    order: Annotated[int, Field(ge=1, le=8), defines_chain(hashed="always")] = 3
    discount: Annotated[float, Field(gt=0, lt=1), defines_chain(hashed="always")] = 0.75


class Pooling(Section):
    """The rules by which posts join the pool that later generations train on."""

    deduplicate: bool = False
    # Whether a generation's human posts are drawn from generation 0's training set. Otherwise they are unused posts.
    reuse_human: bool = False


class Task(Section):
    """What a model generates: a post after the one instruction, or text after a prompt of the post's own."""

    name: Literal["post", "continue", "respond"] = "post"
    # For `continue`: the tokens of a block, and of its first part, which is the prompt. None under the other tasks.
    block_tokens: Annotated[int, Field(ge=2, le=1_000_000)] | None = None
    prefix_tokens: PositiveInt | None = None

    @property
    def has_prompts(self) -> bool:
        """Whether each post has a prompt of its own."""
        return self.name != "post"

    @property
    def continues(self) -> bool:
        """Whether a post is the rest of a block. It then has no end token, and keeps the spaces around it."""
        return self.name == "continue"

    @property
    def block_and_prefix(self) -> tuple[int, int]:
        """`block_tokens` and `prefix_tokens`, for task=continue."""
        assert self.block_tokens and self.prefix_tokens  # chain/config/tasks.py has filled them in.
        return self.block_tokens, self.prefix_tokens


TEXT = "{text}"
TASKS = {
    "rephrase": "Say the following text again in other words, and keep its meaning. Reply with the new text only.",
    "inspiration": "Write an original text that is inspired by the following one. Reply with the new text only.",
    "continue": "Write what comes next after the following text. Reply with the new text only.",
}


class Telephone(Section, ServerOptions):
    """The settings of mode=telephone, in which nothing is trained and a chat model passes texts on."""

    task: Annotated[Literal["rephrase", "inspiration", "continue"], HASHED_INDIRECTLY] = "rephrase"
    prompt: Annotated[Text | None, HASHED_INDIRECTLY] = None
    keep: Annotated[Literal["auto", "start", "end"], HASHED_INDIRECTLY] = "auto"

    @property
    def template(self) -> str:
        """The message to the model, with TEXT where the previous generation's text goes."""
        prompt = self.prompt or TASKS[self.task]
        return prompt if TEXT in prompt else f"{prompt}\n\n{TEXT}"

    @property
    def keeps_end(self) -> bool:
        """Whether a text that is too long for the model keeps its end, rather than its start."""
        return self.keep == "end" or (self.keep == "auto" and self.task == "continue" and not self.prompt)


Method = Literal["kmeans", "gmm", "hdbscan"]
PROPERTIES = [
    "quality",
    "lexical_diversity",
    "semantic_diversity",
    "gaussianity",
    "gaussian_aic",
    "positivity",
    "length",
]
"""The metrics that make up a cluster's profile by default."""


class Clustering(Section):
    """How a corpus is split into clusters, and how each cluster is profiled."""

    methods: Annotated[list[Method], BeforeValidator(listed), Field(min_length=1)] = Field(
        default=["kmeans", "gmm", "hdbscan"]
    )
    min_posts: Annotated[int, Field(ge=8)] | None = None
    metrics: Annotated[Identifiers, SCORES] = Field(default=PROPERTIES)
    sample: Annotated[PositiveInt, SCORES] = 250


class Instrument(Section):
    """How one metric is measured: the section `instruments.METRIC`.

    With a `_target_`, the metric is the user's code, and every other key is one of its arguments. Without one, a
    `prompt` makes the metric a criterion for the judge.
    """

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    name: Text | None = None
    model: Text | None = None
    trust_remote_code: bool = False
    target: Text | None = Field(None, alias="_target_")

    @property
    def is_defined_by_user(self) -> bool:
        return bool(self.target) or "prompt" in (self.model_extra or {})

    @model_validator(mode="before")
    @classmethod
    def _read_criterion(cls, raw_values: Any) -> Any:
        if isinstance(raw_values, dict) and "prompt" in raw_values and not raw_values.get("_target_"):
            return {**raw_values, "prompt": criterion_prompt(str(raw_values["prompt"] or ""))}
        return raw_values

    @model_validator(mode="after")
    def _refuse_arguments_without_target(self) -> Self:
        if (self.model_extra or {}).keys() - {"prompt"} and not self.target:
            raise ValueError("only a metric with a _target_ takes keys of its own")
        return self


class Lean(Section):
    """The settings of the metric political_lean."""

    fit_on: Text | None = None


class Scoring(Section):
    """Which posts and generations are scored, and what a file of posts is compared with."""

    sample: PositiveInt | None
    generations: Annotated[list[int] | None, BeforeValidator(listed)]
    cache: Annotated[bool, RUNS] = True
    reference: Text | None = None
    training: Text | None = None


# A custom probe may have the name of a built-in one that came after the first release. Its settings stay a dictionary.
OR_CUSTOM = (
    WrapValidator(
        lambda value, validate: value if isinstance(value, dict) and "_target_" in value else validate(value)
    ),
    WrapSerializer(lambda value, dump: value if isinstance(value, dict) else dump(value)),
)


class Probing(Section):
    """The settings of probes. Any further key names a custom probe, and holds its `_target_` and arguments."""

    model_config = ConfigDict(extra="allow")

    every: PositiveInt = 1
    sample: PositiveInt | None = None
    social_iqa: DatasetOptions = DatasetOptions()
    tomi: DatasetOptions = DatasetOptions()
    values: ValuesOptions = ValuesOptions()
    inverse_reasoning: Annotated[InverseOptions, *OR_CUSTOM] = unless_set(InverseOptions())
    inverse_planning: Annotated[InverseOptions, *OR_CUSTOM] = unless_set(InverseOptions())
    socialai: Annotated[SocialAiOptions, *OR_CUSTOM] = unless_set(SocialAiOptions())
    lm_eval: Annotated[HarnessOptions, *OR_CUSTOM] = unless_set(HarnessOptions())

    @property
    def custom(self) -> dict[str, Any]:
        """The settings of each custom probe, by its name."""
        return {name: settings for name, settings in self if isinstance(settings, dict)} | (self.model_extra or {})


class Wandb(Section):
    """Where a chain is logged in Weights & Biases."""

    mode: Literal["disabled", "offline", "online"]
    project: Text
    entity: Text | None
    group: Text | None = None
