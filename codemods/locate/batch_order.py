"""What the training loop says about its batches where a run's tensors cannot. Each answer is a reason for the user."""

import ast
from collections.abc import Iterator, Sequence

from codemods.analysis.def_use import bound, dependencies
from codemods.locate.batch_boundaries import Turn, turns_of
from codemods.locate.reset_methods import restarting_statements
from codemods.locate.tensor_slots import slots_of
from codemods.source.nodes import last_name
from codemods.source.outline import Loop
from codemods.source.project import Project
from verifier.record import OldTensor, SecondBackward

RANDOM_MEMBERS = {"random.choice", "random.choices", "random.sample"}
RANDOM_INDEXES = {"random.randint", "random.randrange"}


def restarts_of_the_program(project: Project, seen: SecondBackward, state: Sequence[OldTensor]) -> Iterator[str]:
    """They may come after the window, and a reset in each batch would take their place."""
    for turn in (turn for turn in turns_of(project, seen, state) if turn.loops):
        (inner, *outer), slots = turn.loops, slots_of(project, turn, state)
        for start in (start for slot in slots for start in restarting_statements(project, turn.procedure, slot)):
            around, line = list(turn.source.ancestors(start)), turn.source.line_of(start)
            if inner in around and isinstance(around[0], ast.If):
                yield f"{line} restarts the state only when a sequence ends"
            if inner not in around and any(loop in around and _feeds(turn, loop) for loop in outer):
                yield f"{line} restarts the state for each sequence, whose parts the batches are"


def _feeds(turn: Turn, outer: Loop) -> bool:
    """Whether the batches are made from the outer loop's variable. An epoch's number has no part in them."""
    statements = dependencies(turn.source, turn.use, within=outer)
    counts = isinstance(outer, ast.For) and last_name(outer.iter) in ("range", "trange")
    subscripts = (n for s in statements for n in ast.walk(s) if isinstance(n, ast.Subscript))
    indexes = {n.id for subscript in subscripts for n in ast.walk(subscript.slice) if isinstance(n, ast.Name)}
    return outer in statements and (not counts or any(name.id in indexes for name in bound(outer)))


def random_picks(project: Project, seen: SecondBackward, state: Sequence[OldTensor]) -> Iterator[str]:
    """A run shows most ways to shuffle, but neither the methods of a generator nor a pick from a list."""
    for turn in turns_of(project, seen, state):
        for call in (node for node in turn.procedure.nodes if isinstance(node, ast.Call)):
            always_runs = not any(isinstance(outer, ast.If | ast.IfExp) for outer in turn.source.ancestors(call))
            if always_runs and (last_name(call) in ("permutation", "shuffle") or _picks_examples(turn, call)):
                yield f"{turn.source.line_of(call)} takes the examples in a random order"


def _picks_examples(turn: Turn, call: ast.Call) -> bool:
    """In the batch's own loop, and from the data: a window's length may be random too."""
    name, statement = turn.source.imported_name(call.func).removeprefix("numpy."), turn.source.statement_of(call)
    is_early = turn.source.parents[statement] in turn.loops[:1] and statement.lineno < turn.use.lineno
    from_a_variable = any(isinstance(given, ast.Name | ast.Attribute | ast.Call) for given in call.args[:1])
    sizes = any(last_name(node) in ("len", "shape", "size") for given in call.args for node in ast.walk(given))
    return is_early and ((name in RANDOM_MEMBERS and from_a_variable) or (name in RANDOM_INDEXES and sizes))
