"""Spells the variables and attributes in which a run found an old graph, and the code that cuts it there."""

import ast
import json
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from codemods.analysis.def_use import names
from codemods.analysis.naming import is_tensor_test, known_as, spelled, unused_name
from codemods.findings import Decline, Edit, Fix
from codemods.locate.batch_boundaries import Turn
from codemods.rewriting import edits
from codemods.source.procedures import Procedure
from codemods.source.project import Project
from verifier.record import OldTensor, Route, RouteStep

IMMUTABLE = ("record", "frozen")


@dataclass(frozen=True)
class Code:
    """An expression or a statement, under the loops that lead to it."""

    text: str
    headers: tuple[str, ...] = ()
    imports: tuple[Edit, ...] = ()


@dataclass(frozen=True)
class Slot:
    route: Route  # ends at what has to be assigned
    insides: tuple[Route, ...]  # from that value on to each tensor

    @property
    def name(self) -> str:
        return next(str(step.key) for step in reversed(self.route) if step.how != "item")

    @property
    def path(self) -> str:
        """As `ast.unparse` spells it."""
        return plain_text(self.route, repr)

    @property
    def networks(self) -> list[int]:
        return [index for index, step in enumerate(self.route) if step.form == "network"]

    @property
    def levels(self) -> list[int]:
        """The steps whose value is nothing but state: the slot, and a cache or state object around it."""
        return list(range(max(self.networks, default=-1) + 1, len(self.route)))

    def paths(self, levels: Iterable[int]) -> set[str]:
        return {plain_text(self.route[: level + 1], repr) for level in levels} - {""}

    @property
    def lists(self) -> list["Slot"]:
        """In a dict, whose other entries may have to last."""
        steps = {way[1].key: way[1] for way in self.insides if way[0].form == "dict" and way[1].form == "list"}
        return [Slot((*self.route, step), ((step,),)) for key, step in steps.items() if isinstance(key, str)]


def plain_text(route: Route, quoted: Callable[[object], str] = json.dumps) -> str:
    """Empty if the way leads through a container of layers, or by a key that cannot be spelled."""
    if any(step.how == "layer" or step.key is None for step in route):
        return ""
    parts = {"variable": "{}".format, "attribute": ".{}".format, "item": lambda key: f"[{quoted(key)}]"}
    return "".join(parts[step.how](step.key) for step in route)


def address(procedure: Procedure, route: Route, marker: str = "") -> Code:
    """How many members a container has may depend on the settings, so the code loops over them.

    `marker` is an attribute by which a layer is known if its class cannot be named.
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
    return Code(text, tuple(headers))


def _layer_test(procedure: Procedure, variable: str, layer: RouteStep, marker: str) -> str:
    for module, _, name in (dotted.rpartition(".") for dotted in layer.classes):
        if known := known_as(procedure.source, module, name):
            return f"isinstance({variable}, {known})"
    return f"hasattr({variable}, {json.dumps(marker)})"


def slot_in(route: Route) -> Slot:
    named = (index for index, step in enumerate(route) if step.how != "item" and step.key)
    assignable = (index for index in named if not (index and route[index - 1].form in IMMUTABLE))
    length = max(assignable) + 1
    while route[length - 1].form in ("dict", "list") and not route[length - 1].uniform and length < len(route):
        length += 1
    return Slot(route[:length], (route[length - 1 :],))


def name_of(old_tensors: Sequence[OldTensor]) -> str:
    """The longest way to a tensor goes through what keeps it, and not just through a local variable."""
    spelled = [holder for holder in old_tensors[0].holders if holder.is_spelled]
    slots = [slot_in(holder.route) for holder in reversed(spelled or old_tensors[0].holders)]
    longest = max(slots, key=lambda slot: (len(slot.route), len(slot.insides[0])), default=None)
    return f"`{longest.name}`" if longest else "a value"


def slots_of(project: Project, turn: Turn, old_tensors: Sequence[OldTensor]) -> list[Slot]:
    """Those through which the turn gets at the old tensors. Empty unless the function can reach them all."""
    using = {site for old_tensor in old_tensors for stack in old_tensor.used for site in project.sites(stack)}
    read = {getattr(node, "attr", getattr(node, "id", "")) for site in using for node in site.procedure.nodes}
    mentioned = {name.id for name in names(turn.use)}
    found: dict[Code, Slot] = {}
    for old_tensor in old_tensors:
        own = (
            h for h in old_tensor.holders if any(site.procedure == turn.procedure for site in project.sites([h.frame]))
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
                known = found.setdefault(code := address(turn.procedure, slot.route), slot)
            except Decline:
                return []
            found[code] = replace(known, insides=(*known.insides, *slot.insides))
    return list(found.values())


def mapped(procedure: Procedure, text: str, insides: Sequence[Route], template: str, variable: str = "t") -> Code:
    """The value in `text`, with each of its tensors put through the template."""
    value = insides[0][0]
    if value.form == "tensor":
        return Code(template.format(text))
    if value.uniform:
        nested = "part" + "_" * (variable.count("part") + variable.count("_"))
        member = "t" if insides[0][1].form == "tensor" else nested
        inner = mapped(procedure, member, [inside[1:] for inside in insides], template, member)
        forms = {
            "tuple": f"tuple({inner.text} for {member} in {text})",
            "list": f"[{inner.text} for {member} in {text}]",
            "dict": f"{{key: {inner.text} for key, {member} in {text}.items()}}",
        }
        return replace(inner, text=forms[value.form])
    if value.form in ("dict", "list") and all(len(inside) == 2 for inside in insides):
        each = f"{template.format('t')} if {is_tensor_test(procedure.source).format('t')} else t"
        is_a_list = value.form == "list"
        return Code(f"[{each} for t in {text}]" if is_a_list else f"{{k: {each} for k, t in {text}.items()}}")
    if value.form not in ("tuple", *IMMUTABLE):
        raise Decline(f"`{text}` cannot be rebuilt with other tensors in it")
    parts = {
        step.key: mapped(procedure, text + plain_text((step,)), [i[1:] for i in insides if i[1] == step], template)
        for step in (inside[1] for inside in insides)
    }
    imports = tuple(edit for part in parts.values() for edit in part.imports)
    if value.form == "tuple":
        members = (parts[index].text if index in parts else f"{text}[{index}]" for index in range(value.length))
        return Code(f"({', '.join(members)})", imports=imports)
    fields = ", ".join(f"{key}={part.text}" for key, part in parts.items())
    if value.form == "record":
        return Code(f"{text}._replace({fields})", imports=imports)
    function, needed = spelled(procedure.source, "dataclasses", "replace", whole_module=True)
    return Code(f"{function}({text}, {fields})", imports=imports[:1] or needed)


def reassigned(procedure: Procedure, slot: Slot, template: str) -> Code:
    target = address(procedure, slot.route)
    value = mapped(procedure, target.text, slot.insides, template)
    return Code(f"{target.text} = {value.text}", target.headers, value.imports)


def inserted(procedure: Procedure, statements: Sequence[Code], anchor: ast.stmt, after: bool) -> Fix:
    lines = []
    for headers in dict.fromkeys(code.headers for code in statements):
        block = "\n".join(dict.fromkeys(code.text for code in statements if code.headers == headers))
        for header in reversed(headers):
            block = f"{header}:\n{textwrap.indent(block, '    ')}"
        lines.append(block)
    imports = next((code.imports for code in statements if code.imports), ())
    return Fix((*imports, edits.insert(procedure.source, anchor, "\n".join(lines), after)) if lines else ())
