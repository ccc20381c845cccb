"""Recognises backward passes in the source, and what comes between two of them."""

import ast

from codemods.source import torch_facts as facts
from codemods.source.nodes import is_constant, keyword, last_name, root_name
from codemods.source.procedures import Procedure
from codemods.source.project import Project

WHILE_TRAINING = ("training", "is_grad_enabled", "requires_grad")


def backward_call(node: ast.AST) -> ast.Call | None:
    """`loss.backward()`, `accelerator.backward(loss)`, `self.manual_backward(loss)` and the like."""
    return node if isinstance(node, ast.Call) and last_name(node) in ("backward", "manual_backward") else None


def calls_backward(code: str) -> bool:
    return ".backward(" in code or ".manual_backward(" in code


def is_evaluating_loop(code: str) -> bool:
    return ".eval()" in code and "for " in code and ("+=" in code or ".append(" in code)


def backward_calls(statement: ast.stmt) -> list[ast.Call]:
    """The backward and `autograd.grad` calls in the statement, also in its blocks."""
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return [call for call in calls if backward_call(call) or last_name(call) == "grad"]


def keeps_graph(call: ast.Call) -> bool:
    flags = (keyword(call, "retain_graph"), keyword(call, "create_graph"))
    is_hidden = any(given.arg is None for given in call.keywords)
    return is_hidden or any(flag is not None and not is_constant(flag, False) for flag in flags)


def moves_weights(project: Project, procedure: Procedure, call: ast.Call) -> bool:
    callees = project.possible_callees(procedure, call)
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


def turns_gradients_off(context: ast.expr) -> bool:
    if isinstance(context, ast.IfExp):
        return turns_gradients_off(context.body) or turns_gradients_off(context.orelse)
    if last_name(context) == "set_grad_enabled" and isinstance(context, ast.Call):
        return is_constant(keyword(context, "mode", 0), False)
    return last_name(context) in facts.NO_GRAD


def training_side(test: ast.expr) -> int | None:
    """The branch that a training step takes, if the test shows it: 0 for the body, 1 for the `else`."""
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            side = training_side(operand)
            return None if side is None else 1 - side
        case ast.BoolOp(op=operator, values=values):
            deciding = int(isinstance(operator, ast.And))
            return deciding if deciding in map(training_side, values) else None
    return 0 if last_name(test) in WHILE_TRAINING else None


def touches_gradients(project: Project, procedure: Procedure, statement: ast.stmt) -> bool:
    """Whether the statement, or a helper that it calls, reads, changes or applies gradients."""
    parts = statement, *(helper.node for helper in project.helpers(procedure, statement))
    names = (node for part in parts for node in ast.walk(part) if isinstance(node, ast.Attribute | ast.Call))
    return any("grad" in name or name == "step" for name in map(last_name, names))
