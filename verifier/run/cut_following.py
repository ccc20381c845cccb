"""Where a run has a sign of a cut in the graph, a second run follows the values, and adds what it finds."""

import math

from verifier.plan import Plan
from verifier.probe.schema import cuts
from verifier.probe.schema.events import Backward, FaultKind
from verifier.trace import Run
from verifier.trace.lost_gradients import never_trained

FOLLOWED = (cuts.CutsBeforeLoss, cuts.InferenceTensor, cuts.ParametersUsed, cuts.ReachedPastTheFault)
SIGNS = (cuts.CutSuspected, cuts.Unreached)  # a run that fails has not come to them


def count_uncaught_errors(run: Run, output: str) -> None:
    """Makes an error about a cut the run's fault, if the program has ended with it."""
    for trace in run.traces if run.crash else ():
        last = next((event for event in reversed(trace.log) if isinstance(event, cuts.Raised | Backward)), None)
        if isinstance(last, cuts.Raised) and last.fault.message in output and not trace.failure:
            trace.log.append(last.fault)
            del trace.failure  # it is cached
            run.crash = ""


def plan_to_follow(plan: Plan, run: Run) -> Plan | None:
    """Its numbers are not used, since the twins of Python's numbers and of arrays could change them."""
    failure, steps = run.lead.failure, plan.steps if math.isfinite(plan.steps) else plan.unrecorded[-1][0] - 1
    if failure:
        has_a_sign = failure.is_about_a_cut and failure.kind is not FaultKind.UNTRAINED and failure.step <= steps
    else:
        has_a_sign = not run.crash and any(t.of(cuts.CutSuspected) or never_trained(t) for t in run.traces)
    if not has_a_sign or plan.tolerated or plan.lockstep or plan.other_clock or plan.seeding or plan.mode.own_kernels:
        return None
    return Plan(
        steps,
        mode=plan.mode,
        files=plan.files,
        meanings=plan.meanings,
        unrecorded=plan.unrecorded,
        timeout_factor=plan.timeout_factor,
        watches_closely=bool(failure and failure.kind is FaultKind.INFERENCE),
        tolerated=frozenset([failure.kind if failure else FaultKind.CUT_TERM]),
        is_compared=False,
        follows_cuts=True,
    )


def add_what_was_followed(run: Run, followed: Run) -> None:
    for trace in run.traces:
        kinds = (*FOLLOWED, *SIGNS) if trace.failure else FOLLOWED
        trace.log += [event for event in followed.same_process(trace).log if isinstance(event, kinds)]
        trace.log += [cuts.FollowingCrashed()] * bool(followed.crash)
