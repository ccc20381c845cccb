"""Times a whole `fixgraph apply` against one plain run of the program that it has fixed.

    python benchmarks/apply_time.py [--rounds N] [FOLDER...]

Each FOLDER has a faulty `train.py` that ends once it is fixed. A round repairs a new copy and then runs it, so that
both times meet the same load. The ratio is the median of the rounds' own ratios.
"""

import argparse
import compileall
import os
import shutil
import stat
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "fixtures"
MOST_SECONDS = 300
PROGRAMS = [
    FIXTURES / "cache-keeps-graph" / "helper-in-another-file",
    FIXTURES / "stale-forward" / "both-passes-in-one-autocast",
    FIXTURES / "saved-tensor-overwritten" / "needs-parentheses",
]


def seconds(folder: Path, *arguments: str) -> float:
    environment = {"OMP_NUM_THREADS": "1", **os.environ}
    start = time.perf_counter()
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=MOST_SECONDS)
    if done.returncode:
        sys.exit(f"`{' '.join(arguments)}` failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def one_round(program: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(program, Path(scratch, "program"))
        for path in (copy, *copy.rglob("*")):  # the original may be read-only
            path.chmod(path.stat().st_mode | stat.S_IWUSR)
        return seconds(copy, "-m", "fixgraph", "apply", ".", "--python", sys.executable), seconds(copy, "train.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, default=PROGRAMS, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=7, metavar="N")
    arguments = parser.parse_args()
    for package in ("codemods", "fixgraph", "verifier"):  # as an install does
        compileall.compile_dir(ROOT / package, quiet=1)
    one_round(arguments.folders[0])  # fills the system's file cache
    rounds = [[one_round(folder) for folder in arguments.folders] for _ in range(arguments.rounds)]
    for folder, times in zip(arguments.folders, zip(*rounds, strict=True), strict=True):
        applying, plain = map(statistics.median, zip(*times, strict=True))
        ratios = [whole / one for whole, one in times]
        ratio = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{folder}: apply {applying:.2f} s, plain {plain:.2f} s, {ratio}")


if __name__ == "__main__":
    main()
