"""What `make gpu-check` runs: the tests that speak for a card, side by side, and then the cost benchmark alone.

    python benchmarks/gpu_check.py FOLDER

It prints one table, and keeps it in FOLDER with the log. The exit status is 1 if a row is wrong.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TextIO

import apply_cost
from gpu_table import Machine, Row, rows_of_tests, table
from resource_use import nvidia_smi

ROOT = Path(__file__).resolve().parents[1]
MOST_WORKERS = 4  # each imports torch for itself, and holds a CUDA context while it runs
ASK_TORCH = """
import json, torch
cards = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
print(json.dumps([cards, torch.version.cuda, torch.backends.cudnn.version(), torch.__version__]))
"""


def this_machine() -> Machine:
    """Asks in another process, since a CUDA context in this one would stay on the card."""
    done = subprocess.run([sys.executable, "-c", ASK_TORCH], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"torch does not work here:\n{done.stderr}")
    cards, cuda, cudnn, torch = json.loads(done.stdout.splitlines()[-1])
    driver = next(iter(nvidia_smi("driver_version")), None)
    versions = {"driver": driver, "CUDA": cuda, "cuDNN": cudnn, "torch": torch, "Python": platform.python_version()}
    return Machine(cards, versions)


def run_tests(junit: Path, log: TextIO) -> list[Row]:
    # The other files import libraries that the machine need not have.
    files = [str(file) for file in sorted((ROOT / "tests").rglob("test_*.py")) if "mark.gpu" in file.read_text()]
    workers = min(MOST_WORKERS, len(os.sched_getaffinity(0)))
    command = [sys.executable, "-m", "pytest", "--slow", "-m", "gpu or gpu_check", f"--junitxml={junit}", "-vv"]
    command += ["-p", "xdist.plugin", "-p", "no:cacheprovider", f"-n{workers}", "--dist=worksteal", *files]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    junit.unlink(missing_ok=True)
    status = subprocess.run(command, cwd=ROOT, env=environment, stdout=log, stderr=log).returncode
    rows = rows_of_tests(junit) if junit.exists() else []
    if status and all(row.actual in (row.expected, "skipped") for row in rows):
        rows.append(Row("pytest", "passed", f"exit status {status}", [], 0))
    return rows


def run_cost(case: apply_cost.Case, log: TextIO) -> list[Row]:
    """The figures are reported and not judged, as one round on an unknown machine is too little for that."""
    start, title = time.perf_counter(), f"cost, {case.title}"
    try:
        done = apply_cost.one_round(case)
    except apply_cost.NotRepaired as error:
        print(f"{title}: {error}", file=log, flush=True)
        return [Row(title, "repaired", "not repaired", [], time.perf_counter() - start)]
    outcomes = {run: "repaired" if run == "apply" else "ran" for run in done.uses}
    return [
        Row(f"{title}: {run}", outcomes[run], outcomes[run], done.devices, use.seconds, apply_cost.figures([done], run))
        for run, use in done.uses.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder, start = parser.parse_args().folder.resolve(), time.perf_counter()
    folder.mkdir(parents=True, exist_ok=True)
    apply_cost.compile_packages()
    with (folder / "log.txt").open("w") as log, ThreadPoolExecutor() as pool:
        print(f"Running the tests. The log is {log.name}", file=sys.stderr)
        asked = pool.submit(this_machine)
        rows, machine = run_tests(folder / "tests.xml", log), asked.result()
        print("Measuring the cost", file=sys.stderr)
        rows += [row for case in apply_cost.CASES.values() for row in run_cost(case, log)]
    if not machine.cards and (unused := nvidia_smi("name")):
        rows.append(Row(f"torch can use the {unused[0]}", "yes", "no", [], 0))
    print(text := table(machine, rows, time.perf_counter() - start))
    (folder / "table.md").write_text(f"{text}\n")
    sys.exit(any(row.mark(machine) == "WRONG" for row in rows))


if __name__ == "__main__":
    main()
