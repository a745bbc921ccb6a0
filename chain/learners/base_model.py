"""A loaded base model, as a fine-tuning learner uses it: tokenizing posts, their loss, and generating new ones.

The loops themselves are in driftchain/lm. Each has a fast path and a slower reference path. When a base model is
loaded, a self-check compares the two. If they disagree, or if the fast path raises later, the model's `Engine` falls
back to the reference path, and the generation's metadata records that.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch

from chain.config import Config
from chain.learners.loglikelihood import LikelihoodModel
from chain.learners.protocol import Loss, Metadata, Sample, TokenizedPost
from chain.store.records import Domain
from driftchain.common.errors import ChainError
from driftchain.common.hub import Checkpoint
from driftchain.common.progress import Progress, no_progress
from driftchain.lm import generation, loss, memory, reference, self_check, train, trial
from driftchain.lm.any_model import fast_products
from driftchain.lm.engine import Engine
from driftchain.lm.loading import batches_by_length, end_token
from driftchain.lm.model import Network
from driftchain.lm.self_check import SelfCheck
from driftchain.lm.settings import Sampling
from driftchain.lm.tokens import Encoder, TrainingExample

log = logging.getLogger(__name__)


class BaseModel:
    """A loaded base model. Its methods run on whichever path its engine is on, with any adapter that is attached."""

    def __init__(
        self, checkpoint: Checkpoint, config: Config, network: Network, tokenizer: Any, progress: Progress = no_progress
    ) -> None:
        self.checkpoint = checkpoint
        self.network = network
        self._task = config.task
        self._stops_at_any_end_token = config.sampling.model_eos
        eos_id = end_token(network.model, tokenizer) if config.sampling.model_eos else None
        self.encoders = {
            domain: Encoder(
                tokenizer,
                part.template_text,
                "" if config.task.has_prompts else part.instruction,
                eos_id,
                continues=config.task.continues,
                whole_characters=config.sampling.whole_characters,
                # Posts after a plain instruction keep the tokens that stored runs were trained on.
                mid_text=config.task.has_prompts or part.template_text is None,
            )
            for domain, part in config.dataset.parts.items()
        }
        # The longest that a training post may be, including its prompt.
        self.max_tokens = min(config.train.max_tokens, network.context_length)
        self._tokenizer = tokenizer
        self._lora = config.lora if config.learner == "lora" else None
        self._check_context_length(config.generation_sampling.max_new_tokens)

        wants_fast_path = config.engine == "auto"
        self.engine = Engine(checkpoint.name, network, wants_fast_path and network.has_fast_path)
        self.likelihood_model = LikelihoodModel(network, tokenizer, self.engine.fast, progress, checkpoint.identity)
        if wants_fast_path and not self.engine.fast:
            family = network.model.config.model_type
            log.warning(f"{checkpoint.name} ({family}) has no fast path, so it uses padded batches and generate.")

    @property
    def metadata(self) -> Metadata:
        return {"model": self.checkpoint.name, **self.engine.precision}

    @property
    def self_check(self) -> SelfCheck | None:
        """The result of `check`. It is None before the check, and for a model that never was on the fast path."""
        return self.engine.self_check

    def check(self) -> SelfCheck | None:
        """Run the self-check of training and decoding on the model's current device, and fall back if it fails."""
        tokens = self_check.example_tokens(self.network, self._tokenizer)
        generate = partial(generation.generate, self.network, self.engine)
        same_prompt = not self._task.has_prompts
        training = partial(self_check.check_training, self.network, tokens, self._lora)
        decoding = partial(self_check.check_decoding, self.network, tokens, generate, same_prompt=same_prompt)
        # A sweep's next chain reuses the model and its result, if it trains the same weights and decodes alike.
        trained = (self._lora.targets or "every projection") if self._lora else "every weight"
        self.engine.check(f"training {trained}, {self._task.name}", [training, decoding])
        return self.self_check

    def try_reference_path(self, trainable: Callable[[], AbstractContextManager[Any]]) -> None:
        """Refuse a model that cannot generate, or cannot be trained in the context that `trainable` returns."""
        trial.try_decoding(self.checkpoint.name, self.network, self._tokenizer)
        trial.try_training(self.checkpoint.name, self.network, self._tokenizer, trainable)

    def encode(
        self, texts: Sequence[str], domains: Sequence[Domain], prompts: Sequence[str] = ()
    ) -> list[TrainingExample]:
        """Tokenize posts for training, each after its own prompt or else its domain's instruction."""
        examples: dict[int, TrainingExample] = {}
        for domain, indices in _indices_by_domain(domains).items():
            encoded = self.encoders[domain].encode(_some(texts, indices), self.max_tokens, _some(prompts, indices))
            examples.update(zip(indices, encoded, strict=True))
        return [examples[index] for index in range(len(texts))]

    def total_loss(self, posts: Sequence[TrainingExample], ignore_above: float | None = None) -> torch.Tensor:
        """Return the summed negative log-likelihood of the tokens that are not likelier than `ignore_above`."""
        if self.engine.fast:
            return loss.total_loss(self.network, posts, ignore_above)
        return reference.total_loss(self.network, posts, ignore_above)

    def decoding_rows(self, max_new_tokens: int, domain: Domain = None) -> int:
        """Return how many posts to generate at once after a domain's instruction."""
        return generation.rows_for(self.network, self.engine, len(self.encoders[domain].prompt), max_new_tokens)

    def generate(
        self, seeds: Sequence[int], sampling: Sampling, domain: Domain = None, prompts: Sequence[str] = ()
    ) -> Iterator[tuple[int, Sample]]:
        """Yield each post with the index of its seed, as the posts finish.

        If memory runs out, the unfinished posts start again with fewer rows.
        """
        encoder = self.encoders[domain]
        encoded_prompts = encoder.encode_prompts(prompts) if prompts else [encoder.prompt] * len(seeds)
        end_ids = self._end_ids(encoder)

        def decode_some(indices: list[int], rows: int) -> Iterator[tuple[int, list[int]]]:
            some_prompts = [encoded_prompts[index] for index in indices]
            some_seeds = [seeds[index] for index in indices]
            return generation.generate(self.network, self.engine, some_prompts, end_ids, some_seeds, sampling, rows)

        longest_prompt = max(map(len, encoded_prompts), default=0)
        rows = generation.rows_for(self.network, self.engine, longest_prompt, sampling.max_new_tokens)
        for index, tokens in self.engine.run_decoding(len(seeds), rows, decode_some):
            if end_ids is None:  # A continuation is meant to stop where its block does, so it does not count as cut.
                yield index, Sample(encoder.decode_cut(tokens), len(tokens), cut=False)
            elif tokens and tokens[-1] in end_ids:
                yield index, Sample(encoder.decode(tokens[:-1]).strip(), len(tokens), cut=False)
            else:
                yield index, Sample(encoder.decode_cut(tokens).strip(), len(tokens), cut=True)

    @torch.no_grad()
    def loss(self, texts: Sequence[str], domain: Domain = None, prompts: Sequence[str] = ()) -> Loss:
        """Return the loss on the posts and their endings. Only the part of a post that fits the context counts."""
        encoder = self.encoders[domain]
        posts = encoder.encode(texts, self.network.context_length, prompts)
        scored_texts = [encoder.decode(post) if post.is_cut else text for text, post in zip(texts, posts, strict=True)]

        def summed_loss(_: list[int]) -> Iterator[tuple[int, float]]:
            tokens = memory.tokens_to_train(self.network) if self.engine.fast else reference.MAX_TOKENS
            pieces = train.micro_batches(sorted(posts, key=lambda post: post.size), tokens)
            yield 0, sum(self.total_loss(piece).item() for piece in pieces)

        # The engine gets the whole sum as a single item, so that a fallback restarts the sum from zero.
        [(_, nats)] = self.engine.run("the held-out loss", 1, summed_loss)
        if not math.isfinite(nats):
            raise ChainError("The held-out loss is NaN or infinite. Lower train.lr, or set dtype=float32.")
        return Loss(nats, len("".join(scored_texts).encode()), sum(map(len, posts)))

    def confident_tokens(
        self, texts: Sequence[str], domains: Sequence[Domain], threshold: float, top_k: int, prompts: Sequence[str] = ()
    ) -> list[TokenizedPost]:
        """See `Model.confident_tokens`."""
        posts: dict[int, TokenizedPost] = {}
        for domain, indices in _indices_by_domain(domains).items():
            encoder = self.encoders[domain]
            whole = encoder.encode(_some(texts, indices), 1 << 30, _some(prompts, indices))
            with fast_products(self.network.model) if self.engine.fast else nullcontext():
                found = _confident_tokens(self.network, encoder, whole, threshold, top_k)
            posts.update(zip(indices, found, strict=True))
        return [posts[index] for index in range(len(texts))]

    def _end_ids(self, encoder: Encoder) -> list[int] | None:
        """Return the tokens that end a post, or None if posts are continuations, in which end tokens are barred."""
        if self._task.continues:
            return None
        if self._stops_at_any_end_token:  # An instruct model may have several.
            return list(dict.fromkeys([encoder.eos_id, *self.network.end_ids]))
        return [encoder.eos_id]

    def _check_context_length(self, max_new_tokens: int) -> None:
        name = self.checkpoint.name
        context_length = self.network.context_length
        prompt_length = max(len(encoder.prompt) for encoder in self.encoders.values())
        if prompt_length >= self.max_tokens:
            raise ChainError(
                f"The instruction takes {prompt_length} of the {self.max_tokens} tokens that {name} may train on. "
                "Shorten dataset.instruction or raise train.max_tokens."
            )
        if self._task.continues:
            self._check_block_fits(prompt_length)
        room = context_length - prompt_length
        if max_new_tokens > room:
            raise ChainError(f"{name} holds {context_length} tokens. Set sampling.max_new_tokens to {room} or less.")

    def _check_block_fits(self, template_length: int) -> None:
        """Refuse blocks that training would cut. The template's tokens include the start token, if there is one."""
        block, _ = self._task.block_and_prefix
        needed = template_length + block
        if needed > self.network.context_length:
            raise ChainError(
                f"{self.checkpoint.name} holds {self.network.context_length:,} tokens, too few for a block of "
                f"{block:,}. Set task.block_tokens to {self.network.context_length - template_length} or less."
            )
        if needed > self.max_tokens:
            raise ChainError(
                f"A block in its template takes {needed:,} tokens of {self.checkpoint.name}, so training would cut "
                f"every block. Set train.max_tokens to {needed} or more."
            )


def _some(texts: Sequence[str], indices: Sequence[int]) -> list[str]:
    """Return the texts at `indices`, or none if there are no texts."""
    return [texts[index] for index in indices] if texts else []


def _indices_by_domain(domains: Sequence[Domain]) -> dict[Domain, list[int]]:
    indices: dict[Domain, list[int]] = {}
    for index, domain in enumerate(domains):
        indices.setdefault(domain, []).append(index)
    return indices


@torch.inference_mode()
def _confident_tokens(
    network: Network, encoder: Encoder, examples: Sequence[TrainingExample], threshold: float, top_k: int
) -> list[TokenizedPost]:
    """`Model.confident_tokens` for the posts of one domain, from one forward pass over each post.

    Special tokens, and tokens that are only part of a character, are neither replaced nor offered as alternatives.
    """

    def is_text(token: int) -> bool:
        piece = encoder.decode([token])
        return piece != "" and "\ufffd" not in piece

    posts = [encoder.without_ending(example) for example in examples]
    rows = [[*example.prompt, *post][: network.context_length] for example, post in zip(examples, posts, strict=True)]
    alternatives: list[dict[int, dict[int, float]]] = [{} for _ in posts]
    for batch in batches_by_length([len(row) for row in rows]):
        longest = len(rows[batch[-1]])
        input_ids = torch.tensor([rows[i] + [0] * (longest - len(rows[i])) for i in batch], device=network.device)
        batch_logits = network.forward(input_ids=input_ids).logits
        for i, logits, row in zip(batch, batch_logits, input_ids, strict=True):
            start, stop = len(examples[i].prompt), len(rows[i])
            probabilities = logits[start - 1 : stop - 1].float().softmax(dim=1)
            of_actual_token = probabilities.gather(1, row[start:stop, None])[:, 0]
            positions = (of_actual_token > threshold).nonzero()[:, 0]
            top = probabilities[positions].topk(min(top_k, probabilities.shape[1]))
            for position, ids, values in zip(
                positions.tolist(), top.indices.tolist(), top.values.tolist(), strict=True
            ):
                if is_text(posts[i][position]):
                    alternatives[i][position] = {t: p for t, p in zip(ids, values, strict=True) if is_text(t)}
    return [TokenizedPost(post, found, encoder.decode) for post, found in zip(posts, alternatives, strict=True)]
