"""Detach a slot between two batches, which leaves the graph within a batch whole."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from codemods import edits
from codemods.analysis.accesses import accesses
from codemods.analysis.project import Project
from codemods.analysis.resets import calls_that
from codemods.analysis.routines import Site
from codemods.analysis.slots import Code, inserted, reassigned, slot_in, slots_of
from codemods.analysis.turns import turns_of
from codemods.findings import Edit, Fix, in_turn
from codemods.nodes import is_store, last_name
from codemods.operators.detach import DETACH, where_taken_up
from codemods.outline import Loop
from verifier.record import Carrier, Role, SecondBackward, Step


def between_batches(project: Project, seen: SecondBackward, carriers: Sequence[Carrier]) -> Iterator[Fix]:
    """The best first: at the author's own attempt, then after the batch, then where the next batch takes it up."""
    yield Fix(tuple(futile_detaches(project, carriers).values()))
    yield from beside_other_detaches(project, carriers)
    turns, plain, looping = turns_of(project, seen, carriers), list[Fix](), list[Fix]()
    for turn in turns:
        slots = slots_of(project, turn, carriers)
        end = turn.end({str(slot.route[0].key) for slot in slots})
        calls = [[*calls_that("detach", project, turn.routine, slot), None] for slot in slots]
        for chosen in zip_longest(*calls):
            codes = [call or reassigned(turn.routine, slot, DETACH) for call, slot in zip(chosen, slots, strict=True)]
            if end:
                (looping if any(c.headers for c in codes) else plain).append(inserted(turn.routine, codes, end, True))
    # One line in a layer serves all its instances, unless it is called for each time step.
    is_a_reset = all(carrier.is_overwritten for carrier in carriers)
    repeats = any(isinstance(node, Loop | ast.comprehension) for turn in turns[:1] for node in ast.walk(turn.start))
    at_the_use = where_taken_up(project, {c: c.used for c in carriers}) if is_a_reset or not repeats else ()
    is_the_layers_job = is_a_reset or not any(carrier.role is Role.STATE for carrier in carriers)
    yield from in_turn(at_the_use, plain, looping) if is_the_layers_job else in_turn(plain, at_the_use, looping)
    for turn in turns[:1]:  # the function may return before the slot gets its new value
        codes = [reassigned(turn.routine, slot, DETACH) for slot in slots_of(project, turn, carriers)]
        guarded = [replace(c, headers=(*c.headers, f"if {c.text.split(' = ')[0]} is not None")) for c in codes]
        yield inserted(turn.routine, guarded, turn.start, after=False)


def futile_detaches(project: Project, carriers: Sequence[Carrier]) -> dict[Site, Edit]:
    """The statements that were seen to detach the value and drop the result, each with the edit that keeps it."""
    found = {}
    for site in accesses(project, tuple(carriers), "read"):
        match site.statement:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=tensor, attr="detach")) as call) as statement:
                members = (loop.target for loop in site.source.loops_around(statement) if isinstance(loop, ast.For))
                if isinstance(tensor, ast.Subscript) or ast.unparse(tensor) in map(ast.unparse, members):
                    found[site] = edits.rename_method(site.source, call, "detach_")
                else:
                    found[site] = edits.assign(site.source, statement, site.source.text(tensor))
    return found


def beside_other_detaches(project: Project, carriers: Sequence[Carrier]) -> Iterator[Fix]:
    """Where the program detaches another attribute of the same object between the batches, this one joins it."""
    slots = (slot_in(holder.route) for carrier in carriers for holder in carrier.holders)
    own = {slot.name: slot for slot in slots if slot.route[-1].how == "attribute"}
    classes = dict.fromkeys(filter(None, (project.class_named(slot.route[-2].classes) for slot in own.values())))
    forward = {site.routine for carrier in carriers for site in project.sites(carrier.made)}
    for method in (method for cls in classes for method in project.methods(cls) if method not in forward):
        for statement in (s for s in method.statements if not hasattr(s, "body") and project.runs(method.source, s)):
            parts = statement, *(helper.node for helper in project.helpers(method, statement) if not helper.owner)
            reads = {last_name(node) for part in parts for node in ast.walk(part) if not is_store(node)}
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(ast.Attribute(owner), "detach_"))) if reads.isdisjoint(own):
                    codes = [Code(f"{method.source.text(owner)}.{name}.detach_()") for name in own]
                case ast.Assign([ast.Attribute(owner, other)]) if {"detach", other} <= reads and reads.isdisjoint(own):
                    start = Step("variable", method.source.text(owner), "object")
                    codes = [reassigned(method, replace(s, route=(start, s.route[-1])), DETACH) for s in own.values()]
                case _:
                    continue
            yield inserted(method, codes, statement, after=True)
