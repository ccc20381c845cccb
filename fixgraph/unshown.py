"""What the runs did not show. A report that says "verified" says this too."""

from collections.abc import Iterator

from codemods.analysis.project import Project
from codemods.findings import Finding
from fixgraph.files import shown
from fixgraph.notebook_job import cells_still_to_train
from verifier.baseline import Baseline
from verifier.sandbox import Sandbox
from verifier.trace import Run
from verifier.words import counted


def about_runs(run: Run, project: Project, sandbox: Sandbox, until_failure: bool) -> Iterator[str]:
    trace = run.lead
    if run.timed_out:
        yield f"the time ran out after {counted(trace.steps, 'step')}; a longer --timeout runs more"
    elif trace.stopped and until_failure:
        yield f"steps after step {trace.steps} were not compared"
    elif trace.stopped:
        yield f"steps after step {trace.steps} were not run; --until-failure goes on until a fault shows"
    if cells := cells_still_to_train(sandbox.job, project, run):
        yield f"the run stopped before the training in {', '.join(f'cell {cell}' for cell in cells)}"
    yield from about_the_setting(run, project, sandbox)


def about_files_not_given(finding: Finding, project: Project) -> Iterator[str]:
    places = (label.place for label in (finding.at, *finding.labels))
    for path in dict.fromkeys(place.path for place in places if not place.package and place.path.suffix == ".py"):
        if not path.exists():
            yield f"{shown(path)} is written by the run, so fixgraph cannot edit it"
        elif path not in project.sources:
            yield f"the fault passes through {shown(path)}, which fixgraph edits only if it is given as a PATH too"


def about_the_setting(run: Run, project: Project, sandbox: Sandbox) -> Iterator[str]:
    if not any(name.startswith("cuda") for name in run.devices):
        if run.lead.gpu_present:
            yield "there is a GPU, but the program did not train on it"
        elif any(b"cuda" in code for code in project.sources.code.values()):
            yield "the code is written for a GPU too, but ran on none: its GPU branches and kernels were not run"
    if run.compiled:
        yield "with torch.compile, it was shown only that the program runs; the numbers come from eager runs"
    if sandbox.unprotected:
        yield sandbox.unprotected


def about_edit(baseline: Baseline) -> Iterator[str]:
    meeting, trace = baseline.horizon, baseline.located
    if baseline.plan.held_constant:
        yield "the values that several updates reuse were taken to be constants, as PPO's old values are"
    if meeting is None:
        return
    if meeting.hands_state_on:
        yield (
            "no check tells resetting the state from detaching it. Reset it if the batches are independent, "
            "and detach it if each continues the last"
        )
    elif meeting.leaked:
        yield f"the first loss was taken not to be meant for `{trace.name(meeting.leaked[0])}`"
    constants = [key for keys in meeting.backward.shared.values() for key in keys if trace.leaves[key].constant]
    if constants:
        yield f"`{trace.name(constants[0])}` was declared constant and unfrozen wholesale, so no check counts it"
