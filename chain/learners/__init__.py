"""The models that make a chain's posts: which ones a config asks for, and how to build them.

protocol.py has the interfaces. The modules that need PyTorch or a server's client are imported only when a chain uses
them, because those imports take seconds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from chain.config import Config
from chain.learners.copy import CopyLearner
from chain.learners.custom import CustomLearner
from chain.learners.ngram import NgramLearner
from chain.learners.protocol import Learner, Speaker
from chain.store import Run
from driftchain.common.errors import ChainError
from driftchain.common.hub import CHAT_TEMPLATE, Checkpoint, fetch
from driftchain.common.progress import Progress, no_progress

if TYPE_CHECKING:
    from chain.learners.fine_tuning import FineTuningLearner


@dataclass(frozen=True)
class Capabilities:
    """What a kind of chain does. This is known before any model is fetched or built."""

    # Each generation trains a model on a pool. If not, generation 0 is human texts, and chat models pass them on.
    trains: bool = True
    samples: bool = False  # Posts are sampled under `sampling.*`, so they are cut at sampling.max_new_tokens.
    saves_weights: bool = False  # A generation's model can be saved, and restored later.
    runs_custom_code: bool = False


_CAPABILITIES = {
    "lora": Capabilities(samples=True, saves_weights=True),
    "full": Capabilities(samples=True, saves_weights=True),
    "ngram": Capabilities(samples=True),
    "copy": Capabilities(),
    "custom": Capabilities(runs_custom_code=True),
    "telephone": Capabilities(trains=False, samples=True),
}


def capabilities(chain: Config | Run) -> Capabilities:
    """Return the capabilities of the chain that a config describes, or of a stored run."""
    kind = chain.learner if isinstance(chain, Run) else chain.learner_kind
    return _CAPABILITIES.get(kind, Capabilities())  # A run from a later release may have an unknown learner.


@dataclass(frozen=True)
class Resources:
    """What a learner or a speaker needs besides the config."""

    checkpoints: Sequence[Checkpoint] = ()  # One for each of `Config.base_models`.
    device: str = "cpu"
    progress: Progress = no_progress
    model_cache: dict[Any, Any] | None = None  # Keeps base models loaded from one chain to the next.
    corpus_digest: str = ""  # With model.draw_per_cluster, it gives each cluster its own sequence of base models.
    stored_parts: Mapping[str, str] = field(default_factory=dict)  # A resumed chain's `bfloat16_parts`, by model.


def build(config: Config, resources: Resources) -> Learner:
    """Return the learner of a chain that trains. Base models are not loaded yet."""
    match config.learner:
        case "lora" | "full":
            return build_fine_tuning(config, resources)
        case "ngram":
            return NgramLearner(config.ngram, config.generation_sampling, config.task)
        case "copy":
            return CopyLearner()
        case "custom":
            return CustomLearner(config)


def build_fine_tuning(config: Config, resources: Resources) -> "FineTuningLearner":
    """Return the learner of learner=lora or learner=full."""
    from chain.learners.full import FullLearner
    from chain.learners.lora import LoraLearner

    learner_class = FullLearner if config.learner == "full" else LoraLearner
    return learner_class(
        resources.checkpoints,
        config,
        resources.device,
        resources.progress,
        resources.model_cache,
        resources.corpus_digest,
        resources.stored_parts,
    )


def load_speakers(config: Config, resources: Resources) -> Sequence[Speaker]:
    """Load the chat models of a telephone chain, or connect to the server that has them."""
    if config.served_models:
        from chain.learners.telephone.served import ServedSpeaker

        return [ServedSpeaker(name, config, resources.progress) for name in config.served_models]

    from chain.learners.telephone.local import Chat
    from driftchain.lm.model_cache import ModelCache

    model_cache = ModelCache(
        resources.checkpoints, config.model_dtype, resources.device, resources.model_cache, resources.stored_parts
    )
    return [Chat(checkpoint, config, model_cache, resources.progress) for checkpoint in resources.checkpoints]


def fetch_checkpoint(name: str, uses_chat_template: bool, commit: str | None = None) -> Checkpoint:
    """Find or download a base model. If a chain uses its chat template, that counts towards the model's identity."""
    extra_files = [CHAT_TEMPLATE] if uses_chat_template else []
    return fetch(name, commit, also=extra_files)


def pinned_checkpoint(checkpoint: Checkpoint, run: Run, uses_chat_template: bool) -> Checkpoint:
    """Return the revision of a base model that a run began with, even if the hub now has a newer one."""
    if checkpoint.identity not in run.info.model_revisions:
        raise ChainError(f"The files of {checkpoint.name} have changed since {run.name} was trained. Restore them.")
    commit = run.info.model_revisions[checkpoint.identity]
    if commit == checkpoint.commit:
        return checkpoint
    return fetch_checkpoint(checkpoint.name, uses_chat_template, commit)
