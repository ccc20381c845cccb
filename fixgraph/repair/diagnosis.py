"""Asks the rules about the fault that a run has shown."""

import contextlib
from dataclasses import replace

from codemods.engine import diagnose
from codemods.findings import Finding
from codemods.source.file import SourceError
from codemods.source.project import Project
from fixgraph.project.files import read
from verifier.diagnose.baseline import Baseline
from verifier.diagnose.observation import observation
from verifier.record import Observation
from verifier.trace import Run


def files_that_ran(project: Project, *runs: Run) -> Project:
    """The files that the program imported or ran. No other may choose an edit."""
    traces = [trace for run in runs for trace in run.traces]
    stacks = [backward.stack for trace in traces for backward in trace.backwards]
    stacks += [trace.failure.stack for trace in traces if trace.failure]
    stacks += [tuple(trace.coverage.counts) for trace in traces]
    return project.only({frame.path for stack in stacks for frame in stack}.union(*(run.imported for run in runs)))


def finding_for(project: Project, baseline: Baseline) -> Finding:
    return diagnose(files_that_ran(project, baseline.original, baseline.forced), observation(baseline))[0]


def with_the_packages_patch(finding: Finding, project: Project, baseline: Baseline, seen: Observation) -> Finding:
    """It is only shown. No run has a package's files changed."""
    if not seen.package and (finding.fixes or all(p.path in project.sources for p in finding.places)):
        return finding
    paths, sources = {place.path for place in (*finding.places, *seen.coverage.counts)}, []
    for path in sorted(path for path in paths if path not in project.sources and path.suffix == ".py"):
        with contextlib.suppress(SourceError):
            sources.append(read(path))
    wider = Project(
        files_that_ran(project, baseline.original, baseline.forced).sources.changed(sources), project.rules_off
    )
    fixes = (fix for found in diagnose(wider, seen) for fix in found.fixes[:1])
    theirs = (fix for fix in fixes if any(edit.source.path not in project.sources for edit in fix.edits))
    return replace(finding, suggested=next(theirs, finding.suggested))
