"""Measures the probe's time and memory per step, beside a plain run and torch's anomaly mode. Linux only.

.venv/bin/python benchmarks/probe_cost.py [small] [large]
"""

import json
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from codemods.source import Source
from fixgraph.hunks import edits_between
from verifier.launch import Runner
from verifier.plan import Job, Plan
from verifier.sandbox import Sandbox
from verifier.trace import FaultKind

WORKLOAD = Path(__file__).resolve().with_name("workload.py")
STEPS = {"small": 300, "large": 10}
WARM_UP = 2  # steps
# With glibc's moving threshold the peak is mostly chance. A fixed one slows every run, so time is taken without it.
EXACT_MEMORY = {**os.environ, "MALLOC_MMAP_THRESHOLD_": str(1 << 20)}

Environment = Mapping[str, str]
Figures = dict[str, Any]


def plain(environment: Environment, *arguments: str) -> Figures:
    done = subprocess.run([sys.executable, WORKLOAD, *arguments], env=environment, capture_output=True, check=True)
    figures: Figures = json.loads(done.stdout)
    return figures


def probed(environment: Environment, plan: Plan, *arguments: str) -> Figures:
    # `env` makes the start a fresh one, whose memory can be compared with a plain run's.
    job = Job(("env", sys.executable, str(WORKLOAD), *arguments), WORKLOAD.parent, WORKLOAD.parent, environment, 3600)
    with Sandbox(job) as sandbox:
        run = Runner(sandbox).run(plan, "")
    if not run.got_through or not run.lead.finished:
        raise SystemExit(f"the probed run failed:\n{run.output}")
    figures: Figures = json.loads(run.output.splitlines()[-1])
    return figures


def runs(environment: Environment, size: str) -> Iterator[tuple[str, Figures]]:
    """The three runs of a verification, with the plans that `apply` gives them for the workload's `+=`."""
    arguments, text = (size, str(STEPS[size])), WORKLOAD.read_bytes()
    fixed = text.replace(b"x += update", b"x = x + update")
    edits = tuple(edits_between(Source(WORKLOAD, text), Source(WORKLOAD, fixed)))
    replay = Plan(math.inf, closely=True, excused=frozenset({FaultKind.OVERWRITTEN}), explained=0)
    yield "plain", plain(environment, *arguments)
    yield "anomaly mode", plain(environment, *arguments, "--anomaly")
    yield "probe: watching", probed(environment, Plan(math.inf), *arguments)
    yield "probe: replay", probed(environment, replay, *arguments, "--faulty")
    yield (
        "probe: patched",
        probed(environment, Plan(math.inf, {WORKLOAD: fixed}, edits, closely=True), *arguments, "--faulty"),
    )


def report(size: str) -> None:
    """Other work on the machine only adds time, so the fastest step stands beside the median."""
    base: tuple[float, float] | None = None
    for (name, figures), (_, memory) in zip(runs(os.environ, size), runs(EXACT_MEMORY, size), strict=True):
        seconds, peaks = figures["seconds"][WARM_UP:], memory["peaks"]
        times = statistics.median(seconds), min(seconds)
        if base is None:
            base = times
            print(f"\n{size}: {figures['weights']:.1f} MiB of weights, {STEPS[size]} steps on {figures['device']}")
            print(f"{'run':<18}{'median ms':>18}{'fastest ms':>18}{'peak MiB':>10}{'its rise in the second half':>30}")
        cells = "".join(f"{1000 * ours:>10.1f}{ours / plains:>7.2f}x" for ours, plains in zip(times, base, strict=True))
        rise = peaks[-1] - peaks[len(peaks) // 2]
        print(f"{name:<18}{cells}{peaks[-1]:>10.0f}{rise:>30.1f}", flush=True)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or STEPS:
        report(chosen)
