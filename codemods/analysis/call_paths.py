"""The code that lies on the path of a traceback. Its frames end at the backward, so the forward has to be found."""

import ast
from collections.abc import Iterable, Sequence

from codemods.analysis.project import Project
from codemods.analysis.routines import Class, Routine


def with_callers(project: Project, frames: Sequence[Routine]) -> list[Routine]:
    """People paste only a traceback's end, and the model is built further out."""
    outer = list(frames[:1])
    for routine in outer:
        outer += dict.fromkeys(caller for caller, _ in project.calls_named(routine.name) if caller not in outer)
    return [*outer, *frames]


def reached_from(project: Project, routines: Iterable[Routine]) -> set[Routine]:
    """With all that they name, and all that this names. Whoever builds a class may call any of its methods."""
    found = dict.fromkeys(routines)
    pending = list(found)
    for routine in pending:
        names = (node for node in routine.nodes if isinstance(node, ast.Name | ast.Attribute))
        for named in (routine.owner, *(project.resolve(routine.source, name) for name in names)):
            for other in project.methods(named) if isinstance(named, Class) else filter(None, [named]):
                if other not in found:
                    found[other] = None
                    pending.append(other)
    return set(found)
