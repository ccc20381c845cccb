"""Seeds the process and attaches the probe as soon as the program imports torch."""

from __future__ import annotations

import functools
import importlib.machinery
import itertools
import json
import os
import random
import sys
from collections.abc import Callable
from typing import Any

from .log import Log

SEED = 0


class AfterImport:
    """An import finder that calls back once a module has been executed."""

    def __init__(self, callbacks: dict[str, Callable[[Any], None]]) -> None:
        self.callbacks = callbacks

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.callbacks:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            execute = spec.loader.exec_module

            def execute_then_call(module: Any) -> None:
                execute(module)
                self.callbacks[name](module)

            spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec


def seed_numpy(numpy_random: Any) -> None:
    numpy_random.seed(SEED)
    default_rng, seeds = numpy_random.default_rng, itertools.count(SEED)

    @functools.wraps(default_rng)
    def seeded(seed: Any = None) -> Any:
        return default_rng(next(seeds) if seed is None else seed)

    numpy_random.default_rng = seeded


def start() -> None:
    folder = os.environ["FIXGRAPH_TRACE"]
    with open(os.path.join(folder, "plan.json"), encoding="utf-8") as file:
        plan = json.load(file)

    def attach(torch: Any) -> None:
        from .assembly import assemble

        torch.manual_seed(SEED)
        torch.backends.cudnn.deterministic = True
        assemble(plan, Log(folder))

    random.seed(SEED)
    sys.meta_path.insert(0, AfterImport({"torch": attach, "numpy.random": seed_numpy}))
