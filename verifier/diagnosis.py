"""From what the runs recorded about a fault to the meanings that it may have, best first. It reads no source."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from verifier.baseline import Baseline
from verifier.gradients import is_weight, trained_by
from verifier.horizon import Meeting
from verifier.meanings import Form, Kind, Meaning, Support
from verifier.record.places import Stack, where
from verifier.record.tensors import Carrier, Reuse, Role
from verifier.sketches import size
from verifier.trace import FaultKind

Reading = tuple[Meaning, ...]  # one meaning for each tensor that takes part in the fault
Option = tuple[Kind, Form, Support]

SHOWN, POSSIBLE, CHOSEN = Support
CONSTANT, FIXED = (Kind.CONSTANT, Form.WHEN_OLD), (Kind.CONSTANT, Form.FROM_THE_START)


def roles(baseline: Baseline) -> list[tuple[Role, bool]]:
    """For each operand of a second backward, with whether only the author knows which of two meanings it has."""
    assert baseline.fault and baseline.located.reuse
    fault = _OldGraph(Meeting(baseline.located, baseline.fault.backward), baseline.located.reuse, baseline)
    return [(fault.role(carrier), fault.is_in_doubt(carrier)) for carrier in fault.reuse.operands]


def readings(baseline: Baseline) -> list[Reading]:
    fault, write, located = baseline.fault, baseline.first_write, baseline.located
    assert fault is not None
    if fault.kind is FaultKind.INERT or baseline.graphless:
        return [(Meaning(Kind.DIFFERENTIABLE),)]
    if write and write.weights and not baseline.in_backward:
        # An update has to reach the leaf itself.
        either = [Kind.UNTRACKED, Kind.REBOUND] if write.to_parameter else [Kind.REBOUND, Kind.UNTRACKED]
        kinds = [Kind.UNTRACKED] if baseline.updates_a_leaf else either
        return [(Meaning(kind, used=(write.stack[:1],)),) for kind in kinds]
    if baseline.in_place and not (write and write.weights):
        local = [write.stack[:1]] if write and write.stack in located.side_effects else []
        return [(Meaning(Kind.COPIED),), *((Meaning(Kind.REBOUND, Form.LOCAL, CHOSEN, used=(at,)),) for at in local)]
    if located.reuse is None or fault.backward >= len(located.backwards):
        return []
    return list(_OldGraph(Meeting(located, fault.backward), located.reuse, baseline).readings())


@dataclass(frozen=True)
class _OldGraph:
    """A backward that goes through a graph which is spent, or whose weights have changed."""

    meeting: Meeting
    reuse: Reuse
    baseline: Baseline

    def readings(self) -> Iterator[Reading]:
        """Those that are about the passes come first, as they change no value."""
        confinements = list(self._confinements())
        for passes in (*self._kept(), *self._delayed()):
            yield from ((*passes, *confined) for confined in confinements)
        alike: dict[tuple[Option, ...], list[Carrier]] = {}
        for carrier in self.reuse.operands:
            alike.setdefault(tuple(self._options(carrier)), []).append(carrier)
        if not alike:
            yield (Meaning(Kind.RECOMPUTED, Form.FORWARD, calls=(self._failing,)),)
        for options in itertools.product(*alike) if alike else ():
            values = tuple(itertools.starmap(self._meaning, zip(options, alike.values(), strict=True)))
            yield from ((*values, *confined) for confined in confinements)

    @cached_property
    def _failing(self) -> Stack:
        return self._call(self.meeting.index)

    def _call(self, index: int) -> Stack:
        """The frames that tell this pass from the other one. A helper may make both."""
        stacks = [self.meeting.trace.backwards[n].stack for n in (index, self.meeting.first, self.meeting.index)]
        return stacks[0][:1] if self.meeting.same_call else max((_inner(stacks[0], s) for s in stacks[1:]), key=len)

    @cached_property
    def _weights_moved(self) -> bool:
        return any(map(self._counts, self.meeting.backward.stale))

    def _counts(self, key: str) -> bool:
        return key in self.meeting.trace.leaves and self.meeting.trace.leaves[key].counts

    @cached_property
    def _spans_steps(self) -> bool:
        """The same call has gone through a part of this graph in an earlier step."""
        backward, passes = self.meeting.backward, self.meeting.trace.backwards
        earlier = (passes[index] for index in (*backward.shared, *backward.built_for))
        return any(other.call == backward.call and other.step < backward.step for other in earlier)

    def _kept(self) -> Iterator[Reading]:
        meeting, backward = self.meeting, self.meeting.backward
        has_used_terms = any(self.role(carrier) is Role.TERMS for carrier in self.reuse.operands)
        if backward.shared and not (self._weights_moved or self._spans_steps or has_used_terms):
            kept = Meaning(Kind.KEPT, calls=tuple(self._call(index) for index in backward.shared))
            yield (kept,)
            weights = (key for key in meeting.behind if is_weight(meeting.trace, key))
            counts_twice = any(size(backward.pending.get(key)) for key in weights)
            if counts_twice and any(c.only_added and not c.first_used for c in self.reuse.carriers):
                reached = tuple(meeting.trace.backwards[meeting.first].reached)
                yield kept, Meaning(Kind.DROPPED, support=POSSIBLE, calls=(self._call(meeting.first),), leaves=reached)

    def _delayed(self) -> Iterator[Reading]:
        meeting, backward = self.meeting, self.meeting.backward
        updated = tuple(filter(self._counts, backward.stale))
        trained = trained_by(meeting.trace, meeting.index)
        if updated and meeting.optimizer_steps and not meeting.same_call and trained.difference(updated):
            # If both optimizers hold a weight, this takes a gradient from it.
            is_shared = any(
                set(updated) & set(keys) and trained.difference(updated) & set(keys) for keys in self._owned
            )
            support = POSSIBLE if is_shared else SHOWN
            kept = Meaning(Kind.KEPT, calls=tuple(self._call(index) for index in backward.shared))
            yield (
                Meaning(Kind.DELAYED, support=support, calls=(self._failing,), leaves=updated),
                *[kept] * backward.revived,
            )

    @property
    def _owned(self) -> list[list[str]]:
        return list(self.meeting.trace.owned.values())

    def _confinements(self) -> Iterator[Reading]:
        """The first loss may have left a gradient in a network that has a loss and an update of its own."""
        meeting = self.meeting
        waiting = sorted((meeting.behind - meeting.moved) & trained_by(meeting.trace, meeting.first))
        if not meeting.leaked:
            yield ()
        if waiting and meeting.optimizer_steps and (meeting.leaked or not meeting.same_call):
            name, support = f"`{meeting.trace.name(waiting[0])}`", SHOWN if meeting.leaked else POSSIBLE
            calls = (self._call(meeting.first),)
            yield (Meaning(Kind.CONFINED, support=support, name=name, calls=calls, leaves=tuple(waiting)),)

    def role(self, carrier: Carrier) -> Role:
        meeting, horizon = self.meeting, self.baseline.horizon
        trained = any(map(self._counts, carrier.leaves))
        # A memo's line runs again too, but for another key.
        is_a_memo = carrier.is_looked_up and not (carrier.recurrent or _is_in_a_list(carrier))
        is_remade = carrier.remade and not is_a_memo
        is_handed_on = is_remade and (meeting.same_call or self._has_stepped_since(carrier))
        # As a constant, a term that is only added would train nothing. Examples may also come again by chance.
        may_be_an_answer = not (_is_a_sum(carrier) or carrier.recurrent)
        if horizon and horizon.reuses_old_answers and may_be_an_answer:
            return Role.ANSWER
        if carrier.retains_gradient and carrier.used:
            return Role.LEAF
        if is_handed_on and _is_in_a_list(carrier) and self._has_spent_terms:
            return Role.TERMS
        if _is_a_sum(carrier) and is_handed_on and carrier.recurrent:
            return Role.MEAN if carrier.is_averaged and carrier.is_used_anew else Role.TERMS
        if _is_a_sum(carrier) and not is_handed_on and self._adds_a_new_pass(carrier):
            return Role.FORWARD if carrier.first_used else Role.FIRST_LOSS
        is_drawn = carrier.is_sampled or (_is_in_a_list(carrier) and not carrier.recurrent and self._stands_in(carrier))
        if is_handed_on and trained and is_drawn:
            return Role.REPLAYED
        if is_handed_on and ((carrier.recurrent and not carrier.pooled) or carrier.is_overwritten):
            return Role.STATE
        if is_handed_on and carrier.is_a_statistic_in_use and trained:
            return Role.MEAN if carrier.feeds_weights else Role.STATISTIC
        if is_handed_on and carrier.used and (carrier.pooled or not carrier.loses_a_path or not trained):
            return Role.RECORD
        if not trained:
            return Role.UNTRAINED
        if carrier.copies_weights and self._is_used_afresh(carrier) and carrier.was_run and not is_remade:
            return Role.SNAPSHOT if carrier.holders else Role.MADE_ONCE  # only autocast holds its copy
        if carrier.used and trained_by(meeting.trace, meeting.index).isdisjoint(carrier.leaves_of_its_terms):
            return Role.IDLE
        if meeting.asks_again and may_be_an_answer and not carrier.remade:
            return Role.ANSWER
        if carrier.was_run and not is_remade and self._is_made_once(carrier):
            return Role.TARGET if self._trains_nothing(carrier) and not carrier.pooled else Role.MADE_ONCE
        # If nothing has changed, computing it again would give what the kept graph gives.
        return Role.FORWARD if self._weights_moved or self._spans_steps else Role.SHARED

    def _options(self, carrier: Carrier) -> Iterator[Option]:
        meeting, trace, horizon = self.meeting, self.meeting.trace, self.baseline.horizon
        used_afresh = self._is_used_afresh(carrier)
        match self.role(carrier):
            case Role.ANSWER:
                yield *FIXED, SHOWN if horizon and horizon.reuses_old_answers else POSSIBLE
            case Role.LEAF:
                yield Kind.NEW_LEAF, Form.FROM_THE_START, SHOWN
            case Role.TERMS if _is_in_a_list(carrier) and self._has_spent_terms:
                yield Kind.RESTARTED, Form.LIST, SHOWN
            case Role.TERMS:
                yield Kind.RESTARTED, Form.SUM, SHOWN
                yield Kind.RESTARTED, Form.STATE, SHOWN  # an evaluation may add to it too
                # This trains alike, but the loss grows with each step unless it is a mean over all of them.
                yield *CONSTANT, POSSIBLE if carrier.is_averaged else CHOSEN
            case Role.MEAN:
                yield *CONSTANT, SHOWN  # every step then has the gradient that the first one had
                yield (Kind.RESTARTED, Form.SUM, POSSIBLE) if _is_a_sum(carrier) else (*FIXED, POSSIBLE)
            case Role.FIRST_LOSS:
                yield from ((Kind.RESTARTED, Form.SUM, SHOWN), (Kind.RECOMPUTED, Form.FORWARD, POSSIBLE))
            case Role.STATE:
                later = {key for backward in trace.backwards[meeting.index :] for key in backward.afresh}
                has_learned_start = any(trace.learns(key) and key not in later for key in carrier.leaves)
                yield *CONSTANT, CHOSEN if has_learned_start else SHOWN
                yield Kind.RESTARTED, Form.STATE, self._support_for_a_restart
            case Role.STATISTIC:
                yield from ((*CONSTANT, POSSIBLE), (*FIXED, POSSIBLE))
            case Role.RECORD | Role.UNTRAINED:
                yield *CONSTANT, SHOWN
                if any(map(self._counts, carrier.leaves)) and _is_in_a_list(carrier):
                    yield Kind.RESTARTED, Form.LIST, POSSIBLE
                elif any(map(self._counts, carrier.leaves)) and not carrier.pooled:  # state that is only read
                    yield Kind.RESTARTED, Form.STATE, self._support_for_a_restart
            case Role.REPLAYED | Role.IDLE:
                yield from ((*CONSTANT, POSSIBLE), (Kind.RECOMPUTED, Form.FORWARD, POSSIBLE))
            case Role.TARGET:
                yield Kind.CONSTANT, Form.AT_ITS_USES, SHOWN
                yield Kind.RECOMPUTED, Form.MADE_ONCE, POSSIBLE
            case Role.SNAPSHOT:
                yield from [(Kind.RECOMPUTED, Form.MADE_ONCE, POSSIBLE)] * (not carrier.is_target)
                yield *FIXED, SHOWN if carrier.is_target else POSSIBLE
            case Role.MADE_ONCE:
                yield Kind.RECOMPUTED, Form.MADE_ONCE, SHOWN
                may_be_a_start = (carrier.is_target and used_afresh) or (carrier.has_twin and not _is_a_table(carrier))
                may_be_a_start |= trained_by(trace, meeting.index).isdisjoint(carrier.leaves)
                yield *FIXED, POSSIBLE if may_be_a_start and (carrier.holders or not carrier.copies_weights) else CHOSEN
            case Role.FORWARD:
                yield Kind.RECOMPUTED, Form.FORWARD, SHOWN
                if _is_a_sum(carrier) and self._adds_a_new_pass(carrier):
                    yield Kind.RESTARTED, Form.SUM, POSSIBLE
                elif carrier.used and used_afresh and meeting.is_second_pass and not carrier.loses_a_path:
                    yield *CONSTANT, POSSIBLE  # the loss mixes an old pass with a new one

    def is_in_doubt(self, carrier: Carrier) -> bool:
        """Whether it may be meant as a constant, and nothing shows that it is."""
        return self.role(carrier) not in (Role.TERMS, Role.MEAN) and any(
            (kind, support) == (Kind.CONSTANT, POSSIBLE) for kind, _, support in self._options(carrier)
        )

    def _stands_in(self, carrier: Carrier) -> bool:
        """Some update of a weight behind it would have no gradient without the old values."""
        trace, call = self.meeting.trace, self.meeting.backward.call
        later = [backward for backward in trace.backwards[self.meeting.index :] if backward.call == call]
        learning = trained_by(trace, self.meeting.index).intersection(carrier.leaves)
        return any(learning.intersection(backward.reached).difference(backward.afresh) for backward in later)

    def _trains_nothing(self, carrier: Carrier) -> bool:
        passes = (trained_by(self.meeting.trace, index) for index in (carrier.freed_by, self.meeting.index))
        return all(trained.isdisjoint(carrier.leaves) for trained in passes) and math.prod(carrier.shape) > 1

    def _is_used_afresh(self, carrier: Carrier) -> bool:
        return all(key in self.reuse.fresh_leaves for key in carrier.leaves if self._counts(key))

    @property
    def _support_for_a_restart(self) -> Support:
        return CHOSEN if self.reuse.batches.continue_each_other else SHOWN

    def _has_stepped_since(self, carrier: Carrier) -> bool:
        return self.meeting.trace.backwards[carrier.freed_by].optimizer_steps < self.meeting.backward.optimizer_steps

    def _is_made_once(self, carrier: Carrier) -> bool:
        """It serves one turn of the loop after the other."""
        between = self.meeting.trace.backwards[carrier.freed_by : self.meeting.index]
        return self._spans_steps or any(earlier.call == self.meeting.backward.call for earlier in between)

    @cached_property
    def _has_spent_terms(self) -> bool:
        return any(carrier.is_separable and _is_in_a_list(carrier) for carrier in self.reuse.operands)

    def _adds_a_new_pass(self, carrier: Carrier) -> bool:
        is_repeated = any(map(self._counts, carrier.leaves)) and self._is_used_afresh(carrier)
        return is_repeated and self._weights_moved and not self._is_made_once(carrier)

    def _meaning(self, option: Option, carriers: Sequence[Carrier]) -> Meaning:
        backward = self.meeting.backward.stack
        meaning = Meaning(
            *option,
            name=_name(carriers),
            made=tuple(dict.fromkeys(_inner(carrier.made, backward) for carrier in carriers if carrier.made)),
            used=tuple(
                dict.fromkeys(_inner(stack, backward) for carrier in carriers for stack in carrier.used if stack)
            ),
            calls=(self._failing,),
        )
        if meaning.is_made_once and any(made[-1] == used[-1] for made in meaning.made for used in meaning.used):
            return replace(meaning, form=Form.CACHED)
        if meaning.form not in (Form.STATE, Form.LIST):
            return meaning
        holders = (holder for carrier in carriers for holder in carrier.holders)
        ways = dict.fromkeys((holder.frame, tuple(step.key for step in holder.route)) for holder in holders)
        first = _inner(self.reuse.start if meaning.form is Form.STATE else carriers[0].made, backward)
        # A trainer's own lines lead to the program's state only in ways that no run reports.
        start = next(((frame,) for frame in reversed(first) if not frame.package), first[-1:])
        calls = (self._call(carriers[0].freed_by), self._failing)
        return replace(meaning, holders=tuple(ways), start=start, calls=calls)


def _inner(stack: Stack, other: Stack) -> Stack:
    """Up to the outermost frame in which the two differ."""
    pairs = zip(reversed(stack), reversed(other), strict=False)
    shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    return stack[: max(1, len(stack) - shared)]


def _is_in_a_list(carrier: Carrier) -> bool:
    return any(step.form == "list" for holder in carrier.holders for step in holder.route[-3:-1])


def _is_a_sum(carrier: Carrier) -> bool:
    return carrier.only_added and math.prod(carrier.shape) == 1 and bool(carrier.used)


def _is_a_table(carrier: Carrier) -> bool:
    """Such as the embeddings of other examples."""
    return len(carrier.shape) > 1 and carrier.shape[-1] > 1


def _name(carriers: Sequence[Carrier]) -> str:
    """The longest way to a tensor goes through what keeps it, and not just through a variable."""
    steps = (holder.route for holder in reversed(carriers[0].holders))
    ways = ([step.key for step in way if isinstance(step.key, str) and step.how != "layer"] for way in steps)
    longest = max(ways, key=len, default=None)
    return f"`{longest[-1]}`" if longest else f"the value from {where(carriers[0].made)}"
