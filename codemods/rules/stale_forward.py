"""A two-pass optimizer's second backward reuses the first forward. The forward is run again."""

from collections.abc import Iterator

from codemods.analysis.carried import from_the_last_batch, leftover_terms
from codemods.analysis.optimizers import is_optimized
from codemods.analysis.passes import shared_forwards
from codemods.analysis.project import Project, Routine
from codemods.analysis.repeating import forward_again
from codemods.findings import Choice, Confidence, Decline, Finding, Fix, Label, fixes_or_reason
from codemods.observations import Observation, SecondBackward, label, listed

CODE, NAME = "FG201", "stale-forward"
MESSAGE = "the second backward reuses a forward pass from before the weights moved"
DETACH = Choice("detach the old value: it becomes a fixed target, and only the new pass trains the weights")
RECOMPUTE = Choice("compute it again too: both passes train the weights, at their moved values")
LEAVE_OUT = Choice("leave it out, if it is left over from the first pass")


def scan(project: Project, routine: Routine) -> Iterator[Finding]:
    source = routine.source
    for shared in shared_forwards(project, routine):
        if not shared.repeated or is_optimized(project, shared.forward.func):
            labels = (
                Label(source.place(shared.forward), "computed here"),
                Label(source.place(shared.first), "its graph is freed here"),
            )
            at = Label(source.place(shared.second), "needed here")
            reason = "only a run shows which parts of the forward pass are stale"
            yield Finding(CODE, MESSAGE, Confidence.LIKELY, at, labels, declined=reason)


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
