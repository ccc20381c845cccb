"""Measures the probe's time and memory per step, beside a plain run and torch's anomaly mode. Linux only.

.venv/bin/python benchmarks/probe_cost.py [small] [large]
"""

import json
import math
import operator
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from codemods.source.file import Source
from fixgraph.patch.changed_statements import edits_between
from verifier.plan import Allowed, Job, Plan
from verifier.run.runner import Runner
from verifier.sandbox.sandbox import Sandbox
from verifier.trace import FaultKind

WORKLOAD = Path(__file__).resolve().with_name("workload.py")
MODEL = WORKLOAD.with_name("transformer.py")
STEPS = {"small": 300, "large": 16}
WARM_UP = 2  # steps
START_SECONDS = 300
SETTLE_SECONDS = 0.02  # OpenMP's threads spin for a while after a step
# With glibc's moving threshold the peak is mostly chance. A fixed one slows every run, so time is taken without it.
EXACT_MEMORY = {**os.environ, "MALLOC_MMAP_THRESHOLD_": str(1 << 20)}

Environment = Mapping[str, str]
Figures = dict[str, Any]


def plain(*arguments: str, environment: Environment) -> Figures:
    done = subprocess.run([sys.executable, WORKLOAD, *arguments], env=environment, capture_output=True, check=True)
    figures: Figures = json.loads(done.stdout)
    return figures


def probed(plan: Plan, *arguments: str, environment: Environment) -> Figures:
    # `env` makes the start a fresh one, whose memory can be compared with a plain run's.
    command = "env", sys.executable, str(WORKLOAD), *arguments
    # The workload asks this process for its turns, which a run may do only with `--allow-network`.
    job = Job(command, WORKLOAD.parent, WORKLOAD.parent, environment, 3600, allowed=Allowed(network=True))
    with Sandbox(job) as sandbox:
        run = Runner(sandbox).run(plan, "")
    if not run.got_through or not run.lead.finished:
        raise SystemExit(f"the probed run failed:\n{run.output}")
    figures: Figures = json.loads(run.output.splitlines()[-1])
    return figures


def runs() -> dict[str, Callable[..., Figures]]:
    """The probed three are those of a verification, with the plans that `apply` gives them for the model's `+=`."""
    text = MODEL.read_bytes()
    fixed = text.replace(b"x += update", b"x = x + update")
    edits = tuple(edits_between(Source(MODEL, text), Source(MODEL, fixed)))
    replay = Plan(math.inf, tolerated=frozenset({FaultKind.OVERWRITTEN}), explained=0)
    return {
        "plain": plain,
        "anomaly mode": partial(plain, "--anomaly"),
        "probe: watching": partial(probed, Plan(math.inf)),
        "probe: replay": partial(probed, replay, "--faulty"),
        "probe: patched": partial(probed, Plan(math.inf, {MODEL: fixed}, edits), "--faulty"),
    }


def interleaved(environment: Environment, size: str) -> dict[str, Figures]:
    """A shared machine's speed drifts by more than the probe costs, so the runs take their steps in turns."""
    with ThreadPoolExecutor(len(runs())) as pool, ExitStack() as connections:
        server = connections.enter_context(socket.create_server(("127.0.0.1", 0)))
        server.settimeout(START_SECONDS)
        port = str(server.getsockname()[1])
        started = {name: pool.submit(run, size, port, environment=environment) for name, run in runs().items()}
        waiting = [connections.enter_context(server.accept()[0]) for _ in started]
        for workload in waiting:
            workload.recv(1)
        for _ in range(STEPS[size]):
            for workload in waiting:
                time.sleep(SETTLE_SECONDS)
                workload.send(b"!")
                workload.recv(1)
    return {name: future.result() for name, future in started.items()}


def report(size: str) -> None:
    timed, weighed = interleaved(os.environ, size), interleaved(EXACT_MEMORY, size)
    base = timed["plain"]
    print(f"\n{size}: {base['weights']:.1f} MiB of weights, {STEPS[size]} steps on {base['device']}")
    print(f"{'run':<18}{'ms':>8}{'ratio':>8}{'quartiles':>14}{'peak MiB':>10}{'its rise in the second half':>30}")
    for name, figures in timed.items():
        seconds, peaks = figures["seconds"][WARM_UP:], weighed[name]["peaks"]
        low, ratio, high = statistics.quantiles(map(operator.truediv, seconds, base["seconds"][WARM_UP:]))
        times = f"{1000 * statistics.median(seconds):>8.1f}{ratio:>7.2f}x{low:>9.2f}-{high:.2f}"
        print(f"{name:<18}{times}{peaks[-1]:>10.0f}{peaks[-1] - peaks[len(peaks) // 2]:>30.1f}", flush=True)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or STEPS:
        report(chosen)
