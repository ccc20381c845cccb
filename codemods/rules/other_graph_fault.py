"""A run showed a graph fault that no other rule recognises. It is told by file and line, and left alone."""

from codemods.analysis.project import Project
from codemods.findings import Confidence, Finding, Label
from codemods.observations import (
    GrowingGraph,
    HarmfulWrite,
    InertDerivative,
    Observation,
    SecondBackward,
    Stack,
    label,
    listed,
)

CODE, NAME = "FG901", "other-graph-fault"


def diagnose(project: Project, seen: Observation) -> Finding:
    labels, reason = seen.needed, "the run did not show which tensor is at fault"
    culprit: Stack = ()
    if isinstance(seen, HarmfulWrite):
        culprit, reason = seen.written, f"the write is `{seen.operation}`"
        saved = label(seen.saves[0].stack, "saved here") if seen.saves else ()
        labels = (*label(culprit, "written here"), *saved, *seen.needed)
    elif isinstance(seen, GrowingGraph):
        labels = label(seen.failed, "kept alive from here")
        reason = "something holds this value with its graph. Detach it where it is stored, and only there"
    elif isinstance(seen, InertDerivative):
        culprit, labels = seen.failed, label(seen.failed, "computed here, without a graph")
        reason = "that call needs `create_graph=True` if the term is meant to train"
    elif isinstance(seen, SecondBackward) and seen.forks:
        carrier = seen.forks[0]
        culprit = carrier.made
        labels = (*label(culprit, "computed here"), *carrier.freed, *seen.needed)
        behind = f", and the program trains {listed(carrier.trained)} through it" if carrier.trained else ""
        reason = (
            f"a value outlives the backward that it was made for{behind}. Whether to compute it again, reset "
            "it or detach it depends on what it is for"
        )
    elif isinstance(seen, SecondBackward) and seen.outdated_from:
        culprit = seen.outdated_from
        labels = (*label(culprit, "computed here, before the weights changed"), *seen.needed)
        reason = "the gradient is of old weights. Run that forward pass after the update, or that backward before it"
    if culprit and culprit[0].path not in project.sources:
        reason = f"{culprit[0].path.name} is not among the files given to fixgraph, and {reason}"
    at = labels[0] if labels else Label(project.own_place(), "")
    return Finding(CODE, seen.error, Confidence.OBSERVED, at, labels[1:], declined=reason)
