"""Whether batches continue each other, or are independent. Each answer is a reason for the user, or empty."""

import ast
from collections.abc import Sequence

from codemods.analysis.definitions import bound, names, reaching
from codemods.analysis.libraries import METHODS
from codemods.analysis.project import Project
from codemods.analysis.slots import Slot, slots_of
from codemods.analysis.turns import Turn, turns_of
from codemods.nodes import last_name
from codemods.observations import Batches, Carrier, Role, SecondBackward
from codemods.operators.restart import restarting_statements

# The run shows most ways to shuffle, but not the methods of a generator.
SHUFFLES = {"permutation", "shuffle"}
RANDOM_MEMBERS = {"random.choice", "random.choices", "random.sample"}
RANDOM_INDEXES = {"random.randint", "random.randrange"}


def restart_with_each_sequence(project: Project, turn: Turn, slots: Sequence[Slot]) -> str:
    source, loops = turn.source, turn.loops
    for statement in (found for slot in slots for found in restarting_statements(project, turn, slot)) if loops else ():
        around = list(source.ancestors(statement))
        if loops[0] in around and isinstance(around[0], ast.If):
            return f"{turn.source.line_of(statement)} restarts the state only when a sequence ends"
        if loops[0] not in around and any(outer in around and _feeds(turn, outer) for outer in loops[1:]):
            return f"{turn.source.line_of(statement)} restarts the state for each sequence, whose parts the batches are"
    return ""


def backward_at_each_time_step(project: Project, seen: SecondBackward) -> Turn | None:
    """The loop runs over the single steps of one sequence, which starts before it and has its update after it."""
    state = [carrier for carrier in seen.of(Role.STATE) if carrier.same_step]
    for turn in turns_of(project, seen, state)[:1] if state and not seen.batches.are_slices else ():
        if not turn.loops or turn.is_intermittent or _updates(turn.loops[0]):
            continue
        block = turn.source.block_of(turn.loops[0])
        before, after = block[: block.index(turn.loops[0])], block[block.index(turn.loops[0]) + 1 :]
        slots = slots_of(project, turn.routine, turn.use, state)
        starts = (start for slot in slots for start in restarting_statements(project, turn, slot))
        if any(start in before for start in starts) and any(map(_updates, after)):
            return turn
    return None


def _updates(statement: ast.stmt) -> bool:
    """With an optimizer's `step`, whose result nothing takes, or by hand from the gradients."""
    nodes = list(ast.walk(statement))
    steps = (node.value for node in nodes if isinstance(node, ast.Expr))
    return any(last_name(step) == "step" for step in steps) or any(getattr(n, "attr", "") == "grad" for n in nodes)


def _feeds(turn: Turn, outer: ast.For | ast.While) -> bool:
    """Whether the batches are made from the outer loop's variable. An epoch's number has no part in them."""
    statements: list[ast.stmt] = [turn.use]
    for statement in statements:
        for name in names(statement):
            found = reaching(turn.source, statement, name.id)
            statements += [
                new for new in found if new not in statements and outer in (new, *turn.source.ancestors(new))
            ]
    counts = isinstance(outer, ast.For) and last_name(outer.iter) in ("range", "trange") and outer in statements
    subscripts = (n for s in statements for n in ast.walk(s) if isinstance(n, ast.Subscript))
    indexes = {n.id for subscript in subscripts for n in ast.walk(subscript.slice) if isinstance(n, ast.Name)}
    return outer in statements and (not counts or any(name.id in indexes for name in bound(outer)))


def is_a_statistic(batches: Batches, state: Sequence[Carrier]) -> bool:
    """Such as a table of prototypes, which lasts whatever the order of the data. A batch has rows, and it has none."""
    return len(batches.shape) > 1 and not any(_is_per_example(batches, carrier) for carrier in state)


def _is_per_example(batches: Batches, carrier: Carrier) -> bool:
    is_neuron = any(name.split(".")[0] in METHODS for h in carrier.holders for s in h.route for name in s.classes)
    has_rows = not set(carrier.shape[:-1][:2]).isdisjoint(batches.shape[:2])
    return is_neuron or has_rows or (len(carrier.shape) == 1 and carrier.feeds_weights)


def are_shuffled(batches: Batches, turns: Sequence[Turn]) -> str:
    if batches.shuffled:
        return "the batches are shuffled"
    for turn in turns:
        for call in (node for node in turn.routine.nodes if isinstance(node, ast.Call)):
            always_runs = not any(isinstance(outer, ast.If | ast.IfExp) for outer in turn.source.ancestors(call))
            if always_runs and (last_name(call) in SHUFFLES or _picks_examples(turn, call)):
                return f"{turn.source.line_of(call)} takes the examples in a random order"
    return ""


def _picks_examples(turn: Turn, call: ast.Call) -> bool:
    """In the batch's own loop, and from the data: a window's length may be random too."""
    name = turn.source.imported_name(call.func).removeprefix("numpy.")
    statement = turn.source.statement_of(call)
    is_early = turn.source.parents[statement] in turn.loops[:1] and statement.lineno < turn.use.lineno
    from_a_variable = any(isinstance(given, ast.Name | ast.Attribute | ast.Call) for given in call.args[:1])
    sizes = any(last_name(node) in ("len", "shape", "size") for given in call.args for node in ast.walk(given))
    return is_early and ((name in RANDOM_MEMBERS and from_a_variable) or (name in RANDOM_INDEXES and sizes))


def are_apart(batches: Batches) -> str:
    # With no batch dimension, fresh draws are as well the next moments of one stream.
    if batches.drawn_apart and len(batches.shape) > 1:
        return "each batch is drawn on its own"
    return "each batch holds other examples" * batches.hold_other_rows
