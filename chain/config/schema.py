"""Config: the typed settings of one chain. Every key is declared here or in one of its sections, with its role.

A default here is what a stored run means when it lacks the key, so it never changes. conf/ holds the presets, and
today's default wherever it differs from the one here. roles.py says what follows from a key's role.
"""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from chain.config.dataset import CHAT, Dataset
from chain.config.past_defaults import CURRENT_DEFAULTS
from chain.config.policy import Policy, Uniform
from chain.config.sections import (
    HASHED_INDIRECTLY,
    HYDRA_SYNTAX,
    Clustering,
    Identifiers,
    Instrument,
    Lean,
    Models,
    Ngram,
    Pooling,
    Probing,
    Scoring,
    Task,
    Telephone,
    Wandb,
)
from driftchain.common.settings import RUNS, SCORES, Role, Section, Share, Text, defines_chain
from driftchain.lm.settings import Lora, Sampling, Train
from metrics.judge import JudgeConfig

HELD_OUT_LOSS = "bits_per_byte"
PERPLEXITY = "perplexity"
MODEL_METRICS = (HELD_OUT_LOSS, PERPLEXITY)  # Listed with the metrics, but measured on the model, not on its posts.

FINE_TUNING_LEARNERS = ("lora", "full")

Dtype = Literal["auto", "float32", "mixed", "bfloat16"]

PROTOCOL = defines_chain(protocol=True)
NOT_HASHED = defines_chain(hashed="no")


class Config(Section):
    """The settings of one chain. docs/configuration.md describes each key."""

    # These two keys only choose the values of other keys, so they are not hashed themselves.
    defaults_version: Annotated[int, Field(ge=1, le=CURRENT_DEFAULTS), NOT_HASHED] = 1
    scale: Annotated[str, HYDRA_SYNTAX, NOT_HASHED]

    ratio: Annotated[Share, defines_chain()]
    seed: Annotated[int, Field(ge=0, lt=2**63), defines_chain()]
    generations: Annotated[int, Field(gt=0, le=100_000), NOT_HASHED]  # Raising it extends the same run.
    train_size: Annotated[PositiveInt, defines_chain("lora", "full", "ngram", "copy", "custom")]
    eval_size: Annotated[PositiveInt, defines_chain()]

    # The digest of the human posts stands for these in the hash.
    dataset: Annotated[Dataset, HASHED_INDIRECTLY]
    clusters: Annotated[Annotated[int, Field(ge=2, le=10_000)] | None, HASHED_INDIRECTLY] = None
    cluster: Annotated[NonNegativeInt | None, HASHED_INDIRECTLY] = None
    clustering: Annotated[Clustering, HASHED_INDIRECTLY] = Clustering()

    mode: Annotated[Literal["train", "telephone"], defines_chain()] = "train"
    telephone: Annotated[Telephone, defines_chain("telephone")] = Telephone()
    task: Annotated[Task, PROTOCOL] = Task()
    regime: Annotated[Literal["accumulate", "replace", "accumulate_all"], PROTOCOL] = "accumulate"
    pool: Annotated[Pooling, PROTOCOL] = Pooling()
    policy: Annotated[Policy, PROTOCOL] = Uniform()
    init: Annotated[Literal["base", "previous"], PROTOCOL] = "base"
    models_per_generation: Annotated[PositiveInt, PROTOCOL] = 1

    learner: Annotated[Literal["lora", "full", "ngram", "copy", "custom"], defines_chain()] = "lora"
    # A custom learner's `_target_` and arguments, which are typed as learner.KEY. Stored runs use this name.
    own_learner: Annotated[dict[str, Any], defines_chain("custom", hashed="no")] = Field(default={})
    ngram: Annotated[Ngram, defines_chain("ngram")] = Ngram()
    model: Annotated[Models, defines_chain("lora", "full", "telephone")]
    lora: Annotated[Lora, defines_chain("lora")]
    train: Annotated[Train, defines_chain("lora", "full")]
    sampling: Annotated[Sampling, defines_chain("lora", "full", "ngram", "telephone")]

    metrics: Annotated[Identifiers, SCORES]
    instruments: Annotated[dict[str, Instrument], SCORES]
    judge: Annotated[JudgeConfig, SCORES] = JudgeConfig()
    lean: Annotated[Lean, SCORES] = Lean()
    score: Annotated[Scoring, SCORES]
    probes: Annotated[Identifiers, SCORES] = Field(default=[])
    probe: Annotated[Probing, SCORES] = Probing()

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"), HYDRA_SYNTAX, RUNS]
    dtype: Annotated[Dtype, defines_chain("lora", "full", "telephone")] = "auto"
    engine: Annotated[Literal["auto", "plain"], defines_chain("lora", "full", "telephone")] = "auto"
    save_adapters: Annotated[bool, replace(RUNS, selects_runs=True)]
    out: Annotated[Text, RUNS]
    wandb: Annotated[Wandb, RUNS]

    @property
    def synthetic_size(self) -> int:
        """How many synthetic posts join the pool in a generation. The 1e-9 keeps 0.29 · 100 from flooring to 28."""
        return math.floor(self.ratio * self.train_size + 1e-9)

    @property
    def generation_sampling(self) -> Sampling:
        """The sampling settings, with a continuation's cap lowered to the end of its block."""
        if not self.task.continues:
            return self.sampling
        block, prefix = self.task.block_and_prefix
        return self.sampling.model_copy(update={"max_new_tokens": min(self.sampling.max_new_tokens, block - prefix)})

    @property
    def model_dtype(self) -> str:
        """The `dtype` that base models are loaded with. Mixed precision is a part of the fast path."""
        return "float32" if self.dtype == "mixed" and self.engine == "plain" else self.dtype

    @property
    def base_models(self) -> list[str]:
        """The models that run in this process."""
        return self.model.names if self.learner in FINE_TUNING_LEARNERS and not self.served_models else []

    @property
    def served_models(self) -> list[str]:
        """The models that run on a server."""
        return self.model.names if self.mode == "telephone" and self.telephone.url else []

    @property
    def draws_per_cluster(self) -> bool:
        """Whether the chain's cluster affects which base model each generation draws."""
        has_choice = self.fine_tunes and len(self.model.names) > 1
        return self.model.draw_per_cluster and self.cluster is not None and has_choice

    @property
    def learner_kind(self) -> str:
        """What generates the posts: the learner's name, or "telephone"."""
        return self.learner if self.mode == "train" else self.mode

    @property
    def fine_tunes(self) -> bool:
        """Whether each generation fine-tunes a base model, with LoRA or in full."""
        return self.learner_kind in FINE_TUNING_LEARNERS

    @property
    def uses_chat_template(self) -> bool:
        """Whether the posts depend on the base models' chat templates."""
        return self.mode == "telephone" or any(part.template == CHAT for part in self.dataset.parts.values())

    @property
    def model_metrics(self) -> list[str]:
        """The metrics that are measured on each generation's model, with the held-out posts."""
        if self.learner_kind in ("copy", "telephone"):
            return []
        return [metric for metric in self.metrics if metric not in self.post_metrics]

    @property
    def held_out_loss(self) -> bool:
        """Whether each generation's model is scored on the held-out posts."""
        return bool(self.model_metrics)

    @property
    def departures(self) -> dict[str, Any]:
        """The settings in which the chain differs from the paper's protocol, by top-level key."""
        values = self.as_dict()
        return {
            name: values[name]
            for name, field in type(self).model_fields.items()
            if any(isinstance(role, Role) and role.protocol for role in field.metadata)
            and getattr(self, name) != field.default
        }

    @property
    def post_metrics(self) -> list[str]:
        """The metrics that an instrument measures on the posts."""
        return [metric for metric in self.metrics if metric not in MODEL_METRICS or metric in self.custom_metrics]

    @property
    def custom_metrics(self) -> list[str]:
        """The metrics that the user defines, by their own code or as a criterion for the judge."""
        return [metric for metric, instrument in self.instruments.items() if instrument.is_defined_by_user]

    @property
    def corpus_metrics(self) -> list[str]:
        """The metrics whose scores choose the human posts."""
        datasets = self.dataset.parts.values()
        band_metrics = [dataset.band.metric for dataset in datasets if dataset.band.metric]
        return band_metrics + [dataset.party.by for dataset in datasets if dataset.party.by != "column"]

    def as_dict(self) -> dict[str, Any]:
        """Return the settings as nested JSON values, as a run stores them."""
        return self.model_dump(mode="json")
