"""Turns the end of the repair loop into results: what may be called verified, and what was not shown."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from codemods.engine import ignore_comment, scan
from codemods.findings import Decline, Finding
from fixgraph.diffs import unified_diff
from fixgraph.errors import FixgraphError
from fixgraph.job import Device
from fixgraph.patch import Patch
from fixgraph.repair import Repair
from fixgraph.report import Result, Status
from verifier.checks import replay
from verifier.evidence import Outcome, counted
from verifier.trace import Trace


def require_evidence(trace: Trace, device: Device) -> None:
    output = f" Its output ends:\n{trace.output}" if trace.output else ""
    if trace.crash:
        raise FixgraphError(f"the program {trace.crash}, and not because of a graph fault.{output}")
    if not trace.backwards and not trace.failure:
        raise FixgraphError(f"the program ended without a backward pass, so there is nothing to verify.{output}")
    if device is Device.CUDA and not all(name.startswith("cuda") for name in trace.devices):
        raise FixgraphError(f"--device cuda was asked for, but the backward passes ran on {', '.join(trace.devices)}")


def observed(repair: Repair) -> Iterator[Result]:
    """The faults that the runs showed."""
    if repair.stuck:
        for mended in repair.mended:
            yield Result(mended.finding, Status.HELD_BACK, "another fault still stops the program", mended.summary)
        yield Result(repair.stuck, Status.DECLINED, repair.stuck.declined)
        return
    trace = repair.trace
    for mended, verdict in zip(repair.mended, repair.verdicts, strict=True):
        before = f"failed in step {mended.fault.original.failed_step} before"
        detail = f"on {', '.join(trace.devices)}: {before}; {counted(trace.steps, 'step')} now"
        if len(repair.mended) > 1:
            detail += f" with all {len(repair.mended)} edits"
        if any((check.name, check.outcome) == (replay.NAME, Outcome.HELD) for check in verdict.checks):
            detail += ", gradients equal to the reference"
        yield Result(mended.finding, Status.VERIFIED, detail, mended.summary, verdict.checks, mended.fix.notes)


def _identity(finding: Finding) -> tuple[str, Path, int]:
    return finding.rule, finding.at.place.path, finding.at.place.line


def suspected(repair: Repair, findings: Sequence[Finding]) -> Iterator[Result]:
    """What became of the scan's findings, once the program gets through."""
    patch = repair.patch
    if repair.mended:
        left = {_identity(patch.in_original(finding)) for finding in scan(patch.project)}
        left -= {_identity(mended.finding) for mended in repair.mended}
        findings = [finding for finding in findings if _identity(finding) in left]
    for finding in findings:
        if repair.trace.ran_any(*patch.span(finding.at.place)):
            detail = f"the line ran and did not fail. To silence it in `check`, add `{ignore_comment(finding)}`"
            yield Result(finding, Status.CLEARED, detail)
        else:
            yield unproven(Patch.empty(patch.original), finding, "no run reached this line")


def unproven(patch: Patch, finding: Finding, why: str) -> Result:
    """A finding from the source, with the edit that is not written."""
    try:
        if not finding.fixes:
            raise Decline(finding.declined)
        edited = Patch.empty(patch.project).with_fix(finding.fixes[0])
    except Decline as reason:
        return Result(patch.in_original(finding), Status.DECLINED, f"{why}, and {reason}")
    diff = unified_diff(patch.project, edited.files, finding.fixes[0].path.parent)
    return Result(patch.in_original(finding), Status.HELD_BACK, why, edited.summary, diff=diff)


def not_shown(repair: Repair) -> Iterator[str]:
    trace = repair.trace
    if not repair.mended:
        yield f"no graph fault in {counted(trace.steps, 'step')} on {', '.join(trace.devices)}"
    if trace.stopped:
        yield f"steps after step {trace.steps} were not run; --steps runs more"
    if trace.gpu_present and not any(name.startswith("cuda") for name in trace.devices):
        yield "there is a GPU, but the program did not train on it"
    if trace.compiled:
        yield "torch.compile was switched off for the runs"
    if repair.sandbox.unprotected:
        yield repair.sandbox.unprotected
