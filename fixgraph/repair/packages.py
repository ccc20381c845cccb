"""The edit for a fault in a file that fixgraph may not write, such as one of an installed package."""

import contextlib
from dataclasses import replace

from codemods.analysis.project import Project
from codemods.engine import diagnose
from codemods.findings import Finding
from codemods.source import SourceError
from fixgraph.loading import read
from fixgraph.observe import that_ran
from verifier.baseline import Baseline
from verifier.record import Observation


def with_the_packages_patch(finding: Finding, project: Project, baseline: Baseline, seen: Observation) -> Finding:
    """It is only shown. No run has a package's files changed."""
    if not seen.package and (finding.fixes or all(p.path in project.sources for p in finding.places)):
        return finding
    paths, sources = {place.path for place in (*finding.places, *seen.coverage.counts)}, []
    for path in sorted(path for path in paths if path not in project.sources and path.suffix == ".py"):
        with contextlib.suppress(SourceError):
            sources.append(read(path))
    wider = Project(that_ran(project, baseline.original, baseline.forced).sources.changed(sources), project.rules_off)
    fixes = (fix for found in diagnose(wider, seen) for fix in found.fixes[:1])
    theirs = (fix for fix in fixes if any(edit.source.path not in project.sources for edit in fix.edits))
    return replace(finding, suggested=next(theirs, finding.suggested))
