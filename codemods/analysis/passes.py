"""Recognises backward passes in the source, and what comes between two of them."""

import ast
from dataclasses import dataclass
from itertools import pairwise

from codemods.analysis import torch_facts as facts
from codemods.analysis.definitions import reaching, value_uses
from codemods.analysis.layers import attribute_layers, layers_of
from codemods.analysis.project import Project, Routine, attribute_of_self, remembered
from codemods.source import Source, is_constant, keyword, last_name, root_name


def backward_call(node: ast.AST) -> ast.Call | None:
    """`loss.backward()`, `accelerator.backward(loss)`, `self.manual_backward(loss)` and the like."""
    return node if isinstance(node, ast.Call) and last_name(node) in ("backward", "manual_backward") else None


def backward_calls(statement: ast.stmt) -> list[ast.Call]:
    """With those of `autograd.grad`, and those in the statement's blocks."""
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return [call for call in calls if backward_call(call) or last_name(call) == "grad"]


def _keeps_graph(call: ast.Call) -> bool:
    flags = (keyword(call, "retain_graph"), keyword(call, "create_graph"))
    return any(flag is not None and not is_constant(flag, False) for flag in flags)


def _moves_weights(project: Project, routine: Routine, call: ast.Call) -> bool:
    callees = project.possible_callees(routine, call)
    if not callees:
        return last_name(call) in facts.MOVE_WEIGHTS
    nodes = [node for callee in callees for node in callee.nodes]
    # Weights are moved in a loop over them: a write to the loop's variable, or to its `.data`.
    looped = {
        name.id for n in nodes if isinstance(n, ast.For) for name in ast.walk(n.target) if isinstance(name, ast.Name)
    }
    written: list[ast.expr] = [node.target for node in nodes if isinstance(node, ast.AugAssign)]
    written += [node.value for node in nodes if isinstance(node, ast.Attribute) and facts.is_in_place(node.attr)]
    return any(root_name(node) in looped and last_name(node) != "grad" for node in written)


def _is_network(project: Project, routine: Routine, callee: ast.expr) -> bool:
    text = ast.unparse(callee)
    if (name := attribute_of_self(callee)) and routine.owner:
        built = attribute_layers(project, routine.owner, name)
    else:
        built = ()
        for node in routine.source.parents:
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == text:
                built = built or layers_of(project, routine.source, node.value)
    if built:
        return not getattr(built[0], "name", "").endswith("loss")
    uses = (n for n in routine.source.parents if isinstance(n, ast.Attribute) and n.attr in ("parameters", "train"))
    return any(ast.unparse(use.value) == text for use in uses)


@dataclass(frozen=True)
class SharedForward:
    """A network's result, which two backward passes go through, with a move of the weights in between."""

    first: ast.stmt
    second: ast.stmt
    forward: ast.Call
    repeated: bool  # the second pass does call some network again


@remembered
def shared_forwards(project: Project, routine: Routine) -> list[SharedForward]:
    source, found = routine.source, []
    calls = [node for node in routine.nodes if isinstance(node, ast.Call)]
    for earlier, later in pairwise(filter(backward_call, calls)):
        first, second = source.statement_of(earlier), source.statement_of(later)
        between = [call for call in calls if first.lineno < call.lineno < second.lineno]
        if _keeps_graph(earlier) or not any(outer is source.parents[first] for outer in source.ancestors(second)):
            continue
        if not any(last_name(call) != "step" and _moves_weights(project, routine, call) for call in between):
            continue
        old, new = _calls_behind(routine, first), _calls_behind(routine, second)
        networks = [call for call in new if _is_network(project, routine, call.func)]
        shared = [call for call in networks if call in old]
        if shared:
            forward = max(shared, key=lambda call: call.lineno)
            found.append(SharedForward(first, second, forward, repeated=len(networks) > len(shared)))
    return found


def has_gradients_off(source: Source, node: ast.AST) -> bool:
    contexts = (item.context_expr for outer in source.ancestors(node) for item in getattr(outer, "items", ()))
    return any(last_name(context) in facts.NO_GRAD for context in contexts)


def _calls_behind(routine: Routine, statement: ast.stmt) -> list[ast.Call]:
    """The calls whose graph may reach the statement."""
    source, statements, uses = routine.source, [statement], []
    for current in statements:
        for use in value_uses(source, current):
            uses.append(use)
            for definition in reaching(source, current, use.id):
                tracked = not has_gradients_off(source, definition)
                if tracked and isinstance(definition, ast.Assign | ast.AugAssign) and definition not in statements:
                    statements.append(definition)
    outer = (node for use in uses for node in source.ancestors(use) if isinstance(node, ast.Call))
    return list(dict.fromkeys(outer))
