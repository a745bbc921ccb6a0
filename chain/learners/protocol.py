"""The interfaces between a chain and the models that make its posts.

A `Learner` trains one `Model` per generation, and that model generates the generation's posts. A telephone chain
trains nothing, so it has a `Speaker` instead, which replies to the last generation's texts.

Every learner implements `fit`, and its model `generate` and `metadata`. The other methods are optional: each
has a default, or raises. The checks in chain/config refuse a chain that needs a method that its learner lacks, so
callers need not test for one.

Under task=continue and task=respond each post has a prompt of its own, and the methods get these as `prompts`, one for
each text or seed. Under task=post, `prompts` is empty.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from chain.scoring.probing import ProbedModel
from chain.store.records import Domain
from driftchain.common.errors import ChainError
from metrics.probes.base import Pair

Metadata = dict[str, Any]
"""Fields for a generation's meta.json. The field `model` names the model."""


class Sample(NamedTuple):
    """A post that a model generated."""

    text: str
    tokens: int  # How many tokens were generated, including the end token.
    cut: bool  # Whether the post reached sampling.max_new_tokens before its end token.


class Loss(NamedTuple):
    """A model's negative log-likelihood of some posts, and the size of those posts."""

    nats: float
    bytes: int  # In UTF-8.
    tokens: int  # Including end tokens.

    @staticmethod
    def total(losses: Sequence["Loss"]) -> "Loss":
        """Return the loss of several sets of posts together."""
        return Loss(*map(sum, zip(*losses, strict=True)))

    @property
    def bits_per_byte(self) -> float:
        return self.nats / math.log(2) / self.bytes

    @property
    def perplexity(self) -> float:
        return math.exp(min(self.nats / self.tokens, 700))  # A larger exponent would overflow.


class TokenizedPost(NamedTuple):
    """A post split into a model's tokens, with the alternatives that token editing can put in their place."""

    tokens: Sequence[Any]
    alternatives: dict[int, dict[Any, float]]  # By position, the likeliest tokens and their probabilities.
    join: Callable[[Sequence[Any]], str]  # Turns tokens back into text.


class Model(ABC):
    """One generation's trained model."""

    late_training_seconds = 0.0  # The time that `generate` has spent training, if the model put that off.

    @property
    @abstractmethod
    def metadata(self) -> Metadata:
        """What to record about how the model was made and run."""

    @property
    def base_model_id(self) -> str:
        """The identity of the base model that was fine-tuned, or "" if there is none."""
        return ""

    @abstractmethod
    def generate(self, seeds: Sequence[int], domain: Domain = None, prompts: Sequence[str] = ()) -> list[Sample]:
        """Generate one independent post for each seed, in the order of the seeds."""

    def loss(self, texts: Sequence[str], domain: Domain = None, prompts: Sequence[str] = ()) -> Loss:
        """Return the model's loss on held-out posts of one domain."""
        raise _unsupported("give a held-out loss")

    def bits_per_byte(self, texts: Sequence[str], domain: Domain = None) -> float:
        """Return the model's loss on posts without prompts, in bits per UTF-8 byte."""
        return self.loss(texts, domain).bits_per_byte

    def loglikelihood(self, pairs: Sequence[Pair]) -> list[float]:
        """Return, for each (context, continuation), the continuation's log-probability in nats."""
        raise _unsupported("give log-likelihoods")

    def confident_tokens(
        self, texts: Sequence[str], domains: Sequence[Domain], threshold: float, top_k: int, prompts: Sequence[str] = ()
    ) -> list[TokenizedPost]:
        """Tokenize posts for token editing.

        Wherever the model gives a post's token a probability above `threshold`, list the `top_k` likeliest tokens.
        """
        raise _unsupported("give each token's probability")

    def as_transformers(self) -> tuple[Any, Any] | None:
        """Return the transformers model with this generation's weights, and its tokenizer. None if there is none."""
        return None

    def save(self, folder: Path) -> None:  # noqa: B027
        """Write the weights that training added. By default there are none, and `folder` is not created.

        This is the only method that still works after the context of `Learner.fit` has ended.
        """


class LoadedModel(Protocol):
    """A base model or a speaker that is ready for use."""

    @property
    def metadata(self) -> Metadata:
        """The model's name, and whatever a resumed chain should find unchanged, such as its dtype."""


class Learner(ABC):
    """Trains a model on a generation's training set. `chain.learners.build` makes the learner for a config."""

    def load(self) -> Sequence[LoadedModel]:
        """Load the base models, if there are any, so that a failure shows before the run is changed."""
        return []

    @abstractmethod
    def fit(
        self,
        texts: Sequence[str],
        seed: int,
        domains: Sequence[Domain] = (),
        start: Path | None = None,
        prompts: Sequence[str] = (),
    ) -> AbstractContextManager[Model]:
        """Train a model, which can be used until the context ends.

        `domains` is empty, or has the domain of each text. `start` is a folder that `Model.save` wrote: training
        continues from those weights (init=previous). Only a learner whose models save weights is given one.
        """

    def untrained(self) -> Iterator[ProbedModel]:
        """Yield each model as it is before any training, for probes. Each is usable until the next is yielded.

        By default there is one such model: the one that is fitted on no posts.
        """
        with self.fit([], 0) as model:
            yield model

    def base_losses(self, texts: Sequence[str], domain: Domain = None, prompts: Sequence[str] = ()) -> list[Loss]:
        """Return the held-out loss of each base model, before any training."""
        with self.fit([], 0) as model:
            return [model.loss(texts, domain, prompts)]

    def restored(self, seed: int, folder: Path) -> AbstractContextManager[ProbedModel]:
        """Rebuild, for probes, the model that `fit` trained with `seed` and that was saved in `folder`."""
        raise _unsupported("restore saved weights")


class Reply(NamedTuple):
    """A speaker's answer to one text."""

    sample: Sample
    clipped: bool  # Whether the text was too long, so that the model got only part of it.


class Speaker(Protocol):
    """A chat model in a telephone chain."""

    @property
    def metadata(self) -> Metadata:
        """What to record about the model."""

    def reply(self, texts: Sequence[str], seeds: Sequence[int], /) -> list[Reply]:
        """Do the chain's task on each text, sampling with that text's seed."""


def _unsupported(action: str) -> ChainError:
    return ChainError(f"This chain's learner cannot {action}. Use learner=lora.")
