"""Several losses go through one graph, and all are meant to train it. They are added up, or the graph is kept."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from codemods import edits
from codemods.analysis import sequences
from codemods.analysis.flow.records import Flow
from codemods.analysis.passes import backward_calls
from codemods.analysis.project import Project
from codemods.analysis.reuses import Kind, made, passes_of, reuses_of
from codemods.findings import Choice, Confidence, Decline, Finding, Fix, Label, Suspicion, fixes_or_reason
from codemods.observations import Observation, Role, SecondBackward, label, listed
from codemods.operators.merge import after_the_loop, in_one_call

CODE, NAME = "FG205", "losses-share-graph"
MESSAGE = "this backward frees a graph that another one still has to go through"
UNUSED = "the gradients of that backward were cleared before any update, so it is gone"
ONCE = Choice("remove the first backward: the loss counts once, as a term of the second")
TWICE = Choice("pass `retain_graph=True` to it: the loss counts twice")
ONE_TRAINS = Choice(
    "detach the shared value in the first loss: that loss trains only the network that is updated after it"
)
BOTH_TRAIN = Choice("pass `retain_graph=True` to the first backward: both losses train the shared part")


def scan(project: Project, flow: Flow) -> Iterator[Suspicion]:
    for reuse, confidence in reuses_of(project, flow, Kind.SHARED):
        freed, needed = passes_of(reuse)
        yield Suspicion(Finding(CODE, MESSAGE, confidence, freed, (made(flow, reuse), needed)))


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward) or seen.graphless or seen.of(Role.TERMS, Role.FIRST_LOSS):
        return None
    is_one_update = seen.sound and not seen.of(
        Role.STATE, Role.RECORD, Role.MEAN, Role.STATISTIC, Role.LEAF, Role.REPLAYED
    )
    if not (is_one_update or sequences.backward_at_each_time_step(project, seen)):
        return None
    shared = [c for c in seen.forks if c.spent and any(leaf.learns_from_second for leaf in c.leaves)]
    sites = [site for c in shared for site in project.sites(c.freed_by) if backward_calls(site.statement)]
    if not sites:
        return None
    first, carrier = sites[0], shared[0]

    def propose() -> list[Fix]:
        kept = Fix((edits.set_argument(first.source, backward_calls(first.statement)[0], "retain_graph", "True"),))
        dropped = Fix((edits.remove(first.source, first.statement),))
        if seen.first_is_unused and isinstance(first.statement, ast.Expr):
            return [replace(dropped, notes=(UNUSED,))]
        if not carrier.same_step and not carrier.fed_weights:
            reason = f"the first loss has an update of its own, and uses a value from {listed(carrier.trained)}"
            raise Decline(f"{reason} as a target or a weight", (ONE_TRAINS, BOTH_TRAIN.made_by(lambda: [kept])))
        if seen.counts_twice:
            reason = "the first loss is a term of the second too, so its gradient would count twice"
            raise Decline(reason, (ONCE.made_by(lambda: [dropped]), TWICE.made_by(lambda: [kept])))
        return [*(after_the_loop if carrier.same_call else in_one_call)(project, first), kept]

    at = Label(first.source.place(first.statement), "its graph is freed here")
    labels = (*label(carrier.made, "both losses use this"), *seen.needed)
    return Finding(CODE, MESSAGE, Confidence.OBSERVED, at, labels, *fixes_or_reason(propose))
