"""A two-pass optimizer's second backward reuses the first forward. The forward is run again."""

from collections.abc import Iterator

from codemods.analysis.flow.records import Flow
from codemods.analysis.project import Project
from codemods.analysis.reuses import Kind, made, passes_of, reuses_of
from codemods.findings import (
    Choice,
    Confidence,
    Decline,
    Finding,
    Fix,
    Label,
    Suspicion,
    fixes_or_reason,
    whichever_work,
)
from codemods.observations import Observation, Role, SecondBackward, label, listed
from codemods.operators import recompute

CODE, NAME = "FG201", "stale-forward"
MESSAGE = "the second backward reuses a forward pass from before the weights moved"
DETACH = Choice("detach the old value: it becomes a fixed target, and only the new pass trains the weights")
RECOMPUTE = Choice("compute it again too: both passes train the weights, at their moved values")
LEAVE_OUT = Choice("leave it out, if it is left over from the first pass")


def scan(project: Project, flow: Flow) -> Iterator[Suspicion]:
    for reuse, confidence in reuses_of(project, flow, Kind.WEIGHTS_MOVED):
        freed, needed = passes_of(reuse)
        yield Suspicion(Finding(CODE, MESSAGE, confidence, needed, (made(flow, reuse), freed)))


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward) or not project.sites(seen.failed) or seen.of(Role.FIRST_LOSS, Role.IDLE):
        return None
    carriers = seen.of(Role.FORWARD)
    if not carriers or not all(carrier.same_step for carrier in carriers) or not seen.forks:
        return None

    def again() -> Iterator[Fix]:
        return recompute.before_its_use(project, seen, carriers, [value for value in seen.values if value.trained])

    def propose() -> list[Fix]:
        for carrier in (carrier for carrier in carriers if carrier.is_in_doubt):
            choices = DETACH, RECOMPUTE.made_by(again), LEAVE_OUT
            raise Decline(f"the second loss mixes an old and a new forward pass of {listed(carrier.trained)}", choices)
        return whichever_work(again)

    # The call that the training loop made says more than the innermost line of the network.
    old = seen.forks[0]
    computed = [place for place, freeing in zip(old.made[::-1], old.freed_by[::-1], strict=False) if place != freeing]
    labels = (*label(tuple(computed) or old.made, "computed here"), *old.freed)
    at = Label(project.own_place(seen.failed), seen.needed[0].text)
    return Finding(CODE, MESSAGE, Confidence.OBSERVED, at, labels, *fixes_or_reason(propose))
