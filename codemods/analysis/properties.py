"""Turns an attribute that a constructor derives from the weights into a property."""

import ast
import textwrap
from collections.abc import Collection

from codemods import edits
from codemods.analysis.carried import terms
from codemods.analysis.definitions import bound, reaching, read
from codemods.analysis.project import Project
from codemods.analysis.recomputing import require_pure
from codemods.analysis.routines import Class, Routine, Site, attribute_of_self
from codemods.analysis.spelling import free_names, kept_as, locals_of, substituted
from codemods.findings import Decline, Edit
from codemods.nodes import last_name
from codemods.outline import Function


def as_property(project: Project, site: Site, stale: Collection[ast.stmt]) -> tuple[Edit, ...]:
    """`stale` built parts of the value's graph."""
    owner, source, statement = site.routine.owner, site.source, site.statement
    match statement:
        case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value):
            name = attribute_of_self(target)
        case ast.AugAssign(target=target, value=value):
            name = attribute_of_self(target)
        case _:
            name = ""
    if not (owner and name and isinstance(site.routine.node, Function)):
        raise Decline(f"{site.source.line_of(statement)} stores the value in a way that a property cannot replace")
    others = [other for other in _assignments(project, name) if other.statement is not statement]
    added = [term for term in terms(value) if attribute_of_self(term) != name]
    if isinstance(statement, ast.AugAssign) or added != terms(value):
        return _sum_of_terms(project, site, name, value, others)
    if others or source.parents[statement] is not site.routine.node:
        raise Decline(f"`{name}` is not simply assigned once, so it cannot become a property")
    steps = _steps(site, stale)
    require_pure(project, site.routine, steps)
    own = {found.id for step in steps for found in bound(step)}
    inputs = sorted({found for step in steps for found in free_names(step)} & locals_of(site.routine) - own)
    kept, keeping = _kept_in_attributes(project, site, inputs)
    lines = [f"{source.text(s.targets[0])} = {substituted(source, s.value, kept)}" for s in steps[:-1]]  # type: ignore[attr-defined]
    removed = (edits.remove(source, step) for step in steps[:-1] if not _is_read_elsewhere(site, step, steps))
    instead = edits.rewrite(source, statement, "\n".join(keeping)) if keeping else edits.remove(source, statement)
    return (*removed, instead, _property(site, name, [*lines, f"return {substituted(source, value, kept)}"]))


def _assignments(project: Project, name: str) -> list[Site]:
    stores = ((r, n) for r in project.routines() for n in r.nodes if isinstance(n, ast.Attribute) and n.attr == name)
    return [Site(r, r.source.statement_of(node)) for r, node in stores if not isinstance(node.ctx, ast.Load)]


def _property(site: Site, name: str, lines: list[str]) -> Edit:
    assert isinstance(site.routine.node, Function)
    body = textwrap.indent("\n".join(lines), "    ")
    return edits.insert(site.source, site.routine.node, f"\n@property\ndef {name}(self):\n{body}", after=True)


def _steps(site: Site, stale: Collection[ast.stmt]) -> list[ast.stmt]:
    """The statement, after those that compute its local variables from the weights."""
    steps = [site.statement]
    for step in steps:
        for definition in (found for use in read(step) for found in reaching(site.source, step, use.id)):
            if definition in stale and definition not in steps:
                if not isinstance(definition, ast.Assign) or site.source.parents[definition] is not site.routine.node:
                    raise Decline(
                        f"{site.source.line_of(definition)} is part of the value, and cannot move into a property"
                    )
                steps.append(definition)
    return sorted(steps, key=lambda step: step.lineno)


def _is_read_elsewhere(site: Site, step: ast.stmt, steps: list[ast.stmt]) -> bool:
    inside, names = {node for other in steps for node in ast.walk(other)}, {name.id for name in bound(step)}
    return any(isinstance(node, ast.Name) and node.id in names and node not in inside for node in site.routine.nodes)


def _kept_in_attributes(project: Project, site: Site, names: list[str]) -> tuple[dict[str, str], list[str]]:
    """The attribute for each of the constructor's variables, and the lines that store those that have none yet."""
    owner, kept, lines = site.routine.owner, {}, []
    assert isinstance(owner, Class)
    attributes = project.attributes(owner)
    for name in names:
        copies = [copy] if (copy := kept_as(project, site.routine, name)) else []
        if not copies and (name in attributes or project.method(owner, name)):
            raise Decline(f"the value needs the constructor's `{name}`, which the object does not keep")
        if not copies and _may_be_a_tensor(site.routine, name):
            lines.append(f'self.register_buffer("{name}", {name}, persistent=False)')
        elif not copies:
            lines.append(f"self.{name} = {name}")
        kept[name] = f"self.{(copies or [name])[0]}"
    return kept, lines


def _may_be_a_tensor(routine: Routine, name: str) -> bool:
    """Then it has to follow its network to the GPU."""
    values = (n.value for n in routine.nodes if isinstance(n, ast.Assign) and name in (b.id for b in bound(n)))
    makers = (routine.source.imported_name(node) for value in values for node in ast.walk(value))
    return any(maker.startswith("torch.") and not maker.startswith("torch.nn.") for maker in makers)


def _sum_of_terms(project: Project, site: Site, name: str, value: ast.expr, others: list[Site]) -> tuple[Edit, ...]:
    """A method adds a term for each call. It now notes its arguments, and the property adds up the terms."""
    source, routine, statement = site.source, site.routine, site.statement
    added = [term for term in terms(value) if attribute_of_self(term) != name]
    is_plain = isinstance(getattr(statement, "op", None) or getattr(value, "op", None), ast.Add) and len(added) == 1
    match others:
        case [Site(statement=ast.Assign(value=ast.Constant(value=0)) as start) as first] if is_plain:
            require_pure(project, routine, [statement])
            inputs = [given for given in routine.parameters if given in free_names(added[0])]
            if inputs and free_names(added[0]) & locals_of(routine) == set(inputs):
                # `parameters()` is a generator, which is empty the second time.
                looped = {last_name(n.iter) for n in ast.walk(added[0]) if isinstance(n, ast.comprehension)}
                arguments = ", ".join(f"list({given})" if given in looped else given for given in inputs)
                record, noted = f"self.{name}_terms", f"({arguments})" if inputs[1:] else arguments
                total = f"return sum({source.text(added[0])} for {', '.join(inputs)} in {record})"
                return (
                    edits.rewrite(first.source, start, f"{record} = []"),
                    edits.rewrite(source, statement, f"{record}.append({noted})"),
                    _property(site, name, [total]),
                )
    raise Decline(f"`{name}` is added up once, from terms that fixgraph cannot compute again")
