"""Detach a slot between two batches, which leaves the graph within a batch whole."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from codemods.findings import Edit, Fix, chain_fixes
from codemods.locate.batch_boundaries import batch_spans
from codemods.locate.reset_methods import calls_for
from codemods.locate.tensor_slots import CodeSnippet, inserted, reassigned, slot_in, slots_of
from codemods.locate.tensor_uses import accesses
from codemods.operators.detach import DETACH, at_first_reads
from codemods.rewriting import edits
from codemods.source.nodes import is_store, last_name
from codemods.source.outline import Loop
from codemods.source.procedures import Site
from codemods.source.project import Project
from verifier.record import OldTensor, Role, RouteStep, SecondBackward


def between_batches(project: Project, seen: SecondBackward, old_tensors: Sequence[OldTensor]) -> Iterator[Fix]:
    """Best first: at the author's own attempt to detach, then after the batch, then where the next batch reads it."""
    yield Fix(tuple(discarded_detaches(project, old_tensors).values()))
    yield from beside_other_detaches(project, old_tensors)
    spans, plain, looping = batch_spans(project, seen, old_tensors), list[Fix](), list[Fix]()
    for span in spans:
        slots = slots_of(project, span, old_tensors)
        end = span.end({str(slot.route[0].key) for slot in slots})
        calls = [[*calls_for("detach", project, span.procedure, slot), None] for slot in slots]
        for chosen in zip_longest(*calls):
            codes = [call or reassigned(span.procedure, slot, DETACH) for call, slot in zip(chosen, slots, strict=True)]
            if end:
                (looping if any(c.headers for c in codes) else plain).append(inserted(span.procedure, codes, end, True))
    # One line in a layer serves all its instances, unless it is called for each time step.
    is_a_reset = all(old_tensor.is_overwritten for old_tensor in old_tensors)
    repeats = any(isinstance(node, Loop | ast.comprehension) for span in spans[:1] for node in ast.walk(span.start))
    at_the_use = at_first_reads(project, {old: old.used for old in old_tensors}) if is_a_reset or not repeats else ()
    is_the_layers_job = is_a_reset or not any(old_tensor.role is Role.STATE for old_tensor in old_tensors)
    yield from chain_fixes(at_the_use, plain, looping) if is_the_layers_job else chain_fixes(plain, at_the_use, looping)
    for span in spans[:1]:  # the function may return before the slot gets its new value
        codes = [reassigned(span.procedure, slot, DETACH) for slot in slots_of(project, span, old_tensors)]
        guarded = [replace(c, headers=(*c.headers, f"if {c.text.split(' = ')[0]} is not None")) for c in codes]
        yield inserted(span.procedure, guarded, span.start, after=False)


def discarded_detaches(project: Project, old_tensors: Sequence[OldTensor]) -> dict[Site, Edit]:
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
    """Where the program detaches another attribute of the same object between batches, detaches this one too."""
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
                    codes = [CodeSnippet(f"{method.source.text(owner)}.{name}.detach_()") for name in own]
                case ast.Assign([ast.Attribute(owner, other)]) if {"detach", other} <= reads and reads.isdisjoint(own):
                    start = RouteStep("variable", method.source.text(owner), "object")
                    codes = [reassigned(method, replace(s, route=(start, s.route[-1])), DETACH) for s in own.values()]
                case _:
                    continue
            yield inserted(method, codes, statement, after=True)
