"""Works out which layer an expression builds."""

import ast
import re
from dataclasses import dataclass

from codemods.analysis.project import Class, Project
from codemods.source import Source, is_constant, keyword, last_name

MOVES = ("to", "cuda", "cpu", "train", "eval", "float", "double", "half")


@dataclass(frozen=True)
class TorchLayer:
    name: str  # as in torch_facts
    in_place: bool = False


@dataclass(frozen=True)
class UnknownLayer:
    pass


# Applied in turn: more than one for a Sequential. A ModuleList counts as its first member.
Layers = tuple[TorchLayer | Class | UnknownLayer, ...]
UNKNOWN: Layers = (UnknownLayer(),)


def layers_of(project: Project, source: Source, node: ast.expr) -> Layers:
    """Empty if the source does not show that the expression is a layer."""
    match node:
        case ast.IfExp(body=body, orelse=orelse):
            return layers_of(project, source, body) or layers_of(project, source, orelse)
        case ast.List(elts=[first, *_]) | ast.ListComp(elt=first) | ast.GeneratorExp(elt=first):
            return layers_of(project, source, first)
        case ast.Call(func=ast.Attribute(value=layer, attr=method)) if method in MOVES:
            return layers_of(project, source, layer)
        case ast.Call():
            return _constructed(project, source, node)
    return ()


def _constructed(project: Project, source: Source, call: ast.Call) -> Layers:
    name = last_name(call)
    if not source.imported_name(call.func).startswith("torch.nn."):
        cls = project.resolve(source, call.func)
        return (cls,) if isinstance(cls, Class) and project.is_network(cls) else ()
    if name == "Sequential":
        return tuple(layer for part in call.args for layer in layers_of(project, source, part) or UNKNOWN)
    if name == "ModuleList":
        return (layers_of(project, source, call.args[0]) if call.args else ()) or UNKNOWN
    if not name[0].isupper() or name.startswith(("Parameter", "Buffer", "ModuleDict")):
        return ()
    in_place = is_constant(keyword(call, "inplace", 0 if name == "ReLU" else None), True)
    return (TorchLayer(re.sub(r"[123]d$", "", name.lower()), in_place),)


def attribute_layers(project: Project, cls: Class, name: str) -> Layers:
    found = (layers_of(project, method.source, value) for method, value in project.attributes(cls).get(name, ()))
    return min(filter(None, found), key=lambda layers: layers == UNKNOWN, default=())


def parameter_declaration(project: Project, cls: Class, name: str) -> ast.Call | None:
    """The `nn.Parameter(...)` call behind `self.name`."""
    values = (value for _, value in project.attributes(cls).get(name, ()))
    return next((value for value in values if isinstance(value, ast.Call) and last_name(value) == "Parameter"), None)
