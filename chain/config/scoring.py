"""The settings that say how posts are scored. None of them changes a chain's text."""

from typing import Annotated

from pydantic import BeforeValidator, PositiveInt

from chain.config.fields import Section, Text, listed


class Instrument(Section):
    name: Text | None = None
    model: Text | None = None


class Scoring(Section):
    sample: PositiveInt | None
    generations: Annotated[list[int] | None, BeforeValidator(listed)]
