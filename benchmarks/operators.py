"""Count the operators in one step of training and one of decoding, on the fast path and in transformers with PEFT.

Each operator costs a few microseconds on a CPU, and a kernel launch on a GPU. Views cost neither, and are not counted.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from driftchain.common.hub import fetch
from driftchain.lm import decode, loss, model, precision, reference, self_check
from driftchain.lm.lora import fresh_adapter
from driftchain.lm.model import Network
from driftchain.lm.settings import Lora, Sampling
from driftchain.lm.tokens import TrainingExample

ROWS = 8


class Counter(TorchDispatchMode):
    """Counts the operators that compute or copy something."""

    count = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            with self:  # In inference mode these arrive whole, and may stand for several operators or for none.
                return operator.decompose(*args, **(kwargs or {}))
        self.count += not (operator.is_view or "empty" in operator.name() or "view" in operator.name())
        return operator(*args, **(kwargs or {}))


def count(job: Callable[[], object]) -> int:
    """Return the operators of a job's second run. The first one may convert weights."""
    job()
    with Counter() as counter:
        job()
    return counter.count


def training_step(network: Network, tokens: Sequence[int], fast: bool) -> int:
    """Return the operators of one forward and backward pass with a LoRA adapter."""
    posts = [TrainingExample(tokens[3 + row : 43 + row], tokens[:3]) for row in range(ROWS)]
    total_loss = loss.total_loss if fast else reference.total_loss
    with fresh_adapter(network, Lora(rank=16, alpha=16, dropout=0)) as adapter:
        return count(lambda: torch.autograd.grad(total_loss(network, posts), adapter.parameters))


def decoding_step(network: Network, tokens: Sequence[int], fast: bool) -> int:
    """Return the operators that one more token costs."""
    generate = decode.generate_replies if fast else reference.generate_replies

    def with_cap(cap: int) -> int:
        sampling = Sampling(temperature=1.5, min_p=0.2, max_new_tokens=cap)
        return count(lambda: list(generate(network, [tokens[:3]] * ROWS, None, range(ROWS), sampling, ROWS)))

    return with_cap(3) - with_cap(2)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operators", description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M", help="a hub id or a folder")
    name = parser.parse_args(arguments).model
    network, tokenizer = model.load(name, fetch(name).folder, "float32", torch.device("cpu"))
    tokens = self_check.example_tokens(network, tokenizer)
    paths = {"transformers": (), "float32": (), "mixed": precision.safe_parts(network, tokenizer)}
    for path, parts in paths.items():
        with network.rounding.only(parts):
            steps = [step(network, tokens, fast=path != "transformers") for step in (training_step, decoding_step)]
        print(f"{path}: {steps[0]:,} operators in training, {steps[1]:,} in decoding")
    return 0


if __name__ == "__main__":
    sys.exit(main())
