"""Finds the callers of a function, and what a function can reach."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice

from codemods.flow.abstract_values import OPAQUE
from codemods.flow.interpreter import flow_of
from codemods.source import torch_facts as facts
from codemods.source.file import Source
from codemods.source.procedures import Class, Procedure, procedures_in
from codemods.source.project import MOST_SAME_NAMED, Project, cached_per_project

CALLER_DEPTH = 3
MOST_SEARCHED, MOST_IMPORTERS = 50, 6  # files


@cached_per_project
def texts_of(project: Project, source: Source) -> dict[Procedure, str]:
    return {procedure: procedure.text for procedure in procedures_in(source)}


class CallMatch(Enum):
    """What makes a call count as a call of one definition."""

    SAME_NAME = auto()
    NOT_ANOTHER = auto()  # the name is the same, and does not resolve to another definition
    RESOLVED = auto()  # the definition is among the call's possible callees. `layer(x)` counts for a `forward`


@cached_per_project
def calls_to(
    project: Project,
    callee: Class | Procedure,
    match: CallMatch = CallMatch.SAME_NAME,
    also_in: tuple[Procedure, ...] = (),
) -> list[tuple[Procedure, ast.Call]]:
    """Every call of a function or class, with its caller.

    The calls of a layer are looked for where it is built, and in `also_in`. Only direct ones count, because a
    `Sequential` gives its layers other tensors than it was given.
    """
    name, owner = getattr(callee.node, "name", ""), callee.owner if isinstance(callee, Procedure) else None
    if match is CallMatch.RESOLVED and name == "forward" and owner:
        builders = [caller for caller, _ in _calls_named(project, owner.node.name, owner.source)]
        methods = [method for builder in builders if builder.owner for method in project.methods(builder.owner)]
        callers = dict.fromkeys([*builders, *methods, *also_in])
        calls = ((caller, node) for caller in callers for node in caller.nodes if isinstance(node, ast.Call))
        return [(c, call) for c, call in calls if flow_of(project, c).values.get(call.func, OPAQUE).layer == owner]
    found = _calls_named(project, name, callee.source if match is CallMatch.RESOLVED and not owner else None)
    if match is CallMatch.RESOLVED:
        return [(caller, call) for caller, call in found if callee in project.possible_callees(caller, call)]
    if match is CallMatch.NOT_ANOTHER:
        return [(caller, call) for caller, call in found if project.resolve(caller.source, call.func) in (None, callee)]
    return found


@cached_per_project
def _calls_named(project: Project, name: str, defined_in: Source | None) -> list[tuple[Procedure, ast.Call]]:
    """If many files define the name, only `defined_in` and its importers are searched."""
    is_common = defined_in and project.sources.has_more_definitions(name, MOST_SAME_NAMED)
    files = [defined_in, *importers(project, defined_in, name)] if defined_in and is_common else None
    calls = project.nodes_named(name, ast.Call, files) if name else ()
    return [(caller, call) for caller, call in calls if caller.mentions(name)]  # not those in its decorators


def importers(project: Project, source: Source, name: str, most: int | None = None, text: str = "") -> Iterator[Source]:
    """The files that may import the name from the source and contain the text, among the `most` nearest importers."""
    paths = islice(project.sources.importing(source.path, name), most)
    wanted = (path for path in paths if text.encode(errors="replace") in project.sources.code[path])
    return filter(None, map(project.sources.get, wanted))


def nearby_callers(project: Project, callee: Procedure, most_importers: int) -> Iterator[Procedure]:
    """The functions whose text may call the callee, in its own file and in a few that import it.

    `check` cannot afford `calls_to`, which parses every file that has the name. `Flow.callees` confirms each result.
    """
    source, owner = callee.source, callee.owner
    name = owner.node.name if owner else callee.name
    is_called_as_layer = callee.name in ("forward", "__call__")
    call = f"{name if is_called_as_layer else callee.name}("
    others = islice(importers(project, source, name, MOST_SEARCHED, call), most_importers)
    for file in dict.fromkeys([source, *(other for other in others if not other.is_test_or_setup)]):
        texts = texts_of(project, file)
        found = [procedure for procedure, text in texts.items() if call in text and procedure != callee]
        if is_called_as_layer:
            builders = {procedure.owner or procedure for procedure in found}
            found = [other for other in texts if (other.owner or other) in builders and other.name != "__init__"]
        yield from found if callee.name != "__init__" else ()


@cached_per_project
def runs_without_gradients(project: Project, procedure: Procedure, depth: int = CALLER_DEPTH) -> bool:
    """Whether every nearby caller turns gradients off. A script that evaluates a model does not count as a caller."""
    if not procedure.decorators.isdisjoint(facts.NO_GRAD) or _has_a_decorator_that_does(project, procedure):
        return True
    callers = nearby_callers(project, procedure, MOST_IMPORTERS) if depth and procedure.name else ()
    calls = {caller: flow_of(project, caller).callees.get(procedure) for caller in callers}
    calls = {caller: is_recorded for caller, is_recorded in calls.items() if is_recorded is not None}
    is_a_part = procedure.name != "forward" or all(project.is_network(caller.owner) for caller in calls)
    return bool(calls and is_a_part) and all(
        not is_recorded or runs_without_gradients(project, caller, depth - 1) for caller, is_recorded in calls.items()
    )


def _has_a_decorator_that_does(project: Project, procedure: Procedure) -> bool:
    nodes = (
        node.func if isinstance(node, ast.Call) else node for node in getattr(procedure.node, "decorator_list", ())
    )
    decorators = (project.resolve(procedure.source, node) for node in nodes)
    return any(isinstance(found, Procedure) and found.mentions(word) for found in decorators for word in facts.NO_GRAD)


def with_callers(project: Project, frames: Sequence[Procedure]) -> list[Procedure]:
    """The frames, after all callers of the outermost. A pasted traceback often lacks its start."""
    outer = list(frames[:1])
    for procedure in outer:
        outer += dict.fromkeys(caller for caller, _ in calls_to(project, procedure) if caller not in outer)
    return [*outer, *frames]


def reached_from(project: Project, procedures: Iterable[Procedure]) -> set[Procedure]:
    """The functions, and all that they name, directly or not. Naming a class reaches all its methods."""
    found = dict.fromkeys(procedures)
    pending = list(found)
    for procedure in pending:
        names = (node for node in procedure.nodes if isinstance(node, ast.Name | ast.Attribute))
        for named in (procedure.owner, *(project.resolve(procedure.source, name) for name in names)):
            for other in project.methods(named) if isinstance(named, Class) else filter(None, [named]):
                if other not in found:
                    found[other] = None
                    pending.append(other)
    return set(found)
