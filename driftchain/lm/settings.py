"""The config sections `lora`, `train` and `sampling`. chain/config/schema.py gives each section its role."""

from typing import Annotated

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from driftchain.common.settings import Section, Share, Text, defines_chain, listed

MAX_RANK = 4096


def _off_at(neutral: int) -> AfterValidator:
    """Return a validator that turns `neutral`, the value with no effect, into None. Both then give the same hash."""
    return AfterValidator(lambda value: None if value == neutral else value)


def _read_targets(names: list[str] | None) -> list[str] | None:
    """Sort module names, so that their order does not change a run's hash. `all` becomes None, the default."""
    return None if names in (None, ["all"], ["all-linear"]) else sorted(set(names or []))


class Lora(Section):
    """The shape of a LoRA adapter."""

    rank: Annotated[int, Field(ge=1, le=MAX_RANK)]
    alpha: PositiveFloat
    dropout: Annotated[float, Field(ge=0, lt=1)]
    # The names of the modules that get an adapter. None stands for every attention and MLP projection.
    targets: Annotated[
        Annotated[list[Text], Field(min_length=1)] | None, BeforeValidator(listed), AfterValidator(_read_targets)
    ] = None
    # Whether merging an adapter into bfloat16 weights rounds stochastically. If it is true, chain/identity.py adds it
    # to a run's hash, unless `dtype` is float32 or mixed.
    stochastic_rounding: Annotated[bool, defines_chain(hashed="no")] = False


class Train(Section):
    """How one generation's model is fine-tuned."""

    epochs: Annotated[int, Field(gt=0, le=10_000)]
    batch_size: PositiveInt
    lr: Annotated[float, Field(gt=0, le=1e30)]
    warmup_steps: NonNegativeInt
    weight_decay: NonNegativeFloat
    max_grad_norm: PositiveFloat
    max_tokens: Annotated[int, Field(gt=0, le=2_000_000)]
    # Truncated cross-entropy: a token to which the model gives a higher probability than this adds no loss.
    ignore_above: Annotated[Annotated[float, Field(gt=0, le=1)] | None, _off_at(1)] = None


class Sampling(Section):
    """How tokens are sampled when a model generates posts."""

    temperature: NonNegativeFloat
    min_p: Share
    max_new_tokens: Annotated[int, Field(gt=0, le=1_000_000)]
    top_k: Annotated[NonNegativeInt | None, _off_at(0)] = None
    top_p: Annotated[Annotated[float, Field(gt=0, le=1)] | None, _off_at(1)] = None
    repetition_penalty: Annotated[PositiveFloat | None, _off_at(1)] = None
    # The width of a beam search, which takes the place of sampling.
    beams: Annotated[Annotated[int, Field(ge=1, le=64)] | None, _off_at(1), defines_chain("lora", "full")] = None
    # Whether a server is told that top-k, min-p and the penalty are off where they are. Otherwise its defaults apply.
    override_server: Annotated[bool, defines_chain("telephone", hashed="no")] = False
    # Whether posts end with the model's own end token, where the tokenizer names another.
    model_eos: Annotated[bool, defines_chain("lora", "full")] = False
    # Whether a character that `max_new_tokens` cuts in two is dropped. Otherwise it is stored as U+FFFD.
    whole_characters: Annotated[bool, defines_chain("lora", "full", "telephone")] = False
