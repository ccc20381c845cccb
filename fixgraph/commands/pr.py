"""What `pr` does, from the flags to a report."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fixgraph.bot.api_token import MISSING, Token
from fixgraph.bot.base_run import BaseRun, base_run_in
from fixgraph.bot.branches import Branches, Overtaken
from fixgraph.bot.forges.address import base_of_the_job, locate, remote_name
from fixgraph.bot.forges.forge import Forge
from fixgraph.bot.forges.gitea import Gitea
from fixgraph.bot.forges.github import GitHub
from fixgraph.bot.git import Git
from fixgraph.bot.proposal import Proposal, propose
from fixgraph.bot.publishing import Publisher, next_action, outcome
from fixgraph.bot.pull_lookup import ForgeState, look_up, stable_name
from fixgraph.bot.request import ForgeKind, Request
from fixgraph.bot.worktree import checkout_around, temporary_worktree
from fixgraph.commands.apply import apply
from fixgraph.errors import FixgraphError
from fixgraph.jobs.user import User
from fixgraph.project.files import room_for_deep_code
from fixgraph.report.model import Report

FORGES: dict[ForgeKind, type[Forge]] = {ForgeKind.GITHUB: GitHub, ForgeKind.GITEA: Gitea}
MOST_LOOKS = 5


@contextlib.contextmanager
def pull_request(
    path: Path, request: Request, flags: Mapping[str, Any], token: Token | None, user: User
) -> Iterator[Report]:
    """`flags` are those of `apply`. The report can be shown only inside, while the worktree is there."""
    if not (token or request.dry_run):
        raise FixgraphError(MISSING)
    if token and any(map(token.shows_in, flags["command"])):
        raise FixgraphError("the command has the token in it, and a pull request shows the command. Take it out.")
    path = path.resolve()
    git, forge, url = Git(checkout_around(path)), None, ""
    with contextlib.ExitStack() as stack:
        if token:
            address = locate(git, request)
            forge = FORGES[address.kind](address.api, address.repo, token, user.announce)
            stack.callback(forge.client.close)
            git = git.signed_in(url := address.git_url(forge.repo), token)
            base = request.base or base_of_the_job(address.repo) or forge.default_branch
        else:
            base = request.base or base_of_the_job(request.repo) or _known_default(git)
        stem = request.branch or stable_name(base, path.relative_to(git.folder).as_posix())
        _require_branch_names(git, base, stem)
        worktree, publisher = stack.enter_context(temporary_worktree(git)), None
        if forge:
            branches = Branches(worktree.git, url, forge.RIGHTS, user.announce)
            publisher = Publisher(forge, branches, request, base, branches.tips())
            if base not in publisher.tips_before:
                raise FixgraphError(f"{forge.repo} has no branch `{base}`. Push it, or name another with --base.")
        commit = publisher.branches.fetch(base) if publisher else _last_fetched(git, base)
        user.announce(f"checking out `{base}` at {commit[:12]}")
        worktree.fill(commit)
        stack.enter_context(room_for_deep_code())
        base_run = stack.enter_context(base_run_in(worktree, path, flags, partial(apply, user=user)))
        report = base_run.run()
        try:
            if publisher:
                _publish(publisher, base_run, report, commit, stem, user)
            else:
                _preview(propose(base_run, report, commit, ()), base, stem)
        except FixgraphError as error:
            report.errors.append(str(error))
        yield report


def _require_branch_names(git: Git, base: str, branch: str) -> None:
    for flag, name in (("--base", base), ("--branch", branch)):
        if name.startswith("-") or git.attempt("check-ref-format", f"refs/heads/{name}").failed:
            raise FixgraphError(f"{flag} {name}: git takes no such name for a branch")
    if base == branch:
        raise FixgraphError(f"--branch {branch} is the base itself")


def _known_default(git: Git) -> str:
    remote = f"refs/remotes/{remote_name(git)}/"
    return git.ask("symbolic-ref", f"{remote}HEAD").removeprefix(remote) or git("branch", "--show-current") or "main"


def _last_fetched(git: Git, base: str) -> str:
    for ref in (f"refs/remotes/{remote_name(git)}/{base}", f"refs/heads/{base}"):
        if commit := git.ask("rev-parse", "--verify", f"{ref}^{{commit}}"):
            return commit
    raise FixgraphError(f"this checkout has no branch `{base}`. Fetch it, or name another with --base.")


def _preview(proposal: Proposal, base: str, stem: str) -> None:
    state, report = ForgeState(stem), proposal.report
    report.pull_request = outcome(next_action(state, proposal, base), state, base, None, dry_run=True)
    report.notes.append(f"with no token, `{base}` was taken as last fetched, and earlier pull requests were not read")


def _publish(publisher: Publisher, base_run: BaseRun, report: Report, commit: str, stem: str, user: User) -> None:
    """The forge is read after the runs, which take long, and again whenever somebody has been quicker."""
    proposal, declined, base, dry_run = None, None, publisher.base, publisher.request.dry_run
    for _ in range(MOST_LOOKS):
        user.progress("reading the pull requests")
        state = look_up(publisher.forge, publisher.branches, stem, base)
        if proposal is None or declined != set(state.declined):
            proposal = propose(base_run, report, commit, declined := set(state.declined))
            if proposal.fixes and proposal.omitted:  # that took more runs
                continue
        step = publisher.newer_work(state, proposal) or next_action(state, proposal, base)
        with contextlib.suppress(Overtaken):
            pull = state.pull if dry_run else publisher.carry_out(step, state)
            report.pull_request = outcome(step, state, base, pull, dry_run)
            if pull and step.commit and not dry_run:
                publisher.add_labels(pull)
            return
    raise FixgraphError(f"`{state.branch}` keeps changing under this run. Run again later.")
