"""Weights are updated between a forward pass and its backward. The fix repeats the forward, or delays the update."""

from collections.abc import Iterator
from itertools import islice

from codemods.findings import Choice, Decline, Finding, Fix, StaticFinding, chain_fixes, listed, observed
from codemods.flow.flow_facts import Flow, StaticStep
from codemods.operators import recomputation, reorder
from codemods.scan.backward_reuses import computed_label, confidence_of_reuse, pass_labels
from codemods.source.project import Project
from verifier.record import Label, Role, SecondBackward, label

CODE, NAME, FAULT, REMEDY = "FG204", "update-before-backward", SecondBackward, "move the forward past the update"
MESSAGE = "weights are updated between a forward pass and its backward"
AGAIN = Choice("run the forward again after the first update: the second loss trains the updated weights")
DETACH = Choice("detach the shared part for one of the losses: only the other one trains it")
ADD = Choice("add the losses, and make one update: both train it from the same weights")


def diagnose(project: Project, seen: SecondBackward) -> Finding | None:
    is_one_forward = seen.of(Role.FORWARD) and seen.of(Role.FORWARD, Role.SHARED, Role.UNTRAINED) == [*seen.old_tensors]
    if not (is_one_forward and seen.outdated_from and seen.updates_before) or any(old.same_step for old in seen.forks):
        return None
    at = Label(project.own_place(seen.updates_before[0]), "updated here")
    labels = (*label(seen.outdated_from, "computed here, from the old weights"), *seen.needed)
    return observed(CODE, MESSAGE, at, labels, _fixes(project, seen))


def _fixes(project: Project, seen: SecondBackward) -> Iterator[Fix]:
    again = _again(project, seen)
    if seen.contested:
        reason = f"two optimizers hold {listed(list(seen.contested))}, and the first has updated it"
        raise Decline(reason, AGAIN.made_by(again), DETACH, ADD)
    if not seen.forks:  # two passes through one graph cannot change places
        yield from chain_fixes(
            reorder.update_later(project, seen), islice(again, 2), reorder.backward_first(project, seen)
        )
    yield from again


def _again(project: Project, seen: SecondBackward) -> Iterator[Fix]:
    """Recomputes only the outdated values that this loss trains, then all outdated ones, then all trained ones."""
    trained = [value for value in seen.values if value.trained]
    outdated = [value for value in trained if value.is_outdated]
    needed = [value for value in outdated if value.learns_from_second]
    for values in dict.fromkeys(map(tuple, (needed, outdated, trained))):
        yield from recomputation.before_its_use(project, seen, seen.of(Role.FORWARD), values)


def scan_flow(project: Project, flow: Flow) -> Iterator[StaticFinding]:
    for reuse in flow.reuses:
        if reuse.is_from_this_iteration and isinstance(reuse.earlier, StaticStep):
            confidence = confidence_of_reuse(project, flow, reuse)
            updated, needed = pass_labels(reuse)
            yield StaticFinding(Finding(CODE, MESSAGE, confidence, needed, (computed_label(flow, reuse), updated)))
