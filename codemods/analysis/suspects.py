"""Picks the functions that are worth following, which are few: following all would take many times a parse."""

import ast
import re
from collections.abc import Iterable, Iterator

from codemods.analysis import torch_facts as facts
from codemods.analysis.callers import CALLER_DEPTH, near_callers, runs_without_gradients, texts_of
from codemods.analysis.flow import flow_of
from codemods.analysis.flow.graphs import CERTAIN, POSSIBLE, USUAL, Argument
from codemods.analysis.flow.records import Backward, Flow, Harm, Hazard
from codemods.analysis.passes import calls_backward, is_evaluating_loop
from codemods.analysis.project import Project, Routine
from codemods.findings import Confidence
from codemods.source import Source, is_text, root_name

IN_PLACE_CALL = re.compile(r"_\((?<!__\()")
FLAG_BY_POSITION = re.compile(r"LU6?\([^()]*True")
WEIGHTS_WRITTEN = re.compile(r"\.(?:weight|bias)(?:\[.*\])?(?: *[-+*/]=|\.\w+_\()|\.(?:weight|bias)\[.*\] *=")
TENSOR_CODE = re.compile(r"torch\.|F\.|\[:|, :|\.\.\.|dim=")
STORING_CALL = re.compile(r"register_buffer|setattr\(self|\(self, [\"']")
DECLARATION = re.compile(r"self\.(\w+) *= *[\w.]*Parameter\(")
SCALED = re.compile(r"Parameter\(.*\)\) *[*/]")
USE = re.compile(r"(?<!_\()self\.(\w+)\b(?! *=|\.data|\.shape|\.size| is )")
CONTAINERS = (ast.Tuple, ast.List, ast.ListComp, ast.Dict)
KEEPING = (Harm.STATE, Harm.BLEND, Harm.STATISTIC, Harm.RECORD)
SHORT = 8  # statements


def flows_from(project: Project, source: Source) -> Iterator[Flow]:
    """Of the file's functions that write, keep or differentiate, and of the callers that may make a fault of it."""
    if not any(word in source.data for word in (b"torch", b"backward", b"def forward")):
        return
    texts = texts_of(project, source)
    with_layers = {routine.owner for routine, text in texts.items() if _builds_in_place_layer(text)} - {None}
    depths = {r: 0 for r, text in texts.items() if _is_suspect(project, r, text, r.owner in with_layers)}
    pending = list(depths)
    for routine in pending:
        yield (flow := flow_of(project, routine))
        if depths[routine] < CALLER_DEPTH and routine.name:
            for caller in _callers_that_matter(project, flow):
                if caller not in depths and caller.decorators.isdisjoint(facts.NO_GRAD):
                    depths[caller] = depths[routine] + 1
                    pending.append(caller)


def _builds_in_place_layer(text: str) -> bool:
    return "inplace" in text or bool(FLAG_BY_POSITION.search(text))


def _is_suspect(project: Project, routine: Routine, text: str, has_layers: bool) -> bool:
    if calls_backward(text) or is_evaluating_loop(text):
        return True
    if not routine.name or not routine.decorators.isdisjoint(facts.NO_GRAD):
        return False
    if routine.name == facts.TRAINING_STEP and ("+=" in text or "append" in text):
        return True
    if routine.name == "__init__":
        return bool(WEIGHTS_WRITTEN.search(text) or _uses_its_parameters(text))
    statements = routine.statements
    if has_layers or IN_PLACE_CALL.search(text) or "out=" in text:
        return True
    if writes := [(statement, target) for statement in statements if (target := _written(statement))]:
        plain = {name for statement in statements if (name := _made_plain(statement))}
        kinds = {type(statement) for statement, target in writes if root_name(target) not in plain}
        is_tensor_code = routine.name == "forward" or len(statements) < SHORT or TENSOR_CODE.search(text)
        if kinds and (is_tensor_code or (ast.AugAssign in kinds and project.is_network(routine.owner))):
            return True
    is_storing = STORING_CALL.search(text) or any(map(_stores, statements))
    return bool(is_storing) and project.is_network(routine.owner)


def _uses_its_parameters(constructor: str) -> bool:
    """Other than to declare and initialise them."""
    names = set(DECLARATION.findall(constructor)) if "Parameter(" in constructor else None
    return bool(names and (SCALED.search(constructor) or not names.isdisjoint(USE.findall(constructor))))


def _written(statement: ast.stmt) -> ast.expr | None:
    """Unless it is plain to see that it is no tensor."""
    if type(statement) is ast.AugAssign:
        target: ast.expr = statement.target
    elif type(statement) is not ast.Assign or type(target := statement.targets[0]) is not ast.Subscript:
        return None
    key = target.slice if isinstance(target, ast.Subscript) else None
    if _is_no_tensor(statement.value) or (key and is_text(key) and isinstance(statement, ast.Assign)):
        return None
    return target


def _is_no_tensor(node: ast.expr) -> bool:
    return isinstance(node, CONTAINERS) or is_text(node)


def _made_plain(statement: ast.stmt) -> str:
    """The variable that it starts as a number or a dictionary."""
    if type(statement) is not ast.Assign or type(target := statement.targets[0]) is not ast.Name:
        return ""
    value = statement.value
    is_number = isinstance(value, ast.Constant) and value.value is not None
    return target.id if is_number or isinstance(value, ast.Dict | ast.DictComp) else ""


def _stores(statement: ast.stmt) -> bool:
    if type(statement) is not ast.Assign or isinstance(statement.value, ast.Constant | ast.JoinedStr):
        return False
    target = statement.targets[0]
    return any(root_name(part) == "self" for part in getattr(target, "elts", [target]))


def _callers_that_matter(project: Project, flow: Flow) -> Iterable[Routine]:
    routine = flow.routine
    harms = {h.harm for h in flow.hazards if h.is_sure and h.needs.need and not _is_likely_in(project, routine, h)}
    writes = (write for origin, write in flow.outer_writes if isinstance(origin, Argument) and write.is_sure)
    is_writing = any(write.is_to_a_tensor for write in writes)
    graphs = (value.graph for value in flow.stored.values() if routine.name not in ("__init__", "forward"))
    is_a_setter = len(routine.statements) < SHORT and any(
        graph and isinstance(graph.origin, Argument) for graph in graphs
    )
    if not (harms or is_writing or is_a_setter or any(isinstance(event, Backward) for event in flow.training)):
        return ()
    return near_callers(project, routine, bool(harms - {Harm.LEAF}) or routine.name == "forward")


def _is_likely_in(project: Project, routine: Routine, hazard: Hazard) -> bool:
    need, is_entry = hazard.needs.need, routine.name == "forward" and routine.owner is not None
    if hazard.harm is Harm.LEAF:  # it fails at once, so code that is in use has its `no_grad` further out
        return need == CERTAIN and (is_entry or routine.name in ("", "__init__") or calls_backward(routine.text))
    if hazard.harm in KEEPING and not is_entry:
        return need == CERTAIN and calls_backward(routine.text)
    if hazard.harm is Harm.SAVED and is_entry and hazard.needs.operation in facts.SAVE_INPUT | facts.SAVE_OUTPUT:
        return need >= POSSIBLE
    if hazard.harm is Harm.SAVED and hazard.needs.operation in facts.ACTIVATIONS and not hazard.is_to_argument:
        is_entry = routine.owner is None or project.is_network(routine.owner)  # as a loss function is
    return need == CERTAIN or (need == USUAL and is_entry)


def confidence_in(project: Project, flow: Flow, hazard: Hazard) -> Confidence | None:
    """None if no gradient is in sight."""
    routine, need = flow.routine, hazard.needs.need
    if hazard.is_sure and _is_likely_in(project, routine, hazard) and not runs_without_gradients(project, routine):
        return Confidence.LIKELY
    # Most methods that keep an argument are given no tensor.
    return Confidence.POSSIBLE if need >= (USUAL if hazard.harm in KEEPING else POSSIBLE) else None
