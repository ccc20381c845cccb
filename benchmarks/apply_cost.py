"""Measures a whole `fixgraph apply` for one in-place fault: its wall time and peak memory. Linux only.

    python benchmarks/apply_cost.py [--rounds N] [CASE...]

A round repairs a new copy of `transformer.py`, and then runs the fixed program plainly and in torch's anomaly mode, so
that all three meet the same load. Figures are medians, and ratios are medians of the rounds' own ratios to the plain
run. It trains on the GPU where there is one, which nothing else may be using, and else on one core unless
OMP_NUM_THREADS is set.
"""

import argparse
import compileall
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import astuple, dataclass
from pathlib import Path

from resource_use import Use, measured

PROGRAM = Path(__file__).resolve().with_name("transformer.py")
ROOT = PROGRAM.parents[1]


@dataclass(frozen=True)
class Case:
    title: str
    arguments: tuple[str, ...]
    flags: tuple[str, ...] = ()  # of `apply`


CASES = {
    "large": Case("58M parameters, 10 steps", ("medium", "--steps", "10")),
    # The plain run ends where `apply` does: three steps past the fault.
    "late": Case("crash in step 2,001", ("tiny", "--steps", "2004", "--faulty-from", "2001"), ("--until-failure",)),
}


@dataclass(frozen=True)
class Round:
    devices: list[str]
    uses: dict[str, Use]


class NotRepaired(Exception):
    pass


def compile_packages() -> None:
    """As an install does."""
    for package in ("codemods", "fixgraph", "verifier"):
        compileall.compile_dir(ROOT / package, quiet=1)


def one_round(case: Case) -> Round:
    train = [sys.executable, PROGRAM.name, *case.arguments]
    apply = [sys.executable, "-m", "fixgraph", "apply", ".", "--format", "json", *case.flags, "--", *train]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copy(PROGRAM, scratch)).parent
        try:
            applying, printed = measured(apply, folder)
            report = json.loads(printed)
            if [finding["status"] for finding in report["findings"]] != ["verified"]:
                raise NotRepaired(printed)
            plain, anomaly = (measured([*train, *flags], folder)[0] for flags in ([], ["--anomaly"]))
        except subprocess.CalledProcessError as error:
            raise NotRepaired(f"{error}\n{error.stdout}{error.stderr}") from error
    return Round(report["run"]["devices"], {"plain": plain, "anomaly mode": anomaly, "apply": applying})


def figures(rounds: list[Round], run: str) -> str:
    parts = []
    for index, (unit, digits) in enumerate([("s", 1), ("MiB host", 0), ("MiB card", 0)]):
        pairs = [(astuple(one.uses[run])[index], astuple(one.uses["plain"])[index]) for one in rounds]
        if all(own and plain for own, plain in pairs):
            ratio = f" ({statistics.median(own / plain for own, plain in pairs):.2f}x)" * (run != "plain")
            parts.append(f"{statistics.median(own for own, _ in pairs):.{digits}f} {unit}{ratio}")
    return ", ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=" or ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3, metavar="N")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not CASES.keys() >= set(arguments.cases):
        parser.error(f"it takes at least one round, and the cases are {' and '.join(CASES)}")
    cases = [CASES[name] for name in arguments.cases or CASES]
    compile_packages()
    subprocess.run([sys.executable, "-c", "import torch._dynamo"], check=True)  # fills the system's file cache
    try:
        rounds = [[one_round(case) for case in cases] for _ in range(arguments.rounds)]
    except NotRepaired as error:
        sys.exit(f"the program was not repaired:\n{error}")
    for case, its_rounds in zip(cases, zip(*rounds, strict=True), strict=True):
        print(f"{case.title}, on {', '.join(its_rounds[0].devices)}")
        for run in its_rounds[0].uses:
            print(f"  {run:<14}{figures(list(its_rounds), run)}")


if __name__ == "__main__":
    main()
