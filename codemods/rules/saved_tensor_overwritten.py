"""An in-place write hits a tensor that backward needs. It goes out of place, or one side gets a copy."""

import ast
from collections.abc import Iterator, Sequence
from functools import partial

from codemods import edits
from codemods.analysis.aliases import OtherReaders
from codemods.analysis.definitions import Loop
from codemods.analysis.flow import flow_of
from codemods.analysis.flow.records import Flow, Harm, Write
from codemods.analysis.project import Project
from codemods.analysis.routines import Site
from codemods.analysis.suspects import confidence_in
from codemods.analysis.torch_facts import OPERATORS, SAVE_OUTPUT
from codemods.analysis.updates import is_an_update, writes_the_weight_itself
from codemods.findings import Confidence, Decline, Finding, Fix, Label, Suspicion, fixes_or_reason, whichever_work
from codemods.nodes import last_name
from codemods.observations import HarmfulWrite, Observation, label
from codemods.operators.copy import own_copies
from codemods.operators.out_of_place import augmented, by_call, copied_first, flag_dropped, is_a_variable, written_by

CODE, NAME = "FG301", "saved-tensor-overwritten"
OVERWRITES, GUARDED = "overwrites a tensor that backward still needs", "writes to a view that autograd guards"
NO_DERIVATIVE = "cannot be differentiated"
HARMS = {Harm.SAVED: (OVERWRITES, "saved here"), Harm.VIEW: (GUARDED, "view made here"), Harm.OUT: (NO_DERIVATIVE, "")}


def scan(project: Project, flow: Flow) -> Iterator[Suspicion]:
    for hazard in flow.hazards:
        if hazard.harm in HARMS and (confidence := confidence_in(project, flow, hazard)):
            (harm, cause), (routine, node) = HARMS[hazard.harm], hazard.spot
            labels = (Label(hazard.cause.place, cause),) if hazard.cause else ()
            is_a_layer = isinstance(node, ast.Call) and last_name(node)[:1].isupper()
            at = Label(hazard.spot.place, "built here" if is_a_layer else "overwritten here")
            finding = Finding(CODE, f"{hazard.name} {harm}", confidence, at, labels)
            if isinstance(node, ast.AugAssign):
                yield Suspicion(finding, partial(_augmented, OtherReaders(project), [Site(routine, node)], node))
            else:
                yield Suspicion(finding)


def _writer(site: Site | None, operation: str) -> str:
    if site and isinstance(site.statement, ast.AugAssign):
        return f"`{OPERATORS.get(type(site.statement.op), ('@=',))[0]}`"
    if operation == "__setitem__":
        return "this assignment"
    return f"`{operation}`" if operation.endswith("_") else f"an in-place `{operation}`"


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, HarmfulWrite):
        return None
    if not (sites := project.sites(seen.written)):
        return _in_a_container(project, seen)
    own = sites[0] if project.sites(seen.written[:1]) else None
    if seen.to_weights and (is_an_update(project, seen) or (own and writes_the_weight_itself(own, seen))):
        return None
    proposals = [partial(_at_the_write if own else _from_outside, project, sites, seen)]
    # A buffer stays the same tensor, and a loop would copy the whole of it in each turn.
    proposals.insert(not (own and _should_stay(project, own, seen)), partial(own_copies, project, seen.saves, sites))
    saved = label(seen.saves[0].stack, "saved here") if seen.saves else ()
    labels = (*saved, *(seen.needed if seen.failed != seen.written else ()))
    at = Label(own.source.place(own.statement) if own else seen.written[0], "overwritten here")
    harm = "writes to a leaf that needs a gradient" if seen.to_weights else OVERWRITES if seen.saves else GUARDED
    harm = NO_DERIVATIVE if "out=" in seen.error else harm
    outcome = fixes_or_reason(partial(whichever_work, *proposals))
    return Finding(CODE, f"{_writer(own, seen.operation)} {harm}", Confidence.OBSERVED, at, labels, *outcome)


def _in_a_container(project: Project, seen: HarmfulWrite) -> Finding | None:
    """A `Sequential` calls its layers with no line of the project's."""
    if seen.to_weights or not (changes := flag_dropped(project, seen)):
        return None
    at, message = Label(seen.layer[0], "built here"), f"{_writer(None, seen.operation)} {OVERWRITES}"
    return Finding(CODE, message, Confidence.OBSERVED, at, seen.needed, (Fix(tuple(changes)),))


def _should_stay(project: Project, site: Site, seen: HarmfulWrite) -> bool:
    tensor, call = written_by(site, seen)
    if isinstance(tensor, ast.Subscript):
        in_loop = any(isinstance(outer, Loop) for outer in site.source.ancestors(site.statement))
        savers = [saver for save in seen.saves for saver in project.sites(save.stack[:1])]
        is_saved_here = any(site in project.sites(save.stack) for save in seen.saves)
        is_near = all(saver.routine == site.routine for saver in savers)
        return isinstance(site.statement, ast.Assign) and ((in_loop and is_near) or is_saved_here)
    stores = (node for node in site.routine.nodes if isinstance(getattr(node, "ctx", None), ast.Store))
    return call is not None and isinstance(tensor, ast.Attribute) and tensor.attr not in map(last_name, stores)


def _at_the_write(project: Project, sites: Sequence[Site], seen: HarmfulWrite) -> list[Fix]:
    site, readers = sites[0], OtherReaders(project, seen.coverage)
    (tensor, call), place = written_by(site, seen), site.source.where(site.statement)
    if seen.untracked:
        raise Decline(f"{place} writes under `no_grad`, where going out of place would cut the graph")
    if tensor is None:
        raise Decline(f"fixgraph cannot tell which tensor `{seen.operation}` writes to at {place}")

    def on_a_copy() -> list[Fix]:
        whole = _whole(tensor)
        readers.require_none(sites, whole, seen.to_weights)
        return copied_first(site.source, site.statement, whole)

    if call is not None:
        return whichever_work(partial(by_call, project, sites, seen, call, tensor), on_a_copy)
    if not isinstance(site.statement, ast.AugAssign):
        return on_a_copy()
    fixes = _augmented(readers, sites, site.statement, seen.to_weights)
    return fixes if _whole(tensor) is not tensor else fixes + on_a_copy()


def _whole(tensor: ast.expr) -> ast.expr:
    return tensor.value if isinstance(tensor, ast.Subscript) and not is_a_variable(tensor) else tensor


def _from_outside(project: Project, sites: Sequence[Site], seen: HarmfulWrite) -> Iterator[Fix]:
    """The write is in code that cannot be edited, which is given a copy."""
    site, place = sites[0], project.own_place(seen.written)
    for call in (node for node in site.source.expression_at(place) if isinstance(node, ast.Call)):
        for tensor in (argument for argument in call.args[:2] if isinstance(argument, ast.Name)):
            OtherReaders(project).require_none_after(site.source, site.statement, tensor)
            yield Fix((edits.clone(site.source, tensor),))


def _augmented(
    readers: OtherReaders, sites: Sequence[Site], statement: ast.AugAssign, to_a_leaf: bool = False
) -> list[Fix]:
    site, target = sites[0], statement.target
    readers.require_none(sites, _whole(target), to_a_leaf)
    writes = flow_of(readers.project, site.routine).writes.get(statement, [])
    return augmented(site.source, statement, safe=bool(writes) and all(_is_safe(write, statement) for write in writes))


def _is_safe(write: Write, statement: ast.AugAssign) -> bool:
    """Only a plain number is sure to keep the dtype, and only a tensor made a line above has no other readers."""
    block, position = write.spot.routine.source.position_in_block(statement)
    match block[max(0, position - 1) : position], statement.target:
        case [ast.Assign(targets=[ast.Name(id=made)], value=ast.Call() as call)], ast.Name(id=name) if made == name:
            is_new = last_name(call) in SAVE_OUTPUT and write.target.is_own and write.aliases == ()
            return is_new and write.target.is_tensor and write.operand.is_number
    return False
