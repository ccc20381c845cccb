"""Follows a function as autograd would, from its source: which graphs it builds, saves, overwrites and frees.

One object does it, whose class is built up file by file: `memory`, `training`, `keeping`, `operations`, `calls`,
`expressions`, `builtins`, `callees`, `statements`. Each uses only those before it.
"""

import contextlib

from codemods.analysis.flow.records import Flow
from codemods.analysis.flow.statements import Follower
from codemods.analysis.project import Project
from codemods.analysis.routines import Routine

MOST_NESTED_CALLS = 5


def flow_of(project: Project, routine: Routine, depth: int = 0) -> Flow:
    if (key := (Flow, routine)) not in project.memo:
        if depth > MOST_NESTED_CALLS:
            return Flow(routine)
        project.memo[key] = Flow(routine)  # what a recursive call sees
        follower = Follower(project, routine, lambda callee: flow_of(project, callee, depth + 1))
        with contextlib.suppress(RecursionError):  # an expression of many hundred terms: nothing is known
            project.memo[key] = follower.follow()
    flow: Flow = project.memo[key]
    return flow
