"""Detach a slot between two batches, which leaves the graph within a batch whole."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from codemods.findings import Edit, Fix, in_turn
from codemods.locate.batch_boundaries import turns_of
from codemods.locate.reset_methods import calls_that
from codemods.locate.tensor_slots import Code, inserted, reassigned, slot_in, slots_of
from codemods.locate.tensor_uses import accesses
from codemods.operators.detach import DETACH, where_taken_up
from codemods.rewriting import edits
from codemods.source.nodes import is_store, last_name
from codemods.source.outline import Loop
from codemods.source.procedures import Site
from codemods.source.project import Project
from verifier.record import OldTensor, Role, RouteStep, SecondBackward


def between_batches(project: Project, seen: SecondBackward, old_tensors: Sequence[OldTensor]) -> Iterator[Fix]:
    """The best first: at the author's own attempt, then after the batch, then where the next batch takes it up."""
    yield Fix(tuple(futile_detaches(project, old_tensors).values()))
    yield from beside_other_detaches(project, old_tensors)
    turns, plain, looping = turns_of(project, seen, old_tensors), list[Fix](), list[Fix]()
    for turn in turns:
        slots = slots_of(project, turn, old_tensors)
        end = turn.end({str(slot.route[0].key) for slot in slots})
        calls = [[*calls_that("detach", project, turn.procedure, slot), None] for slot in slots]
        for chosen in zip_longest(*calls):
            codes = [call or reassigned(turn.procedure, slot, DETACH) for call, slot in zip(chosen, slots, strict=True)]
            if end:
                (looping if any(c.headers for c in codes) else plain).append(inserted(turn.procedure, codes, end, True))
    # One line in a layer serves all its instances, unless it is called for each time step.
    is_a_reset = all(old_tensor.is_overwritten for old_tensor in old_tensors)
    repeats = any(isinstance(node, Loop | ast.comprehension) for turn in turns[:1] for node in ast.walk(turn.start))
    at_the_use = where_taken_up(project, {c: c.used for c in old_tensors}) if is_a_reset or not repeats else ()
    is_the_layers_job = is_a_reset or not any(old_tensor.role is Role.STATE for old_tensor in old_tensors)
    yield from in_turn(at_the_use, plain, looping) if is_the_layers_job else in_turn(plain, at_the_use, looping)
    for turn in turns[:1]:  # the function may return before the slot gets its new value
        codes = [reassigned(turn.procedure, slot, DETACH) for slot in slots_of(project, turn, old_tensors)]
        guarded = [replace(c, headers=(*c.headers, f"if {c.text.split(' = ')[0]} is not None")) for c in codes]
        yield inserted(turn.procedure, guarded, turn.start, after=False)


def futile_detaches(project: Project, old_tensors: Sequence[OldTensor]) -> dict[Site, Edit]:
    """The statements that were seen to detach the value and drop the result, each with the edit that keeps it."""
    found = {}
    for site in accesses(project, tuple(old_tensors), "read"):
        match site.statement:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=tensor, attr="detach")) as call) as statement:
                members = (loop.target for loop in site.source.loops_around(statement) if isinstance(loop, ast.For))
                if isinstance(tensor, ast.Subscript) or ast.unparse(tensor) in map(ast.unparse, members):
                    found[site] = edits.rename_method(site.source, call, "detach_")
                else:
                    found[site] = edits.assign(site.source, statement, site.source.text(tensor))
    return found


def beside_other_detaches(project: Project, old_tensors: Sequence[OldTensor]) -> Iterator[Fix]:
    """Where the program detaches another attribute of the same object between the batches, this one joins it."""
    slots = (slot_in(holder.route) for old_tensor in old_tensors for holder in old_tensor.holders)
    own = {slot.name: slot for slot in slots if slot.route[-1].how == "attribute"}
    classes = dict.fromkeys(filter(None, (project.class_named(slot.route[-2].classes) for slot in own.values())))
    forward = {site.procedure for old_tensor in old_tensors for site in project.sites(old_tensor.made)}
    for method in (method for cls in classes for method in project.methods(cls) if method not in forward):
        for statement in (s for s in method.statements if not hasattr(s, "body") and project.runs(method.source, s)):
            parts = statement, *(helper.node for helper in project.helpers(method, statement) if not helper.owner)
            reads = {last_name(node) for part in parts for node in ast.walk(part) if not is_store(node)}
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(ast.Attribute(owner), "detach_"))) if reads.isdisjoint(own):
                    codes = [Code(f"{method.source.text(owner)}.{name}.detach_()") for name in own]
                case ast.Assign([ast.Attribute(owner, other)]) if {"detach", other} <= reads and reads.isdisjoint(own):
                    start = RouteStep("variable", method.source.text(owner), "object")
                    codes = [reassigned(method, replace(s, route=(start, s.route[-1])), DETACH) for s in own.values()]
                case _:
                    continue
            yield inserted(method, codes, statement, after=True)
