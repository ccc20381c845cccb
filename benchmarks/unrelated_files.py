"""Times a repeated `fixgraph apply` with and without thousands of files that the program does not import.

    python benchmarks/unrelated_files.py [--files N] [--rounds N]

The files are the first of this environment's packages that have at most 20 kB. A first round fills the scan's cache.
"""

import argparse
import shutil
import statistics
import sys
import sysconfig
import tempfile
from pathlib import Path

from apply_time import FIXTURES, seconds

PROGRAM = FIXTURES / "state-outlives-batch" / "shuffled-clips"
MOST_BYTES = 20_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--files", type=int, default=5000, metavar="N")
    parser.add_argument("--rounds", type=int, default=6, metavar="N")
    arguments = parser.parse_args()
    installed = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
    files = [file for file in installed if 0 < file.stat().st_size <= MOST_BYTES][: arguments.files]
    command = "-m", "fixgraph", "apply", ".", "--dry-run", "--python", sys.executable, "--", "python", "train.py"
    with tempfile.TemporaryDirectory() as scratch:
        alone, among = (Path(shutil.copytree(PROGRAM, Path(scratch, name))) for name in ("alone", "among"))
        for number, file in enumerate(files):
            (folder := among / "attic" / f"part{number // 50}").mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / f"module{number}.py")
        first, *rounds = [(seconds(alone, *command), seconds(among, *command)) for _ in range(arguments.rounds + 1)]
    without, with_them = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(more / less for less, more in rounds)
    print(
        f"{len(files)} files: {without:.1f} s without, {with_them:.1f} s with, {ratio:.2f}x; at first {first[1]:.1f} s"
    )


if __name__ == "__main__":
    main()
