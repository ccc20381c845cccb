"""An input carries a graph that one of two losses must not train. It is detached for that loss."""

from collections.abc import Iterator
from enum import Enum
from functools import partial

from codemods.analysis.carried import from_the_last_batch, is_a_snapshot, is_same_call, leftover_terms
from codemods.analysis.detaching import detach_notes, require_untrained
from codemods.analysis.flow.records import Flow
from codemods.analysis.inputs import detached_where_made, detached_where_used, held_uses
from codemods.analysis.project import Project
from codemods.analysis.reuses import Kind, first_use, made, passes_of, reuses_of
from codemods.findings import Confidence, Decline, Finding, Fix, Label, Suspicion, fixes_or_reason
from codemods.observations import Carrier, Observation, SecondBackward, label, listed

CODE, NAME = "FG202", "input-carries-graph"
MESSAGE = "an input carries a graph that an earlier backward has freed"
ADVICE = "Run that part of the forward again, or add the losses and call backward once"


class Role(Enum):
    """Which losses train the weights behind the input, with the note for the user."""

    UNTRAINED = ""
    CONSTANT = "the loss holds {} against a value that it gave earlier, so that value is a constant"
    ONLY_FOR_THE_FIRST = "no update used the gradient that this loss gave {}"
    ONLY_FOR_THE_SECOND = "only the later loss trains {}; this one is for the network that is updated after it"


def scan(project: Project, flow: Flow) -> Iterator[Suspicion]:
    for reuse, confidence in reuses_of(project, flow, Kind.INPUT):
        labels = (made(flow, reuse), *passes_of(reuse))
        yield Suspicion(Finding(CODE, MESSAGE, confidence, first_use(flow, reuse), labels))


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward) or leftover_terms(project, seen) or seen.graphless:
        return None
    state = [carrier for carrier in from_the_last_batch(seen) if carrier.trained]
    roles = [(carrier, _role(seen, carrier)) for carrier in seen.carriers if not state and carrier.used]
    for carrier, role in sorted(roles, key=lambda pair: bool(pair[0].trained)):
        stacks = carrier.first_used if role is Role.ONLY_FOR_THE_SECOND else carrier.used
        sites = [site for stack in stacks for site in project.sites(stack)]
        if role and sites:
            site = next((site for site in sites[::-1] if held_uses(project, site, carrier)), sites[0])
            at = Label(site.source.place(site.statement), "used here")
            labels = (*label(carrier.made, "computed here"), *carrier.freed, *seen.needed)
            alike = [other for other, its_role in roles if its_role is role]
            outcome = fixes_or_reason(partial(_fixes, project, seen, alike, role))
            return Finding(CODE, MESSAGE, Confidence.OBSERVED, at, labels, *outcome)
    return None


def _role(seen: SecondBackward, carrier: Carrier) -> Role | None:
    """None if both losses train something behind the value."""
    trained = [leaf for leaf in carrier.leaves if leaf.trained]
    first, second = any(leaf.learns_from_first for leaf in trained), any(leaf.learns_from_second for leaf in trained)
    if not trained:
        return Role.UNTRAINED
    if seen.old_answers or is_a_snapshot(carrier):
        return Role.CONSTANT
    if not second:
        return Role.ONLY_FOR_THE_FIRST
    return Role.ONLY_FOR_THE_SECOND if not first or seen.takes_turns else None


def _fixes(project: Project, seen: SecondBackward, carriers: list[Carrier], role: Role) -> list[Fix]:
    for carrier in carriers if role is Role.UNTRAINED else ():
        require_untrained(project, seen, carrier, ADVICE)
    behind = listed([name for carrier in carriers for name in carrier.trained] or [""])
    notes = (role.value.format(behind),) if role.value else tuple({n: 0 for c in carriers for n in detach_notes(c)})
    first = role is Role.ONLY_FOR_THE_SECOND
    at_uses = [detached_where_used(project, c, *(c.first_used, c.used)[:: 1 if first else -1]) for c in carriers]
    at_source = [] if first else [detached_where_made(project, carrier) for carrier in carriers]
    # One edit at the source reads better than several at the uses, and serves every loss that comes to use it.
    is_reused = any(len(found) > 1 for found in at_uses) or is_same_call(seen, carriers[0])
    is_constant = role is Role.CONSTANT or (role is Role.UNTRAINED and is_reused)
    proposals = [found for found in ((at_source, at_uses) if is_constant else (at_uses, at_source)) if any(found)]
    if not proposals:
        raise Decline("no variable in the files given to fixgraph holds this input by itself")
    return [Fix(tuple(edit for edits in found for edit in edits), notes=notes) for found in proposals]
