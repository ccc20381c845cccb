"""A run showed a graph fault that no other rule recognises. It is reported with its lines, and not edited."""

from codemods.findings import Confidence, Finding, listed
from codemods.source.project import Project
from verifier.record import GrowingGraph, HarmfulWrite, Label, Observation, SecondBackward, label

CODE, NAME, FAULT = "FG901", "other-graph-fault", Observation


def diagnose(project: Project, seen: Observation) -> Finding:
    labels, reason = seen.needed, "fails, and the run did not show which tensor is at fault"
    if isinstance(seen, HarmfulWrite):
        labels, reason = (*label(seen.written, "written here"), *seen.saved, *labels), f"writes with `{seen.operation}`"
    elif isinstance(seen, GrowingGraph):
        labels = label(seen.failed, "kept alive from here")
        reason = "computes a value that something holds with its graph. Detach it where it is stored, and only there"
    elif isinstance(seen, SecondBackward) and seen.forks:
        old_tensor = seen.forks[0]
        labels = (*label(old_tensor.made, "computed here"), *old_tensor.freed, *labels)
        behind = f", and the program trains {listed(old_tensor.trained)} through it" if old_tensor.trained else ""
        reason = f"computes a value that outlives the backward that it was made for{behind}. "
        reason += "Whether to compute it again, reset it or detach it depends on what it is for"
    elif isinstance(seen, SecondBackward) and seen.outdated_from:
        labels = (*label(seen.outdated_from, "computed here, before the weights changed"), *labels)
        reason = "uses weights that change before its backward. Run it after the update, or that backward before it"
    elif isinstance(seen, SecondBackward) and seen.updates_before:
        labels = (*label(seen.updates_before[0], "written here"), *labels)
        reason = "changes weights between a forward pass and its backward. Move it below that backward"
    at = labels[0] if labels else Label(project.own_place(), "")
    outside = "" if at.place.path in project.sources else ", which is not among the files given to fixgraph,"
    reason = f"{project.where(at.place)}{outside} {reason}"
    return Finding(CODE, seen.error, Confidence.OBSERVED, at, labels[1:], declined=reason)
