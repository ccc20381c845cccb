"""Finds in the source which networks are given to which optimizers."""

import ast
import re
from collections.abc import Iterator

from codemods.source.file import Source
from codemods.source.nodes import keyed, last_name
from codemods.source.procedures import Procedure, procedures_in
from codemods.source.project import Project, cached_per_project

AS_A_NETWORK = re.compile(rb"\.(?:parameters|train|zero_grad)\(")


def optimizer_calls(source: Source) -> Iterator[ast.Call]:
    for call in (node for node in source.parents if isinstance(node, ast.Call)):
        imported = (source.imported_name(part).rpartition(".")[0] for part in (call.func, *call.args))
        if last_name(call) == "add_param_group" or "torch.optim" in imported:
            yield call


def networks_in(node: ast.AST) -> list[ast.expr]:
    """The `x` of each `x.parameters()` below the node."""
    return [n.value for n in ast.walk(node) if isinstance(n, ast.Attribute) and n.attr == "parameters"]


@cached_per_project
def is_optimized(project: Project, source: Source, network: str) -> bool:
    """Whether the file hands the parameters of something of this name to an optimizer."""
    calls = optimizer_calls(source) if f"{network}.parameters".encode(errors="replace") in source.data else ()
    return any(last_name(given) == network for call in calls for given in networks_in(call))


def is_trained(source: Source, network: str) -> bool:
    """Whether the file treats something of this name as a network."""
    if is_trained not in source.memo:
        before = (source.data[max(0, use.start() - 80) : use.start()] for use in AS_A_NETWORK.finditer(source.data))
        source.memo[is_trained] = {re.split(rb"\W", text)[-1].decode() for text in before} - {""}
    return network.rpartition(".")[2] in source.memo[is_trained]


def _assigned_to(procedure: Procedure, name: str) -> list[ast.expr]:
    return [s.value for s in procedure.statements if isinstance(s, ast.Assign) and keyed(s.targets[0]) == name]


@cached_per_project
def networks_of(project: Project, procedure: Procedure, optimizer: str) -> list[str]:
    """The last names of the networks whose parameters the optimizer of this name was given."""
    name = optimizer.rpartition(".")[2]
    if optimizer.startswith("self.") and procedure.owner:
        values = [value for _, value in project.assigned(procedure.owner, name)]
    else:
        scopes = (procedure, Procedure(procedure.source, procedure.source.tree), *procedures_in(procedure.source))
        given = (_assigned_to(scope, optimizer) for scope in scopes if name and scope.mentions(name))
        values = next(filter(None, given), [])
    # An optimizer that is built in several ways may hold other networks in each.
    held = [{keyed(network).rpartition(".")[2] for network in networks_in(value)} for value in values]
    return sorted(set.intersection(*filter(None, held))) if any(held) else []
