"""Seeds every random generator, and can skew the clock to show which numbers depend on it."""

from __future__ import annotations

import functools
import itertools
import os
import pickle
import random
import sys
import time
import zlib
from pathlib import Path
from typing import Any

from ..instrument.frames import is_of_the_project, stack
from ..instrument.log import Log
from ..schema.events import Seeded, Shuffled

# Ranks that the program leaves unseeded must still differ from each other.
SEED = int(os.environ.get("RANK") or 0) << 16
_spare_seeds = itertools.count(SEED + 1)


def _noting(log: Log, seed: Any) -> Any:
    @functools.wraps(seed)
    def noted(*args: Any, **kwargs: Any) -> Any:
        given = [value for value in (*args, *kwargs.values()) if isinstance(value, (int, float))]
        if given and "torch" in sys.modules and not log.has_written(Seeded, stack()):
            log.write_if_new(Seeded(stack(), given[0]), stack())
        return seed(*args, **kwargs)

    return noted


def _shuffling(log: Log, shuffle: Any) -> Any:
    """Logs a shuffle. Shuffled batches are independent, so state should not pass from one to the next."""

    @functools.wraps(shuffle)
    def noted(*args: Any, **kwargs: Any) -> Any:
        log.write_if_new(Shuffled())
        return shuffle(*args, **kwargs)

    return noted


def seed_python(log: Log) -> None:
    seed: Any = random.Random.seed

    @functools.wraps(seed)
    def repeating(generator: Any, a: Any = None, version: int = 2) -> None:
        # Temporary files have to differ between processes, and their names reach no number.
        is_for_names = sys._getframe(1).f_back and sys._getframe(2).f_globals.get("__name__") == "tempfile"
        seed(generator, next(_spare_seeds) if a is None and not is_for_names else a, version)

    random.seed(SEED)
    random.Random.seed = repeating  # type: ignore[method-assign, assignment]
    random.seed = _noting(log, functools.partial(repeating, random._inst))
    random.shuffle = _shuffling(log, random.shuffle)


def seed_numpy(log: Log, numpy_random: Any) -> None:
    numpy_random.seed(SEED)
    # Every generator without a seed, `default_rng()` among them, gets its entropy here.
    numpy_random.bit_generator.randbits = lambda _: next(_spare_seeds)
    numpy_random.seed = _noting(log, numpy_random.seed)
    for name in ("permutation", "shuffle"):
        setattr(numpy_random, name, _shuffling(log, getattr(numpy_random, name)))


def seed_torch(log: Log, torch: Any) -> None:
    manual_seed = torch.manual_seed
    manual_seed(SEED)
    torch.backends.cudnn.deterministic = True
    torch.seed = torch.random.seed = lambda: manual_seed(next(_spare_seeds)).initial_seed()
    torch.manual_seed = torch.random.manual_seed = _noting(log, manual_seed)


def generator_states() -> dict[str, int]:
    """A checksum of Python's and NumPy's generators. torch's are compared draw by draw instead."""
    states: dict[str, Any] = {"Python": random.getstate()}
    if "numpy.random" in sys.modules:
        states["NumPy"] = sys.modules["numpy.random"].get_state()
    return {name: zlib.crc32(pickle.dumps(state)) for name, state in states.items()}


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
