"""Shows how the CPU time of `fixgraph.check` grows at ten times the files, and at ten times a function's length.

    python benchmarks/check_growth.py [--rounds N]

A ratio of 10 is growth in step. Python's start is left out, since it would hide the growth.
"""

import argparse
import os
import statistics
import tempfile
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path

import fixgraph

NETWORK = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.gain = nn.Parameter(torch.ones(4))

    def forward(self, x, mask):
{body}
        return x
"""
SCRIPT = "import torch\nnet = torch.nn.Linear(4, 4)\nopt = torch.optim.SGD(net.parameters())\nfor x in data:\n{body}\n"
# Each is repeated to make one long function.
PARTS = {
    "plain layers": "h{n} = self.fc(x)\nh{n} += x\nx = h{n}.relu() * self.gain",
    "branches": "if mask[{n}]:\n    x = self.fc(x)\n    x[:, 0] = {n}\nelse:\n    y{n} = x",
    "views": "v{n} = x.view(-1)\nv{n} += 1\nx = v{n}",
    "a fault in each part": "x = self.fc(x).sigmoid()\nx *= {n}",
    "attributes": "self.s{n} = self.fc(x)\nx = x + self.s{n}",
    "backward passes": "loss = net(x).sum()\nloss.backward()\nopt.step()\nx = x + loss.detach()",
}


def long_function(part: str, folder: Path, size: int) -> None:
    whole, depth = (SCRIPT, 4) if "backward" in part else (NETWORK, 8)
    body = "\n".join(part.format(n=number) for number in range(200 * size))
    (folder / "net.py").write_text(whole.format(body=textwrap.indent(body, " " * depth)))


def many_files(folder: Path, size: int) -> None:
    """Each builds the class of the one before, and they all have the same names."""
    parts = [PARTS["plain layers"], PARTS["branches"], PARTS["a fault in each part"], "x = self.inner(x, mask)"]
    code = NETWORK.format(body=textwrap.indent("\n".join(parts).format(n=1), " " * 8))
    for number in range(200 * size):
        with_inner = code.replace("self.fc =", "self.inner = inner.Net()\n        self.fc =")
        (folder / f"net{number}.py").write_text(f"import net{number // 2} as inner\n{with_inner}")


def seconds(make: Callable[[Path, int], None], size: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder), size)
        before = sum(os.times()[:4])
        report = fixgraph.check(folder, cache=False)
        if report.errors:
            raise SystemExit(report.errors[0])
        return sum(os.times()[:4]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3, metavar="N")
    rounds = parser.parse_args().rounds
    seconds(many_files, 1)  # the imports
    shapes: dict[str, Callable[[Path, int], None]] = {"files": many_files}
    for name, make in (shapes | {name: partial(long_function, part) for name, part in PARTS.items()}).items():
        times = [(statistics.mean(seconds(make, 1) for _ in range(5)), seconds(make, 10)) for _ in range(rounds)]
        small, large = map(statistics.median, zip(*times, strict=True))
        print(
            f"{name}: {small:.2f} s, then {large:.2f} s, {statistics.median(b / a for a, b in times):.1f}x", flush=True
        )


if __name__ == "__main__":
    main()
