"""Times the repair of a job with a slow set-up, as a script and in a live kernel, beside one plain run.

    python benchmarks/slow_set_up.py [--seconds S] [--busy]

The set-up waits, as for a disk. With --busy it computes in Python instead, for about that long in a plain run.
"""

import argparse
import sys
import tempfile
import time
import timeit
from pathlib import Path

from apply_time import seconds
from jupyter_client.manager import start_new_kernel

BUSY = "def parse(row):\n    return [float(word) for word in row.split(',')]\nfor _ in range({}):\n    parse('1,2,3,4')"
CELLS = [
    "import time\nimport torch\nfrom torch import nn",
    "class Gate(nn.Linear):\n    def forward(self, x):\n        gate = super().forward(x).sigmoid()\n"
    "        gate *= x\n        return gate",
    "SET_UP\ndata = torch.randn(256, 64)",
    "model = Gate(64, 64)\noptimizer = torch.optim.Adam(model.parameters())",
    "for step in range(20):\n    optimizer.zero_grad()\n    model(data).mean().backward()\n    optimizer.step()",
]


def in_a_kernel(cells: list[str], folder: str) -> float:
    manager, client = start_new_kernel(cwd=folder)
    try:
        for cell in cells:
            client.execute_interactive(cell, output_hook=lambda _: None, stop_on_error=False)
        start = time.perf_counter()
        reply = client.execute_interactive("%load_ext fixgraph\n%fixgraph", output_hook=lambda _: None)
        if not reply["content"]["payload"]:
            sys.exit("%fixgraph offered no cell")
        return time.perf_counter() - start
    finally:
        manager.shutdown_kernel(now=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60, metavar="S")
    parser.add_argument("--busy", action="store_true")
    given = parser.parse_args()
    rows = int(given.seconds * 10**6 / timeit.timeit(BUSY.format(10**6), number=1))
    cells = [c.replace("SET_UP", BUSY.format(rows) if given.busy else f"time.sleep({given.seconds})") for c in CELLS]
    with tempfile.TemporaryDirectory() as folder:
        print(f"%fixgraph: {in_a_kernel(cells, folder):.1f} s")
        Path(folder, "train.py").write_text("\n".join(cells))
        print(f"apply: {seconds(Path(folder), '-m', 'fixgraph', 'apply', '.', '--python', sys.executable):.1f} s")
        print(f"a plain run of the fixed script: {seconds(Path(folder), 'train.py'):.1f} s")


if __name__ == "__main__":
    main()
