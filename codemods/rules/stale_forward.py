"""A two-pass optimizer's second backward reuses the first forward. The forward is run again."""

from collections.abc import Iterator

from codemods.analysis.carried import from_the_last_batch, leftover_terms
from codemods.analysis.flow.records import Flow
from codemods.analysis.project import Project
from codemods.analysis.repeating import forward_again
from codemods.analysis.reuses import Kind, made, passes_of, reuses_of
from codemods.findings import Choice, Confidence, Decline, Finding, Fix, Label, Suspicion, fixes_or_reason
from codemods.observations import Observation, SecondBackward, label, listed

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
    if not isinstance(seen, SecondBackward) or not project.sites(seen.failed):
        return None
    moved = [carrier for carrier in seen.carriers if any(leaf.moved for leaf in carrier.leaves)]
    if not moved or not all(carrier.same_step for carrier in moved):
        return None
    if leftover_terms(project, seen) or from_the_last_batch(seen) or seen.old_answers:
        return None

    def again() -> list[Fix]:
        return [forward_again(project, seen, seen.stale)]

    def propose() -> list[Fix]:
        if both := [leaf.name for carrier in moved for leaf in carrier.leaves if leaf.moved and leaf.used_afresh]:
            choices = DETACH, RECOMPUTE.made_by(again), LEAVE_OUT
            raise Decline(f"the second loss mixes an old and a new forward pass of {listed(both)}", choices)
        return again()

    # The call that the training loop made says more than the innermost line of the network.
    made = moved[0].made
    computed = [place for place, freeing in zip(made[::-1], moved[0].freed_by[::-1], strict=False) if place != freeing]
    labels = (*label(tuple(computed) or made, "computed here"), *moved[0].freed)
    at = Label(project.own_place(seen.failed), seen.needed[0].text)
    return Finding(CODE, MESSAGE, Confidence.OBSERVED, at, labels, *fixes_or_reason(propose))
