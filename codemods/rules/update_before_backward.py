"""Weights are updated between a forward pass and its backward. The forward goes after, or the update does."""

import ast
from collections.abc import Iterator

from codemods import edits
from codemods.analysis.carried import from_the_last_batch, is_same_call, leftover_terms
from codemods.analysis.flow.records import Flow
from codemods.analysis.passes import backward_calls
from codemods.analysis.project import Project
from codemods.analysis.repeating import forward_again
from codemods.analysis.reuses import Kind, made, passes_of, reuses_of
from codemods.analysis.slices import blocks_around
from codemods.analysis.summing import touches_gradients
from codemods.analysis.turns import outermost_first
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
from codemods.nodes import last_name
from codemods.observations import Observation, SecondBackward, label, listed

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
    if from_the_last_batch(seen) or leftover_terms(project, seen) or seen.old_answers:
        return None
    if any(is_same_call(seen, carrier) or carrier.same_step for carrier in seen.carriers):
        return None

    def again() -> list[Fix]:
        return [forward_again(project, seen, seen.outdated)]

    def propose() -> list[Fix]:
        if seen.contested:
            reason = f"two optimizers hold {listed(list(seen.contested))}, and the first has updated it"
            raise Decline(reason, (AGAIN.made_by(again), *OTHER_CHOICES))
        return whichever_work(lambda: _update_later(project, seen), again)

    update = seen.updates_before[0]
    at = Label(project.own_place(update), "updated here")
    labels = (*label(seen.outdated_from, "computed here, from the old weights"), *seen.needed)
    return Finding(CODE, MESSAGE, Confidence.OBSERVED, at, labels, *fixes_or_reason(propose))


def _update_later(project: Project, seen: SecondBackward) -> Iterator[Fix]:
    """Only where there is one loss. Another's gradient would get into the update."""
    failed = outermost_first(project, seen.failed)
    pairs = (zip(outermost_first(project, stack), failed, strict=False) for stack in seen.updates_before)
    parted = [next(((ours, theirs) for ours, theirs in both if ours != theirs), None) for both in pairs]
    if seen.carriers or not all(pair and pair[0].routine == pair[1].routine for pair in parted):
        return
    moves = []
    for update, backward in filter(None, parted):
        source, later = update.source, [site.statement for stack in seen.updates_after for site in project.sites(stack)]
        root = next(iter(blocks_around(source, update.statement, but_not=backward.statement)), update.statement)
        block = source.block_of(root)
        ends = [s for s in block if s is not root and any(n is backward.statement or n in later for n in ast.walk(s))]
        if not ends or sum(len(backward_calls(s)) for s in block) > 1 or root.lineno > backward.statement.lineno:
            return
        # Clipping and masking come before the update too.
        rest = (s for s in block[block.index(ends[-1]) :] if last_name(getattr(s, "value", s)) != "zero_grad")
        ends += [statement for statement in rest if touches_gradients(project, update.routine, statement)]
        moves.append(edits.move(source, root, ends[-1], after=True))
    yield Fix(tuple(moves))
