"""A transformers model as probes use it: for the log-likelihoods of texts, and to complete a line."""

import logging
from array import array
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from driftchain.common.errors import ChainError
from driftchain.common.progress import Progress, no_progress
from driftchain.lm.chat import ChatModel
from driftchain.lm.loglikelihood import Request
from driftchain.lm.model import Network
from driftchain.lm.model_cache import explain_memory_errors
from driftchain.lm.scoring import Scorer
from driftchain.lm.settings import Sampling
from metrics.probes.base import Pair

log = logging.getLogger(__name__)

TOKENIZER_BATCH = 512  # Pairs that are tokenized in one call.
# Beyond this many, the kept tokens are dropped. Some probes' pairs depend on the model's answers, and so never recur.
KEPT_TOKENS = 1 << 25


class LikelihoodModel:
    """Scores (context, continuation) pairs with whatever weights the network has at the time.

    Pairs are tokenized as lm-evaluation-harness does it. Their tokens are kept, since every generation gets the same
    pairs. `fast` says whether to try the fast path.
    """

    def __init__(
        self, network: Network, tokenizer: Any, fast: bool, progress: Progress = no_progress, base_model_id: str = ""
    ) -> None:
        self.base_model_id = base_model_id
        # This engine is separate from the chain's, so that a fallback during a probe cannot change any post.
        self._scorer = Scorer(f"{network.model.name_or_path} for probes", network, tokenizer, fast)
        self.engine = self._scorer.engine
        self._network = network
        self._tokenizer = tokenizer
        self._progress = progress
        self._requests: dict[Pair, Request] = {}

    @explain_memory_errors()
    def loglikelihood(self, pairs: Sequence[Pair]) -> list[float]:
        """Return, for each (context, continuation), the continuation's log-probability in nats."""
        pairs = [(context, continuation) for context, continuation in pairs]  # A custom probe may pass lists.
        self._tokenize_new(pairs)
        requests = [self._requests[pair] for pair in pairs]
        values = [0.0] * len(pairs)
        for done, (index, value) in enumerate(self._scorer.loglikelihoods(requests), 1):
            values[index] = value
            self._progress("probing", done, len(pairs))
        return values

    @explain_memory_errors()
    def complete(self, prompts: Sequence[str], seeds: Sequence[int], max_tokens: int) -> list[str]:
        """Sample the rest of each prompt's last line, of at most `max_tokens`. A long prompt loses its start."""
        context_length = self._network.context_length
        max_tokens = min(max_tokens, context_length // 2)
        rows = self._tokenizer(list(prompts), split_special_tokens=True, verbose=False)["input_ids"]
        sampling = Sampling(temperature=1, min_p=0.05, max_new_tokens=max_tokens, whole_characters=True)
        self._writer.check()
        texts = [""] * len(prompts)
        fitted = [row[max_tokens - context_length :] for row in rows]
        for done, (index, completion) in enumerate(self._writer.generate(fitted, seeds, sampling), 1):
            texts[index] = completion.text
            self._progress("probing", done, len(prompts))
        return texts

    @cached_property
    def _writer(self) -> ChatModel:
        """The model as a writer that stops at a line break."""
        line_break = self._tokenizer("a\n", add_special_tokens=False)["input_ids"][-1]
        name = f"{self._network.model.name_or_path} for probes"
        return ChatModel(name, self._network, self._tokenizer, [*self._network.end_ids, line_break], self.engine.fast)

    def in_float32(self) -> AbstractContextManager[None]:
        """Return a context in which dtype=mixed rounds nothing."""
        return self._network.rounding.only(())

    def as_transformers(self) -> tuple[Any, Any]:
        """Return the transformers model and its tokenizer."""
        return self._network.model, self._tokenizer

    def _tokenize_new(self, pairs: Sequence[Pair]) -> None:
        if sum(len(request.tokens) for request in self._requests.values()) > KEPT_TOKENS:
            self._requests = {pair: self._requests[pair] for pair in pairs if pair in self._requests}
        new = [pair for pair in dict.fromkeys(pairs) if pair not in self._requests]
        truncated = 0
        for first in range(0, len(new), TOKENIZER_BATCH):
            truncated += self._tokenize(new[first : first + TOKENIZER_BATCH])
        if truncated:
            log.warning(
                f"Note: {truncated:,} answers of a probe lose the start of their prompt, to fit the model's "
                f"{self._network.context_length:,} tokens. Fewer shots or turns would shorten it."
            )

    def _tokenize(self, pairs: Sequence[Pair]) -> int:
        """Keep a request for each pair, and return how many of them had to be truncated on the left."""
        tokenizer = self._tokenizer
        max_tokens = self._network.context_length + 1  # The last token is only a label, and never an input.
        start_id = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        # A space at the end of a context belongs to the continuation's first token.
        contexts = list(dict.fromkeys(context.rstrip() for context, _ in pairs))
        texts = [*contexts, *map("".join, pairs)]
        rows = tokenizer(texts, split_special_tokens=True, return_attention_mask=False, verbose=False)["input_ids"]
        context_lengths = dict(zip(contexts, map(len, rows), strict=False))

        truncated = 0
        for (context, continuation), tokens in zip(pairs, rows[len(contexts) :], strict=True):
            # A continuation has at least one label, even if it merged into the context's last token.
            label_count = max(len(tokens) - context_lengths[context.rstrip()], 1 if continuation else 0)
            if label_count >= max_tokens:
                raise ChainError(f"An answer has {label_count:,} tokens, more than the model holds. Shorten it.")
            # The first label needs a token before it, and a request needs at least one input token.
            padded = [start_id] * (max(label_count + 1, 2) - len(tokens)) + tokens
            self._requests[context, continuation] = Request(array("i", padded[-max_tokens:]), label_count)
            if len(padded) > max_tokens:
                truncated += 1
        return truncated
