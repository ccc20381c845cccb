"""Picks the functions in which the flow analysis may find something. Analysing all would cost many parses."""

import ast
import re

from codemods.analysis.call_graph import texts_of
from codemods.analysis.def_use import shared_by
from codemods.flow.interpreter import may_have_faulty_write
from codemods.source import torch_facts as facts
from codemods.source.file import Source
from codemods.source.nodes import is_text, last_name, root_name
from codemods.source.procedures import Procedure
from codemods.source.project import Project
from codemods.torch_usage.backward_calls import calls_backward, is_evaluating_loop

# Most patterns start with a fixed text, which makes `re` many times quicker. A test with `in` is quicker still.
IN_PLACE_CALL, OUT = re.compile(r"_\((?<!__\()"), re.compile(r"out *=(?<=[(, ]out=)")
IN_PLACE_FLAG, IN_PLACE_RELU = re.compile(r"inplace *[=:]"), re.compile(r"LU6?\([^()]*True")
WEIGHTS_WRITTEN = re.compile(r"\.(?:weight|bias)(?:\[.*\])?(?: *[-+*/]=|\.\w+_\()|\.(?:weight|bias)\[.*\] *=")
TENSOR_CODE = re.compile(r"torch\.|F\.|\[:|, :|\.\.\.|dim=")
CALL_ON_SELF = re.compile(r"self\.\w+[(\[]|in .*self\.|inplace")
DECLARATION, SCALED = re.compile(r"self\.(\w+) *= *[\w.]*Parameter\("), re.compile(r"Parameter\(.*\)\) *[*/]")
USE = re.compile(r"self\.(?<!_\(self\.)(\w+)\b(?! *=|\.data|\.shape|\.size| is )")
CONTAINERS = (ast.Tuple, ast.List, ast.ListComp, ast.Dict, ast.DictComp)
SHORT = 8  # statements


def candidates_in(project: Project, source: Source) -> list[Procedure]:
    """The functions that write in place, store a value or call backward."""
    if not any(word in source.data for word in (b"torch", b"backward", b"def forward")):
        return []
    texts = texts_of(project, source)
    builders = {procedure for procedure, text in texts.items() if _builds_in_place_layer(text)}
    owners = {procedure.owner for procedure in builders} - {None}
    return [
        procedure
        for procedure, text in texts.items()
        if _is_candidate(project, procedure, text, procedure in builders or bool(owners and procedure.owner in owners))
    ]


def _builds_in_place_layer(text: str) -> bool:
    return bool(("inplace" in text and IN_PLACE_FLAG.search(text)) or ("LU" in text and IN_PLACE_RELU.search(text)))


def belongs_to_a_network(project: Project, procedure: Procedure) -> bool:
    """A file with no `forward` and no `Module` base is taken to have no network, which saves parsing other files."""
    source = procedure.source
    if belongs_to_a_network not in source.memo:
        bases = (base for holder in source.outline.statements for base in getattr(holder, "bases", ()))
        has_modules = any(last_name(base).endswith("Module") for base in bases)
        source.memo[belongs_to_a_network] = has_modules or "forward" in source.outline.named
    return source.memo[belongs_to_a_network] and project.is_network(procedure.owner)


def _is_candidate(project: Project, procedure: Procedure, text: str, has_in_place_layers: bool) -> bool:
    name = procedure.name
    if calls_backward(text) or is_evaluating_loop(text):
        return True
    if name == "__init__":
        return bool(WEIGHTS_WRITTEN.search(text)) or _uses_its_parameters(text)
    if not name or not procedure.decorators.isdisjoint(facts.NO_GRAD):
        return False
    if (has_in_place_layers and CALL_ON_SELF.search(text)) or ("out=" in text and OUT.search(text)):
        return True
    if name == facts.TRAINING_STEP and ("+=" in text or "append" in text):
        return True
    changes = [
        s
        for s in procedure.statements
        if (type(s) is ast.Assign and type(s.targets[0]) is not ast.Name) or type(s) is ast.AugAssign
    ]
    if _has_risky_write(project, procedure, text, changes):
        return True
    is_by_call = "register_buffer" in text or "setattr(self" in text or "(self, '" in text or '(self, "' in text
    is_storing = is_by_call or any(_stores(statement, procedure, text) for statement in changes)
    return is_storing and belongs_to_a_network(project, procedure)


def _target(statement: ast.Assign | ast.AugAssign) -> ast.expr:
    return statement.targets[0] if isinstance(statement, ast.Assign) else statement.target


def _uses_its_parameters(constructor: str) -> bool:
    """Whether a constructor uses its parameters other than to declare and initialise them."""
    names = set(DECLARATION.findall(constructor)) if "Parameter(" in constructor else None
    return bool(names and (SCALED.search(constructor) or not names.isdisjoint(USE.findall(constructor))))


def _has_risky_write(
    project: Project, procedure: Procedure, text: str, changes: list[ast.Assign | ast.AugAssign]
) -> bool:
    writes, calls = list(filter(_is_a_write, changes)), len(IN_PLACE_CALL.findall(text)) if "_(" in text else 0
    if not writes and not calls:
        return False
    values, targets = _values_and_receivers(procedure)
    if len(targets) < calls:  # some in-place calls are inside expressions
        return True
    is_tensor_code = procedure.name == "forward" or len(procedure.statements) < SHORT or TENSOR_CODE.search(text)
    targets += [
        _target(write)
        for write in writes
        if is_tensor_code or (isinstance(write, ast.AugAssign) and belongs_to_a_network(project, procedure))
        if not _is_to_something_else(write, values.get(root_name(_target(write)), []))
    ]
    pending, names = list(map(root_name, targets)), set[str]()
    for name in pending:  # add the variables that they are views of
        if name not in names:
            names.add(name)
            pending += (origin.id for value in values.get(name, ()) for origin in shared_by(value))
    if not names.isdisjoint(("self", "")) or (
        names and procedure.owner and not belongs_to_a_network(project, procedure)
    ):
        return True
    return bool(names) and may_have_faulty_write(project, procedure, names, max(target.lineno for target in targets))


def _values_and_receivers(procedure: Procedure) -> tuple[dict[str, list[ast.expr]], list[ast.expr]]:
    """What the function assigns to each variable, and the receivers of its statements' in-place calls."""
    values: dict[str, list[ast.expr]] = {}
    receivers = []
    for statement in (statement for statement in procedure.statements if isinstance(statement, ast.Assign | ast.Expr)):
        if isinstance(statement, ast.Assign):
            for target in getattr(statement.targets[0], "elts", statement.targets):
                values.setdefault(getattr(target, "id", ""), []).append(statement.value)
        match statement.value:
            case ast.Call(func=ast.Attribute(value=receiver, attr=method)) if facts.is_in_place(method):
                is_a_function = procedure.source.imported_name(receiver) and statement.value.args
                receivers.append(statement.value.args[0] if is_a_function else receiver)
    return values, receivers


def _is_a_write(statement: ast.Assign | ast.AugAssign) -> bool:
    if isinstance(statement.value, CONTAINERS) or is_text(statement.value):
        return False
    target = _target(statement)
    return isinstance(statement, ast.AugAssign) or (isinstance(target, ast.Subscript) and not is_text(target.slice))


def _is_to_something_else(write: ast.Assign | ast.AugAssign, values: list[ast.expr]) -> bool:
    """Whether the target is no tensor, judging by the `values` that the function assigns to the variable."""
    target = _target(write)
    if isinstance(target, ast.Name):  # a count, or a tuple that grows
        return bool(values) and all(isinstance(value, (*CONTAINERS, ast.Constant)) for value in values)
    if isinstance(write, ast.AugAssign) or not isinstance(target, ast.Subscript):
        return False
    is_by_key = isinstance(target.slice, ast.Name | ast.Attribute | ast.Constant)
    is_a_field = isinstance(target.value, ast.Attribute) and root_name(target) != "self"
    return is_by_key and (is_a_field or any(isinstance(value, CONTAINERS) for value in values))


def _stores(statement: ast.Assign | ast.AugAssign, procedure: Procedure, text: str) -> bool:
    """Whether it stores a computed value in a cache, or in an attribute that the function also reads."""
    target, value = _target(statement), statement.value
    names = [last_name(part) for part in getattr(target, "elts", [target]) if root_name(part) == "self"]
    if not names or isinstance(value, (*CONTAINERS[1:], ast.Constant, ast.JoinedStr, ast.Attribute)):
        return False
    is_given = isinstance(value, ast.Name) and value.id in procedure.parameters and procedure.name != "forward"
    is_built = isinstance(value, ast.Call) and last_name(value)[:1].isupper()
    return not is_given and not is_built and ("if " in text or any(text.count(f".{name}") > 1 for name in names))
