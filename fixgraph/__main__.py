"""The entry point."""

import gc
import io
import signal
import sys

from fixgraph.api import import_own_packages


def main() -> None:
    # Leaving by an exception means that the runs have been cleared away by the time fixgraph has ended.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        gc.disable()  # the imports make no garbage, and collections would only slow them down
        import_own_packages()
        from fixgraph.cli import app  # only now, as it imports them

        gc.freeze()
        gc.unfreeze()  # all is in the oldest generation now
        gc.enable()
        app.run(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        gc.freeze()  # or Python's exit would go through all trees once more


if __name__ == "__main__":
    main()
