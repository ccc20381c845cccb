"""Slots are the variables, attributes and entries that hold an old tensor. This writes the code that reaches them."""

import ast
import json
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from codemods.analysis.def_use import names
from codemods.analysis.naming import is_tensor_test, known_as, name_with_import, unused_name
from codemods.findings import Decline, Edit, Fix
from codemods.locate.batch_boundaries import BatchSpan
from codemods.rewriting import edits
from codemods.source.procedures import Procedure
from codemods.source.project import Project
from verifier.record import OldTensor, Route, RouteStep

IMMUTABLE = ("record", "frozen")


@dataclass(frozen=True)
class CodeSnippet:
    """An expression or a statement, with the `for` and `if` headers and the imports that it needs."""

    text: str
    headers: tuple[str, ...] = ()
    imports: tuple[Edit, ...] = ()


@dataclass(frozen=True)
class TensorSlot:
    route: Route  # from a variable to what has to be assigned
    insides: tuple[Route, ...]  # from that value to each tensor inside it

    @property
    def name(self) -> str:
        return next(str(step.key) for step in reversed(self.route) if step.how != "item")

    @property
    def path(self) -> str:
        """The slot's code, as `ast.unparse` would write it."""
        return plain_text(self.route, repr)

    @property
    def networks(self) -> list[int]:
        return [index for index, step in enumerate(self.route) if step.form == "network"]

    @property
    def levels(self) -> list[int]:
        """The indexes of the route's steps that hold only state: the slot, and a cache or state object around it."""
        return list(range(max(self.networks, default=-1) + 1, len(self.route)))

    def paths(self, levels: Iterable[int]) -> set[str]:
        return {plain_text(self.route[: level + 1], repr) for level in levels} - {""}

    @property
    def lists(self) -> list["TensorSlot"]:
        """The slots of the lists inside this dict. Its other entries may have to stay."""
        steps = {
            route[1].key: route[1] for route in self.insides if route[0].form == "dict" and route[1].form == "list"
        }
        return [TensorSlot((*self.route, step), ((step,),)) for key, step in steps.items() if isinstance(key, str)]


def plain_text(route: Route, quoted: Callable[[object], str] = json.dumps) -> str:
    """The route as code. Empty if it goes through a container of layers, or by a key that has no literal."""
    if any(step.how == "layer" or step.key is None for step in route):
        return ""
    parts = {"variable": "{}".format, "attribute": ".{}".format, "item": lambda key: f"[{quoted(key)}]"}
    return "".join(parts[step.how](step.key) for step in route)


def code_for_route(procedure: Procedure, route: Route, marker: str = "") -> CodeSnippet:
    """Code that reaches the route's end. It loops over containers, whose length may depend on the settings.

    `marker` is an attribute that identifies a layer if its class cannot be named.
    """
    text, headers, index = "", list[str](), 0
    networks = [position for position, step in enumerate(route) if step.form == "network"]
    while index < len(route):
        step = route[index]
        if step.form == "network" and any(later.how == "layer" for later in route[index + 1 :]):
            index, variable = networks[-1], unused_name(procedure, "module")
            test = _layer_test(procedure, variable, route[index], marker or str(route[index + 1 :][0].key))
            headers += [f"for {variable} in {text + plain_text((step,))}.modules()", f"if {test}"]
            text = variable
        elif step.how == "item" and not isinstance(step.key, str) and route[index - 1].uniform:
            variable = unused_name(procedure, "item" + "_" * len(headers))
            headers.append(f"for {variable} in {text}{'.values()' * (route[index - 1].form == 'dict')}")
            text = variable
        elif step.key is None:
            raise Decline(f"`{text}` holds the value under a key that cannot be spelled")
        else:
            text += plain_text((step,))
        index += 1
    return CodeSnippet(text, tuple(headers))


def _layer_test(procedure: Procedure, variable: str, layer: RouteStep, marker: str) -> str:
    for module, _, name in (dotted.rpartition(".") for dotted in layer.classes):
        if known := known_as(procedure.source, module, name):
            return f"isinstance({variable}, {known})"
    return f"hasattr({variable}, {json.dumps(marker)})"


def slot_in(route: Route) -> TensorSlot:
    named = (index for index, step in enumerate(route) if step.how != "item" and step.key)
    assignable = (index for index in named if not (index and route[index - 1].form in IMMUTABLE))
    length = max(assignable) + 1
    while route[length - 1].form in ("dict", "list") and not route[length - 1].uniform and length < len(route):
        length += 1
    return TensorSlot(route[:length], (route[length - 1 :],))


def slot_name_of(old_tensors: Sequence[OldTensor]) -> str:
    """A name for messages. It is from the longest route, which goes through the holder and not just a local."""
    name_with_import = [holder for holder in old_tensors[0].holders if holder.is_spelled]
    slots = [slot_in(holder.route) for holder in reversed(name_with_import or old_tensors[0].holders)]
    longest = max(slots, key=lambda slot: (len(slot.route), len(slot.insides[0])), default=None)
    return f"`{longest.name}`" if longest else "a value"


def slots_of(project: Project, span: BatchSpan, old_tensors: Sequence[OldTensor]) -> list[TensorSlot]:
    """The slots through which the batch reaches the old tensors. Empty unless the function can reach them all."""
    using = {site for old_tensor in old_tensors for stack in old_tensor.used for site in project.sites(stack)}
    read = {getattr(node, "attr", getattr(node, "id", "")) for site in using for node in site.procedure.nodes}
    mentioned = {name.id for name in names(span.use)}
    found: dict[CodeSnippet, TensorSlot] = {}
    for old_tensor in old_tensors:
        own = (
            h for h in old_tensor.holders if any(site.procedure == span.procedure for site in project.sites([h.frame]))
        )
        slots = [slot_in(holder.route) for holder in own if holder.is_spelled]
        # The same tensor is often left in other variables too, which the next batch does not read.
        slots = [slot for slot in slots if slot.route[0].key in mentioned] or slots
        slots = [slot for slot in slots if slot.name in read] or slots
        if not slots:
            return []
        roots = {slot.route[0].key for slot in slots if len(slot.route) == min(len(other.route) for other in slots)}
        for slot in (slot for slot in slots if slot.route[0].key in roots):
            try:
                known = found.setdefault(code := code_for_route(span.procedure, slot.route), slot)
            except Decline:
                return []
            found[code] = replace(known, insides=(*known.insides, *slot.insides))
    return list(found.values())


def code_mapping_tensors(
    procedure: Procedure, text: str, insides: Sequence[Route], template: str, variable: str = "t"
) -> CodeSnippet:
    """The value in `text`, with each of its tensors put through the template."""
    value = insides[0][0]
    if value.form == "tensor":
        return CodeSnippet(template.format(text))
    if value.uniform:
        nested = "part" + "_" * (variable.count("part") + variable.count("_"))
        member = "t" if insides[0][1].form == "tensor" else nested
        inner = code_mapping_tensors(procedure, member, [inside[1:] for inside in insides], template, member)
        forms = {
            "tuple": f"tuple({inner.text} for {member} in {text})",
            "list": f"[{inner.text} for {member} in {text}]",
            "dict": f"{{key: {inner.text} for key, {member} in {text}.items()}}",
        }
        return replace(inner, text=forms[value.form])
    if value.form in ("dict", "list") and all(len(inside) == 2 for inside in insides):
        each = f"{template.format('t')} if {is_tensor_test(procedure.source).format('t')} else t"
        is_a_list = value.form == "list"
        return CodeSnippet(f"[{each} for t in {text}]" if is_a_list else f"{{k: {each} for k, t in {text}.items()}}")
    if value.form not in ("tuple", *IMMUTABLE):
        raise Decline(f"`{text}` cannot be rebuilt with other tensors in it")
    parts = {
        step.key: code_mapping_tensors(
            procedure, text + plain_text((step,)), [i[1:] for i in insides if i[1] == step], template
        )
        for step in (inside[1] for inside in insides)
    }
    imports = tuple(edit for part in parts.values() for edit in part.imports)
    if value.form == "tuple":
        members = (parts[index].text if index in parts else f"{text}[{index}]" for index in range(value.length))
        return CodeSnippet(f"({', '.join(members)})", imports=imports)
    fields = ", ".join(f"{key}={part.text}" for key, part in parts.items())
    if value.form == "record":
        return CodeSnippet(f"{text}._replace({fields})", imports=imports)
    function, needed = name_with_import(procedure.source, "dataclasses", "replace", whole_module=True)
    return CodeSnippet(f"{function}({text}, {fields})", imports=imports[:1] or needed)


def reassigned(procedure: Procedure, slot: TensorSlot, template: str) -> CodeSnippet:
    target = code_for_route(procedure, slot.route)
    value = code_mapping_tensors(procedure, target.text, slot.insides, template)
    return CodeSnippet(f"{target.text} = {value.text}", target.headers, value.imports)


def inserted(procedure: Procedure, statements: Sequence[CodeSnippet], anchor: ast.stmt, after: bool) -> Fix:
    lines = []
    for headers in dict.fromkeys(code.headers for code in statements):
        block = "\n".join(dict.fromkeys(code.text for code in statements if code.headers == headers))
        for header in reversed(headers):
            block = f"{header}:\n{textwrap.indent(block, '    ')}"
        lines.append(block)
    imports = next((code.imports for code in statements if code.imports), ())
    return Fix((*imports, edits.insert(procedure.source, anchor, "\n".join(lines), after)) if lines else ())
