"""Signals that stop a chain. Each unwinds as Ctrl-C does, so locks are freed and wandb is flushed."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def stopping_on(*numbers: int, first: Callable[[int], None] = lambda number: None) -> Iterator[None]:
    """At one of these signals, call `first` and raise Stopped. Later ones must not cut the clean-up short."""
    stopped = False

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal stopped
        if not stopped:
            stopped = True
            first(number)
            raise Stopped(number)

    usual = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
