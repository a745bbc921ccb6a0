"""Which run a config means. The folder follows from the config, so repeating a command finds it again."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chain.config import Config
from chain.corpus.prepare import Corpus
from chain.errors import ChainError
from chain.paths import safe_name
from chain.store import Run


def identity(config: Config, models: Sequence[str], corpus_digest: str) -> dict[str, Any]:
    """Return all that changes a chain's text, and nothing else.

    The digest stands for every key that selects posts. A setting left at None or `auto` does not count: give each
    new key such a default, and the hashes of stored runs hold.
    """
    values = config.as_dict()
    keys = ("ratio", "seed", "train_size", "eval_size", "lora", "train", "sampling", "dtype", "engine")
    chosen = _only_set({key: values[key] for key in keys})
    instruction = config.dataset.instructions if config.dataset.domains else config.dataset.instruction
    return {**chosen, "models": list(models), "instruction": instruction, "corpus": corpus_digest}


def run_hash(identity: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]


def locate(out: Path, identity: dict[str, Any], corpus: Corpus) -> Path:
    """Return the run's folder in `out`, whether or not it exists yet."""
    digest = run_hash(identity)
    # By hash alone, since the corpus's file may have been renamed. A copy with another ending is left alone.
    if found := [run for run in Run.under(out, part=digest) if run.folder.name.endswith(f"-{digest}")]:
        return found[0].folder
    stem = f"-r{identity['ratio']:g}-s{identity['seed']}-"
    for other in Run.under(out, part=stem):
        same_but_for_posts = {**other.info["identity"], "corpus": corpus.digest} == identity
        if same_but_for_posts and _only_set(other.info["corpus"]["origin"]) == _only_set(corpus.origin):
            raise ChainError(
                f"{corpus.origin['source']} has changed since {other.folder} was started on it. "
                "Restore the earlier posts to resume that run, or set another out= to start a new one."
            )
    return out / f"{safe_name(corpus.name)}{stem}{digest}"


def _only_set(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _only_set(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if value is not None and value != "auto"
    }
