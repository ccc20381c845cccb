"""Works out what a call calls: torch, a builtin, a layer, a function of the project, or unknown code."""

import ast
import sys
from collections.abc import Callable

from codemods.flow.abstract_values import OPAQUE, PLAIN, AbstractValue, CodeLocation, join_graphs
from codemods.flow.callees import Keywords, apply_layer, apply_opaque_layer, call_procedure, opaque_result
from codemods.flow.containers import call_container_method, container_of, member_of, tuples_of
from codemods.flow.flow_facts import FlowFaultKind, StaticBackward, StaticStep, StaticWrite
from codemods.flow.flow_state import FlowState
from codemods.flow.graph_nodes import GUESS, LIKELY_GRAD, PART, SURE
from codemods.flow.overwrites import report_write
from codemods.flow.stored_graphs import read_attribute, record_escape, store_attribute
from codemods.flow.tensor_ops import apply_in_place, apply_operation
from codemods.flow.training_events import record_backward, record_step
from codemods.source import torch_facts as facts
from codemods.source.nodes import dotted, is_constant, keyed, keyword, root_name
from codemods.source.procedures import Class, Procedure, attribute_of_self
from codemods.torch_usage.backward_calls import backward_call, keeps_graph
from codemods.torch_usage.layer_types import MOVES, UNKNOWN_LAYER, LayerList, layer_of
from codemods.torch_usage.optimizer_calls import is_trained

WITHOUT_TENSORS = sys.stdlib_module_names | {"numpy", "scipy"}
WITHOUT_GRAPHS = ("torch.cuda.", "torch.distributed.", "torch.nn.init.", "torch.nn.utils.", "torch.optim.")
NUMBERS = {"bool", "float", "hasattr", "int", "isinstance", "len", "print", "range", "round", "str"}
CONTAINERS = {"dict", "list", "reversed", "sorted", "tuple"}

# `evaluation.evaluate`. It is passed in, because that module imports this one.
Evaluate = Callable[[FlowState, ast.expr], AbstractValue]


def evaluate_call(state: FlowState, call: ast.Call, evaluate: Evaluate) -> AbstractValue:
    function = call.func
    imported, on_self = state.source.imported_name(function), attribute_of_self(function)
    if imported and ((root := root_name(function)) in state.variables or root in state.source.rebound):
        imported = ""
    method = function if isinstance(function, ast.Attribute) and not imported and not on_self else None
    receiver = evaluate(state, method.value) if method else OPAQUE
    arguments = [evaluate(state, node) for node in call.args]
    named = {given.arg or "**": evaluate(state, given.value) for given in call.keywords}
    if imported.startswith(("torch.", "einops.")):
        return _call_torch(state, call, imported, arguments, named)
    if imported.partition(".")[0] in WITHOUT_TENSORS:
        return container_of([]) if imported.startswith("collections.") else OPAQUE
    if method:
        return _call_method(state, call, method, receiver, arguments, named, evaluate)
    if on_self:
        return _call_on_self(state, call, on_self, arguments, named, evaluate)
    builtin = _call_builtin(state, call, arguments, named, evaluate)
    return builtin or _call_function(state, call, imported, arguments, named, evaluate)


def _call_torch(
    state: FlowState, call: ast.Call, imported: str, arguments: list[AbstractValue], named: Keywords
) -> AbstractValue:
    name, values = imported.rpartition(".")[2], [*arguments, *named.values()]
    if imported.startswith("torch.autograd.") and name in ("backward", "grad") and values:
        return _call_backward(state, call, values[0], is_whole=name != "grad")
    if name == "set_grad_enabled":
        state.grad_enabled = not is_constant(keyword(call, "mode", 0), False)
    flag = keyword(call, "requires_grad", 1 if name == "Parameter" else None)
    if is_constant(flag, True) or (name == "Parameter" and flag is None):
        return state.new_weights("")
    if imported.startswith(WITHOUT_GRAPHS):
        return OPAQUE
    if name[0].isupper() and name not in facts.CONSTANT_RESULTS:
        if layer := layer_of(state.project, state.procedure, call):
            return AbstractValue(layer=layer)
        return opaque_result(state, call, values, SURE if ".distributions." in imported else GUESS)
    if imported.startswith(("torch.utils.", "torch.func.")):  # these take a function
        return opaque_result(state, call, values, PART if name == "checkpoint" else GUESS)
    is_formula_first = name == "einsum" and arguments[:1] == [PLAIN]
    return _call_operation(state, call, name, call.args[0] if call.args else call, arguments[is_formula_first:], named)


def _call_operation(
    state: FlowState, call: ast.Call, name: str, subject: ast.expr, operands: list[AbstractValue], named: Keywords
) -> AbstractValue:
    out = named.pop("out", None)
    operands = [*operands, *named.values()]
    if out or (operands and (facts.is_in_place(name) or is_constant(keyword(call, "inplace"), True))):
        writer = f"`{name}`" if name.endswith("_") else f"an in-place `{name}`"
        operand = AbstractValue(graph=join_graphs(other.graph for other in operands[1:]))
        write = StaticWrite(CodeLocation(state.procedure, call), writer, out or operands[0], operand)
        if (
            out
            and state.grad_enabled
            and name not in facts.CONSTANT_RESULTS
            and (grad_source := join_graphs(other.graph for other in operands))
        ):
            by_out = write._replace(writer="`out=`")
            report_write(state, FlowFaultKind.OUT_ARGUMENT, by_out, None, grad_source, is_sure=not state.branches)
        return apply_in_place(state, write, name.rstrip("_"), operands, "" if out else dotted(subject))
    if name in ("max", "min") and len(operands) == 2 and operands[1].memory and not named:
        name = f"{name}imum"
    result = apply_operation(state, call, name, operands)
    if name in facts.WITH_INDICES and (len(operands) > 1 or name == "sort"):
        return result._replace(items=(result, AbstractValue((object(),), is_tensor=True)))
    return result


def _call_method(
    state: FlowState,
    call: ast.Call,
    function: ast.Attribute,
    receiver: AbstractValue,
    arguments: list[AbstractValue],
    named: Keywords,
    evaluate: Evaluate,
) -> AbstractValue:
    name, subject = function.attr, function.value
    if method := _method_of(state, subject, receiver, name):
        return call_procedure(state, call, method, arguments, named, dotted(subject) or "self")
    if backward_call(call):
        is_helper = arguments and (receiver.graph is None or receiver.graph.origin)
        return _call_backward(state, call, arguments[0] if is_helper else receiver)
    if name == "step" and not named and len(arguments) < 2:  # a scaler is given the optimizer
        record_step(
            state, StaticStep(CodeLocation(state.procedure, call), keyed(call.args[0] if call.args else subject))
        )
    if name in facts.NO_WRITES:
        is_on = name == "requires_grad_" and not is_constant(keyword(call, "requires_grad", 0), False)
        return set_requires_grad(state, subject, is_on, evaluate)
    if name == "eval" and not state.branches:
        state.evaluated.add(dotted(subject))
    if receiver.layer and name in MOVES:
        return receiver
    if result := call_container_method(state, call, function, receiver, arguments):
        return result
    may_be_tensor = receiver.graph and not receiver.layer and not receiver.is_plain
    if receiver.is_tensor or (may_be_tensor and (name in facts.KNOWN or facts.is_in_place(name))):
        operands = [*arguments[:1], receiver, *arguments[1:]] if name == "where" else [receiver, *arguments]
        return _call_operation(state, call, name, subject, operands, named)
    if (layer := evaluate(state, function).layer) or name == "forward":
        return apply_layer(state, call, layer or receiver.layer or UNKNOWN_LAYER, arguments, named)
    values = [receiver, *arguments, *named.values()]
    if state.has_backward and arguments and is_trained(state.source, dotted(subject)):
        values.append(state.layer_weights(call, dotted(subject)))
    return opaque_result(state, call, values, SURE if name == "scale" else GUESS)  # `scale` is a gradient scaler's


def _method_of(state: FlowState, subject: ast.expr, receiver: AbstractValue, name: str) -> Procedure | None:
    if isinstance(subject, ast.Call) and getattr(subject.func, "id", "") == "super" and state.owner:
        return state.project.inherited(state.owner, name) if state.procedure.name != "__init__" else None
    return state.project.method(receiver.layer, name) if isinstance(receiver.layer, Class) else None


def _call_backward(state: FlowState, call: ast.Call, loss: AbstractValue, is_whole: bool = True) -> AbstractValue:
    """`is_whole` is false for `autograd.grad`, which goes through only a part of the graph."""
    is_whole &= not keyword(call, "inputs")
    if root := loss.graph if is_whole else join_graphs([loss.graph], GUESS):
        record_backward(
            state,
            StaticBackward(CodeLocation(state.procedure, call), root, is_whole and not keeps_graph(call), is_whole),
        )
    return AbstractValue(graph=root) if keyword(call, "create_graph") else OPAQUE


def _call_on_self(
    state: FlowState, call: ast.Call, name: str, arguments: list[AbstractValue], named: Keywords, evaluate: Evaluate
) -> AbstractValue:
    if name == "register_buffer" and len(arguments) > 1:
        store_attribute(state, CodeLocation(state.procedure, call), _attribute_name(state, call.args[0]), arguments[1])
        return OPAQUE
    if method := state.project.method(state.owner, name):
        return call_procedure(state, call, method, arguments, named, "self")
    if backward_call(call) and arguments:
        return _call_backward(state, call, arguments[0])
    return _call_object(state, call, evaluate(state, call.func), arguments, named)


def _call_function(
    state: FlowState, call: ast.Call, imported: str, arguments: list[AbstractValue], named: Keywords, evaluate: Evaluate
) -> AbstractValue:
    values, name = [*arguments, *named.values()], getattr(call.func, "id", "")
    if name == "self" and state.owner:
        return apply_layer(state, call, state.owner, arguments, named)
    if name in state.variables or not (name or imported):
        return _call_object(state, call, evaluate(state, call.func), arguments, named)
    for value in values if call.args and dotted(call.args[0]) == "self" else ():  # it may store them
        record_escape(state, value.graph)
    # Resolving the callee may parse another file, which is not worth it if no tensor is passed.
    has_tensors = any(value.is_tensor or (value.graph and value.graph.grad_level >= LIKELY_GRAD) for value in values)
    if imported and not has_tensors and not state.has_backward:
        return opaque_result(state, call, values, GUESS)
    found = state.project.resolve(state.source, call.func)
    if isinstance(found, Procedure):
        return call_procedure(state, call, found, arguments, named, "")
    if found or imported:
        return opaque_result(state, call, values, GUESS)._replace(
            layer=found and layer_of(state.project, state.procedure, call)
        )
    return _call_object(
        state, call, AbstractValue(layer=layer_of(state.project, state.procedure, call.func)), arguments, named
    )


def _call_object(
    state: FlowState, call: ast.Call, callee: AbstractValue, arguments: list[AbstractValue], named: Keywords
) -> AbstractValue:
    """Calls an object that a variable or attribute holds. It is taken to be a layer, or to act as one."""
    state.flow.values.setdefault(call.func, callee)
    if callee.layer and not isinstance(callee.layer, LayerList):
        return apply_layer(state, call, callee.layer, arguments, named)
    name, values = dotted(call.func), [*arguments, *named.values()]
    is_a_part = bool(state.owner and name.startswith("self.") and state.project.assigned(state.owner, name[5:]))
    takes_tensors = any(value.is_tensor or (value.graph and value.graph.grad_level) for value in values)
    has_weights = (
        (is_a_part and takes_tensors and state.project.is_network(state.owner))
        or is_trained(state.source, name)
        or name in state.evaluated
    )
    if len(values) == 1 and not has_weights and not state.has_backward:  # it may be a detach
        return opaque_result(state, call, values, GUESS)
    return apply_opaque_layer(state, call, values, has_weights)


def _call_builtin(
    state: FlowState, call: ast.Call, arguments: list[AbstractValue], named: Keywords, evaluate: Evaluate
) -> AbstractValue | None:
    name = getattr(call.func, "id", "")
    if name in state.variables or name in state.source.imports:
        return None
    match name, arguments, call.args:
        case _ if name in NUMBERS:
            return PLAIN
        case "getattr", _, [ast.Name(id="self"), slot, *_]:
            return read_attribute(state, _attribute_name(state, slot))
        case "setattr", [_, _, value], [ast.Name(id="self"), slot, _]:
            store_attribute(state, CodeLocation(state.procedure, call), _attribute_name(state, slot), value)
            return OPAQUE
        case "enumerate", [members, *_], _:
            return tuples_of(PLAIN, member_of(state, members))
        case "zip", _, _:
            return tuples_of(*[member_of(state, part) for part in arguments])
        case "map", [_, members], [ast.Lambda(args=ast.arguments(args=[argument]), body=body), _]:
            return _call_map(state, argument.arg, body, members, evaluate)
        case "abs" | "max" | "min" | "sum", _, _:
            graph = state.add_node(call, [argument.graph for argument in arguments])
            return AbstractValue((object(),), graph) if graph else OPAQUE
        case _, [members], _ if name in CONTAINERS:
            return members if members.is_plain or members.layer else container_of([member_of(state, members)])
    return container_of(list(named.values())) if name in CONTAINERS else None


def _call_map(state: FlowState, name: str, body: ast.expr, members: AbstractValue, evaluate: Evaluate) -> AbstractValue:
    results = []
    for member in members.items or [member_of(state, members)]:
        mark = len(state.journal)
        state.assign(name, member)
        results.append(evaluate(state, body))
        state.undo(mark)
    return container_of(results)._replace(items=tuple(results) if members.items else ())


def _attribute_name(state: FlowState, name: ast.expr) -> str:
    """The attribute that `getattr` or `setattr` names. If that is not a literal, its source text."""
    return str(name.value) if isinstance(name, ast.Constant) else state.source.text(name)


def set_requires_grad(state: FlowState, subject: ast.expr, is_on: bool, evaluate: Evaluate) -> AbstractValue:
    """Models `x.requires_grad = is_on`, and returns the tensor."""
    tensor = state.flow.values.get(subject) if isinstance(subject, ast.Call) else evaluate(state, subject)
    if not tensor or tensor.layer or (is_on and tensor.graph and not tensor.graph.origin):
        return tensor or OPAQUE
    switched = state.new_weights("") if is_on else AbstractValue(tensor.memory, None, True)
    if not tensor.is_own:  # the caller's tensor, which may have a graph already
        switched = switched._replace(memory=tensor.memory)
    if isinstance(subject, ast.Name) or attribute_of_self(subject):
        state.assign(dotted(subject), switched)
    elif isinstance(subject, ast.Attribute):
        state.members[dotted(subject.value), subject.attr] = switched
    return switched
