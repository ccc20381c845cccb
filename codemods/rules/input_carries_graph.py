"""An input carries a graph that one of two losses must not train. It is detached for that loss."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import partial

from codemods.analysis.detaching import detach_notes, may_be_trained
from codemods.analysis.flow.records import Flow
from codemods.analysis.project import Project
from codemods.analysis.reuses import Kind, first_use, made, passes_of, reuses_of
from codemods.findings import (
    Choice,
    Confidence,
    Decline,
    Finding,
    Fix,
    Label,
    Suspicion,
    fixes_or_reason,
    unless_vetoed,
    whichever_work,
)
from codemods.observations import Carrier, Observation, Role, SecondBackward, Stack, label, listed
from codemods.operators import detach

CODE, NAME = "FG202", "input-carries-graph"
MESSAGE = "an input carries a graph that an earlier backward has freed"
ADVICE = "Run that part of the forward again, or add the losses and call backward once"

CONSTANT = "the loss holds {} against a value that it gave earlier, so that value is a constant"
NEW_LEAF = "the program reads this copy's own gradient, so it is a new leaf. Its losses no longer reach {}"
DETACH = Choice("detach it: it is a fixed value that the weights are held against")
MEANT_ANOTHER = Choice("use a value that is computed from the network which this loss is to train")
ONLY_A_NUMBER = Choice("detach it: the term changes the loss's value, and no weight")
RECOMPUTE = Choice("compute it in each step: it follows the weights behind it, and trains them")


class Case(Enum):
    """Which losses train the weights behind the input, with the note for the user."""

    UNTRAINED = ""
    ONLY_FOR_THE_FIRST = "no update used the gradient that this loss gave {}"
    ONLY_FOR_THE_SECOND = "only the later loss trains {}; this one is for the network that is updated after it"


def scan(project: Project, flow: Flow) -> Iterator[Suspicion]:
    for reuse, confidence in reuses_of(project, flow, Kind.INPUT):
        labels = (made(flow, reuse), *passes_of(reuse))
        yield Suspicion(Finding(CODE, MESSAGE, confidence, first_use(flow, reuse), labels))


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, SecondBackward) or seen.graphless or seen.of(Role.TERMS, Role.FIRST_LOSS, Role.MEAN):
        return None
    if carriers := seen.of(Role.IDLE) or seen.of(Role.LEAF) or seen.of(Role.ANSWER, Role.SNAPSHOT):
        return _finding(project, seen, carriers[0], carriers[0].used, partial(_held_fixed, project, carriers))
    if any(carrier.trained for carrier in seen.of(Role.STATE, Role.RECORD, Role.STATISTIC, Role.REPLAYED)):
        return None
    cases = [(carrier, _case(seen, carrier)) for carrier in seen.forks if carrier.used]
    for carrier, case in sorted(cases, key=lambda pair: bool(pair[0].trained)):
        uses = carrier.first_used if case is Case.ONLY_FOR_THE_SECOND else carrier.used
        if case and any(map(project.sites, uses)):
            alike = [other for other, its_case in cases if its_case is case]
            return _finding(project, seen, carrier, uses, partial(_fixes, project, seen, alike, case))
    return None


def _finding(
    project: Project, seen: SecondBackward, carrier: Carrier, uses: Sequence[Stack], propose: Callable[[], list[Fix]]
) -> Finding:
    sites = [site for stack in uses for site in project.sites(stack)]
    reading = [site for site in sites if detach.held_at(project, site, [carrier])][-1:] or sites
    at = Label(
        reading[0].source.place(reading[0].statement) if reading else project.own_place(seen.failed), "used here"
    )
    labels = (*label(carrier.made, "computed here"), *carrier.freed, *seen.needed)
    return Finding(CODE, MESSAGE, Confidence.OBSERVED, at, labels, *fixes_or_reason(propose))


def _held_fixed(project: Project, carriers: list[Carrier]) -> list[Fix]:
    """No loss is to go through their graph."""
    behind = listed([name for carrier in carriers for name in carrier.trained] or ["its network"])
    if carriers[0].role is Role.LEAF:
        trainable = detach.where_made(project, carriers, "{}.detach().requires_grad_()")
        return whichever_work(lambda: [Fix(trainable, notes=(NEW_LEAF.format(behind),))] * bool(trainable))
    at_uses = tuple(edit for carrier in carriers for edit in detach.where_used(project, carrier, carrier.used))
    ways = filter(None, (detach.where_made(project, carriers), at_uses))
    fixes = [Fix(way, notes=(CONSTANT.format(behind),)) for way in ways]
    if carriers[0].role is Role.IDLE:
        reason = (
            f"the term of the loss that uses it reaches only {behind}, whose gradient from this loss is thrown away"
        )
        raise Decline(
            f"{reason}, so it trains nothing",
            (MEANT_ANOTHER, ONLY_A_NUMBER.made_by(lambda: map(Fix, filter(None, [at_uses])))),
        )
    if any(carrier.is_in_doubt for carrier in carriers):
        reason = f"the loss goes through an earlier result of {behind}, and through the present weights"
        raise Decline(reason, (DETACH.made_by(lambda: fixes), RECOMPUTE))
    return whichever_work(lambda: fixes)


def _case(seen: SecondBackward, carrier: Carrier) -> Case | None:
    """None if both losses train something behind the value."""
    trained = [leaf for leaf in carrier.leaves if leaf.trained]
    first, second = any(leaf.learns_from_first for leaf in trained), any(leaf.learns_from_second for leaf in trained)
    if not trained:
        return Case.UNTRAINED
    if not second:
        return Case.ONLY_FOR_THE_FIRST
    return Case.ONLY_FOR_THE_SECOND if (not first and not seen.first_is_unused) or seen.takes_turns else None


def _fixes(project: Project, seen: SecondBackward, carriers: list[Carrier], case: Case) -> list[Fix]:
    behind = listed([name for carrier in carriers for name in carrier.trained] or [""])
    notes = (case.value.format(behind),) if case.value else detach_notes(carriers)
    first = case is Case.ONLY_FOR_THE_SECOND
    each = [
        detach.where_used(project, c, c.first_used if first else c.used, c.used if first else c.first_used)
        for c in carriers
    ]
    at_uses, at_source = (
        tuple(edit for found in each for edit in found),
        detach.where_made(project, carriers) * (not first),
    )
    # One edit at the source reads better than several at the uses, and serves every loss that comes to use it.
    is_reused = (case is Case.UNTRAINED or bool(seen.of(Role.TARGET))) and (
        any(found[1:] for found in each) or carriers[0].same_call
    )
    ways = filter(None, (at_source, at_uses) if is_reused else (at_uses, at_source))
    fixes = whichever_work(lambda: (Fix(way, notes=notes) for way in ways))
    return unless_vetoed(fixes, may_be_trained(project, seen, carriers, ADVICE) if case is Case.UNTRAINED else "")
