"""Several losses go through one graph, and all are meant to train it. They are added up, or the graph is kept."""

from collections.abc import Iterator

from codemods import edits
from codemods.analysis.carried import from_the_last_batch, is_same_call, leftover_terms
from codemods.analysis.flow.records import Flow
from codemods.analysis.passes import backward_calls
from codemods.analysis.project import Project
from codemods.analysis.reuses import Kind, made, passes_of, reuses_of
from codemods.analysis.sequences import backward_at_each_time_step
from codemods.analysis.summing import after_the_loop, in_one_call
from codemods.findings import Choice, Confidence, Decline, Finding, Fix, Label, Suspicion, fixes_or_reason
from codemods.observations import Observation, SecondBackward, label, listed

CODE, NAME = "FG205", "losses-share-graph"
MESSAGE = "this backward frees a graph that another one still has to go through"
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
    if not isinstance(seen, SecondBackward) or seen.graphless or leftover_terms(project, seen):
        return None
    over_time = backward_at_each_time_step(project, seen)
    if not over_time and (not seen.sound or from_the_last_batch(seen)):
        return None
    shared = [c for c in seen.carriers if c.spent and any(leaf.learns_from_second for leaf in c.leaves)]
    sites = [site for c in shared for site in project.sites(c.freed_by) if backward_calls(site.statement)]
    if not sites:
        return None
    first, carrier = sites[0], shared[0]

    def propose() -> list[Fix]:
        kept = Fix((edits.set_argument(first.source, backward_calls(first.statement)[0], "retain_graph", "True"),))
        if not carrier.same_step and not carrier.fed_weights:
            reason = f"the first loss has an update of its own, and uses a value from {listed(carrier.trained)}"
            raise Decline(f"{reason} as a target or a weight", (ONE_TRAINS, BOTH_TRAIN.made_by(lambda: [kept])))
        if seen.adds_up and carrier.only_added and not carrier.first_used:
            reason = "the first loss is a term of the second too, so its gradient would count twice"
            raise Decline(reason, (ONCE, TWICE.made_by(lambda: [kept])))
        return [*(after_the_loop if is_same_call(seen, carrier) else in_one_call)(project, first), kept]

    at = Label(first.source.place(first.statement), "its graph is freed here")
    labels = (*label(carrier.made, "both losses use this"), *seen.needed)
    return Finding(CODE, MESSAGE, Confidence.OBSERVED, at, labels, *fixes_or_reason(propose))
