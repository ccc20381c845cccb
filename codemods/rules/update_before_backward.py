"""Weights are updated between a forward pass and its backward. The forward goes after, or the update does."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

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
from codemods.operators import recompute, reorder

CODE, NAME = "FG204", "update-before-backward"
MESSAGE = "weights are updated between a forward pass and its backward"
AGAIN = Choice("run the forward again after the first update: the second loss trains the updated weights")
OTHER_CHOICES = (
    Choice("detach the shared part for one of the losses: only the other one trains it"),
    Choice("add the losses, and make one update: both train it from the same weights"),
)


def scan(project: Project, flow: Flow) -> Iterator[Suspicion]:
    for reuse, confidence in reuses_of(project, flow, Kind.STEP_TOO_EARLY):
        updated, needed = passes_of(reuse)
        yield Suspicion(Finding(CODE, MESSAGE, confidence, needed, (made(flow, reuse), updated)))


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward) or not (seen.outdated_from and seen.updates_before):
        return None
    carriers = seen.of(Role.FORWARD)
    if not carriers or len(seen.of(Role.FORWARD, Role.SHARED, Role.UNTRAINED)) < len(seen.carriers):
        return None
    if any(fork.same_step for fork in seen.forks):
        return None

    def again() -> Iterator[Fix]:
        """Only what the update has spoilt and this loss is to train, if that is enough."""
        trained = [value for value in seen.values if value.trained]
        outdated = [value for value in trained if value.is_outdated]
        needed = [value for value in outdated if any(leaf.learns_from_second for leaf in value.leaves)]
        for values in dict.fromkeys(map(tuple, (needed, outdated, trained))):
            yield from recompute.before_its_use(project, seen, carriers, values)

    def propose() -> list[Fix]:
        if seen.contested:
            reason = f"two optimizers hold {listed(list(seen.contested))}, and the first has updated it"
            raise Decline(reason, (AGAIN.made_by(again), *OTHER_CHOICES))
        later, first = (partial(move, project, seen) for move in (reorder.update_later, reorder.backward_first))
        if seen.forks:  # two passes through one graph cannot change places
            return whichever_work(again)
        return whichever_work(later, lambda: islice(again(), 2), first, again)

    at = Label(project.own_place(seen.updates_before[0]), "updated here")
    labels = (*label(seen.outdated_from, "computed here, from the old weights"), *seen.needed)
    return Finding(CODE, MESSAGE, Confidence.OBSERVED, at, labels, *fixes_or_reason(propose))
