"""Finds a function's callers near by: in its own file, and in a few that import it. A full search is far slower."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from codemods.flow.interpreter import flow_of
from codemods.source import torch_facts as facts
from codemods.source.file import Source
from codemods.source.procedures import Class, Procedure, procedures_in
from codemods.source.project import Project, remembered

CALLER_DEPTH = 3
MOST_SEARCHED, MOST_IMPORTERS = 50, 6  # files


@remembered
def texts_of(project: Project, source: Source) -> dict[Procedure, str]:
    return {procedure: procedure.text for procedure in procedures_in(source)}


def near_callers(project: Project, callee: Procedure, importers: int) -> Iterator[Procedure]:
    """By their text alone, in so many `importers` too. Following each shows whether it is one."""
    source, owner = callee.source, callee.owner
    name = owner.node.name if owner else callee.name
    is_called_as_layer = callee.name in ("forward", "__call__")
    call = f"{name if is_called_as_layer else callee.name}("
    paths = islice(project.sources.importing(source.path, name), MOST_SEARCHED if importers else 0)
    calling = (path for path in paths if call.encode(errors="replace") in project.sources.code[path])
    others = filter(None, map(project.sources.get, islice(calling, importers)))
    for file in dict.fromkeys([source, *(other for other in others if not other.is_test_or_setup)]):
        texts = texts_of(project, file)
        found = [procedure for procedure, text in texts.items() if call in text and procedure != callee]
        if is_called_as_layer:
            builders = {procedure.owner or procedure for procedure in found}
            found = [r for r in texts if (r.owner or r) in builders and r.name != "__init__"]
        yield from found if callee.name != "__init__" else ()


@remembered
def runs_without_gradients(project: Project, procedure: Procedure, depth: int = CALLER_DEPTH) -> bool:
    """Wherever the code near by calls it. A script that evaluates a model says nothing of that."""
    if not procedure.decorators.isdisjoint(facts.NO_GRAD) or _has_a_decorator_that_does(project, procedure):
        return True
    callers = near_callers(project, procedure, MOST_IMPORTERS) if depth and procedure.name else ()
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
    """People paste only a traceback's end, and the model is built further out."""
    outer = list(frames[:1])
    for procedure in outer:
        outer += dict.fromkeys(caller for caller, _ in project.calls_named(procedure.name) if caller not in outer)
    return [*outer, *frames]


def reached_from(project: Project, procedures: Iterable[Procedure]) -> set[Procedure]:
    """With all that they name, and all that this names. Whoever builds a class may call any of its methods."""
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
