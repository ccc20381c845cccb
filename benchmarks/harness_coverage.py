"""Counts the `nn.Module` classes of real libraries that `fixgraph apply` builds and trains with no help.

    python benchmarks/harness_coverage.py PYTHON [PACKAGE...]

PYTHON is an interpreter that has the packages: by default `timm.layers` and `x_transformers`. Each is copied to a
scratch folder and given to a dry run. The classes are counted by importing the package, not from fixgraph's report.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

PACKAGES = ["timm.layers", "x_transformers"]
SECONDS = 3600

CENSUS = """
import contextlib, importlib, json, pkgutil, sys
from torch import nn

package, names = importlib.import_module(sys.argv[1]), []
for found in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
    with contextlib.suppress(ImportError):
        classes = {c for c in vars(importlib.import_module(found.name)).values() if isinstance(c, type)}
        names += [c.__name__ for c in classes if issubclass(c, nn.Module) and c.__module__ == found.name]
top = importlib.import_module(sys.argv[1].split(".")[0])
print(json.dumps([top.__path__[0], names]))
"""


def dry_run(python: str, package: str, installed: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(installed, Path(folder, installed.name))
        subprocess.run([python, "-m", "compileall", "-qq", folder], check=False)
        Path(folder, "pyproject.toml").touch()
        options = ["--dry-run", "--harness", "--format", "json", "--timeout", str(SECONDS), "--python", python]
        command = [sys.executable, "-m", "fixgraph", "apply", *options, package.replace(".", "/")]
        report: dict[str, Any] = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout)
    return report


def measure(python: str, package: str) -> tuple[int, int]:
    installed, names = json.loads(subprocess.check_output([python, "-c", CENSUS, package]))
    start = time.monotonic()
    report = dry_run(python, package, Path(installed))
    trained = (Counter(names) & Counter(report["harness"]["trained"])).total()
    seconds = time.monotonic() - start
    print(f"{package}: {trained} of {len(names)} trained ({trained / len(names):.0%}), in {seconds:.0f} s")
    reasons = {module["name"]: module["reason"] for module in report["harness"]["unbuilt"]}
    for name in sorted(Counter(names) - Counter(report["harness"]["trained"])):
        print(f"  not trained: {name}: {reasons.get(name, 'not tried')}")
    for finding in report["findings"]:
        print(f"  {finding['status']}: {finding['path']}:{finding['line']}: {finding['message']}: {finding['detail']}")
    print(*report["errors"], report["diff"] or "  no edit is proposed", sep="\n")
    return trained, len(names)


def main() -> None:
    python, *packages = sys.argv[1:]
    trained, classes = map(sum, zip(*(measure(python, package) for package in packages or PACKAGES), strict=True))
    print(f"in all: {trained} of {classes} ({trained / classes:.0%})")


if __name__ == "__main__":
    main()
