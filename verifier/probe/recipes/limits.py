"""Keeps a bad guess from taking all the time or memory."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

SECONDS_PER_TRY, SECONDS_PER_EXAMPLE, SECONDS_PER_IMPORT = 10, 6, 120
SECONDS_PER_CALL = 1  # in an example. Wrong arguments fail sooner
SECONDS_PER_SEARCH, SECONDS_FOR_A_FINDING = 8, 20
SMALL_MODEL, LARGE_MODEL = 1_000_000, 200_000_000  # parameters
SMALL_INPUT, LARGE_INPUT, LARGEST_INPUT = 1 << 17, 600_000, 5_000_000  # elements


class Exceeded(BaseException):
    """Not an `Exception`, which the module might catch."""


class TooLarge(Exceeded):
    pass


@contextlib.contextmanager
def within(seconds: int) -> Iterator[None]:
    def ring(*_: Any) -> None:
        raise Exceeded(f"it took more than {seconds} s")

    signal.signal(signal.SIGALRM, ring)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


@contextlib.contextmanager
def at_most(parameters: int, first: Callable[[], object] = lambda: None) -> Iterator[None]:
    """A layer registers a weight before it fills it, so the memory has not been touched yet."""
    total = 0

    def count(module: nn.Module, name: str, weight: Any) -> None:
        nonlocal total
        total += 0 if weight is None or nn.parameter.is_lazy(weight) else weight.numel()
        if total > parameters:
            first()
            raise TooLarge(f"it has more than {parameters:,} parameters")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield
