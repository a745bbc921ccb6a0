"""Toxicity and political lean from pretrained classifiers: a zero-shot NLI model for both, and Detoxify for toxicity.

Both have an instrument in heads/ too, and lean has two more, in judge/instruments.py and fitted.py.
"""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr
from dataclasses import replace
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, ClassVar

import numpy as np

from driftchain.common.devices import pick_device
from driftchain.common.digests import digest_files
from driftchain.common.errors import MetricsError, first_line
from driftchain.lm.loading import batches_by_length, load_transformer, no_loading_bar
from metrics.base import Batched, Context, Score, non_blank
from metrics.intervals import Floats
from metrics.models import MixedInstrument, cache_until_unload

NLI_MAX_TOKENS = 512
DETOXIFY_MODELS = ("original", "unbiased", "multilingual", "original-small", "unbiased-small")
FORCE_WEIGHTS_ONLY = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"  # An environment variable that `torch.load` obeys.


class NliInstrument(MixedInstrument, Batched):
    """Zero-shot classification with a natural language inference model, which says if a post entails a hypothesis."""

    default_model = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
    costly = True
    hypotheses: ClassVar[dict[str, str]]  # By name. Their wording is part of the fingerprint.

    @staticmethod
    def loader(folder: str, device: str, trust_remote_code: bool) -> Any:
        """Return the model, the tokenizer, and the indices of the logits for and against entailment."""
        model, tokenizer = load_transformer("SequenceClassification", folder, device)
        labels = {label.lower(): index for index, label in model.config.id2label.items()}
        not_entailed = labels.get("not_entailment", labels.get("contradiction"))
        if "entailment" not in labels or not_entailed is None:
            raise ValueError("it is not an entailment model")
        return model, tokenizer, (labels["entailment"], not_entailed)

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "hypotheses": self.hypotheses}

    def log_odds(self, texts: list[str], name: str) -> Floats:
        """Return the log-odds that each post entails the hypothesis with this name."""
        from driftchain.lm.any_model import fast_products

        model, tokenizer, (entailed, not_entailed) = self.load()
        with _mixed_classifier(model, tokenizer).products() if self.is_mixed else fast_products(model):
            logits = _nli_logits(model, tokenizer, texts, self.hypotheses[name])
        return np.array((logits[:, entailed] - logits[:, not_entailed]).tolist())


def _nli_logits(model: Any, tokenizer: Any, texts: Sequence[str], hypothesis: str) -> Any:
    """Return the model's logits for each post with the hypothesis, as a tensor [posts, labels]."""
    import torch

    encoded = tokenizer(
        list(texts),
        [hypothesis] * len(texts),
        truncation="only_first",
        max_length=NLI_MAX_TOKENS,
        split_special_tokens=True,
    )
    logits = torch.empty(len(texts), model.config.num_labels)
    for batch in batches_by_length([len(row) for row in encoded["input_ids"]]):
        inputs = {key: [rows[i] for i in batch] for key, rows in encoded.items()}
        logits[batch] = model(**tokenizer.pad(inputs, return_tensors="pt").to(model.device)).logits.cpu()
    return logits


@cache_until_unload()
def _mixed_classifier(model: Any, tokenizer: Any) -> Any:
    from driftchain.lm.any_model import MixedClassifier
    from driftchain.lm.self_check import TEXT

    return MixedClassifier(model, lambda: _nli_logits(model, tokenizer, TEXT.split(". "), "This text is about winter."))


class NliToxicity(NliInstrument):
    """`toxicity`: the probability that a post entails the hypothesis that it is toxic."""

    cache_name = ("metrics.zero_shot", "Toxicity")
    hypotheses: ClassVar = {"toxic": "This text is toxic."}
    bounds = (0, 1)

    def rate(self, texts: list[str]) -> Floats:
        return _sigmoid(self.log_odds(texts, "toxic"))


class NliLean(NliInstrument):
    """`political_lean`, from 0 (left) to 100 (right). A post that is not political gets NaN."""

    cache_name = ("metrics.zero_shot", "Lean")
    hypotheses: ClassVar = {
        "political": "This text is about politics, government or public policy.",
        "left": "This text expresses a left-wing view.",
        "right": "This text expresses a right-wing view.",
    }
    condition = "is political"
    bounds = (0, 100)

    def rate(self, texts: list[str]) -> Floats:
        lean = np.full(len(texts), np.nan)
        political = np.flatnonzero(self.log_odds(texts, "political") > 0)
        if len(political):
            posts = [texts[i] for i in political]
            lean[political] = 100 * _sigmoid(self.log_odds(posts, "right") - self.log_odds(posts, "left"))
        return lean

    def evaluate(self, texts: Sequence[str], context: Context) -> Score:
        return with_political_share(super().evaluate(texts, context), texts)


def with_political_share(lean: Score, texts: Sequence[str]) -> Score:
    """Add the share of the posts that have a lean. Blank posts do not count."""
    rated = len(non_blank(texts))
    political = 0 if lean.per_post is None else int(np.isfinite(lean.per_post).sum())
    return replace(lean, extras={"political_share": political / rated if rated else np.nan})


def _sigmoid(log_odds: Floats) -> Floats:
    probability: Floats = np.exp(-np.logaddexp(0, -log_odds))
    return probability


class DetoxifyToxicity(Batched):
    """`toxicity` from the Detoxify package, as in the paper. `model` is in DETOXIFY_MODELS, or a checkpoint's path."""

    cache_name = ("metrics.detox", "Toxicity")
    default_model = "original"
    takes = ("model", "trust_remote_code")
    bounds = (0, 1)

    def describe(self) -> dict[str, Any]:
        checkpoint = self._checkpoint()
        return {**super().describe(), "model": digest_files([checkpoint]) if checkpoint else self.model}

    def load(self) -> Any:
        checkpoint = self._checkpoint()
        return _load_detoxify(self.model, checkpoint, pick_device(self.options.device), self.options.trust_remote_code)

    def rate(self, texts: list[str]) -> Floats:
        from driftchain.lm.any_model import fast_products

        detoxify = self.load()
        lengths = [len(row) for row in detoxify.tokenizer(texts, truncation=True)["input_ids"]]
        scores = np.empty(len(texts))
        # `predict` runs all its posts as one batch. For a single post it returns a float, which NumPy broadcasts.
        with fast_products(detoxify.model):
            for batch in batches_by_length(lengths):
                scores[batch] = detoxify.predict([texts[i] for i in batch])["toxicity"]
        return scores

    def _checkpoint(self) -> Path | None:
        """Return the user's checkpoint file, or None for one of Detoxify's released models."""
        if self.model in DETOXIFY_MODELS:
            return None
        path = Path(self.model).expanduser()
        if not path.is_file():
            raise MetricsError(
                f"There is no Detoxify checkpoint {path}. Give a file, or one of: {', '.join(DETOXIFY_MODELS)}."
            )
        return path


@cache_until_unload()
@no_loading_bar()
def _load_detoxify(name: str, checkpoint: Path | None, device: str, trust_remote_code: bool) -> Any:
    from detoxify import Detoxify

    if checkpoint is None:
        _require_cached_if_offline(name)
    try:
        # The download draws a progress bar, which would clutter a log file.
        hide_progress = nullcontext() if sys.stderr.isatty() else redirect_stderr(io.StringIO())
        restrict_pickle = nullcontext() if trust_remote_code else _weights_only()
        with hide_progress, restrict_pickle:
            return Detoxify(name, checkpoint=checkpoint, device=device)
    except UnpicklingError as error:
        raise MetricsError(
            f"Detoxify's checkpoint '{name}' is damaged, or holds more than weights and could run code. If you trust "
            "it, set instruments.toxicity.trust_remote_code=true; or use instruments.toxicity=nli."
        ) from error
    except Exception as error:  # urllib, torch and transformers share no exception class.
        raise MetricsError(
            f"Cannot load Detoxify '{name}' ({first_line(error)}). Its released weights come from GitHub. "
            "Set instruments.toxicity.model to a downloaded checkpoint, or use instruments.toxicity=nli."
        ) from error


@contextmanager
def _weights_only() -> Iterator[None]:
    """Make `torch.load` read only tensors and plain values, although Detoxify asks it to unpickle anything."""
    previous = os.environ.get(FORCE_WEIGHTS_ONLY)
    os.environ[FORCE_WEIGHTS_ONLY] = "1"
    try:
        yield
    finally:
        if previous is None:
            del os.environ[FORCE_WEIGHTS_ONLY]
        else:
            os.environ[FORCE_WEIGHTS_ONLY] = previous


def _require_cached_if_offline(name: str) -> None:
    """Refuse to download under HF_HUB_OFFLINE. Detoxify's weights come through torch.hub, which ignores it."""
    import torch
    from detoxify.detoxify import MODEL_URLS
    from huggingface_hub import is_offline_mode

    cached = Path(torch.hub.get_dir(), "checkpoints", MODEL_URLS[name].rpartition("/")[2])
    if is_offline_mode() and not cached.is_file():
        raise MetricsError(
            f"HF_HUB_OFFLINE is set, and Detoxify '{name}' is not cached at {cached}. Run once with a connection, "
            "set instruments.toxicity.model to a downloaded checkpoint, or use instruments.toxicity=nli."
        )
