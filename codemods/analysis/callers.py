"""Finds a function's callers near by: in its own file, and in a few that import it. A full search is far slower."""

import ast
from collections.abc import Iterator
from itertools import islice

from codemods.analysis import torch_facts as facts
from codemods.analysis.flow import flow_of
from codemods.analysis.project import Project, remembered
from codemods.analysis.routines import Routine, routines_in
from codemods.source import Source

CALLER_DEPTH = 3
MOST_SEARCHED, MOST_IMPORTERS = 50, 6  # files


@remembered
def texts_of(project: Project, source: Source) -> dict[Routine, str]:
    return {routine: routine.text for routine in routines_in(source)}


def near_callers(project: Project, callee: Routine, importers: int) -> Iterator[Routine]:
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
        found = [routine for routine, text in texts.items() if call in text and routine != callee]
        if is_called_as_layer:
            builders = {routine.owner or routine for routine in found}
            found = [r for r in texts if (r.owner or r) in builders and r.name != "__init__"]
        yield from found if callee.name != "__init__" else ()


@remembered
def runs_without_gradients(project: Project, routine: Routine, depth: int = CALLER_DEPTH) -> bool:
    """Wherever the code near by calls it. A script that evaluates a model says nothing of that."""
    if not routine.decorators.isdisjoint(facts.NO_GRAD) or _has_a_decorator_that_does(project, routine):
        return True
    callers = near_callers(project, routine, MOST_IMPORTERS) if depth and routine.name else ()
    calls = {caller: flow_of(project, caller).callees.get(routine) for caller in callers}
    calls = {caller: is_recorded for caller, is_recorded in calls.items() if is_recorded is not None}
    is_a_part = routine.name != "forward" or all(project.is_network(caller.owner) for caller in calls)
    return bool(calls and is_a_part) and all(
        not is_recorded or runs_without_gradients(project, caller, depth - 1) for caller, is_recorded in calls.items()
    )


def _has_a_decorator_that_does(project: Project, routine: Routine) -> bool:
    nodes = (node.func if isinstance(node, ast.Call) else node for node in getattr(routine.node, "decorator_list", ()))
    decorators = (project.resolve(routine.source, node) for node in nodes)
    return any(isinstance(found, Routine) and found.mentions(word) for found in decorators for word in facts.NO_GRAD)
