"""The verified fixes that a pull request would hold: all of them, apart from those that a person has declined."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from codemods.source.file import SourceError
from fixgraph.bot.base_run import BaseRun
from fixgraph.bot.marker import FindingKey, FixedFault, Marker
from fixgraph.patch.diffs import LineMap
from fixgraph.report.model import Report, Result, Status

ENTANGLED = "its edit could not be shown to hold apart from one that was declined in a closed pull request"


@dataclass(frozen=True)
class Proposal:
    base_run: BaseRun
    report: Report
    base: str  # the commit
    tree: str = ""
    fixes: tuple[Result, ...] = ()
    omitted: tuple[Result, ...] = ()  # verified too, but declined

    @property
    def unfixed(self) -> list[Result]:
        return [result for result in self.report.results if result.remains]

    @property
    def job(self) -> str:
        return _digest((self.base_run.command(self.report), self.base_run.options.harness))

    def key(self, result: Result) -> FindingKey:
        return self.base_run.key(self.report, result.finding)

    def marker(self, commit: str) -> Marker:
        apart = sorted(map(self.key, (*self.omitted, *self.unfixed)))
        return Marker(commit, tuple(map(self._seen, self.fixes)), _digest([*map(list, apart)]), self.job)

    def _seen(self, result: Result) -> FixedFault:
        assert result.traces
        before = result.traces.before
        on_gpu = any(backward.device != "cpu" for backward in before.backwards)
        step = before.failure.step if before.failure else 0
        return FixedFault(self.key(result), step, on_gpu, result.harness.name if result.harness else "")


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def propose(base_run: BaseRun, report: Report, base: str, declined: Collection[FindingKey]) -> Proposal:
    verified = [result for result in report.results if result.status is Status.VERIFIED]
    omitted = tuple(result for result in verified if base_run.key(report, result.finding) in declined)
    fixes = tuple(result for result in verified if base_run.key(report, result.finding) not in declined)
    nothing = Proposal(base_run, report, base, omitted=omitted)
    if not fixes:
        return nothing
    if not omitted:
        return replace(nothing, tree=base_run.worktree.tree_with(report.files), fixes=fixes)
    if files := _files_with_only(fixes, report):
        tree = base_run.worktree.tree_with(files)
        if _leads_to_the_same_program(base_run, files, report):
            return replace(nothing, tree=tree, fixes=fixes)
    for index in (index for index, result in enumerate(report.results) if any(result is fix for fix in fixes)):
        report.results[index] = replace(report.results[index], status=Status.HELD_BACK, detail=ENTANGLED, checks=())
    return nothing


def _files_with_only(fixes: Sequence[Result], report: Report) -> dict[Path, bytes]:
    """Empty if one of them edits a line that a left-out edit wrote."""
    project = report.project
    for old, new in (pair for fix in fixes if fix.rewrite for pair in fix.rewrite.changed):
        before, after, now = (_lines(source.data) for source in (old, new, project.sources[old.path]))
        moves = LineMap(before, now)
        for tag, start, end, new_start, new_end in reversed(LineMap(before, after).blocks):
            if tag != "equal":
                if not (span := moves.unchanged(start, end)):
                    return {}
                now[span[0] : span[1]] = after[new_start:new_end]
        try:
            project = project.with_files({old.path: "".join(now).encode("latin-1")})
        except SourceError:
            return {}
    return {path: project.sources[path].stored for path in report.files}


def _lines(data: bytes) -> list[str]:
    return [line.decode("latin-1") for line in data.splitlines(keepends=True)]


def _leads_to_the_same_program(base_run: BaseRun, files: dict[Path, bytes], report: Report) -> bool:
    """A declined fault may stop the program, so the rest cannot be verified by themselves.

    Instead the program is repaired again from them. That must add the declined edits, and nothing else.
    """
    again = base_run.run()
    return files | again.files == report.files and len(again.errors) <= len(report.errors)


def reason_to_keep(marker: Marker | None, proposal: Proposal, still_applies: bool) -> str:
    """Why the open pull request must keep a fix that the proposal lacks. Empty if it need not."""
    kept = set(map(proposal.key, proposal.fixes))
    lost = [seen for seen in marker.fixes if seen.key not in kept] if marker else []
    if proposal.fixes and not lost:
        return ""
    report = proposal.report
    if (since := proposal.base_run.options.changed_since) and still_applies:
        return f"this run tried only the code that has changed since {since}"
    if report.errors or not report.run:
        return "this run did not complete"
    if not report.run.got_through:
        return "a fault that has no verified fix stops the program"
    if marker and marker.job != proposal.job and still_applies:
        return "its fault showed under another command"
    missed = [tried.command for tried in report.tried if tried.outcome != "trained"]
    if missed and still_applies and not all(seen.harness for seen in lost):
        return f"its fault showed in a script, and this run could not train `{missed[0]}`"
    return next((reason for seen in lost for reason in _not_met(seen, proposal)), "")


def _not_met(seen: FixedFault, proposal: Proposal) -> Iterator[str]:
    run, coverage = proposal.report.run, proposal.report.coverage
    assert run
    if seen.key in map(proposal.key, proposal.unfixed):
        yield "its fault is still there, and this run verified no fix for it"
    if seen.on_gpu and run.devices == ["cpu"]:
        yield "its fault showed on a GPU, and this run used none"
    if not seen.harness and run.lead.steps < seen.step and (run.lead.stopped or run.timed_out):
        yield f"its fault showed in step {seen.step}, and this run stopped after step {run.lead.steps}"
    stuck = [result.harness.name for result in proposal.unfixed if result.harness]
    untrained = [*coverage.out_of_time, *(module.name for module in coverage.unbuilt)] if coverage else []
    if seen.harness in (*stuck, *untrained):
        yield f"its fault showed in `{seen.harness}`, which this run could not train"
