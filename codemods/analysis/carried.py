"""What kind of value a run found carrying an old graph. Each kind has a rule of its own."""

import ast
import math
from collections.abc import Sequence

from codemods.analysis.project import Project
from codemods.analysis.slots import slot_in
from codemods.findings import Label
from codemods.nodes import last_name
from codemods.observations import Carrier, SecondBackward, label


def handed(seen: SecondBackward) -> tuple[Carrier, ...]:
    return seen.handed or seen.carriers


def story(seen: SecondBackward, carrier: Carrier) -> tuple[Label, ...]:
    return (*carrier.freed, *label(carrier.used[0] if carrier.used else (), "used again here"), *seen.needed)


def name_of(carriers: Sequence[Carrier]) -> str:
    """The longest way to a tensor goes through what keeps it, and not just through a local variable."""
    slots = [slot_in(holder.route) for holder in reversed(carriers[0].holders)]
    longest = max(slots, key=lambda slot: (len(slot.route), len(slot.insides[0])), default=None)
    return f"`{longest.name}`" if longest else "a value"


def is_same_call(seen: SecondBackward, carrier: Carrier) -> bool:
    """The loop has come round. A trainer reaches one backward by several ways."""
    ours, theirs = ([p for p in stack if not p.package] or stack[:1] for stack in (seen.failed, carrier.freed_by))
    return ours == theirs


def from_the_last_batch(seen: SecondBackward) -> list[Carrier]:
    """The values that each batch computes anew, and leaves to the next."""
    found = (c for c in handed(seen) if c.remade and (is_same_call(seen, c) or not c.same_step))
    return [] if seen.old_answers else list(found)


def is_state(carrier: Carrier) -> bool:
    """Unlike a statistic or a bank, it belongs to the examples of one batch."""
    return carrier.recurrent and not carrier.pooled


def leftover_terms(project: Project, seen: SecondBackward) -> list[Carrier]:
    """The sums and lists of loss terms that were not emptied after their backward."""
    return [carrier for carrier in handed(seen) if carrier.only_added and _only_grows(project, carrier)]


def _only_grows(project: Project, carrier: Carrier) -> bool:
    lists = {holder.names[-1] for holder in carrier.holders if [step.form for step in holder.route[-2:-1]] == ["list"]}
    sums = {holder.names[-1] for holder in carrier.holders}
    if math.prod(carrier.shape) == 1 and any(
        _adds_to(site.statement, sums) for stack in carrier.used for site in project.sites(stack[:1])
    ):
        return True
    nodes = [node for routine in project.routines() for node in routine.nodes]
    methods = {node.attr for node in nodes if isinstance(node, ast.Attribute) and last_name(node.value) in lists}
    indexed = any(isinstance(node, ast.Subscript) and last_name(node.value) in lists for node in nodes)
    return carrier.remade and "append" in methods and "pop" not in methods and not (indexed and carrier.recurrent)


def _adds_to(statement: ast.stmt, names: set[str]) -> bool:
    match statement:
        case ast.AugAssign(target=target, op=ast.Add() | ast.Sub()):
            return last_name(target) in names
        case ast.Assign(targets=[target], value=ast.BinOp(op=ast.Add() | ast.Sub()) as total):
            return last_name(target) in names and ast.unparse(target) in map(ast.unparse, terms(total))
    return False


def terms(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return [*terms(node.left), *terms(node.right)]
    return [node]


def is_a_snapshot(carrier: Carrier) -> bool:
    """A copy of weights that the loss holds against the weights themselves, as FedProx and EWC do."""
    return carrier.copies_weights and all(leaf.used_afresh for leaf in carrier.leaves)
