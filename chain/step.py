"""One generation: draw a training set, tune a fresh model, write posts."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from chain import seeds
from chain.config import HELD_OUT_LOSS
from chain.errors import ChainError
from chain.pool import Pool
from chain.protocols import Domain, Draft, Learner, Model
from chain.store import Generation, Post, by_domain, per_domain

ATTEMPTS = 20  # Draws of one post before the model is given up on.


def held_out_losses(measure: Callable[[Sequence[str], Domain], float], posts: Sequence[Post]) -> dict[str, float]:
    """Return bits per byte over all the posts, and for each domain of a mix."""
    groups = {domain: [post.text for post in own] for domain, own in by_domain(posts).items()}
    losses = {per_domain(HELD_OUT_LOSS, domain): measure(texts, domain) for domain, texts in groups.items()}
    sizes = [len("".join(texts).encode()) for texts in groups.values()]
    return {HELD_OUT_LOSS: fmean(losses.values(), sizes), **losses}


@dataclass(frozen=True)
class Step:
    pool: Pool
    learner: Learner
    seed: int
    held_out_loss: bool = True
    save_adapter: bool = False

    def __call__(self, generation: int, earlier: Sequence[Post]) -> Generation:
        training = self.pool.training_set(generation, earlier)
        texts, domains = [post.text for post in training], [post.domain for post in training]
        with self.learner.fit(texts, seeds.derive(self.seed, "fit", generation), domains) as model:
            started = time.perf_counter()
            drafts, empty = self._write(model, generation)
            meta = {
                **model.facts,
                "generate_seconds": time.perf_counter() - started,
                "train_synthetic_share": sum(post.origin == "synthetic" for post in training) / len(training),
                "written_tokens": sum(draft.tokens for draft in drafts),
                **self._counts("empty_draws", generation, empty),
                **self._counts("cut_posts", generation, [draft.cut for draft in drafts]),
            }
            if self.held_out_loss:
                meta |= held_out_losses(model.bits_per_byte, self.pool.held_out())
        posts = self.pool.new_posts(generation, [draft.text for draft in drafts])
        return Generation(posts, [post.id for post in training], meta, model.save if self.save_adapter else None)

    def _counts(self, name: str, generation: int, by_post: Sequence[int]) -> dict[str, int]:
        """Return the total, and that of each domain of a mix."""
        counts: Counter[str] = Counter()
        for index, count in enumerate(by_post):
            counts[per_domain(name, self.pool.domain_of(generation, index))] += count
        return {name: sum(by_post), **counts}

    def _write(self, model: Model, generation: int) -> tuple[list[Draft], list[int]]:
        """Return the generation's posts, and how many empty draws came before each."""
        count = self.pool.sizes.written
        kept: dict[int, Draft] = {}
        empty = [0] * count
        for attempt in range(ATTEMPTS):
            wanted: dict[Domain, list[int]] = {}
            for index in (index for index in range(count) if index not in kept):
                empty[index] = attempt
                wanted.setdefault(self.pool.domain_of(generation, index), []).append(index)
            for domain, own in wanted.items():
                drafts = model.generate([seeds.derive(self.seed, "write", generation, i, attempt) for i in own], domain)
                kept |= {index: draft for index, draft in zip(own, drafts, strict=True) if draft.text}
            if len(kept) == count:
                return [kept[index] for index in range(count)], empty
        raise ChainError(
            f"The model writes empty posts: {count - len(kept)} of {count} were empty in all {ATTEMPTS} draws. "
            "Lower train.lr or sampling.min_p, or raise dataset.min_tokens."
        )
