"""Interprets a function's statements, through its branches and loops. `flow_of` is the entry point."""

import ast
import contextlib
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, cast

from codemods.flow.abstract_values import OPAQUE, PLAIN, AbstractValue, CodeLocation, join_graphs, join_values
from codemods.flow.call_dispatch import set_requires_grad
from codemods.flow.containers import member_of
from codemods.flow.evaluation import bind, evaluate, merge_branches
from codemods.flow.flow_facts import Flow, StaticBackward, StaticWrite
from codemods.flow.flow_state import FlowState, ProgramSlice
from codemods.flow.graph_nodes import (
    GUESS,
    LIKELY_GRAD,
    POSSIBLE_GRAD,
    ArgumentOrigin,
    GraphNode,
    ValueOrigin,
    upstream,
)
from codemods.flow.overwrites import aliases_of
from codemods.flow.stored_graphs import (
    constructor_graphs,
    leaking_totals,
    read_variable,
    record_sum,
    recurrent_attributes,
)
from codemods.flow.tensor_ops import apply_arithmetic, apply_in_place
from codemods.flow.training_events import record_backward
from codemods.source import torch_facts as facts
from codemods.source.file_set import Dependencies
from codemods.source.nodes import dotted, is_constant, last_name
from codemods.source.procedures import Procedure, attribute_of_self
from codemods.source.project import Project
from codemods.torch_usage.backward_calls import calls_backward, is_evaluating_loop, training_side, turns_gradients_off

MOST_NESTED_CALLS = 3
# A loop's body runs twice, to show what one iteration leaves for the next. Loops nested deeper than this run once.
REPEATED_LOOP_DEPTH = 3
PLAIN_TYPES = ("bool", "float", "int", "str")
WORD = re.compile(r"\w+")


def flow_of(project: Project, procedure: Procedure, depth: int = 0) -> Flow:
    """Analyses the function, or returns the cached result. `depth` counts the calls that led here."""
    known_at, flow = project.memo.get(key := (Flow, procedure), (MOST_NESTED_CALLS + 1, None))
    if flow and (known_at <= depth or not flow.hit_depth_limit):
        return cast(Flow, flow)
    if depth > MOST_NESTED_CALLS:
        return Flow(procedure, hit_depth_limit=True)
    project.memo[key] = depth, (flow := Flow(procedure))  # what a recursive call sees
    with contextlib.suppress(RecursionError):  # an expression of many hundred terms: nothing is known
        flow = _from_another_scan(project, procedure, depth) or _analyse(project, procedure, depth)
        project.memo[key] = depth, flow
    return flow


class _SharedFlow(NamedTuple):
    """A flow with all that it depends on. Each file is scanned in a new `Project`, and many call the same functions."""

    flow: Flow
    callees: list[tuple[Procedure, Flow]]  # in the order in which they were asked for
    dependencies: Dependencies


def _analyse(project: Project, procedure: Procedure, depth: int) -> Flow:
    sources, path, callees = project.sources, procedure.source.path, list[tuple[Procedure, Flow]]()

    def flow_of_callee(callee: Procedure) -> Flow:
        callees.append((callee, flow := flow_of(project, callee, depth + 1)))
        return flow

    state = FlowState(project, procedure, flow_of_callee)
    flow, needed = sources.recording(lambda: _conclude(_run(state)))
    if sources.is_parsed(path):
        sources.while_parsed.setdefault(path, {})[procedure, depth] = _SharedFlow(flow, callees, needed)
    return flow


def _from_another_scan(project: Project, procedure: Procedure, depth: int) -> Flow | None:
    """Reuses a flow only if each callee gives what it gave then, so that no result depends on the order of files."""
    shared: _SharedFlow | None = project.sources.while_parsed.get(procedure.source.path, {}).get((procedure, depth))
    if shared is None:
        return None
    for callee, then in shared.callees:
        now = flow_of(project, callee, depth + 1)
        if now is not then and (now.is_known or then.is_known or now.hit_depth_limit != then.hit_depth_limit):
            return None
    project.sources.dependencies.include(shared.dependencies)
    return shared.flow


def may_have_faulty_write(project: Project, procedure: Procedure, names: set[str], last_line: int) -> bool:
    """A quick test that interprets only the statements which mention these variables. Most writes pass it."""
    state = FlowState(project, procedure, partial(flow_of, project, depth=MOST_NESTED_CALLS - 1))
    state.slice = ProgramSlice(set(names), last_line)
    with contextlib.suppress(RecursionError):
        _run(state)
    return bool(state.flow.faults or any(write.is_to_a_tensor for _, write in state.flow.external_writes))


def _run(state: FlowState) -> FlowState:
    procedure, node = state.procedure, state.procedure.node
    arguments = [] if isinstance(node, ast.Module) else [*node.args.args, *node.args.kwonlyargs]
    annotations = {argument.arg: last_name(argument.annotation or argument) for argument in arguments}
    for position, name in enumerate(procedure.parameters):
        origin, annotation = ArgumentOrigin(name), annotations.get(name)
        graph = GraphNode(
            (), LIKELY_GRAD if procedure.name == "forward" and not position else POSSIBLE_GRAD, origin=origin
        )
        state.assign(name, PLAIN if annotation in PLAIN_TYPES else AbstractValue((origin,), graph))
    # A custom autograd function's `forward` and `backward` run with gradients off.
    is_custom = state.owner and "Function" in map(last_name, state.owner.node.bases)
    state.grad_enabled = not is_custom and procedure.decorators.isdisjoint(facts.NO_GRAD)
    text = procedure.text
    is_differentiated = procedure.name == facts.TRAINING_STEP and not calls_backward(text)
    state.has_backward = calls_backward(text) or is_differentiated or is_evaluating_loop(text)
    _block(state, node.body)
    if is_differentiated and (root := state.flow.returned and state.flow.returned.graph):
        record_backward(state, StaticBackward(CodeLocation(procedure, node.body[-1]), root, frees=True, is_whole=True))
        state.flow.training.clear()  # a caller within the project runs its own backward
    return state


def _conclude(state: FlowState) -> Flow:
    flow, end = state.flow, state.time + 1
    flow.is_known, leaks = True, leaking_totals(state)
    if flow.returned and state.returns_a_detach:  # its other returns are for values that are not tensors
        flow.returned = flow.returned._replace(graph=join_graphs([flow.returned.graph], GUESS))
    if not state.last_backward:  # a caller's backward may go through anything that escapes
        for node in upstream([flow.returned and flow.returned.graph, *state.escaping]):
            node.needed_at = end
    is_all_needed = not state.last_backward and flow.returned is None
    flow.faults = [f for f in flow.faults if not f.saver or is_all_needed or f.saver.needed_at > f.time]
    flow.faults += leaks + (
        constructor_graphs(state) if state.procedure.name == "__init__" else recurrent_attributes(state)
    )
    flow.faults = list({(f.location.node, f.is_sure, f.grad_source.grad_level): f for f in flow.faults}.values())
    flow.stored = {name[5:]: value for name, value in state.variables.items() if name.startswith("self.")}
    results = [flow.returned or OPAQUE, *flow.stored.values()]
    for result in results:
        results += [*result.items, *filter(None, [result.element])]
    visible = {part for result in results for part in result.memory}
    for part, saves in state.saved.items():
        live = [save for save in saves if save.saver.needed_at == end]
        if live and (part in visible or isinstance(part, ValueOrigin)):
            flow.saved[part] = max(
                live, key=lambda save: (save.is_sure, not save.by_opaque_layer, save.grad_source.grad_level)
            )
    return flow


def _block(state: FlowState, statements: list[ast.stmt]) -> bool:
    """Whether the end of the block can be reached."""
    for statement in statements:
        if not (_execute_in_slice(state, statement, state.slice) if state.slice else _execute(state, statement)):
            return False
    return True


def _execute_in_slice(state: FlowState, statement: ast.stmt, wanted: ProgramSlice) -> bool:
    if statement.lineno > wanted.last_line and not state.loop_starts:
        return True
    if not isinstance(statement, ast.Assign | ast.Expr):
        return _execute(state, statement)
    targets = [part for target in getattr(statement, "targets", ()) for part in getattr(target, "elts", [target])]
    variables = [target.id for target in targets if isinstance(target, ast.Name)]
    if wanted.names.isdisjoint(WORD.findall(state.source.lines_of(statement))):
        for name in variables:  # assume the worst: a new tensor that needs a gradient
            state.assign(name, state.layer_weights(statement, "")._replace(memory=(object(),)))
        return True
    _execute(state, statement)
    wanted.names.update(name for name in variables if aliases_of(state, state.variables[name], name) != ())
    return True


def _execute(state: FlowState, statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(targets=targets, value=node):
            _assignment(state, statement, targets, node)
        case ast.If():
            return _if(state, statement)
        case ast.Expr(value=node):
            evaluate(state, node)
        case ast.Return(value=node):
            _return(state, evaluate(state, node) if node else None)
            return False
        case ast.AugAssign():
            _augmented(state, statement)
        case ast.For() | ast.While():
            _loop(state, statement)
        case ast.AnnAssign(target=target, value=ast.expr() as node):
            _assignment(state, statement, [target], node)
        case ast.Raise() | ast.Continue() | ast.Break():
            return False
        case ast.Match(cases=cases):
            return _branches(state, statement, [*(case.body for case in cases), []])
        case ast.Try(body=body, orelse=orelse, finalbody=final):
            return _block(state, [*body, *orelse, *final]) or bool(statement.handlers)
        case ast.With():
            return _with(state, statement)
    return True


def _return(state: FlowState, value: AbstractValue | None) -> None:
    earlier = state.flow.returned
    if value and not (earlier and value is OPAQUE):
        state.flow.returned = join_values(earlier, value) if earlier else value
        state.returns_a_detach |= not value.graph and any(isinstance(part, ArgumentOrigin) for part in value.memory)


def _with(state: FlowState, statement: ast.With) -> bool:
    outer, contexts = state.grad_enabled, [item.context_expr for item in statement.items]
    is_on = outer or "enable_grad" in map(last_name, contexts)
    state.grad_enabled = is_on and not any(map(turns_gradients_off, contexts))
    for target in filter(None, (item.optional_vars for item in statement.items)):
        bind(state, target, OPAQUE, statement)
    is_reached = _block(state, statement.body)
    state.grad_enabled = outer and not state.is_evaluating
    return is_reached


def _assignment(state: FlowState, statement: ast.stmt, targets: list[ast.expr], node: ast.expr) -> None:
    value = evaluate(state, node)
    if isinstance(targets[0], ast.Attribute) and targets[0].attr == "requires_grad":
        set_requires_grad(state, targets[0].value, is_constant(node, True), evaluate)
    if state.has_backward and isinstance(node, ast.BinOp) and (name := dotted(targets[0])):
        terms = list(_terms(node))
        graphs = [state.flow.values.get(term, OPAQUE).graph for term in terms if dotted(term) != name]
        if len(graphs) < len(terms):  # the new value is computed from the old one
            old = read_variable(state, name)
            record_sum(
                state, CodeLocation(state.procedure, statement), name, old.graph, join_graphs(graphs), value.graph
            )
    for target in targets:
        bind(state, target, value, statement)


def _if(state: FlowState, statement: ast.If) -> bool:
    evaluate(state, statement.test)
    return _branches(state, statement, [statement.body, statement.orelse], training_side(statement.test))


def _branches(state: FlowState, test: ast.stmt, blocks: list[list[ast.stmt]], training: int | None = None) -> bool:
    ends: dict[int, dict[str, AbstractValue]] = {}
    for side, block in enumerate(blocks):
        if not block:  # a missing `else`
            ends[side] = {}
            continue
        with state.in_branch(test, side, training):
            mark = len(state.journal)
            is_reached, changes = _block(state, block), state.undo(mark)
        if is_reached:
            ends[side] = changes
        else:
            state.exited.add((test, side))
    if training not in (None, *ends):
        state.is_evaluating, state.grad_enabled = True, False
    for name in {name: None for changes in ends.values() for name in changes}:
        before = read_variable(state, name)
        values = {side: changes.get(name, before) for side, changes in ends.items()}
        # The condition of a restart may well match that of a backward elsewhere.
        is_sure = not state.has_backward or before is OPAQUE or all(name in changes for changes in ends.values())
        state.assign(name, merge_branches(state, test, values, is_sure, training))
    return bool(ends)


def _loop(state: FlowState, loop: ast.For | ast.While) -> None:
    members = evaluate(state, loop.iter if isinstance(loop, ast.For) else loop.test)
    state.time = start = state.time + 1
    for _ in range(2 if len(state.loop_starts) < REPEATED_LOOP_DEPTH else 1):
        state.time += 1
        state.loop_starts.append((start, state.time))
        state.members = {}
        if isinstance(loop, ast.For):
            bind(state, loop.target, member_of(state, members), loop)
        reaches_end = _block(state, loop.body)
        state.loop_starts.pop()
        if not reaches_end:
            break


def _augmented(state: FlowState, statement: ast.AugAssign) -> None:
    node = statement.target
    target, operand, location = (
        evaluate(state, node),
        evaluate(state, statement.value),
        CodeLocation(state.procedure, statement),
    )
    is_plain = target.is_plain or target is OPAQUE or operand.is_container
    if is_plain or isinstance(statement.op, ast.MatMult):  # these rebind, or hold no tensor
        result = apply_arithmetic(state, statement, statement.op, target, operand)
        state.flow.writes.setdefault(statement, []).append(
            StaticWrite(location, "", target, operand, aliases=aliases_of(state, target, dotted(node)))
        )
    else:
        symbol, names = facts.OPERATORS[type(statement.op)]
        write = StaticWrite(location, f"`{symbol}`", target, operand)
        held_as = "" if isinstance(node, ast.Subscript) else dotted(node)
        result = apply_in_place(state, write, names.split()[0], [target, operand], held_as)
    if isinstance(statement.op, ast.Add):
        record_sum(state, location, dotted(node), target.graph, operand.graph, result.graph)
    if isinstance(node, ast.Subscript):
        _update_item(state, statement, node, result, was_written=not is_plain)
    elif is_plain or not (name := attribute_of_self(node)):
        bind(state, node, result, statement)
    else:
        state.assign(f"self.{name}", result)


def _update_item(
    state: FlowState, statement: ast.stmt, node: ast.Subscript, result: AbstractValue, was_written: bool
) -> None:
    """`x[i] += y` stores its result in `x`, which is a second write unless `x[i]` is a view."""
    whole = state.flow.values[node.value]
    if not was_written or set(whole.memory).isdisjoint(result.memory) or result.may_be_copy:
        bind(state, node, result, statement)


def _terms(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BinOp):
        yield from (*_terms(node.left), *_terms(node.right))
    else:
        yield node
