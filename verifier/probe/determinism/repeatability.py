"""Seeds every random generator, and can skew the clock to show which numbers depend on it."""

from __future__ import annotations

import abc
import functools
import itertools
import os
import random
import sys
import time
from pathlib import Path
from typing import Any

from ..instrument.frames import is_of_the_project
from ..instrument.log import Log
from ..schema.events import Shuffled
from .seeds import Seeds

# Ranks that the program leaves unseeded must still differ from each other.
SEED = int(os.environ.get("RANK") or 0) << 16
_spare_seeds = itertools.count(SEED + 1)


def _shuffling(log: Log, shuffle: Any) -> Any:
    """Logs a shuffle. Shuffled batches are independent, so state should not pass from one to the next."""

    @functools.wraps(shuffle)
    def noted(*args: Any, **kwargs: Any) -> Any:
        log.write_if_new(Shuffled())
        return shuffle(*args, **kwargs)

    return noted


def seed_python(seeds: Seeds) -> None:
    seed: Any = random.Random.seed
    given = seeds.through(seed)

    @functools.wraps(seed)
    def repeating(generator: Any, a: Any = None, version: int = 2) -> None:
        # Temporary files have to differ between processes, and their names reach no number.
        is_for_names = sys._getframe(1).f_back and sys._getframe(2).f_globals.get("__name__") == "tempfile"
        if a is None:
            seed(generator, None if is_for_names else next(_spare_seeds))
        else:
            (given if version == 2 else functools.partial(seed, version=version))(generator, a)

    random.seed(SEED)
    random.Random.seed = repeating  # type: ignore[method-assign, assignment]
    random.seed = functools.partial(repeating, random._inst)
    random.shuffle = _shuffling(seeds.log, random.shuffle)


def _random_state(seeds: Seeds, compiled: Any) -> Any:
    """A compiled class cannot be patched. This subclass takes its name, and counts its instances as its own."""

    class RandomState(compiled, metaclass=abc.ABCMeta):  # type: ignore[misc]
        __module__, __qualname__ = "numpy.random", "RandomState"
        __init__, seed = seeds.through(compiled.__init__), seeds.through(compiled.seed)

        @classmethod
        def __subclasshook__(cls, other: type) -> Any:
            return issubclass(other, compiled) if cls is RandomState else NotImplemented

    return RandomState


def seed_numpy(seeds: Seeds, numpy_random: Any) -> None:
    numpy_random.seed(SEED)
    # Every generator without a seed, `default_rng()` among them, gets its entropy here.
    entropy = numpy_random.bit_generator
    entropy.randbits = lambda _: next(_spare_seeds)
    # Every seed passes this function, apart from those of the older interface below.
    entropy._int_to_uint32_array = seeds.through(entropy._int_to_uint32_array)
    numpy_random.seed = seeds.through(numpy_random.seed)
    numpy_random.RandomState = _random_state(seeds, numpy_random.RandomState)
    for name in ("permutation", "shuffle"):
        setattr(numpy_random, name, _shuffling(seeds.log, getattr(numpy_random, name)))


def seed_torch(seeds: Seeds, torch: Any) -> None:
    """`manual_seed` covers every device, also one that starts later."""
    manual_seed, on_every_gpu = torch.manual_seed, torch.cuda.manual_seed_all
    manual_seed(SEED)
    torch.seed = torch.random.seed = lambda: manual_seed(next(_spare_seeds)).initial_seed()
    torch.manual_seed = torch.random.manual_seed = seeds.through(manual_seed)
    torch.cuda.seed = torch.cuda.seed_all = lambda: on_every_gpu(next(_spare_seeds))
    for name in ("manual_seed", "manual_seed_all"):
        setattr(torch.cuda, name, seeds.through(getattr(torch.cuda, name)))


# Whatever unit and rounding a duration is printed with, it shows this.
JUMP_SECONDS = 3661.111


def skew_the_clock(project: Path) -> None:
    jumps = itertools.count(1)

    def fast(clock: Any) -> Any:
        @functools.wraps(clock)
        def read() -> Any:
            frame = sys._getframe().f_back
            is_ours = frame and is_of_the_project(frame.f_code.co_filename, project)
            return clock() + next(jumps) * JUMP_SECONDS if is_ours else clock()

        return read

    for name in ("time", "monotonic", "perf_counter", "process_time"):
        setattr(time, name, fast(getattr(time, name)))
