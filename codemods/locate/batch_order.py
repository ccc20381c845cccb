"""What the training loop's source shows about the order of its batches. Each answer is a reason for the user."""

import ast
from collections.abc import Iterator, Sequence

from codemods.analysis.def_use import bound, dependencies
from codemods.locate.batch_boundaries import BatchSpan, batch_spans
from codemods.locate.reset_methods import restarting_statements
from codemods.locate.tensor_slots import slots_of
from codemods.source.nodes import last_name
from codemods.source.outline import Loop
from codemods.source.project import Project
from verifier.record import OldTensor, SecondBackward

RANDOM_MEMBERS = {"random.choice", "random.choices", "random.sample"}
RANDOM_INDEXES = {"random.randint", "random.randrange"}


def existing_restarts(project: Project, seen: SecondBackward, state: Sequence[OldTensor]) -> Iterator[str]:
    """Where the program already restarts the state, perhaps in steps that did not run. A new reset would hide these."""
    for span in (span for span in batch_spans(project, seen, state) if span.loops):
        (inner, *outer), slots = span.loops, slots_of(project, span, state)
        for start in (start for slot in slots for start in restarting_statements(project, span.procedure, slot)):
            around, line = list(span.source.ancestors(start)), span.source.line_of(start)
            if inner in around and isinstance(around[0], ast.If):
                yield f"{line} restarts the state only when a sequence ends"
            if inner not in around and any(loop in around and _feeds(span, loop) for loop in outer):
                yield f"{line} restarts the state for each sequence, whose parts the batches are"


def _feeds(span: BatchSpan, outer: Loop) -> bool:
    """Whether the batches are made from the outer loop's variable. They are not made from an epoch's number."""
    statements = dependencies(span.source, span.use, within=outer)
    counts = isinstance(outer, ast.For) and last_name(outer.iter) in ("range", "trange")
    subscripts = (n for s in statements for n in ast.walk(s) if isinstance(n, ast.Subscript))
    indexes = {n.id for subscript in subscripts for n in ast.walk(subscript.slice) if isinstance(n, ast.Name)}
    return outer in statements and (not counts or any(name.id in indexes for name in bound(outer)))


def random_picks(project: Project, seen: SecondBackward, state: Sequence[OldTensor]) -> Iterator[str]:
    """Where examples are picked at random. A run misses a generator's methods and a pick from a list."""
    for span in batch_spans(project, seen, state):
        for call in (node for node in span.procedure.nodes if isinstance(node, ast.Call)):
            always_runs = not any(isinstance(outer, ast.If | ast.IfExp) for outer in span.source.ancestors(call))
            if always_runs and (last_name(call) in ("permutation", "shuffle") or _picks_examples(span, call)):
                yield f"{span.source.line_of(call)} takes the examples in a random order"


def _picks_examples(span: BatchSpan, call: ast.Call) -> bool:
    """Whether the call picks from the data, in the batch's own loop. A window's length may also be random."""
    name, statement = span.source.imported_name(call.func).removeprefix("numpy."), span.source.statement_of(call)
    is_early = span.source.parents[statement] in span.loops[:1] and statement.lineno < span.use.lineno
    from_a_variable = any(isinstance(given, ast.Name | ast.Attribute | ast.Call) for given in call.args[:1])
    sizes = any(last_name(node) in ("len", "shape", "size") for given in call.args for node in ast.walk(given))
    return is_early and ((name in RANDOM_MEMBERS and from_a_variable) or (name in RANDOM_INDEXES and sizes))
