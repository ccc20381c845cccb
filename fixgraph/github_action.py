"""What action.yml runs. Its inputs come as variables, so that no shell reads them."""

import os
import shlex
import sys
from collections.abc import Mapping

from fixgraph import __main__ as entry

# On these, the checkout and whatever was installed from it may be a stranger's.
REFUSED_EVENTS = ("pull_request", "workflow_run")


def arguments(variables: Mapping[str, str]) -> list[str]:
    def given(name: str) -> str:
        return variables.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()

    words = ["pr", given("path") or "."]
    words += [f"--{name}={given(name)}" for name in ("python", "device") if given(name)]
    words += [f"--label={label.strip()}" for label in given("labels").split(",") if label.strip()]
    words += [f"--{name}" for name in ("draft", "allow-network") if given(name).lower() == "true"]
    return [*words, *shlex.split(given("args")), "--", *shlex.split(given("command").replace("\\\n", ""))]


def main() -> None:
    event = os.environ.get("GITHUB_EVENT_NAME", "")
    try:
        if event.startswith(REFUSED_EVENTS):
            raise ValueError(f"on `{event}` it could run a stranger's code beside a write token. Use push or schedule")
        sys.argv[1:] = arguments(os.environ)
    except ValueError as error:
        print(f"error: the fixgraph action cannot start: {error}.", file=sys.stderr)
        sys.exit(2)
    entry.main()


if __name__ == "__main__":
    main()
