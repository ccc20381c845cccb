"""A run showed a graph fault that no other rule recognises. It is told by file and line, and left alone."""

from collections.abc import Iterator

from codemods.analysis.project import Project, Routine
from codemods.findings import Confidence, Finding, Label
from codemods.observations import (
    GrowingGraph,
    HarmfulWrite,
    InertDerivative,
    Observation,
    SecondBackward,
    Stack,
    StaleWeights,
    label,
    listed,
)
from codemods.source import Place

CODE, NAME = "FG901", "other-graph-fault"


def scan(project: Project, routine: Routine) -> Iterator[Finding]:
    return iter(())  # only a run shows these


def diagnose(project: Project, seen: Observation) -> Finding:
    labels, reason = seen.needed, "the run did not show which tensor is at fault"
    culprit: Stack = ()
    if isinstance(seen, HarmfulWrite):
        culprit, reason = seen.written, _about_write(seen)
        labels = (*label(culprit, "written here"), *label(seen.saved, "saved here"), *seen.needed)
    elif isinstance(seen, GrowingGraph):
        labels = label(seen.failed, "kept alive from here")
        reason = "a total, list or buffer holds this value with its graph. Detach it where it is stored, and only there"
    elif isinstance(seen, InertDerivative):
        labels = label(seen.failed, "computed here, without a graph")
        reason = "pass `create_graph=True` if the term is meant to train, or leave it out of the loss"
    elif isinstance(seen, StaleWeights):
        culprit = seen.made
        labels = (*label(culprit, "computed here, before the weights changed"), *seen.needed)
        reason = (
            "torch raises nothing, but the gradient is wrong. Run that forward pass again after the update, or, if "
            "the value is state from the last batch, detach it. Then remove any `retain_graph=True` that hid this"
        )
    elif isinstance(seen, SecondBackward) and seen.carriers:
        carrier = seen.carriers[0]
        culprit = carrier.made
        labels = (*label(culprit, "computed here"), *carrier.freed, *seen.needed)
        behind = f", and the program trains {listed(carrier.trained)} through it" if carrier.trained else ""
        reason = (
            f"a value outlives the backward that freed its graph{behind}. Whether to compute it again, reset "
            "it or detach it depends on what it is for"
        )
    if culprit and culprit[0].path not in project.sources:
        reason = f"{culprit[0].path.name} is not among the files given to fixgraph, and {reason}"
    at = labels[0] if labels else Label(Place(next(iter(project.sources)), 1), "")
    return Finding(CODE, seen.error, Confidence.OBSERVED, at, labels[1:], declined=reason)


def _about_write(seen: HarmfulWrite) -> str:
    if not seen.to_weights:
        return f"the write is `{seen.operation}`; only augmented assignments in the given files are rewritten"
    if seen.in_backward:
        return (
            "the weights are updated between a forward pass and its backward. Run that forward after the "
            "update, or that backward before it; `retain_graph=True` mends neither"
        )
    return "the write goes to a leaf that needs a gradient. If it is an update, put it under `torch.no_grad()`"
