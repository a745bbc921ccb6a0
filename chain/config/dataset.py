"""The settings that select the human posts."""

from datetime import date
from typing import Annotated

from pydantic import BeforeValidator, PositiveInt

from chain.config.fields import Section, Text


def _day(value: object) -> object:
    """Pydantic would read 2020 as seconds since 1970."""
    try:
        return None if value is None else date.fromisoformat(str(value))
    except ValueError:
        raise ValueError("it must be a date such as 2020-06-01") from None


class Dataset(Section):
    name: Text | None
    hub: Text | None
    revision: Text | None
    path: Text | None
    text_column: Text | None
    instruction: Text
    min_tokens: PositiveInt
    max_tokens: PositiveInt
    max_posts: PositiveInt
    language: Text | None
    before: Annotated[date | None, BeforeValidator(_day)]
