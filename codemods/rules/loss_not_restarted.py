"""A sum or list of loss terms still holds those of the last backward. It starts again from nothing."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile

from codemods.analysis.definitions import Loop
from codemods.analysis.flow.records import Flow
from codemods.analysis.forwards import paths_in
from codemods.analysis.project import Project
from codemods.analysis.reach import loss_reached_from
from codemods.analysis.reuses import Kind, made, passes_of, reuses_of
from codemods.analysis.slots import Code, Slot, inserted, name_of, plain_text, slots_of
from codemods.analysis.turns import Turn, turns_of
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
from codemods.observations import Carrier, Observation, Role, SecondBackward
from codemods.operators.restart import once_more, restart_edits, restarting_statements, restarts

CODE, NAME = "FG203", "loss-not-restarted"
AVERAGES = {"average", "len", "mean", "median", "std"}
EMPTY_ALL = Choice("empty that list too: the average is of one update's values")
KEEP_BASELINE = Choice("empty only the others: the average is of all values so far, as a baseline's is")
RESTART = Choice("start the sum again for each update: what is reported after the loop becomes the last update's alone")
KEEP_REPORT = Choice("call backward on this step's loss, and add it to the total detached: the report stays as it is")


def scan(project: Project, flow: Flow) -> Iterator[Suspicion]:
    for reuse, confidence in reuses_of(project, flow, Kind.OLD_TERMS):
        message = "this loss still holds terms that an earlier backward has used"
        yield Suspicion(Finding(CODE, message, confidence, passes_of(reuse)[1], (made(flow, reuse),)))


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward) or not (carriers := seen.of(Role.TERMS, Role.FIRST_LOSS)):
        return None
    carrier = carriers[0]
    at = Label(project.own_place(carrier.made), "added here")
    message = f"{name_of(carriers)} still holds loss terms that an earlier backward has used"
    outcome = fixes_or_reason(lambda: whichever_work(lambda: _fixes(project, seen, carriers)))
    return Finding(CODE, message, Confidence.OBSERVED, at, seen.story(carrier), *outcome)


def _fixes(project: Project, seen: SecondBackward, carriers: list[Carrier]) -> Iterator[Fix]:
    for turn in turns_of(project, seen, carriers):
        slots = [part for slot in slots_of(project, turn.routine, turn.use, carriers) for part in _entries(slot)]
        lists = [slot for slot in slots if slot.route[-1].form == "list"]
        if carriers[0].role is Role.FIRST_LOSS:
            names = {plain_text(slot.route) for slot in slots}
            starts = (start for slot in slots[:1] for start in restarting_statements(project, turn, slot))
            for start in [start for start in starts if start.lineno < turn.use.lineno][-1:]:
                codes = [way.code or Code(way.text) for way in once_more(project, turn, start, names, names)]
                yield from [Fix(inserted(turn.routine, codes, turn.start, after=False))] if codes else ()
            continue
        for slot in slots if turn.loops and not turn.is_intermittent else ():
            if reported := _reported(turn, slot):
                raise Decline(reported, (RESTART.made_by(partial(_restarted, project, turn, slots)), KEEP_REPORT))
        beside = [near for slot in lists[:1] for near in _companions(project, slot, carriers[0]) if near not in slots]
        beside = [
            near for near in beside if f"{plain_text(near.route)}.clear()" not in turn.routine.text.replace("'", '"')
        ]
        slots += beside
        if averaged := [slot for slot in beside if _is_only_averaged(project, slot.name)]:
            others = [slot for slot in slots if slot not in averaged]
            choices = (
                EMPTY_ALL.made_by(partial(_restarted, project, turn, slots)),
                KEEP_BASELINE.made_by(partial(_restarted, project, turn, others)),
            )
            raise Decline(f"`{averaged[0].name}` grows beside it, and only its average enters the loss", choices)
        yield from _restarted(project, turn, slots)


def _entries(slot: Slot) -> list[Slot]:
    """A dict's other entries may have to last."""
    keys = dict.fromkeys(inside[1] for inside in slot.insides if inside[0].form == "dict" and inside[1].form == "list")
    named = [step for step in {step.key: step for step in keys}.values() if isinstance(step.key, str)]
    return [Slot((*slot.route, step), ((step,),)) for step in named] or [slot]


def _restarted(project: Project, turn: Turn, slots: list[Slot]) -> Iterator[Fix]:
    for ways in restarts(project, turn, slots, only_these=True):
        # Before the batch is better, since an evaluation may add terms in between. But a list may be filled earlier.
        is_filled_earlier = any(slot.route[-1].form == "list" for slot in slots) and turn.use not in turn.landmarks
        for after in (True,) if turn.is_intermittent or is_filled_earlier else (False, True):
            yield Fix(restart_edits(turn, ways, after))


def _reported(turn: Turn, slot: Slot) -> str:
    """A sum that gets one term for each update is there for the report, and so is one that is averaged."""
    name, loop, source = plain_text(slot.route), turn.loops[0], turn.source
    later = (
        node for statement in turn.routine.statements if statement.lineno > loop.lineno for node in paths_in(statement)
    )
    uses = [
        node for node in later if ast.unparse(node).replace("'", '"') == name and loop not in source.ancestors(node)
    ]
    for use in takewhile(lambda node: isinstance(getattr(node, "ctx", None), ast.Load), uses):
        is_averaged = any(isinstance(node, ast.Div) for node in ast.walk(source.statement_of(use)))
        if is_averaged or (turn.use in loop.body and slot.route[-1].form == "tensor"):
            return f"{source.where(use)} also reports `{name}` as a total over the steps"
    return ""


def _is_only_averaged(project: Project, name: str) -> bool:
    reads = ((s, n) for s in project.sources.mentioning(name) for n in s.parents if last_name(n) == name)
    loads = ((s, n) for s, n in reads if isinstance(n, ast.Name | ast.Attribute) and isinstance(n.ctx, ast.Load))
    outers = ([*source.ancestors(node)][:2] for source, node in loads)
    users = {last_name(outer[isinstance(outer[0], ast.Subscript)]) for outer in outers} - {"append"}
    return bool(users & AVERAGES) and users <= AVERAGES | {"sum"}


def _companions(project: Project, slot: Slot, carrier: Carrier) -> Iterator[Slot]:
    """Lists without a graph that grow in the same loop and feed the same loss, as rewards do."""
    made = project.sites(carrier.made)
    loops = [outer for site in made for outer in site.source.ancestors(site.statement) if isinstance(outer, Loop)][:1]
    inside = [site.routine for site in made if not any(loop in ast.walk(site.routine.node) for loop in loops)]
    for routine, call in project.calls_named("append"):
        holder = getattr(call.func, "value", call)
        in_step = routine in inside or any(loop in routine.source.ancestors(call) for loop in loops)
        in_step |= any(loop in c.source.ancestors(n) for c, n in project.calls_named(routine.name) for loop in loops)
        is_alike = isinstance(holder, ast.Name if len(slot.route) == 1 else ast.Attribute)
        name, scope = last_name(holder), None if "." in ast.unparse(holder) else routine
        key = getattr(getattr(holder, "slice", None), "value", name)
        is_alike = name == slot.name and key != name if slot.route[-1].how == "item" else is_alike
        if (
            in_step
            and is_alike
            and key != slot.route[-1].key
            and loss_reached_from(project, scope, name, as_graph=False)
        ):
            yield Slot((*slot.route[:-1], replace(slot.route[-1], key=key)), slot.insides)
