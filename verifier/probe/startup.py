"""Seeds the process and attaches the probe as soon as the program imports torch."""

from __future__ import annotations

import functools
import itertools
import json
import os
import random
from typing import Any

from .imports import after_import
from .log import Log

SEED = 0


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
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # compiled code would hide its lines and tensors from the probe
    after_import({"numpy.random": seed_numpy, "torch": attach})
