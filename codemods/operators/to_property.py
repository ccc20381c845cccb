"""Turn an attribute that a constructor derives from the weights into a property."""

import ast
import re
import textwrap
from collections.abc import Iterator

from codemods.analysis.def_use import bound
from codemods.analysis.naming import attribute_holding, free_names, is_tensor_test, locals_of, substituted, unused_name
from codemods.findings import Decline, Edit, Fix
from codemods.locate.tensor_uses import accumulation, stores_of
from codemods.rewriting import edits
from codemods.source.nodes import is_store, last_name
from codemods.source.outline import Function
from codemods.source.procedures import Class, Site, attribute_of_self
from codemods.source.project import Project
from verifier.record import OldTensor, SecondBackward


def from_the_constructor(project: Project, seen: SecondBackward, old_tensor: OldTensor) -> Iterator[Fix]:
    if any(site.procedure.name == "__init__" for site in project.sites(old_tensor.made)):
        yield from (fix for site in stores_of(project, old_tensor)[:1] for fix in _as_property(project, seen, site))


def _as_property(project: Project, seen: SecondBackward, site: Site) -> Iterator[Fix]:
    """Replaces by a property the attribute that the site stores or adds a term to."""
    owner, source, statement, method = site.procedure.owner, site.source, site.statement, site.procedure.node
    [target, *_] = getattr(statement, "targets", None) or [getattr(statement, "target", statement)]
    name, value = attribute_of_self(target), getattr(statement, "value", None)
    if not (owner and name and value and isinstance(method, Function) and statement in method.body):
        raise Decline(f"{site.where} stores the value in a way that a property cannot replace")
    stores = ((procedure, node) for procedure, node in project.nodes_named(name, ast.Attribute) if is_store(node))
    others = [Site(procedure, procedure.source.statement_of(node)) for procedure, node in stores if node is not target]
    if accumulation(site) and len(others) == 1 and isinstance(start := others[0].statement, ast.Assign):
        yield from _sum_of_terms(project, site, name, others[0], start.value)
        return
    for other in others:
        raise Decline(f"{other.where} assigns `{name}` too, so it cannot become a property")
    made = {site.statement for old in seen.values if old.trained for site in project.sites(old.made)}
    steps = [s for s in method.body[: method.body.index(statement)] if s in made and type(s) is ast.Assign and bound(s)]
    own = {found.id for step in steps for found in bound(step)}
    needed = {found for step in (*steps, statement) for found in free_names(step)}
    kept, storing = _kept_in_attributes(project, site, owner, sorted(needed & locals_of(site.procedure) - own))
    lines = [f"{source.text(step.targets[0])} = {substituted(source, step.value, kept)}" for step in steps]
    rest = {getattr(node, "id", "") for s in method.body if s not in (*steps, statement) for node in ast.walk(s)}
    removed = (edits.remove(source, step) for step in steps if own.isdisjoint(rest))
    instead = edits.rewrite(source, statement, "\n".join(storing)) if storing else edits.remove(source, statement)
    lines.append(f"return {substituted(source, value, kept)}")
    if method.body != [statement]:
        yield Fix((*removed, instead, _property(site, method, name, lines)))


def _property(site: Site, method: Function, name: str, lines: list[str]) -> Edit:
    body = textwrap.indent("\n".join(lines), "    ")
    return edits.insert(site.source, method, f"\n@property\ndef {name}(self):\n{body}", after=True)


def _kept_in_attributes(
    project: Project, site: Site, owner: Class, names: list[str]
) -> tuple[dict[str, str], list[str]]:
    """The attribute for each of the constructor's variables, and the lines that store those that have none yet."""
    kept, lines = {}, []
    for name in names:
        copy = attribute_holding(project, site.procedure, name)
        if not copy and (name in project.attributes(owner) or project.method(owner, name)):
            raise Decline(f"{site.where} needs `{name}`, which the object does not keep")
        values = (
            n.value for n in site.procedure.nodes if isinstance(n, ast.Assign) and name in (b.id for b in bound(n))
        )
        makers = [site.source.imported_name(node) for value in values for node in ast.walk(value)]
        # A tensor has to follow its network to the GPU.
        is_a_tensor = any(maker.startswith("torch.") and not maker.startswith("torch.nn.") for maker in makers)
        line = f'self.register_buffer("{name}", {name}, persistent=False)' if is_a_tensor else f"self.{name} = {name}"
        lines += [] if copy else [line]
        kept[name] = f"self.{copy or name}"
    return kept, lines


def _sum_of_terms(project: Project, site: Site, name: str, first: Site, start: ast.expr) -> Iterator[Fix]:
    """For a method that adds a term in each call: it stores its arguments instead, and the property adds them up."""
    source, procedure, method = site.source, site.procedure, site.procedure.node
    assert isinstance(method, Function)
    body, inputs, record = method.body[bool(ast.get_docstring(method)) :], procedure.parameters, f"self.{name}_terms"
    if body[-1] is not site.statement or not inputs or procedure.name == "__init__":
        raise Decline(f"{site.where} adds to `{name}`, and its function does more than that")
    total, loop = unused_name(procedure, "total"), f"for {', '.join(inputs)} in {record}"
    kept = {
        free: f"self.{kept}"
        for free in free_names(start)
        if (kept := attribute_holding(project, first.procedure, free))
    }
    steps = textwrap.dedent("\n".join(source.lines[body[0].lineno - 1 : site.statement.end_lineno])).rstrip()
    steps = textwrap.indent(re.sub(rf"\bself\.{name}\b", total, steps), "    ")
    lines = [f"{total} = {substituted(first.source, start, kept)}", f"{loop}:", steps, f"return {total}"]
    looped = {last_name(node.iter) for node in ast.walk(method) if isinstance(node, ast.For | ast.comprehension)}
    emptied = [edits.remove(source, statement, with_comments=True) for statement in body[:-1]]
    emptied += [edits.rewrite(first.source, first.statement, f"{record} = []"), _property(site, method, name, lines)]
    # `parameters()` is empty the second time, and the rows of a tensor are views that have to be taken anew.
    for listed in ("list({0})", f"{{0}} if {is_tensor_test(source).replace('{}', '{0}')} else list({{0}})"):
        arguments = ", ".join(listed.format(given) if given in looped else given for given in inputs)
        noted = f"{record}.append(({arguments}))" if inputs[1:] else f"{record}.append({arguments})"
        yield Fix((*emptied, edits.rewrite(source, site.statement, noted)))
