"""A repeated forward's input carries the freed graph of a network that nothing trains. It is detached."""

import ast
from collections.abc import Iterator
from functools import partial

from codemods.analysis.definitions import value_uses
from codemods.analysis.detaching import detach_notes, detaching, require_untrained
from codemods.analysis.optimizers import is_optimized
from codemods.analysis.passes import shared_forwards
from codemods.analysis.project import Project, Routine, Site
from codemods.findings import Confidence, Decline, Finding, Fix, Label, fixes_or_reason
from codemods.observations import Carrier, Observation, SecondBackward, label

CODE, NAME = "FG202", "input-carries-graph"
MESSAGE = "an input carries a graph that an earlier backward has freed"


def scan(project: Project, routine: Routine) -> Iterator[Finding]:
    source = routine.source
    for shared in shared_forwards(project, routine):
        if shared.repeated and not is_optimized(project, shared.forward.func):
            labels = (
                Label(source.place(shared.first), "its graph is freed here"),
                Label(source.place(shared.second), "needed here"),
            )
            at = Label(source.place(shared.forward), "computed here")
            reason = "only a run shows whether this network is frozen, trained or neither"
            yield Finding(CODE, MESSAGE, Confidence.POSSIBLE, at, labels, declined=reason)


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward):
        return None
    for carrier in sorted(seen.carriers, key=lambda carrier: bool(carrier.trained)):
        sites = [site for stack in carrier.used for site in project.sites(stack)]
        if sites and (carrier.same_step or not carrier.trained):
            site = next((site for site in sites if _held_uses(site, carrier)), sites[0])
            at = Label(site.source.place(site.statement), "used again here")
            labels = (*label(carrier.made, "computed here"), *carrier.freed, *seen.needed)
            return Finding(
                CODE,
                MESSAGE,
                Confidence.OBSERVED,
                at,
                labels,
                *fixes_or_reason(partial(_fixes, project, seen, carrier)),
            )
    return None


def _held_uses(site: Site, carrier: Carrier) -> list[ast.expr]:
    """The expressions of the statement that give the tensor: `name`, `name[key]` or `name.attribute`."""
    found: list[ast.expr] = []
    for use in value_uses(site.source, site.statement):
        for depth in {len(trail) - 1 for trail in carrier.holders if trail[-1] == use.id}:
            path: list[ast.expr] = [use]
            while len(path) <= depth and isinstance(
                outer := site.source.parents[path[-1]], ast.Attribute | ast.Subscript
            ):
                path.append(outer)
            found += path[depth:]
    return found


def _fixes(project: Project, seen: SecondBackward, carrier: Carrier) -> list[Fix]:
    require_untrained(
        project, seen, carrier, "Run that part of the forward again, or add the losses and call backward once"
    )
    notes, fixes = detach_notes(carrier), []
    # Each use is a stack. Its outermost frame that has the tensor in a variable is where it is handed in.
    handed_in = []
    for stack in carrier.used:
        sites = [site for site in project.sites(stack) if _held_uses(site, carrier)]
        handed_in += [site for site in sites[-1:] if site not in handed_in]
    if len(handed_in) == 1:
        uses = _held_uses(handed_in[0], carrier)
        fixes.append(Fix(handed_in[0].source.path, detaching(uses), notes=notes))
    for site in reversed(project.sites(carrier.made)):
        match site.statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if (name,) in carrier.holders:
                fixes.append(Fix(site.source.path, detaching([value]), notes=notes))
                break
    if not fixes:
        raise Decline("no variable in the files given to fixgraph holds this input by itself")
    return fixes
