"""An in-place write changes a tensor that backward needs. The fix writes out of place, or copies the tensor."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from codemods.findings import Choice, Decline, Finding, Fix, StaticFinding, chain_fixes, observed
from codemods.flow.flow_facts import Flow, FlowFaultKind
from codemods.locate.in_place_writes import changes_the_weights, is_a_buffer, is_returned_or_stored, written_by
from codemods.operators import copy, out_of_place
from codemods.scan.flow_selection import confidence_in
from codemods.source.nodes import last_name
from codemods.source.procedures import Site
from codemods.source.project import Project
from codemods.source.torch_facts import OPERATORS
from verifier.record import HarmfulWrite, Label, where

CODE, NAME, FAULT, REMEDY = "FG301", "saved-tensor-overwritten", HarmfulWrite, "copy the tensor or go out of place"
OVERWRITES, GUARDED = "overwrites a tensor that backward still needs", "writes to a view that autograd guards"
NO_DERIVATIVE = "cannot be differentiated"
WRITE_FAULTS = {
    FlowFaultKind.SAVED_WRITE: (OVERWRITES, "saved here"),
    FlowFaultKind.VIEW_WRITE: (GUARDED, "view made here"),
    FlowFaultKind.OUT_ARGUMENT: (NO_DERIVATIVE, ""),
}
LOCAL = Choice("take the write out of place: the caller's tensor stays as it was passed")
FOR_THE_CALLER = Choice("copy the tensor where it is saved: the caller goes on with the overwritten values")


def diagnose(project: Project, seen: HarmfulWrite) -> Finding | None:
    own = next(iter(project.sites(seen.written[:1])), None)
    if changes_the_weights(own, seen) or not project.sites(seen.written + seen.layer):
        return None
    if project.sites(seen.written):
        at = own.label("overwritten here") if own else Label(seen.written[0], "overwritten here")
    else:  # a `Sequential` calls its layers with no line of the project's
        at = Label(project.own_place(seen.layer), "built here")
    effect = "writes to a leaf that needs a gradient" if seen.to_weights else OVERWRITES if seen.saves else GUARDED
    message = f"{_writer(own, seen.operation)} {NO_DERIVATIVE if 'out=' in seen.error else effect}"
    labels = (*seen.saved, *(seen.needed if seen.failed != seen.written else ()))
    return observed(CODE, message, at, labels, _fixes(project, seen, own))


def _fixes(project: Project, seen: HarmfulWrite, own: Site | None) -> Iterator[Fix]:
    alternatives = out_of_place.at_the_write(project, seen), copy.at_the_saves(project, seen)
    if own and seen.read_by_a_caller and not seen.layer and not is_returned_or_stored(own, seen):
        local = (replace(fix, rebinding=None) for fix in alternatives[0])  # the caller is meant not to see the write
        reason = f"the function writes to its argument on the way to another result, and {where(seen.read_by_a_caller)}"
        raise Decline(
            f"{reason} reads that tensor afterwards", LOCAL.made_by(local), FOR_THE_CALLER.made_by(alternatives[1])
        )
    yield from chain_fixes(*reversed(alternatives) if own and _should_stay(project, own, seen) else alternatives)


def _should_stay(project: Project, site: Site, seen: HarmfulWrite) -> bool:
    """Whether to prefer a copy. A buffer must stay one tensor, and a loop would copy a whole tensor each time."""
    tensor, call = written_by(site, seen)
    if seen.untracked:  # under `no_grad`, a new tensor would have no graph
        return True
    if isinstance(tensor, ast.Subscript) and isinstance(site.statement, ast.Assign):
        savers = [project.sites(save.stack) for save in seen.saves]
        is_near = all(saver.procedure == site.procedure for sites in savers for saver in sites[:1])
        return any(site in sites for sites in savers) or (is_near and bool(site.source.loops_around(tensor)))
    return call is not None and isinstance(tensor, ast.Attribute) and is_a_buffer(project, site.procedure, tensor)


def _writer(site: Site | None, operation: str) -> str:
    if site and isinstance(site.statement, ast.AugAssign):
        return f"`{OPERATORS.get(type(site.statement.op), ('@=',))[0]}`"
    if operation == "__setitem__":
        return "this assignment"
    return f"`{operation}`" if operation.endswith("_") else f"an in-place `{operation}`"


def scan_flow(project: Project, flow: Flow) -> Iterator[StaticFinding]:
    for fault in flow.faults:
        if fault.kind in WRITE_FAULTS and (confidence := confidence_in(project, flow, fault)):
            (effect, cause), (procedure, node) = WRITE_FAULTS[fault.kind], fault.location
            labels = (Label(fault.cause.place, cause),) if fault.cause else ()
            is_a_layer = isinstance(node, ast.Call) and last_name(node)[:1].isupper()
            at = Label(fault.location.place, "built here" if is_a_layer else "overwritten here")
            fixes = out_of_place.from_the_source(project, procedure, node) if isinstance(node, ast.AugAssign) else ()
            yield StaticFinding(Finding(CODE, f"{fault.name} {effect}", confidence, at, labels), fixes)
