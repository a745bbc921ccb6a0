"""A judge behind an OpenAI-compatible server."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice
from typing import Any

import openai

from metrics.errors import MetricsError, Unavailable
from metrics.options import Options

PROBE = "Reply with the number 1 and nothing else."
# A server may say these of one prompt, such as a long or a filtered one, and go on serving others.
REFUSALS = (400, 413, 422)
# These too, but as often they mean trouble that will pass. So only a few posts of a set may go missing by them.
FAULTS, MOST_FAULTS = (403, 500), 3


class Refused(Unavailable):
    """The server turned down one request."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Server:
    """The client backs off and tries again after a time-out, a lost connection, 429 and 5xx, and heeds Retry-After."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._key = os.environ.get(options.key_env, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise MetricsError(f"{options.key_env} holds characters that no key has. Set it again.")
        self._client = openai.OpenAI(
            base_url=options.url, api_key=self._key or "none", timeout=options.timeout, max_retries=options.retries
        )
        self._served: str | None = None
        self._down = False
        self._faults = 0
        self.refusals: list[str] = []

    def describe(self) -> dict[str, Any]:
        # Not the address: on a cluster the same judge comes back on another node.
        return {"model": self._options.model, "temperature": self._options.temperature}

    def load(self) -> str | None:
        if self._served is None or self._down:
            self._probe()
        return self._served  # llama.cpp answers to any name, and says which model it has.

    def answer(self, prompts: Sequence[str]) -> Iterator[tuple[int, str | None]]:
        self.load()
        self._faults, self.refusals = 0, []
        waiting = iter(enumerate(prompts))
        running: dict[Future[str | None], int] = {}
        failure: Unavailable | None = None
        workers = ThreadPoolExecutor(self._options.concurrency)
        try:
            while True:
                # After a failure nothing new is sent, but the answers under way are still worth having.
                for index, prompt in islice(waiting, 0 if failure else self._options.concurrency - len(running)):
                    running[workers.submit(self._answer, prompt)] = index
                if not running:
                    break
                for job in wait(running, return_when=FIRST_COMPLETED).done:
                    index = running.pop(job)
                    try:
                        yield index, job.result()
                    except Unavailable as error:
                        failure = error
        finally:
            workers.shutdown(wait=False)
        if failure:
            self._down = True
            raise failure

    def _probe(self) -> None:
        """Ask one question. A server that is known to be down gets a single try, so that a chain need not wait."""
        client = self._client.with_options(max_retries=0) if self._down else self._client
        self._down = True
        self._served = self._ask(client, PROBE, self._options.max_tokens and min(self._options.max_tokens, 16))[0]
        self._down = False

    def _answer(self, prompt: str) -> str | None:
        try:
            return self._ask(self._client, prompt, self._options.max_tokens)[1]
        except Refused as refused:
            # This raises if it is the server, the account or the settings, and not the post.
            self._ask(self._client, PROBE, self._options.max_tokens)
            if refused.status in FAULTS:
                with suppress(Refused):  # It may have just come back.
                    return self._ask(self._client, prompt, self._options.max_tokens)[1]
                self._faults += 1
                if self._faults > MOST_FAULTS:
                    raise
            self.refusals.append(str(refused))
            return None

    def _ask(self, client: openai.OpenAI, prompt: str, max_tokens: int | None) -> tuple[str, str | None]:
        """Return the name that the server gives its model, and the answer if it is whole."""
        options = self._options
        settings: dict[str, Any] = {
            "model": options.model,
            "temperature": options.temperature,
            "max_tokens": max_tokens,
        }
        try:
            reply = client.chat.completions.create(
                messages=[{"role": "user", "content": prompt}],
                **{key: value for key, value in settings.items() if value is not None},
            )
            choice = reply.choices[0]
            if str(choice.finish_reason) in ("abort", "error"):
                raise Unavailable(self._explain("broke off its answer"))
            whole = choice.finish_reason not in ("length", "content_filter") and isinstance(choice.message.content, str)
            return str(reply.model), choice.message.content if whole else None
        except openai.APIStatusError as error:
            status, message = error.status_code, self._explain(f"answered HTTP {error.status_code}", error)
            # `from None`, here and below: a server's words may hold the key.
            raise (Refused(message, status) if status in REFUSALS + FAULTS else Unavailable(message)) from None
        except openai.APITimeoutError:
            raise Unavailable(self._explain(f"gave no answer in {options.timeout:g} s (judge.timeout)")) from None
        except openai.APIConnectionError:
            raise Unavailable(self._explain("cannot be reached")) from None
        except Unavailable:
            raise
        except (openai.APIError, AttributeError, IndexError, TypeError, ValueError):
            raise Unavailable(self._explain("did not answer with a chat completion")) from None

    def _explain(self, what: str, error: openai.APIStatusError | None = None) -> str:
        fix = "Check that it runs, and judge.url."
        if error:
            said = str(error.body.get("message", error.body) if isinstance(error.body, dict) else error.body or "")
            said = " ".join((said.replace(self._key, "***") if self._key else said).split())[:200]
            if error.status_code in (401, 403):  # These often quote a part of the key.
                said, fix = "", f"Put its key in the environment variable {self._options.key_env}."
            elif error.status_code == 429:
                fix = "Lower judge.concurrency, or raise judge.retries."
            elif error.status_code < 500:
                fix = "Check judge.url and judge.model; judge.temperature and judge.max_tokens may be set to null."
            what += f" ({said})" if said else ""
        return f"The judge at {self._options.url} {what}. {fix}"
