"""Follows a function as autograd would, from its source: which graphs it builds, saves, overwrites and frees.

One object does it, whose class is built up file by file: `memory`, `training`, `keeping`, `operations`, `calls`,
`expressions`, `builtins`, `callees`, `statements`. Each uses only those before it.
"""

import contextlib
from typing import cast

from codemods.flow.records import Flow
from codemods.flow.statements import Follower
from codemods.source.procedures import Procedure
from codemods.source.project import Project

MOST_NESTED_CALLS = 3


def flow_of(project: Project, procedure: Procedure, depth: int = 0) -> Flow:
    """`depth` counts the calls that have led here."""
    known_at, flow = project.memo.get(key := (Flow, procedure), (MOST_NESTED_CALLS + 1, None))
    if flow and (known_at <= depth or not flow.is_cut_short):
        return cast(Flow, flow)
    if depth > MOST_NESTED_CALLS:
        return Flow(procedure, is_cut_short=True)
    project.memo[key] = depth, (flow := Flow(procedure))  # what a recursive call sees
    follower = Follower(project, procedure, lambda callee: flow_of(project, callee, depth + 1))
    with contextlib.suppress(RecursionError):  # an expression of many hundred terms: nothing is known
        project.memo[key] = depth, (flow := follower.follow())
    return flow
