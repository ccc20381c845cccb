"""Whether batches continue each other, or are independent. Each answer is a reason for the user, or empty."""

import ast
from collections.abc import Sequence

from codemods.analysis.definitions import bound, names, reaching
from codemods.analysis.project import Project, Routine
from codemods.analysis.restarts import restarting_statements
from codemods.analysis.scripts import imported_files
from codemods.analysis.slots import Slot
from codemods.analysis.turns import Turn
from codemods.observations import Batches, Carrier
from codemods.source import last_name

# torch's own ways to shuffle show in the run.
SHUFFLES = {"permutation", "shuffle"}
RANDOM_PICKS = {"random.choice", "random.choices", "random.randint", "random.randrange", "random.sample"}


def follow_in_time(batches: Batches, carriers: Sequence[Carrier]) -> str:
    """Slices along the batch dimension follow each other too, but the state has a dimension of their size."""
    sizes = {size for carrier in carriers for size in carrier.shape}
    along_time = any(sizes and (shifted or size not in sizes) for size, _, shifted in batches.following)
    return "each batch is the next stretch of the same sequences" * along_time


def restart_with_each_sequence(project: Project, turn: Turn, slots: Sequence[Slot]) -> str:
    source, loops = turn.source, turn.loops
    for statement in (found for slot in slots for found in restarting_statements(project, turn, slot)) if loops else ():
        around = list(source.ancestors(statement))
        if loops[0] in around and isinstance(around[0], ast.If):
            return f"line {statement.lineno} restarts the state only when a sequence ends"
        if loops[0] not in around and any(outer in around and _feeds(turn, outer) for outer in loops[1:]):
            return f"line {statement.lineno} restarts the state for each sequence, whose parts the batches are"
    return ""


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


def are_shuffled(project: Project, batches: Batches, turns: Sequence[Turn]) -> str:
    if batches.shuffled:
        return "the batches are shuffled"
    sources = {source for turn in turns for source in (turn.source, *imported_files(project, turn.source))}
    for routine in (routine for routine in project.routines() if routine.source in sources):
        for call in (node for node in routine.nodes if isinstance(node, ast.Call)):
            if last_name(call) in SHUFFLES or _picks_examples(routine, call, turns):
                return f"{routine.source.path.name}:{call.lineno} puts the examples in a random order"
    return ""


def _picks_examples(routine: Routine, call: ast.Call, turns: Sequence[Turn]) -> bool:
    """An agent also picks its actions at random, so the call has to be about data."""
    name = routine.source.imported_name(call.func).removeprefix("numpy.")
    around = list(routine.source.ancestors(call))
    in_turn = any(turn.loops and around[1:3].count(turn.loops[0]) for turn in turns)
    return name in RANDOM_PICKS and in_turn and any(isinstance(n, ast.Name) for a in call.args[:1] for n in ast.walk(a))


def are_apart(batches: Batches) -> str:
    """Weaker than a shuffle: the same holds for some made-up streams."""
    if batches.drawn_apart:
        return "each batch is drawn on its own"
    return "each batch holds other examples" * bool(batches.following)
