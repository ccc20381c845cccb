"""Works out which layer, or which other object of the project, an expression builds."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from codemods.source.nodes import is_constant, keyword, last_name
from codemods.source.outline import blocks_of
from codemods.source.procedures import Class, Procedure, attribute_of_self
from codemods.source.project import Project, cached_per_project

MOVES = ("to", "cuda", "cpu", "train", "eval", "float", "double", "half")
WRAPPERS = ("DataParallel", "DistributedDataParallel", "compile", "spectral_norm", "weight_norm")
FLAG_POSITIONS = {"relu": 0, "relu6": 0, "silu": 0, "dropout": 1, "elu": 1, "leakyrelu": 1}  # of `inplace`
MOST_INDIRECTIONS = 8  # through variables and functions


@dataclass(frozen=True)
class TorchLayer:
    name: str  # as in torch_facts
    procedure: Procedure
    built: ast.Call
    in_place: bool = False
    is_optional: bool = False  # other arguments to the constructor give another layer


@dataclass(frozen=True)
class LayerSequence:
    """Layers that are applied one after another. With no parts, it stands for an unknown layer."""

    parts: tuple["Layer", ...] = ()


@dataclass(frozen=True)
class LayerList:
    """A list of layers."""

    members: tuple["Layer", ...]

    @property
    def member(self) -> "Layer":
        return self.members[0] if len(set(map(_kind, self.members))) == 1 else UNKNOWN_LAYER


Layer = TorchLayer | Class | LayerSequence | LayerList
UNKNOWN_LAYER = LayerSequence()


def _kind(layer: Layer) -> object:
    match layer:
        case LayerSequence(parts=parts) | LayerList(members=parts):
            return tuple(map(_kind, parts))
    return (layer.name, layer.in_place) if isinstance(layer, TorchLayer) else layer


def _optional(layer: Layer) -> Layer:
    if isinstance(layer, LayerSequence):
        return LayerSequence(tuple(map(_optional, layer.parts)))
    return replace(layer, is_optional=True) if isinstance(layer, TorchLayer) else layer


def _one_of(choices: list[Layer | None]) -> Layer | None:
    layers = sorted(
        filter(None, choices), key=lambda layer: layer == UNKNOWN_LAYER or _kind(layer) == ("identity", False)
    )
    return (layers[0] if len(set(map(_kind, layers))) == 1 else _optional(layers[0])) if layers else None


@cached_per_project
def attribute_layer(project: Project, cls: Class, name: str) -> Layer | None:
    return _LayerResolver(project).attribute(cls, name)


def layer_of(project: Project, procedure: Procedure, node: ast.expr) -> Layer | None:
    return _LayerResolver(project).layer(procedure, node)


def parameter_declaration(project: Project, cls: Class, name: str) -> ast.Call | None:
    """The `nn.Parameter(...)` call behind `self.name`."""
    values = (value for _, value in project.assigned(cls, name))
    return next((value for value in values if isinstance(value, ast.Call) and last_name(value) == "Parameter"), None)


def _default(procedure: Procedure, name: str) -> ast.expr | None:
    if isinstance(procedure.node, ast.Module):
        return None
    arguments = procedure.node.args
    pairs = [*zip(arguments.args[::-1], arguments.defaults[::-1], strict=False)]
    pairs += [(name, value) for name, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if value]
    return next((value for argument, value in pairs if argument.arg == name), None)


def _with_default(procedure: Procedure, node: ast.expr | None) -> ast.expr | None:
    return (_default(procedure, node.id) or node) if isinstance(node, ast.Name) else node


def _as_called(layer: Layer, builder: Procedure, call: ast.Call) -> Layer:
    """The layer, with its optional parts unknown if the builder has an option that is off or that the call sets."""
    defaults = {name: default for name in builder.parameters if (default := _default(builder, name))}
    options = {name for name, default in defaults.items() if type(getattr(default, "value", None)) not in (int, float)}
    is_off = any(is_constant(defaults[name], False) or is_constant(defaults[name], None) for name in options)
    is_set = not options.isdisjoint(builder.bind(call)) or any(given.arg is None for given in call.keywords)
    return _without_options(layer) if is_off or is_set or not options else layer


def _without_options(layer: Layer) -> Layer:
    if isinstance(layer, LayerSequence):
        return LayerSequence(tuple(map(_without_options, layer.parts)))
    return UNKNOWN_LAYER if isinstance(layer, TorchLayer) and layer.is_optional else layer


def _first_branches(block: list[ast.stmt]) -> Iterator[tuple[ast.stmt, bool]]:
    """The statements of the path that takes every first branch, each with whether it is conditional."""
    for statement in block:
        yield statement, False
        if isinstance(statement, ast.If | ast.For | ast.With):
            inner = _first_branches(blocks_of(statement)[0])
            yield from ((part, conditional or isinstance(statement, ast.If)) for part, conditional in inner)


@cached_per_project
def _assignments(project: Project, procedure: Procedure) -> dict[str, list[ast.expr]]:
    found: dict[str, list[ast.expr]] = {}
    for statement in procedure.statements:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                found.setdefault(name, []).append(value)
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                found.setdefault(name, []).append(value)
    return found


class _LayerResolver:
    def __init__(self, project: Project) -> None:
        self.project, self.open = project, list[object]()

    def attribute(self, cls: Class, name: str) -> Layer | None:
        assigned = self.project.assigned(cls, name)
        layers = [self._indirect(method, value) for method, value in assigned]
        if assigned and isinstance(assigned[0][1], ast.List) and not assigned[0][1].elts and not any(layers[1:]):
            return None
        if layers and isinstance(layers[0], LayerList):  # the others are appended to it
            return LayerList((*layers[0].members, *(layer or UNKNOWN_LAYER for layer in layers[1:])))
        return UNKNOWN_LAYER if len(layers) > 1 and layers[0] == UNKNOWN_LAYER else _one_of(layers)

    def _indirect(self, procedure: Procedure, node: ast.expr) -> Layer | None:
        if node in self.open or len(self.open) > MOST_INDIRECTIONS:
            return None
        self.open.append(node)
        layer = self.layer(procedure, node)
        self.open.pop()
        return layer

    def layer(self, procedure: Procedure, node: ast.expr) -> Layer | None:
        match node:
            case ast.Call():
                return self._called(procedure, node)
            case ast.Name(id=name):
                return self._variable(procedure, name)
            case ast.Attribute() if (owner := procedure.owner) and (name := attribute_of_self(node)):
                return self.attribute(owner, name)
            case ast.IfExp(body=body, orelse=orelse):
                choices = [self.layer(procedure, body), self.layer(procedure, orelse)]
                return _one_of([choice or UNKNOWN_LAYER for choice in choices]) if any(choices) else None
            case ast.List(elts=parts) | ast.Tuple(elts=parts):
                members = self._members(procedure, parts)
                return LayerList(members) if not parts or set(members) != {UNKNOWN_LAYER} else None
            case ast.ListComp(elt=part) | ast.GeneratorExp(elt=part):
                return (member := self.layer(procedure, part)) and LayerList((member,))
        return None

    def _members(self, procedure: Procedure, parts: list[ast.expr]) -> tuple[Layer, ...]:
        members: list[Layer] = []
        for part in parts:
            layer = self.layer(procedure, part.value if isinstance(part, ast.Starred) else part) or UNKNOWN_LAYER
            members += layer.members if isinstance(part, ast.Starred) and isinstance(layer, LayerList) else [layer]
        return tuple(members)

    def _variable(self, procedure: Procedure, name: str) -> Layer | None:
        values, outline = _assignments(self.project, procedure).get(name, []), procedure.source.outline
        if name in procedure.parameters:
            default = _default(procedure, name)
            layer = self._indirect(procedure, default) if default else None
            return layer and _optional(layer)
        if not values and not isinstance(procedure.node, ast.Module):
            holder = outline.holders[procedure.node]
            outer = procedure.source.tree if isinstance(holder, ast.ClassDef) else holder
            return self._variable(Procedure(procedure.source, outer), name)
        layers = [self._indirect(procedure, value) for value in values[:2]]
        if layers and isinstance(layers[0], LayerList):
            return LayerList((*layers[0].members, *self._appended(procedure, name))) if len(values) == 1 else None
        return _one_of(layers)

    def _appended(self, procedure: Procedure, name: str) -> Iterator[Layer]:
        for statement, is_conditional in _first_branches(procedure.node.body):
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(id=held), method), [*_, part])) if held == name:
                    added = self._indirect(procedure, part) if method in ("append", "extend") else None
                    is_many = method == "extend"
                case ast.AugAssign(target=ast.Name(id=held), value=part) if held == name:
                    added, is_many = self._indirect(procedure, part), True
                case _:
                    continue

            members = added.members if is_many and isinstance(added, LayerList) else [added or UNKNOWN_LAYER]
            yield from map(_optional, members) if is_conditional else members

    def _called(self, procedure: Procedure, call: ast.Call) -> Layer | None:
        source, function = procedure.source, call.func
        if isinstance(function, ast.Attribute) and function.attr in MOVES:
            return self.layer(procedure, function.value)
        if isinstance(function, ast.Name) and (default := _default(procedure, function.id)):
            layer = self._called(procedure, ast.copy_location(ast.Call(default, call.args, call.keywords), call))
            return layer and _optional(replace(layer, built=call) if isinstance(layer, TorchLayer) else layer)
        imported = source.imported_name(function)
        if imported.startswith("torch."):
            return self._of_torch(procedure, call, imported)
        found = self.project.callee(procedure, call) or self.project.resolve(source, function)
        if isinstance(found, Procedure):
            results = [s.value for s in found.statements if isinstance(s, ast.Return) and s.value]
            layers = [self._indirect(found, result) for result in results[:MOST_INDIRECTIONS]]
            layer = _one_of([layer or UNKNOWN_LAYER for layer in layers]) if any(layers) else None
            return layer and _as_called(layer, found, call)
        return found and (self._sequential(found, call) or found)

    def _sequential(self, cls: Class, order: ast.Call) -> Layer | None:
        start = cls.method("__init__")
        if start and "Sequential" in map(last_name, cls.node.bases) and not cls.method("forward"):
            for call in (s.value for s in start.statements if isinstance(s, ast.Expr) and "add_" not in start.text):
                if isinstance(call, ast.Call) and last_name(call) == "__init__" and call not in self.open:
                    self.open.append(call)
                    members = self._members(start, call.args)
                    self.open.pop()
                    return _as_called(LayerSequence(members), start, order)
        return None

    def _of_torch(self, procedure: Procedure, call: ast.Call, imported: str) -> Layer | None:
        kind = imported.rpartition(".")[2]
        if kind in WRAPPERS:
            return (self.layer(procedure, call.args[0]) if call.args else None) or UNKNOWN_LAYER
        if not imported.startswith("torch.nn.") or not kind[0].isupper() or kind.startswith(("Parameter", "Buffer")):
            return None
        if kind == "Sequential":
            return LayerSequence(self._members(procedure, call.args))
        if kind in ("ModuleList", "ModuleDict"):
            given = self.layer(procedure, call.args[0]) if call.args else LayerList(())
            return given if isinstance(given, LayerList) else LayerList((UNKNOWN_LAYER,))
        name = re.sub(r"[123]d$", "", kind.lower())
        flag, rate = keyword(call, "inplace", FLAG_POSITIONS.get(name)), keyword(call, "p", 0)
        # A dropout of 0 returns its input itself.
        if name == "dropout" and getattr(_with_default(procedure, rate), "value", None) == 0:
            return TorchLayer("identity", procedure, call, is_optional=isinstance(rate, ast.Name))
        return TorchLayer(
            name, procedure, call, is_constant(_with_default(procedure, flag), True), isinstance(flag, ast.Name)
        )
