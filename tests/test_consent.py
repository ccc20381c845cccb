"""Without an overlay, a script that the user did not name runs only once they agree."""

import contextlib
import os
import pty
import subprocess

import pytest
from sandboxed import lay_out, needs_namespaces
from support import FIXGRAPH

# fixgraph takes it for a training script, and its report quotes the last words.
SCRIPT = "import sys\nsys.exit('the script' + ' has run')\nloss.backward()\n"
QUESTION = b"train.py`? [y/N] "


def on_a_terminal(arguments, answer, cwd):
    screen, terminal = pty.openpty()
    options = {"cwd": cwd, "env": os.environ | {"TERM": "xterm"}, "stdin": terminal, "stdout": terminal}
    with subprocess.Popen([FIXGRAPH, "apply", *arguments], stderr=terminal, **options) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other side has closed
            while block := os.read(screen, 4096):
                shown += block
                if QUESTION in shown and answer:
                    os.write(screen, answer)
                    answer = b""
    os.close(screen)
    assert (process.returncode, b"Traceback" in shown) == (2, False)
    return shown


@pytest.mark.parametrize(
    ("arguments", "answer", "asked", "ran"),
    [
        pytest.param([".", "--no-overlay"], b"y\n", True, True, id="yes"),
        pytest.param([".", "--no-overlay"], b"n\n", True, False, id="no"),
        pytest.param([".", "--no-overlay"], b"\x04", True, False, id="Ctrl-D"),
        pytest.param(["train.py", "--no-overlay"], b"n\n", False, True, id="named file"),
        pytest.param([".", "--no-overlay", "--", "python", "train.py"], b"n\n", False, True, id="named command"),
        pytest.param(["."], b"n\n", False, True, id="overlay", marks=needs_namespaces),
    ],
)
def test_who_is_asked_and_what_then_runs(arguments, answer, asked, ran, tmp_path):
    shown = on_a_terminal(arguments, answer, lay_out(tmp_path, {"train.py": SCRIPT}))

    assert (QUESTION in shown, b"shell commands can still change" in shown) == (asked, asked)
    assert (b"the script has run" in shown, b"nothing was run" in shown) == (ran, not ran)
