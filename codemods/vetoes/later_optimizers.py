"""Finds optimizers that the program may build after the steps that a run has covered."""

import ast
from collections.abc import Collection, Iterator, Sequence

from codemods.analysis.call_graph import CallMatch, calls_to
from codemods.analysis.training_scripts import imported_files
from codemods.source.nodes import keyword, last_name
from codemods.source.outline import header
from codemods.source.procedures import Procedure, Site
from codemods.source.project import Project
from codemods.torch_usage.optimizer_calls import networks_in, optimizer_calls
from verifier.record import Stack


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
    calls = [(source, call) for source in files for call in optimizer_calls(source)]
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


def _names_other_networks(site: Site, names: Collection[str]) -> bool:
    """Whether the statement names the networks whose parameters it takes, and they are none of `names`."""
    networks = [
        network for node in header(site.statement) if isinstance(node, ast.Call) for network in networks_in(node)
    ]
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


def _repeats(project: Project, site: Site, ran: Collection[ast.stmt]) -> Iterator[Site]:
    """The site itself if it is in a loop, and the calls of its function that have not run yet."""
    if site.source.loops_around(site.statement):
        yield site
    callee = site.procedure.owner if site.procedure.name == "__init__" else site.procedure
    for caller, call in calls_to(project, callee, CallMatch.NOT_ANOTHER) if callee else ():
        if (statement := caller.source.statement_of(call)) not in ran:
            yield Site(caller, statement)
