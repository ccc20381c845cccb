"""The entry point."""

import importlib

from fixgraph.api import import_own_packages


def main() -> None:
    import_own_packages()
    importlib.import_module("fixgraph.cli").main()


if __name__ == "__main__":
    main()
