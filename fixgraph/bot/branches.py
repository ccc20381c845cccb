"""The branches on the forge: reads them, tells the bot's from other people's, and pushes."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from fixgraph.bot.forges.client import PAUSES
from fixgraph.bot.git import Git, GitResult
from fixgraph.errors import FixgraphError

NAME, EMAIL = "fixgraph", "bot@fixgraph.invalid"
TRAILER = "Fixgraph-Base"
PASSING = re.compile(
    r"error: (408|429|5\d\d)|HTTP (408|429|5\d\d)|timed out|too slow|Failed to connect|Could not resolve"
    r"|reset by peer|Empty reply|early EOF"
)
DENIED = re.compile(r"error: 40[134]|Authentication failed|could not read Username|[Pp]ermission.*denied|not found")


class Overtaken(Exception):
    """Somebody has changed the branch or its pull request since they were looked at."""


@dataclass(frozen=True)
class Branches:
    git: Git  # in the worktree, whose own refs go with it
    url: str
    rights: str  # what a token needs
    announce: Callable[[str], None]

    def tips(self) -> dict[str, str]:
        listing = self._checked("list the branches of", self._remote("ls-remote", "--heads", "--", self.url))
        return {
            ref.removeprefix("refs/heads/"): tip for tip, ref in (line.split("\t") for line in listing.splitlines())
        }

    def fetch(self, branch: str) -> str:
        only = "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-prune"
        answer = self._remote("fetch", *only, "--", self.url, f"+refs/heads/{branch}:refs/worktree/fetched")
        self._checked(f"fetch `{branch}` from", answer)
        return self.git("rev-parse", "refs/worktree/fetched")

    def push(self, branch: str, commit: str, inspected: str) -> bool:
        """Whether it was this call that moved the branch. `inspected` is empty for a new one."""
        only = "--porcelain", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"
        lease = f"--force-with-lease=refs/heads/{branch}:{inspected}"
        answer = self._remote("push", *only, lease, "--", self.url, f"{commit}:refs/heads/{branch}")
        if answer.failed and self.tips().get(branch, "") != inspected:
            raise Overtaken
        advice = f"Let the token create and force-push `{branch}`, or choose another name with --branch."
        return "[up to date]" not in self._checked(f"push `{branch}` to", answer, advice)

    def _remote(self, *arguments: str) -> GitResult:
        for pause in PAUSES:
            answer = self.git.attempt(*arguments)
            if not (answer.failed and PASSING.search(answer.errors)):
                return answer
            self.announce(f"git {arguments[0]}: {answer.errors.splitlines()[-1]}. Trying again in {pause} s")
            time.sleep(pause)
        return self.git.attempt(*arguments)

    def _checked(self, doing: str, answer: GitResult, advice: str = "") -> str:
        if not answer.failed:
            return answer.output
        rejected = re.findall(r"\[(?:remote )?rejected\].*", answer.output)
        said = answer.errors.replace(self.url, "")
        if re.search(r"error: 30\d", said):
            advice = "The token follows no redirect; point the git remote at the new address."
        elif "exists; cannot create" in said:
            advice = "git cannot have both branches. Rename the other, or choose another name with --branch."
        elif PASSING.search(said):
            advice = "Run again later."
        elif DENIED.search(said):
            advice = self.rights
        raise FixgraphError("\n".join(filter(None, [f"cannot {doing} {self.url}:", answer.errors, *rejected, advice])))


def make_commit(git: Git, tree: str, base: str, message: str) -> str:
    """It has the base's date, so that two runs with the same fix make the same commit."""
    identity = {"NAME": NAME, "EMAIL": EMAIL, "DATE": git("show", "-s", "--no-show-signature", "--format=%cI", base)}
    variables = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in identity.items()}
    text = f"{message}\n\n{TRAILER}: {base}\n"
    return git("commit-tree", "--no-gpg-sign", "-p", base, tree, stdin=text, variables=variables)


def own_base(git: Git, tip: str) -> str:
    """The commit that the bot built on. Empty if anybody else has added to the branch, amended it or rebased it.

    The bot's branch is one commit, so the tip alone tells, even in a shallow clone.
    """
    header, _, message = git("cat-file", "commit", tip).partition("\n\n")
    parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
    people = re.findall(r"^(?:author|committer) .*<(.*)>", header, re.MULTILINE)
    is_own = people == [EMAIL, EMAIL] and parents == re.findall(rf"^{TRAILER}: (\w+)$", message, re.MULTILINE)
    return "".join(parents) if is_own else ""


def merged_tree(git: Git, tip: str, old_base: str, base: str) -> str:
    """What merging the bot's commit into the base would give. Empty on a conflict, or if the base was rewritten."""
    is_whole = git("rev-parse", "--is-shallow-repository") == "false"
    if is_whole and git.attempt("merge-base", "--is-ancestor", old_base, base).failed:
        return ""
    index = {"GIT_INDEX_FILE": f"{git('rev-parse', '--absolute-git-dir')}/merge-index"}
    git("read-tree", base, variables=index)
    patch = git.attempt("diff-tree", "-p", "--binary", old_base, tip).output
    applied = git.attempt("apply", "--cached", "--3way", "--whitespace=nowarn", stdin=patch, variables=index)
    return "" if applied.failed else git("write-tree", variables=index)
