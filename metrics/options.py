"""The options that instruments accept. No option holds a secret, so all of them can be stored with a run."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    StrictStr,
)


def _base_url(url: str) -> str:
    """Return the URL in the form that the openai client expects, such as http://HOST:PORT/v1."""
    parts = urlsplit(url)
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError("the URL is stored, so it may hold no password or query; put the key in OPENAI_API_KEY")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it must look like http://HOST:PORT/v1")
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return parts._replace(path=path or "/v1").geturl()


def _require_variable_name(name: str) -> str:
    """Refuse an API key that was given in place of its variable's name, since the key would be stored."""
    if not re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+|[A-Z]+", name):
        raise ValueError("it must be the name of an environment variable, such as OPENAI_API_KEY, and not the key")
    return name


class ServerOptions(BaseModel):
    """How to reach an OpenAI-compatible server."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, hide_input_in_errors=True
    )

    url: Annotated[str, AfterValidator(_base_url)] | None = None
    key_env: Annotated[str, AfterValidator(_require_variable_name)] = "OPENAI_API_KEY"
    concurrency: Annotated[int, Field(gt=0, le=4096)] = 8
    timeout: Annotated[float, Field(gt=0, le=2_000_000)] = 60  # Sockets cannot wait much longer.
    retries: NonNegativeInt = 5


class JudgeOptions(ServerOptions):
    """Which model judges and how it decodes. Without a `url`, the model is loaded in this process."""

    model: Annotated[str, Field(min_length=1)] | None = None
    max_tokens: PositiveInt | None = 512
    temperature: NonNegativeFloat | None = 0
    # None means `text`, unless a command fills in `auto`. It is left out of dumps, so older runs keep their digests.
    scoring: Literal["auto", "text", "logprobs"] | None = Field(default=None, exclude_if=lambda value: value is None)


class Options(JudgeOptions):
    """The options of all instruments. Each instrument accepts `device`, `cache` and the fields in its `takes`."""

    # The judge's prompt, as a preset's name or as text. It is never read as a file name: options may come from someone
    # else's run, and that run must not be able to send a file from this machine to its judge's server.
    prompt: StrictStr | None = None
    device: str = "auto"
    cache: bool = True
    trust_remote_code: bool = False
    fit_on: Path | None = None  # The labelled posts for the `fitted` instrument.

    # `registry.build` sets these; users do not.
    target: Any = None  # A custom metric's `_target_`.
    arguments: dict[str, Any] = {}  # A custom metric's keyword arguments.
    criterion: str = ""  # The name of a metric that the user defines with a prompt for the judge.
    mixed: bool = False  # The posts are those of a chain with dtype=mixed.
