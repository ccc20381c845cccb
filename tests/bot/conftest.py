import contextlib
import json
import os
import time
from types import SimpleNamespace

import pytest
from github_server import REPO, TOKEN, running_github
from team import TRAIN, Clone, layers

from fixgraph.bot import branches, publishing, worktree
from fixgraph.bot.forges import client
from verifier.sandbox.folders import remove


@pytest.fixture(autouse=True)
def outside_any_ci_job(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "GITEA_", "FIXGRAPH_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the bot would have slept."""
    asked = []
    for module in (branches, client, publishing):
        monkeypatch.setattr(module, "time", SimpleNamespace(sleep=asked.append, time=time.time))
    return asked


@pytest.fixture
def github(tmp_path):
    with running_github(tmp_path / "github") as server:
        yield server


class Bot:
    """Runs on the bench. Each worktree gets the same path, so that torch is imported once."""

    def __init__(self, bench, monkeypatch):
        self.bench, self.monkeypatch, self.token = bench, monkeypatch, TOKEN
        scratch = bench.folder.with_name("fixgraph-pr-bench")

        @contextlib.contextmanager
        def same_folder():
            scratch.mkdir()
            try:
                yield scratch
            finally:
                remove(scratch)

        monkeypatch.setattr(worktree, "scratch_folder", same_folder)

    def check_out(self, person, origin):
        self.checkout = person.as_ci_checks_out(self.bench.clear(), origin)

    def fixgraph(self, *flags):
        self.monkeypatch.setenv("FIXGRAPH_TOKEN", self.token)
        return self.bench.fixgraph("pr", "--steps", 4, *flags)

    def __call__(self, *flags):
        """The exit code, and what became of which pull request."""
        done = self.fixgraph("--format", "json", *flags)
        self.report = json.loads(done.stdout)
        pull = self.report["pull_request"] or {}
        return done.returncode, pull.get("action"), pull.get("number")


@pytest.fixture
def new_bot(bench, monkeypatch, waits):
    return Bot(bench, monkeypatch)


@pytest.fixture
def person(github, tmp_path):
    return Clone.founded(tmp_path / "person", github.bare, train=TRAIN, layers=layers())


@pytest.fixture
def bot(new_bot, github, person):
    new_bot.check_out(person, f"{github.url}/{REPO}.git")
    return new_bot
