import base64
import os
import shutil

import pytest
from github_server import TOKEN
from support import fixgraph
from team import TRAIN

BASIC = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_only_the_forge_sees_it(bot, github, person, tmp_path):
    """The server takes no push without it, and no second `Authorization` header."""
    log, checkout = tmp_path / "log", bot.checkout
    script(tmp_path / "bin" / "git", f'echo "$@" >> {log}; exec {shutil.which("git")} "$@"')
    for hook in ("pre-push", "post-checkout", "reference-transaction"):
        script(checkout.folder / ".git" / "hooks" / hook, f"env >> {log}")
    checkout.git("config", f"http.{github.url}/.extraheader", "Authorization: Basic c3RvcmVk")
    person.push(train=f"import os\nassert not any(s in str(os.environ) for s in ('ghs_', {BASIC[:20]!r}))\n{TRAIN}")
    variables = {"FIXGRAPH_TOKEN": f"{TOKEN}\n", "GITHUB_TOKEN": "ghs_another_token", "GH_TOKEN": TOKEN, "LOGIN": BASIC}
    variables |= {
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "GIT_TRACE_CURL": str(log),
        "GIT_TRACE_REDACT": "0",
    }

    done = fixgraph("pr", cwd=checkout.folder, **variables)

    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, f"Opened {github.pulls[0]['html_url']}")
    stored = [path.read_text(errors="replace") for path in (checkout.folder / ".git").rglob("*") if path.is_file()]
    seen = "".join([done.stdout, done.stderr, log.read_text(), github.pulls[0]["body"], *stored])
    assert " push " in seen
    assert (TOKEN in seen, BASIC in seen) == (False, False)


@pytest.mark.parametrize("output_format", ["text", "json"])
def test_it_is_taken_out_of_what_others_say(output_format, bot, github):
    github.trouble("GET /api/v3/repos", (401, {"message": f"{TOKEN} is not valid"}))
    done = bot.fixgraph("--format", output_format)
    assert (TOKEN in done.stdout + done.stderr, "REDACTED is not valid" in done.stderr) == (False, True)


@pytest.mark.parametrize(
    ("token", "flags", "message"),
    [
        ("", [], "Set FIXGRAPH_TOKEN or GITHUB_TOKEN"),
        (f"Bearer {TOKEN}", [], "FIXGRAPH_TOKEN has a space"),
        (TOKEN, ["--", "python", "train.py", f"--key={TOKEN}"], "the command has the token in it"),
    ],
)
def test_a_missing_or_misplaced_one_stops_the_run(token, flags, message, bot, github):
    bot.token = token
    done = bot.fixgraph(*flags)
    assert (done.returncode, message in done.stderr, TOKEN in done.stderr, github.calls) == (2, True, False, [])
