"""The life of the pull request: decides what is due, and does it unless this is a dry run."""

import contextlib
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass

from fixgraph.bot import description
from fixgraph.bot.added_text import MOST_CHARACTERS, withdrawn
from fixgraph.bot.branches import Branches, Overtaken, make_commit, merged_tree
from fixgraph.bot.forges.forge import Forge, Pull
from fixgraph.bot.marker import marker_of
from fixgraph.bot.proposal import Proposal, reason_to_keep
from fixgraph.bot.pull_lookup import ForgeState
from fixgraph.bot.request import Request
from fixgraph.errors import FixgraphError
from fixgraph.public import Action, PullRequest

RIVAL_PAUSES = (1, 2, 4, 8)  # in seconds, for a run that has just pushed the same branch to open the pull request


@dataclass(frozen=True)
class NextAction:
    action: Action
    reason: str = ""
    commit: str = ""  # that the branch is to have
    title: str = ""
    body: str = ""


def next_action(state: ForgeState, proposal: Proposal, base: str) -> NextAction:
    pull, marker, git = state.pull, state.marker, proposal.base_run.worktree.git
    if not (pull or proposal.fixes):
        closed = dict.fromkeys(state.declined[proposal.key(result)].url for result in proposal.omitted)
        return NextAction("none", f"its fixes were declined in {', '.join(closed)}" * bool(closed))
    if state.is_foreign and not pull:
        raise FixgraphError(
            f"the branch `{state.branch}` has somebody else's commit, and was left alone. "
            "Delete it, or choose another name with --branch."
        )
    merged = ""
    if pull:
        if state.is_foreign or pull.base != base:
            why = "its branch has somebody else's commit" if state.is_foreign else f"it now targets `{pull.base}`"
            is_new = marker and not marker.keys.issuperset(map(proposal.key, proposal.fixes))
            return NextAction("left-alone", why + ". New fixes wait until it is merged or closed" * bool(is_new))
        merged = merged_tree(git, state.tip, state.built_on, proposal.base) if state.tip else ""
        still_applies = merged not in ("", git("rev-parse", f"{proposal.base}^{{tree}}"))
        if reason := reason_to_keep(marker, proposal, still_applies):
            return NextAction("left-alone", reason)
        if not proposal.fixes:
            reason = f"a run of {proposal.base[:12]} shows nothing for it to fix"
            return NextAction("closed", reason, title=pull.title, body=withdrawn(pull.body, marker, reason))
    message = description.commit_message(proposal)
    commit = state.tip if merged == proposal.tree else make_commit(git, proposal.tree, proposal.base, message)
    new = proposal.marker(commit)
    is_current = commit == state.tip and marker and marker.tells_the_same_as(new)
    body = description.body(proposal, base, state.declined, new, pull.body if pull else "")
    action: Action = "unchanged" if is_current else "updated" if pull else "opened"
    if action == "updated" and len(body) > MOST_CHARACTERS:
        return NextAction("left-alone", "what people wrote in its description leaves no room for the fixes. Shorten it")
    return NextAction(action, "", commit, description.title(proposal, pull.title if pull else ""), body)


@dataclass(frozen=True)
class Publisher:
    forge: Forge
    branches: Branches
    request: Request
    base: str
    tips_before: Mapping[str, str]  # the runs

    def newer_work(self, state: ForgeState, proposal: Proposal) -> NextAction | None:
        """A slow run must not undo what a quicker one has done for a later commit."""
        if not (state.pull and state.tip) or state.tip == self.tips_before.get(state.branch):
            return None
        if state.built_on in ("", proposal.base) or self.branches.tips().get(self.base) == proposal.base:
            return None
        return NextAction("left-alone", f"`{self.base}` has moved, and another run has updated it meanwhile")

    def carry_out(self, step: NextAction, state: ForgeState) -> Pull | None:
        pull, branch, body = state.pull, state.branch, self.forge.token.hidden_in(step.body)
        if step.action == "opened":
            return self._open(step, state, body)
        if pull and step.action == "updated":
            if step.commit != state.tip:
                self.branches.push(branch, step.commit, state.tip)
            self._require_unedited(pull)
            self.forge.describe(pull, step.title, body)
        elif pull and step.action == "closed":
            self._require_unedited(pull)
            self.forge.close(pull, body)
        return pull

    def add_labels(self, pull: Pull) -> None:
        if missing := [name for name in self.request.labels if name.lower() not in pull.labels]:
            self.forge.label(pull, missing)

    def _require_unedited(self, pull: Pull) -> None:
        """Neither forge has a conditional write, so the last look comes as late as it can."""
        now = self.forge.again(pull)
        if (now.title, now.body) != (pull.title, pull.body):
            raise Overtaken

    def _open(self, step: NextAction, state: ForgeState, body: str) -> Pull:
        """Gitea lets two calls at the same instant both open one. So the run that pushed goes first."""
        branch = state.branch
        if step.commit == state.tip or not self.branches.push(branch, step.commit, state.tip):
            is_from_a_dead_run = step.commit == self.tips_before.get(branch)
            for pause in [random.uniform(0, 3)] if is_from_a_dead_run else RIVAL_PAUSES:
                time.sleep(pause)
                if self._open_ones(branch):
                    raise Overtaken
        pull = self.forge.open(branch, self.base, step.title, body, self.request.draft)
        with contextlib.suppress(FixgraphError):  # it is open, whatever becomes of this look
            if (first := next(iter(self._open_ones(branch)), pull)).number < pull.number:
                self.forge.close(pull, withdrawn(pull.body, marker_of(pull), f"it is a duplicate of #{first.number}"))
                return first
        return pull

    def _open_ones(self, branch: str) -> list[Pull]:
        return [
            pull for pull in self.forge.pulls().from_branch(branch) if pull.is_open and self.forge.trusts(pull.author)
        ]


def outcome(step: NextAction, state: ForgeState, base: str, pull: Pull | None, dry_run: bool) -> PullRequest:
    url, because = pull.url if pull else "a pull request", f": {step.reason}" * bool(step.reason)
    done, would = {
        "opened": (f"Opened {url}", f"Would open {url}"),
        "updated": (f"Updated {url}", f"Would update {url}"),
        "closed": (f"Closed {url}", f"Would close {url}"),
        "unchanged": (f"{url} is up to date",) * 2,
        "left-alone": (f"{url} was left as it is", f"{url} would be left as it is"),
        "none": ("No pull request was opened", "No pull request would be opened"),
    }[step.action]
    detail = f"{would if dry_run else done}{because}"
    detail += "." * ("://" not in detail.split()[-1])  # a terminal would take it for a part of the address
    place = (pull.number, pull.url) if pull else (None, None)
    return PullRequest(step.action, detail, state.branch, base, step.title, step.body, *place)
