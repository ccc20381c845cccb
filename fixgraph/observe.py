"""Asks the rules about the fault that a run has shown."""

from codemods.analysis.project import Project
from codemods.engine import diagnose
from codemods.findings import Finding
from verifier.baseline import Baseline
from verifier.observation import observation
from verifier.trace import Run


def that_ran(project: Project, *runs: Run) -> Project:
    """The files that the program imported or ran. No other may choose an edit."""
    traces = [trace for run in runs for trace in run.traces]
    stacks = [backward.stack for trace in traces for backward in trace.backwards]
    stacks += [trace.failure.stack for trace in traces if trace.failure]
    stacks += [tuple(trace.coverage.counts) for trace in traces]
    return project.only({frame.path for stack in stacks for frame in stack}.union(*(run.imported for run in runs)))


def finding_for(project: Project, baseline: Baseline) -> Finding:
    return diagnose(that_ran(project, baseline.original, baseline.forced), observation(baseline))[0]
