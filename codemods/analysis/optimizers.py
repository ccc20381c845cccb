"""What the source hands to optimizers. A run sees only those of its first steps."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence

from codemods.analysis.training_scripts import imported_files
from codemods.source.file import Source
from codemods.source.nodes import keyed, keyword, last_name
from codemods.source.outline import header
from codemods.source.procedures import Procedure, Site, procedures_in
from codemods.source.project import Project, remembered
from verifier.record import Stack

AS_A_NETWORK = re.compile(rb"\.(?:parameters|train|zero_grad)\(")


def _optimizer_calls(source: Source) -> Iterator[ast.Call]:
    for call in (node for node in source.parents if isinstance(node, ast.Call)):
        imported = (source.imported_name(part).rpartition(".")[0] for part in (call.func, *call.args))
        if last_name(call) == "add_param_group" or "torch.optim" in imported:
            yield call


def _networks(node: ast.AST) -> list[ast.expr]:
    """The `x` of each `x.parameters()` below the node."""
    return [n.value for n in ast.walk(node) if isinstance(n, ast.Attribute) and n.attr == "parameters"]


@remembered
def is_optimized(project: Project, source: Source, network: str) -> bool:
    """Whether the file hands the parameters of something of this name to an optimizer."""
    calls = _optimizer_calls(source) if f"{network}.parameters".encode(errors="replace") in source.data else ()
    return any(last_name(given) == network for call in calls for given in _networks(call))


def is_trained(source: Source, network: str) -> bool:
    """Whether the file treats something of this name as a network."""
    if is_trained not in source.memo:
        before = (source.data[max(0, use.start() - 80) : use.start()] for use in AS_A_NETWORK.finditer(source.data))
        source.memo[is_trained] = {re.split(rb"\W", text)[-1].decode() for text in before} - {""}
    return network.rpartition(".")[2] in source.memo[is_trained]


def _assigned_to(procedure: Procedure, name: str) -> list[ast.expr]:
    return [s.value for s in procedure.statements if isinstance(s, ast.Assign) and keyed(s.targets[0]) == name]


@remembered
def networks_of(project: Project, procedure: Procedure, optimizer: str) -> list[str]:
    """The last names of those whose parameters the optimizer of this name was given."""
    name = optimizer.rpartition(".")[2]
    if optimizer.startswith("self.") and procedure.owner:
        values = [value for _, value in project.assigned(procedure.owner, name)]
    else:
        scopes = (procedure, Procedure(procedure.source, procedure.source.tree), *procedures_in(procedure.source))
        given = (_assigned_to(scope, optimizer) for scope in scopes if name and scope.mentions(name))
        values = next(filter(None, given), [])
    # An optimizer that is built in several ways may hold other networks in each.
    held = [{keyed(network).rpartition(".")[2] for network in _networks(value)} for value in values]
    return sorted(set.intersection(*filter(None, held))) if any(held) else []


def _names_other_networks(site: Site, names: Collection[str]) -> bool:
    """Whether the statement spells out whose parameters it takes, and they are none of `names`."""
    networks = [network for node in header(site.statement) if isinstance(node, ast.Call) for network in _networks(node)]
    anything = {*names, *site.procedure.parameters, "self"}
    for assignment in (node for node in site.source.parents if isinstance(node, ast.Assign)):
        call = assignment.value
        parts = [*call.args, *(word.value for word in call.keywords)] if isinstance(call, ast.Call) else []
        held = (inner for part in parts for inner in getattr(part, "elts", [part]))
        if any(isinstance(part, ast.Name | ast.Attribute) and last_name(part) in names for part in held):
            anything.update(map(last_name, assignment.targets))  # a wrapper, such as a Sequential of it and a head
    return bool(networks) and not any(last_name(network) in anything for network in networks)


def _weights_argument(call: ast.Call) -> str:
    argument = keyword(call, "params", 0)
    return ast.dump(argument) if argument else ""


def later_optimizer(project: Project, made: Sequence[Stack], names: Collection[str]) -> Site | None:
    """A statement that may give the network with these `names` to an optimizer after the run's end.

    `made` holds the stack of each optimizer that the run did make; none of those took the network.
    """
    stacks = [sites for sites in map(project.sites, made) if sites]
    ran = {site.statement for sites in stacks for site in sites}
    entries = {sites[-1].source for sites in stacks} or project.sources.values()
    files = {file: None for entry in entries for file in (entry, *imported_files(project.whole, entry))}
    project = project.only(file.path for file in files)
    for sites in stacks:
        if not any(_names_other_networks(site, names) for site in sites):
            for again in (again for site in sites for again in _repeats(project, site, ran)):
                if not _names_other_networks(again, names):
                    return again
    calls = [(source, call) for source in files for call in _optimizer_calls(source)]
    # Other branches of one choice of optimizer take the same weights as the branch that ran.
    taken = {(s.scope_of(call), _weights_argument(call)) for s, call in calls if s.statement_of(call) in ran}
    for source, call in calls:
        site = Site(Procedure(source, source.scope_of(call)), source.statement_of(call))
        in_branch = isinstance(source.parents[site.statement], ast.If | ast.match_case)
        is_taken = (site.procedure.node, _weights_argument(call)) in taken
        alternative = in_branch and is_taken and not source.loops_around(call)
        if site.statement not in ran and not alternative and not _names_other_networks(site, names):
            return site
    return None


def _repeats(project: Project, site: Site, ran: Collection[ast.stmt]) -> Iterator[Site]:
    """The site itself if it is in a loop, and the calls of its function that have not run yet."""
    if site.source.loops_around(site.statement):
        yield site
    callee = site.procedure.owner if site.procedure.name == "__init__" else site.procedure
    named = project.calls_named(getattr(callee.node, "name", "")) if callee else ()
    meant = ((r, call) for r, call in named if project.resolve(r.source, call.func) in (None, callee))
    calls = (Site(caller, caller.source.statement_of(call)) for caller, call in meant)
    yield from (call for call in calls if call.statement not in ran)
