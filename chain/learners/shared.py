"""Generation 0's model in a sweep, which is trained only if no other chain has left the results that are asked for."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from chain.learners.protocol import Loss, Metadata, Model, Sample
from chain.store.records import Domain
from chain.store.shared import SharedResults, key_of


class SharedModel(Model):
    """A model that looks up its posts and losses. `key` stands for all that decides the model that `train` gives."""

    def __init__(self, shared: SharedResults, key: str, train: Callable[[], Model]) -> None:
        self._key = key
        self._train = train
        self._trained: Model | None = None
        self._stored = shared.read()
        self.computed: dict[str, object] = {}

    @property
    def metadata(self) -> Metadata:
        """The trained model's metadata. If another chain did all the work, its metadata, with `shared` added."""
        if self._trained is None and self._key in self._stored:
            return {**self._stored[self._key], "shared": True}
        metadata = self.computed[self._key] = self._model().metadata
        return metadata

    def generate(self, seeds: Sequence[int], domain: Domain = None, prompts: Sequence[str] = ()) -> list[Sample]:
        keys = [key_of(self._key, seed, domain, prompts[i] if prompts else None) for i, seed in enumerate(seeds)]
        # A post's rounding can depend on the posts before it. So if any is missing, all are generated.
        if any(key not in self._stored for key in keys):
            self.computed |= dict(zip(keys, self._model().generate(seeds, domain, prompts), strict=True))
            self._stored |= self.computed
        return [Sample(*self._stored[key]) for key in keys]

    def loss(self, texts: Sequence[str], domain: Domain = None, prompts: Sequence[str] = ()) -> Loss:
        key = key_of(self._key, "loss", texts, domain, prompts)
        if key not in self._stored:
            self._stored[key] = self.computed[key] = self._model().loss(texts, domain, prompts)
        return Loss(*self._stored[key])

    def _model(self) -> Model:
        if self._trained is None:
            started = time.perf_counter()
            self._trained = self._train()
            self.late_training_seconds = time.perf_counter() - started
        return self._trained


@contextmanager
def fit_shared(shared: SharedResults, key: str, fit: Callable[[], AbstractContextManager[Model]]) -> Iterator[Model]:
    """Yield a model that enters `fit` only if it must. Afterwards, leave what it computed for the other chains."""
    with ExitStack() as stack:
        model = SharedModel(shared, key, lambda: stack.enter_context(fit()))
        yield model
    if model.computed:
        shared.add(model.computed)
