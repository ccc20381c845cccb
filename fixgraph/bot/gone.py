"""Whether a run shows that a fault is gone. A run that would not have met the fault shows nothing."""

from collections.abc import Iterator

from fixgraph.bot.marker import Marker, Seen
from fixgraph.bot.proposal import Proposal


def doubt(marker: Marker | None, proposal: Proposal, still_applies: bool) -> str:
    """Why the open pull request must keep a fix that the proposal lacks. Empty if it need not."""
    kept = set(map(proposal.key, proposal.fixes))
    lost = [seen for seen in marker.fixes if seen.key not in kept] if marker else []
    if proposal.fixes and not lost:
        return ""
    report = proposal.report
    if report.errors or not report.run:
        return "this run did not complete"
    if not report.run.got_through:
        return "a fault that has no verified fix stops the program"
    if marker and marker.job != proposal.job and still_applies:
        return "its fault showed under another command"
    return next((reason for seen in lost for reason in _not_met(seen, proposal)), "")


def _not_met(seen: Seen, proposal: Proposal) -> Iterator[str]:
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
