"""A two-pass optimizer's second backward reuses the first forward pass. The fix runs the forward pass again."""

from collections.abc import Iterator

from codemods.findings import Choice, Confidence, Decline, Finding, Fix, StaticFinding, listed, observed
from codemods.flow.flow_facts import Flow, StaticReuse
from codemods.operators import recomputation
from codemods.scan.backward_reuses import computed_label, is_input_of_a_new_forward, moves_weights_between, pass_labels
from codemods.source.project import Project
from verifier.record import Label, OldTensor, Role, SecondBackward, label

CODE, NAME, FAULT, REMEDY = "FG201", "stale-forward", SecondBackward, "run the forward again"
MESSAGE = "the second backward reuses a forward pass from before the weights moved"
DETACH = Choice("detach the old value: it becomes a fixed target, and only the new pass trains the weights")
RECOMPUTE = Choice("compute it again too: both passes train the weights, at their moved values")
LEAVE_OUT = Choice("leave it out, if it is left over from the first pass")


def diagnose(project: Project, seen: SecondBackward) -> Finding | None:
    old_tensors = [] if seen.of(Role.FIRST_LOSS, Role.IDLE) else seen.of(Role.FORWARD)
    if not (old_tensors and seen.forks and all(old.same_step for old in old_tensors) and project.sites(seen.failed)):
        return None
    # The call that the training loop made says more than the innermost line of the network.
    old = seen.forks[0]
    computed = [place for place, freeing in zip(old.made[::-1], old.freed_at[::-1], strict=False) if place != freeing]
    labels = (*label(tuple(computed) or old.made, "computed here"), *old.freed)
    at = Label(project.own_place(seen.failed), seen.needed[0].text)
    return observed(CODE, MESSAGE, at, labels, _fixes(project, seen, old_tensors))


def _fixes(project: Project, seen: SecondBackward, old_tensors: list[OldTensor]) -> Iterator[Fix]:
    again = recomputation.before_its_use(project, seen, old_tensors, [value for value in seen.values if value.trained])
    for old_tensor in (old_tensor for old_tensor in old_tensors if old_tensor.is_in_doubt):
        reason = f"the second loss mixes an old and a new forward pass of {listed(old_tensor.trained)}"
        raise Decline(reason, DETACH, RECOMPUTE.made_by(again), LEAVE_OUT)
    yield from again


def scan_flow(project: Project, flow: Flow) -> Iterator[StaticFinding]:
    for reuse in flow.reuses:
        if _is_stale(project, flow, reuse):
            freed, needed = pass_labels(reuse)
            yield StaticFinding(Finding(CODE, MESSAGE, Confidence.LIKELY, needed, (computed_label(flow, reuse), freed)))


def _is_stale(project: Project, flow: Flow, reuse: StaticReuse) -> bool:
    is_two_pass = reuse.is_freed_in_this_iteration and moves_weights_between(project, flow, reuse)
    return is_two_pass and not is_input_of_a_new_forward(flow, reuse)
