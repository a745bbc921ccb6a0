"""The settings that say how posts are scored. None of them changes a chain's text."""

from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

from chain.config.fields import Section, Text, listed


class Instrument(Section):
    """With a `_target_`, every other key is an argument of the user's own metric."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    name: Text | None = None
    model: Text | None = None
    trust_remote_code: bool = False
    target: Text | None = Field(None, alias="_target_")

    @model_validator(mode="after")
    def _arguments_need_a_target(self) -> Self:
        if self.model_extra and not self.target:
            raise ValueError("only a metric with a _target_ takes keys of its own")
        return self


class Lean(Section):
    fit_on: Text | None = None


class Scoring(Section):
    sample: PositiveInt | None
    generations: Annotated[list[int] | None, BeforeValidator(listed)]
    cache: bool = True
    reference: Text | None = None
    training: Text | None = None
