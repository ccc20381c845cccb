"""Where the system cannot contain a run, nothing is run until the user agrees."""

import contextlib
import os
import pty
import subprocess

import pytest
from sandboxed import lay_out, needs_namespaces, without
from support import FIXGRAPH

# fixgraph takes it for a training script, and its report quotes the last words.
SCRIPT = "import sys\nsys.exit('the script' + ' has run')\nloss.backward()\n"
QUESTION = b"train.py` all the same? [y/N] "
OLD_KERNEL = without("seccomp", "landlock")


def on_a_terminal(arguments, answer, cwd):
    screen, terminal = pty.openpty()
    options = {"cwd": cwd, "env": os.environ | {"TERM": "xterm"}, "stdin": terminal, "stdout": terminal}
    with subprocess.Popen([*OLD_KERNEL, FIXGRAPH, "apply", *arguments], stderr=terminal, **options) as process:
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
    ("arguments", "answer"), [(["."], b"y\n"), (["train.py"], b"n\n"), ([".", "--", "python", "train.py"], b"\x04")]
)
def test_a_terminal_is_asked_whether_the_script_was_found_or_named(arguments, answer, tmp_path):
    shown = on_a_terminal(["--no-overlay", *arguments], answer, lay_out(tmp_path, {"train.py": SCRIPT}))

    warning, question, rest = shown.partition(QUESTION)
    assert question and b"requests to servers" in warning and b"writes and deletions" in warning
    assert (b"the script has run" in rest, b"Nothing was run" in rest) == (answer == b"y\n", answer != b"y\n")


@pytest.mark.parametrize(
    ("arguments", "setting", "real", "runs"),
    [
        ("--no-overlay", "", ["requests", "deletions"], False),
        ("--no-overlay --allow-network", "", ["deletions"], False),
        ("--no-overlay --allow-uncontained", "", ["requests", "deletions"], True),
        ("--no-overlay", "allow-uncontained = true", ["requests", "deletions"], True),
        pytest.param("", "", ["requests"], False, marks=needs_namespaces),
        pytest.param("--allow-network", "", [], True, marks=needs_namespaces),
    ],
)
def test_with_no_terminal_it_takes_a_flag_or_a_setting(arguments, setting, real, runs, tmp_path):
    lay_out(tmp_path, {"train.py": SCRIPT, "pyproject.toml": f"[tool.fixgraph]\n{setting}"})
    command = [*OLD_KERNEL, FIXGRAPH, "apply", ".", *arguments.split()]

    told = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True).stderr

    assert ("the script has run" in told, "Pass --allow-uncontained" in told) == (runs, not runs)
    assert [word for word in ("requests", "deletions") if word in told] == real
