"""The entry point."""

import importlib
import sys
from pathlib import Path


def main() -> None:
    # The user's project may be on the path, with a `verifier` or `codemods` of its own.
    sys.path.insert(0, str(Path(__file__).parents[1]))
    for name in ("codemods", "verifier"):
        importlib.import_module(name)
    del sys.path[0]
    importlib.import_module("fixgraph.cli").main()


if __name__ == "__main__":
    main()
