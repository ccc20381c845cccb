"""People's clones of a repository, and a program with two faults to choose from."""

import subprocess
import textwrap
from pathlib import Path
from types import SimpleNamespace

from fixgraph.bot.forges.forge import Pull
from fixgraph.bot.marker import FindingKey, FixedFault, Marker
from fixgraph.bot.pull_lookup import look_up

TRAIN = """\
import torch

from layers import gate, squash

weight = torch.randn(4, requires_grad=True)
for step in range(20):
    (gate(weight) + squash(weight)).square().sum().backward()
    with torch.no_grad():
        weight -= 0.01 * weight.grad
    weight.grad = None
print("trained")
"""


def layers(gate="opened += 1", squash="squashed = squashed * 2", above=""):
    return f"""\
{above}def gate(weight):
    opened = weight.sigmoid()
    {gate}
    return opened * weight


def squash(weight):
    squashed = weight.tanh()
    {squash}
    return squashed * weight
"""


SOUND_GATE, BROKEN_SQUASH = "opened = opened + 1", "squashed *= 2"


def pull_with(body):
    return Pull(1, "https://x.test/1", "fixgraph/main", "main", "", body, frozenset(), False, False, "bot")


def marker_for(function):
    return Marker("c0ffee", (FixedFault(FindingKey("FG301", "layers.py", function), 1, False, ""),), "", "").line


def declines_on(forge):
    """The numbers of the pull requests that decline something, and what the bot says meanwhile."""
    said = []
    state = look_up(forge, SimpleNamespace(tips=dict, announce=said.append), "fixgraph/main", "main")
    forge.client.close()
    return sorted({pull.number for pull in state.declined.values()}), "\n".join(said)


class Clone:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url

    @classmethod
    def founded(cls, folder, url, **files):
        folder.mkdir(parents=True)
        clone = cls(folder, url)
        clone.git("init", "-q", "-b", "main")
        clone.push(**files)
        return clone

    def git(self, *arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        done = subprocess.run(["git", *identity, *arguments], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def push(self, branch="main", **files):
        """A name without a suffix is a Python file's."""
        for name, text in files.items():
            path = self.folder / (name if "." in name else f"{name}.py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(textwrap.dedent(text).encode())
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Work")
        self.git("push", "-q", self.url, f"HEAD:refs/heads/{branch}")
        return self.git("rev-parse", "HEAD")

    def switch(self, branch):
        self.git("fetch", "-q", self.url, branch)
        self.git("switch", "-q", "--detach", "FETCH_HEAD")
        return self.git("rev-parse", "HEAD")

    def as_ci_checks_out(self, folder, origin):
        """Shallow, and with no login."""
        self.git("clone", "-q", "--depth=1", Path(self.folder).as_uri(), folder)
        checkout = Clone(folder, self.url)
        checkout.git("remote", "set-url", "origin", origin)
        return checkout

    def state(self):
        """All that a user would notice."""
        asked = ["status", "--porcelain", "--branch", "--ignored"], ["for-each-ref"], ["worktree", "list"], ["diff"]
        stored = [(self.folder / ".git" / name).read_bytes() for name in ("config", "HEAD")]
        return [self.git(*arguments) for arguments in asked], self.git("ls-files", "--stage"), stored
