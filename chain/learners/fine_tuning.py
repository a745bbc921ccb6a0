"""What the LoRA and full learners share: each generation draws a base model, fine-tunes it, and generates posts."""

import logging
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from chain.config import Config
from chain.learners.base_model import BaseModel
from chain.learners.loglikelihood import LikelihoodModel
from chain.learners.protocol import Learner, Loss, Metadata, Model, Sample, TokenizedPost
from chain.store.records import Domain
from driftchain.common.errors import ChainError
from driftchain.common.hub import Checkpoint
from driftchain.common.progress import Progress, no_progress
from driftchain.common.seeds import derive
from driftchain.lm import matmul, memory, train
from driftchain.lm.footprint import Training
from driftchain.lm.full import FullWeights
from driftchain.lm.lora import Adapter
from driftchain.lm.model_cache import ModelCache, explain_memory_errors
from driftchain.lm.settings import Sampling
from driftchain.lm.tokens import TrainingExample
from metrics.probes.base import Pair

log = logging.getLogger(__name__)

NOTABLE_CUT_SHARE = 0.1  # If training cuts more than this share of the posts after their prompts, the chain says so.


@dataclass(frozen=True)
class FineTunedModel(Model):
    """A base model with one generation's training in its weights."""

    base: BaseModel
    adapter: Adapter | FullWeights
    sampling: Sampling
    progress: Progress
    training_metadata: Metadata

    @property
    def metadata(self) -> Metadata:
        """What to record. It reflects the engine's current state, so a fallback after training shows too."""
        metadata = {**self.base.metadata, **self.base.engine.metadata, **self.training_metadata}
        if probe_fallbacks := self.base.likelihood_model.engine.fallbacks:
            metadata["probe_fallback"] = "; ".join(probe_fallbacks)
        return metadata

    @property
    def base_model_id(self) -> str:
        return self.base.checkpoint.identity

    def generate(self, seeds: Sequence[int], domain: Domain = None, prompts: Sequence[str] = ()) -> list[Sample]:
        samples: dict[int, Sample] = {}
        self.progress("writing", 0, len(seeds))
        for index, sample in self.base.generate(seeds, self.sampling, domain, prompts):
            samples[index] = sample
            self.progress("writing", len(samples), len(seeds))
        return [samples[index] for index in range(len(seeds))]

    def loss(self, texts: Sequence[str], domain: Domain = None, prompts: Sequence[str] = ()) -> Loss:
        return self.base.loss(texts, domain, prompts)

    def loglikelihood(self, pairs: Sequence[Pair]) -> list[float]:
        return self.base.likelihood_model.loglikelihood(pairs)

    def complete(self, prompts: Sequence[str], seeds: Sequence[int], max_tokens: int) -> list[str]:
        """See `LikelihoodModel.complete`."""
        return self.base.likelihood_model.complete(prompts, seeds, max_tokens)

    def in_float32(self) -> AbstractContextManager[None]:
        """See `LikelihoodModel.in_float32`."""
        return self.base.likelihood_model.in_float32()

    def as_transformers(self) -> tuple[Any, Any]:
        return self.base.likelihood_model.as_transformers()

    def confident_tokens(
        self, texts: Sequence[str], domains: Sequence[Domain], threshold: float, top_k: int, prompts: Sequence[str] = ()
    ) -> list[TokenizedPost]:
        return self.base.confident_tokens(texts, domains, threshold, top_k, prompts)

    def save(self, folder: Path) -> None:
        self.adapter.save(folder)


class FineTuningLearner(Learner):
    """A learner that fine-tunes base models. `chain.learners.Resources` describes its arguments.

    All its base models stay in main memory, and only the one in use is on the device.
    """

    def __init__(
        self,
        checkpoints: Sequence[Checkpoint],
        config: Config,
        device: str,
        progress: Progress = no_progress,
        model_cache: dict[Any, Any] | None = None,
        corpus_digest: str = "",
        stored_parts: Mapping[str, str] = {},
    ) -> None:
        self._checkpoints = checkpoints
        self._config = config
        self._device = torch.device(device)
        self._progress = progress
        self._corpus_digest = corpus_digest
        self._model_cache = ModelCache(checkpoints, config.model_dtype, device, model_cache, stored_parts)
        self._bases: list[BaseModel] = []
        self._is_ready_to_train = False
        self._has_warned_of_cuts = False

    @property
    @abstractmethod
    def training(self) -> Training:
        """What the estimate of memory needs to know about the training."""

    @abstractmethod
    def _trainable(self, base: BaseModel) -> AbstractContextManager[Adapter | FullWeights]:
        """Return a context with new weights to train. When it ends, the base model has its own weights back."""

    @explain_memory_errors()
    def load(self) -> list[BaseModel]:
        """Refuse a training that cannot fit in memory. Then load the base models, and run their self-checks."""
        if not self._is_ready_to_train:
            self._model_cache.check_memory(self.training)
            for base in self._load_unchecked():
                if base.engine.fast:
                    self._activate(base).check()
                elif not base.network.has_fast_path:
                    self._activate(base).try_reference_path(partial(self._trainable, base))
            self._is_ready_to_train = True
        return self._bases

    @explain_memory_errors()
    def _load_unchecked(self) -> list[BaseModel]:
        """Load the base models for probes, which need less memory than training and have their own self-check."""
        for checkpoint in self._checkpoints[len(self._bases) :]:
            self._progress("loading models", len(self._bases), len(self._checkpoints))
            network, tokenizer = self._model_cache.get(checkpoint)
            self._bases.append(BaseModel(checkpoint, self._config, network, tokenizer, self._progress))
        return self._bases

    @contextmanager
    def fit(
        self,
        texts: Sequence[str],
        seed: int,
        domains: Sequence[Domain] = (),
        start: Path | None = None,
        prompts: Sequence[str] = (),
    ) -> Iterator[FineTunedModel]:
        """Fine-tune the base model that `seed` draws. When the context ends, the base model has its weights back."""
        config = self._config
        base = self._draw_base_model(self.load(), seed)
        started = time.perf_counter()
        posts = base.encode(texts, domains or [None] * len(texts), prompts)
        if prompts:
            self._warn_if_many_are_cut(base, posts)
            posts = [post for post in posts if post]  # An empty continuation has no token to train on.
            if not posts:
                raise ChainError("Every training post is empty. Lower train.lr, or keep some human posts.")
        batches = train.make_batches(posts, config.train, derive(seed, "batches"))
        with (
            explain_memory_errors(),
            train.seeded(derive(seed, "adapter"), self._device),
            self._trainable(base) as adapter,
        ):
            if start:
                adapter.restore(start)
            with matmul.context_for(base.network.head):
                losses = train.train(
                    adapter.parameters,
                    partial(base.total_loss, ignore_above=config.train.ignore_above),
                    batches,
                    config.train,
                    memory.tokens_to_train(base.network),
                    self._progress,
                    partial(base.engine.recover, stage="training"),
                    adapter.after_step,
                )
            adapter.merge(derive(seed, "merge"))
            training_metadata = {
                "device": str(self._device),
                "train_tokens": sum(map(len, posts)),
                "train_loss": fmean(losses),
                "train_seconds": time.perf_counter() - started,
            }
            yield FineTunedModel(base, adapter, config.generation_sampling, self._progress, training_metadata)

    def untrained(self) -> Iterator[LikelihoodModel]:
        """Yield each base model."""
        for base in self._load_unchecked():
            yield self._activate(base).likelihood_model

    @explain_memory_errors()
    def base_losses(self, texts: Sequence[str], domain: Domain = None, prompts: Sequence[str] = ()) -> list[Loss]:
        return [self._activate(base).loss(texts, domain, prompts) for base in self.load()]

    @contextmanager
    def restored(self, seed: int, folder: Path) -> Iterator[LikelihoodModel]:
        base = self._draw_base_model(self._load_unchecked(), seed)
        with explain_memory_errors(), self._trainable(base) as adapter:
            adapter.restore(folder)
            adapter.merge(derive(seed, "merge"))
            yield base.likelihood_model

    def _warn_if_many_are_cut(self, base: BaseModel, posts: Sequence[TrainingExample]) -> None:
        cut = sum(post.is_cut for post in posts)
        if cut > NOTABLE_CUT_SHARE * len(posts) and not self._has_warned_of_cuts:
            self._has_warned_of_cuts = True
            has_room = base.max_tokens < base.network.context_length
            log.warning(
                f"Note: {cut:,} of {len(posts):,} training posts lose their end, because {base.checkpoint.name} trains "
                f"on {base.max_tokens:,} tokens of a prompt and its post. "
                + ("Raise train.max_tokens." if has_room else "Use shorter texts, or a model with a longer context.")
            )

    def _draw_base_model(self, bases: Sequence[BaseModel], seed: int) -> BaseModel:
        """Return the base model that a generation's seed picks, after moving it to the device."""
        cluster = [self._corpus_digest] if self._config.draws_per_cluster else []
        return self._activate(bases[derive(seed, "base model", *cluster) % len(bases)])

    @explain_memory_errors()
    def _activate(self, base: BaseModel) -> BaseModel:
        """Move a base model to the device, and the others off it."""
        self._model_cache.activate(base.network)
        return base
