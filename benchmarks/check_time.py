"""Times `fixgraph check` against a bare `ast.parse` of the same files, and beside other checkers.

    python benchmarks/check_time.py [--rounds N] [--peer COMMAND]... FOLDER

A round takes each measurement once, so that all meet the same load. A ratio is the median of the rounds' own ratios.
A peer's COMMAND gets FOLDER as its last argument.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

CHECK = [sys.executable, "-m", "fixgraph", "check"]
BARE = "import ast, pathlib, sys\nfor file in pathlib.Path(sys.argv[1]).rglob('*.py'): ast.parse(file.read_bytes())"
SMALL_FILE = Path(__file__).parents[1] / "fixtures" / "saved-tensor-overwritten" / "residual" / "model.py"


@dataclass(frozen=True)
class Cost:
    cpu: float  # seconds, of all its processes
    wall: float
    memory: int  # the peak of the sum of their resident bytes, which counts shared pages for each


def _resident(process: psutil.Process) -> int:
    try:
        return sum(one.memory_info().rss for one in (process, *process.children(recursive=True)))
    except psutil.Error:
        return 0


def cost_of(command: Sequence[str | Path], cache: str = "", with_memory: bool = False) -> Cost:
    before, start, peak = os.times(), time.perf_counter(), 0
    environment = os.environ | {"XDG_CACHE_HOME": cache}
    with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while with_memory and process.poll() is None:
            peak = max(peak, _resident(process))
            time.sleep(0.05)
    wall, after = time.perf_counter() - start, os.times()
    if process.returncode not in (0, 1):
        sys.exit(f"`{shlex.join(map(str, command))}` ended with status {process.returncode}")
    return Cost(sum(after[2:4]) - sum(before[2:4]), wall, peak)


def one_round(folder: Path, peers: list[str]) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as cache:
        return {
            "bare parse": cost_of([sys.executable, "-W", "ignore", "-c", BARE, folder]),
            "first check": cost_of([*CHECK, folder], cache, with_memory=True),
            "repeat check": cost_of([*CHECK, folder], cache),
            "one small file": cost_of([*CHECK, SMALL_FILE], cache),
            **{peer: cost_of([*shlex.split(peer), folder], cache) for peer in peers},
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=3, metavar="N")
    parser.add_argument("--peer", action="append", default=[], metavar="COMMAND")
    arguments = parser.parse_args()
    rounds = [one_round(arguments.folder, arguments.peer) for _ in range(arguments.rounds)]
    for name in rounds[0]:
        costs = [(costs[name], costs["bare parse"]) for costs in rounds]
        cpu, wall, cpu_ratio, wall_ratio = map(
            statistics.median, zip(*((c.cpu, c.wall, c.cpu / b.cpu, c.wall / b.wall) for c, b in costs), strict=True)
        )
        memory = max(cost.memory for cost, _ in costs) >> 20
        peak = f", {memory} MiB" * bool(memory)
        print(f"{name}: CPU {cpu:.2f} s ({cpu_ratio:.2f}x), wall {wall:.2f} s ({wall_ratio:.2f}x){peak}")


if __name__ == "__main__":
    main()
