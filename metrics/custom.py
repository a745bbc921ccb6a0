"""A user's own metric: a function of the posts, or a class whose instances are one."""

import inspect
import math
import pkgutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from metrics import intervals
from metrics.base import Context, Instrument, Score, average
from metrics.errors import MetricsError, Undefined, first_line
from metrics.hub import digest_files
from metrics.intervals import Floats, Indices


class Custom(Instrument):
    """The function returns one number a post, or one for them all. It gets `reference` and `training` if it asks."""

    takes = ("target", "arguments")
    reads_training = True

    def describe(self) -> dict[str, Any]:
        source = None
        with suppress(TypeError, OSError):  # Built in, or typed at a prompt.
            source = digest_files([Path(inspect.getfile(inspect.unwrap(self._target)))])
        return {**super().describe(), "target": self._name, "arguments": self.options.arguments, "source": source}

    def load(self) -> Callable[..., Any]:
        return self._function

    def evaluate(self, texts: Sequence[str], context: Context) -> Score:
        if not texts:
            raise Undefined("there are no posts")
        result = self._call(texts, context)
        if result.ndim:
            return average(result, f"gets a value from {self._name}", context)

        def statistic(chosen: Indices) -> float:
            try:
                return float(self._call([texts[i] for i in chosen], context))
            except MetricsError as error:  # It may well need more posts than a subset has.
                raise Undefined from error

        if math.isnan(value := float(result)):
            raise Undefined(f"{self._name} gives no finite value")
        if not context.intervals or len(texts) < 4:
            return Score(value)
        return Score(value, interval=intervals.of_set(statistic, len(texts), value))

    def _call(self, texts: Sequence[str], context: Context) -> Floats:
        function = self._function
        try:
            asked = {key: getattr(context, key) for key in ("reference", "training") if key in self._parameters}
            result = np.asarray(function(list(texts), **asked), dtype=np.float64)
        except Exception as error:
            raise self._failure("failed", error) from error
        if result.shape not in ((), (len(texts),)):
            raise MetricsError(
                f"{self._name} returned the shape {result.shape} for {len(texts)} posts. "
                "Return one number a post, or one for them all."
            )
        return np.where(np.isfinite(result), result, math.nan)

    @property
    def _name(self) -> str:
        target = self.options.target
        return target if isinstance(target, str) else getattr(target, "__name__", repr(target))

    @cached_property
    def _target(self) -> Any:
        try:
            return pkgutil.resolve_name(self._name) if isinstance(self.options.target, str) else self.options.target
        except Exception as error:
            raise self._failure("cannot be imported", error) from error

    @cached_property
    def _function(self) -> Callable[..., Any]:
        target, arguments = self._target, self.options.arguments
        try:
            function: Any = target(**arguments) if inspect.isclass(target) else partial(target, **arguments)
            inspect.signature(function).bind_partial([])
        except Exception as error:
            raise self._failure("cannot be set up with these arguments", error) from error
        return function

    @cached_property
    def _parameters(self) -> set[str]:
        return set(inspect.signature(self._function).parameters)

    def _failure(self, what: str, error: Exception) -> MetricsError:
        return MetricsError(
            f"The metric {self._name} {what} ({type(error).__name__}: {first_line(error)}). Check it and its _target_."
        )
