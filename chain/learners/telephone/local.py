"""The speaker of a telephone chain whose model runs in this process."""

import logging
from collections.abc import Sequence
from typing import Any

from chain.config import Config
from chain.config.sections import TEXT
from chain.learners.protocol import Reply, Sample
from chain.learners.telephone import clipped
from driftchain.common.errors import ChainError
from driftchain.common.hub import Checkpoint
from driftchain.common.progress import Progress
from driftchain.lm.chat import ChatModel
from driftchain.lm.model_cache import ModelCache, explain_memory_errors

log = logging.getLogger(__name__)

MIN_TEXT_TOKENS = 8  # A chain is refused if the context leaves less room than this for a text.


class Chat:
    """A `Speaker`. It puts each text into the task's prompt, shortened if need be, and samples a reply."""

    def __init__(self, checkpoint: Checkpoint, config: Config, model_cache: ModelCache, progress: Progress) -> None:
        self._name = checkpoint.name
        self._config = config
        self._model_cache = model_cache
        self._progress = progress
        network, tokenizer = model_cache.get(checkpoint)
        declared_eos = network.model.generation_config.eos_token_id
        self._model = ChatModel(checkpoint.name, network, tokenizer, declared_eos, fast=config.engine == "auto")
        self.engine = self._model.engine
        if not self._model.has_template:
            log.warning(f"Note: {checkpoint.name} is no chat model, so it gets the prompt as plain text to continue.")

        self._max_prompt_tokens = network.context_length - config.sampling.max_new_tokens
        shortest_prompt = len(self.prompt("")) + MIN_TEXT_TOKENS
        if shortest_prompt > self._max_prompt_tokens:
            raise ChainError(
                f"{checkpoint.name} holds {network.context_length:,} tokens, and the prompt takes {shortest_prompt:,} "
                "with hardly any text. Lower sampling.max_new_tokens, or shorten telephone.prompt."
            )
        with explain_memory_errors():
            model_cache.activate(network)
            self._model.check()

    @property
    def metadata(self) -> dict[str, Any]:
        """The fields of meta.json that say which model replied, and how it was run."""
        return {
            "model": self._name,
            **self.engine.metadata,
            "device": str(self._model_cache.device),
            **self.engine.precision,
        }

    def prompt(self, text: str) -> list[int]:
        """Return the tokens that ask the model to do the chain's task on `text`."""
        message = self._config.telephone.template.replace(TEXT, text)
        return self._model.encode(message, escape_special_tokens=True)

    def reply(self, texts: Sequence[str], seeds: Sequence[int]) -> list[Reply]:
        """Do the chain's task on each text, sampling with that text's seed."""
        fitted_texts = [self._fitted(text) for text in texts]
        prompts = [self.prompt(text) for text in fitted_texts]
        replies: dict[int, Reply] = {}
        with explain_memory_errors():
            self._model_cache.activate(self._model.network)
            self._progress("writing", 0, len(texts))
            for index, completion in self._model.generate(prompts, seeds, self._config.sampling):
                sample = Sample(completion.text.strip(), completion.tokens, completion.cut)
                replies[index] = Reply(sample, clipped=fitted_texts[index] != texts[index])
                self._progress("writing", len(replies), len(texts))
        return [replies[index] for index in range(len(texts))]

    def _fitted(self, text: str) -> str:
        """Return as much of a text as leaves room in the context for a reply of full length."""
        if len(self.prompt(text)) <= self._max_prompt_tokens:
            return text
        # A binary search on the number of characters.
        keeps_end = self._config.telephone.keeps_end
        fits, too_long = 0, len(text)
        while too_long - fits > 1:
            middle = (fits + too_long) // 2
            if len(self.prompt(clipped(text, middle, keeps_end))) <= self._max_prompt_tokens:
                fits = middle
            else:
                too_long = middle
        return clipped(text, fits, keeps_end)
