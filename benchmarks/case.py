"""The input (`Case`) and output (`Result`) of a speed measurement, and helpers that measure time and memory.

A "side" is one of the tools that are compared, such as Driftchain or transformers' Trainer. sides.py lists them.
"""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer

from chain.config import Config, compose
from chain.config.sizes import Sizes
from chain.corpus.holdout import Rows
from chain.corpus.prepare import prepare
from chain.policies.protocol import Turn
from chain.pool import History, Pool
from driftchain.common.hub import fetch

Result = dict[str, float]
"""One measurement: `seconds`, `work` (the number of tokens or generations), `peak_bytes`, and any extra figures."""

# A short chain at laptop scale, in which every generated post is scored.
SETTINGS = (
    "scale=laptop",
    "device=cpu",
    "generations=3",
    "eval_size=128",
    "metrics=[lexical_diversity]",
    "dataset.max_posts=4000",
)


@dataclass(frozen=True)
class Case:
    """The workload that every side runs: one model on one corpus, with one set of settings."""

    arguments: tuple[str, ...]  # The key=value arguments, as for `python -m chain run`.
    scratch: Path  # A folder for temporary files.

    @cached_property
    def config(self) -> Config:
        return compose.load(self.arguments, has_gpu=lambda: False)

    def in_dtype(self, dtype: str) -> "Case":
        """Return the same workload with another `dtype`."""
        others = (argument for argument in self.arguments if not argument.lstrip("+").startswith("dtype="))
        return Case((*others, f"dtype={dtype}"), self.scratch)

    @property
    def fine_tuned_folder(self) -> Path:
        """The folder of generation 0's model, with its adapter merged in. Every side decodes with this model."""
        return self.scratch / "fine_tuned"

    def pool(self) -> Pool:
        """Return a new pool that draws the same human posts as the chain does."""
        config = self.config
        sizes = Sizes(config.train_size, config.synthetic_size, config.eval_size)
        return Pool({None: Rows(prepare(config.dataset).texts)}, sizes, config.seed)

    def first_training_set(self) -> list[str]:
        """Return the human posts that generation 0 trains on."""
        return [post.text for post in self.pool().training_set(Turn(0, 0), History())]


def fair_max_new_tokens(case: Case) -> int:
    """Return the 95th percentile of the human posts' lengths in tokens, counting the EOS token.

    A higher limit would favour Driftchain, because `generate` pads a whole batch until its longest post ends.
    """
    config = case.config
    tokenizer = Tokenizer.from_file(str(fetch(config.model.names[0]).folder / "tokenizer.json"))
    lengths = sorted(map(len, tokenizer.encode_batch(prepare(config.dataset).texts, add_special_tokens=False)))
    return lengths[len(lengths) * 95 // 100] + 1


def peak_bytes(usage: resource.struct_rusage | None = None) -> int:
    """Return the peak resident memory of the process that `usage` describes. The default is this process."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def timed_python(arguments: Sequence[str], log: Path) -> Result:
    """Run Python with these arguments in a new process. Return its whole running time and its peak memory."""
    started = time.perf_counter()
    with log.open("w") as file:
        process = subprocess.Popen([sys.executable, *arguments], stdout=file, stderr=file)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"python {' '.join(arguments)} failed:\n{log.read_text()[-2000:]}")
    return {"seconds": time.perf_counter() - started, "peak_bytes": peak_bytes(usage)}
