"""What `check` does, from the options to a report."""

from codemods.findings import Confidence
from fixgraph.project.files import room_for_deep_code
from fixgraph.project.options import Options
from fixgraph.report.model import Report, Result, Status
from fixgraph.scan.pasted_error import order_by_traceback
from fixgraph.scan.scanner import scanned


@room_for_deep_code()
def check(options: Options, include_possible: bool, traceback: str | None = None, with_edits: bool = False) -> Report:
    report, findings = scanned(options, include_possible or traceback is not None, with_edits)
    report.results = [Result(finding, Status.FOUND, finding.declined) for finding in findings]
    if traceback is not None:
        order_by_traceback(report, traceback, include_possible)
    if not include_possible:
        report.results = [result for result in report.results if result.finding.confidence is Confidence.LIKELY]
    if not (report.results or report.errors):
        report.notes.append("many faults show only in a run; `fixgraph apply --dry-run` makes one")
    return report
