"""A sum or list of losses still holds the terms of the last backward. The fix empties it for each update."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from codemods.findings import Choice, Confidence, Decline, Finding, Fix, StaticFinding, observed
from codemods.flow.flow_facts import Flow
from codemods.locate.batch_boundaries import BatchSpan, batch_spans
from codemods.locate.reset_methods import restarting_statements
from codemods.locate.tensor_slots import TensorSlot, slot_name_of, slots_of
from codemods.operators import restart
from codemods.scan.backward_reuses import computed_label, includes_an_earlier_loss, pass_labels
from codemods.source.nodes import is_store, last_name, paths_in
from codemods.source.project import Project
from codemods.vetoes.loss_reach import loss_reached_from, name_in, uses_of
from verifier.record import Label, OldTensor, Role, SecondBackward

CODE, NAME, FAULT, REMEDY = "FG203", "loss-not-restarted", SecondBackward, "start the sum or list again"
MESSAGE = "{} still holds loss terms that an earlier backward has used"
AVERAGES = {"average", "len", "mean", "median", "std"}
EMPTY_ALL = Choice("empty that list too: the average is of one update's values")
KEEP_BASELINE = Choice("empty only the others: the average is of all values so far, as a baseline's is")
RESTART = Choice("start the sum again for each update: what is reported after the loop becomes the last update's alone")
KEEP_REPORT = Choice("call backward on this step's loss, and add it to the total detached: the report stays as it is")


def diagnose(project: Project, seen: SecondBackward) -> Finding | None:
    if not (old_tensors := seen.of(Role.TERMS, Role.FIRST_LOSS)):
        return None
    at, message = Label(project.own_place(old_tensors[0].made), "added here"), MESSAGE.format(slot_name_of(old_tensors))
    return observed(CODE, message, at, seen.story(old_tensors[0]), _fixes(project, seen, old_tensors))


def _fixes(project: Project, seen: SecondBackward, old_tensors: list[OldTensor]) -> Iterator[Fix]:
    for span in batch_spans(project, seen, old_tensors):
        slots = [part for slot in slots_of(project, span, old_tensors) for part in slot.lists or [slot]]
        if old_tensors[0].role is Role.FIRST_LOSS:
            yield from restart.for_the_second_pass(project, span, slots)
            continue
        for reported in filter(None, (_reported(span, slot) for slot in slots)):
            raise Decline(reported, RESTART.made_by(restart.of_terms(project, span, slots)), KEEP_REPORT)
        beside = _beside(project, span, slots)
        fixes = restart.of_terms(project, span, slots + beside)
        if averaged := [slot for slot in beside if _is_only_averaged(project, span, slot)]:
            others = restart.of_terms(project, span, slots + [slot for slot in beside if slot not in averaged])
            reason = f"`{averaged[0].name}` grows beside it, and only its average enters the loss"
            raise Decline(reason, EMPTY_ALL.made_by(fixes), KEEP_BASELINE.made_by(others))
        yield from fixes


def _beside(project: Project, span: BatchSpan, slots: list[TensorSlot]) -> list[TensorSlot]:
    """The lists that grew together with the slots and feed a loss, as rewards do, unless they are already remade."""
    routes = ((*slot.route[:-1], replace(slot.route[-1], key=key)) for slot in slots for key in slot.route[-1].beside)
    feeding = (route for route in routes if loss_reached_from(project, name_in(span.procedure, route), as_graph=False))
    found = {slot.path: slot for slot in (TensorSlot(route, (route[-1:],)) for route in feeding)}
    starts = ((path, start) for path in found for start in restarting_statements(project, span.procedure, found[path]))
    known = {slot.path for slot in slots} | {path for path, start in starts if project.runs(span.source, start) > 1}
    return [slot for path, slot in found.items() if path not in known]


def _is_only_averaged(project: Project, span: BatchSpan, slot: TensorSlot) -> bool:
    uses = uses_of(project, *name_in(span.procedure, slot.route))
    outers = ([*procedure.source.ancestors(use)][:2] for procedure, use in uses)
    users = {last_name(outer[isinstance(outer[0], ast.Subscript)]) for outer in outers} - {"append"}
    return bool(users & AVERAGES) and users <= AVERAGES | {"sum"}


def _reported(span: BatchSpan, slot: TensorSlot) -> str:
    """Why the sum seems to be kept for a report: it is read after the loop, as an average or a total of updates."""
    for loop in () if span.is_intermittent else span.loops[:1]:
        later = (
            s for s in span.procedure.statements if s.lineno > loop.lineno and loop not in span.source.ancestors(s)
        )
        uses = (node for statement in later for node in paths_in(statement) if ast.unparse(node) == slot.path)
        for use in takewhile(lambda node: not is_store(node), uses):
            is_averaged = any(isinstance(node, ast.Div) for node in ast.walk(span.source.statement_of(use)))
            if is_averaged or (span.use in loop.body and slot.route[-1].form == "tensor"):
                return f"it grows, and {span.source.where(use)} also reports `{slot.path}` as a total over the steps"
    return ""


def scan_flow(project: Project, flow: Flow) -> Iterator[StaticFinding]:
    for reuse in flow.reuses:
        if reuse.is_from_an_earlier_iteration and includes_an_earlier_loss(flow, reuse):
            message = "this loss still holds terms that an earlier backward has used"
            yield StaticFinding(
                Finding(CODE, message, Confidence.LIKELY, pass_labels(reuse)[1], (computed_label(flow, reuse),))
            )
