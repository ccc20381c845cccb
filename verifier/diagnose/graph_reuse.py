"""How a backward pass shares its graph with earlier ones, in a run that was forced past its fault."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from verifier.probe.schema.events import Backward, Forward
from verifier.trace import Trace
from verifier.trace.first_fault import stale_weights
from verifier.trace.gradients import trained_by


@dataclass(frozen=True)
class GraphSharing:
    """One backward pass, and what its graph has in common with those of earlier passes."""

    trace: Trace
    index: int

    @property
    def backward(self) -> Backward:
        return self.trace.backwards[self.index]

    @cached_property
    def first(self) -> int:
        """The index of the latest earlier pass that ran a part of this graph."""
        return max(self.backward.shared, default=max(0, self.index - 1))

    @cached_property
    def behind(self) -> set[str]:
        keys = [key for keys in self.backward.shared.values() for key in keys] or self.backward.behind_stale
        return set(filter(self.trace.learns, keys))

    @cached_property
    def moved(self) -> set[str]:
        return {key for backward in self.trace.backwards[self.first + 1 : self.index + 1] for key in backward.moved}

    @property
    def optimizer_steps(self) -> int:
        return self.backward.optimizer_steps - self.trace.backwards[self.first].optimizer_steps

    @property
    def same_call(self) -> bool:
        return self.backward.call == self.trace.backwards[self.first].call

    @property
    def mixes_old_and_new(self) -> bool:
        return not self.behind.isdisjoint(self.backward.afresh)

    @property
    def is_recurrent(self) -> bool:
        """Whether the next iteration applies the same weights to their own earlier output, as an RNN does."""
        return bool(self.backward.shared) and self.same_call and self.mixes_old_and_new

    @property
    def passes_state_on(self) -> bool:
        return self.is_recurrent and any(self.index in later.built_for for later in self.trace.backwards)

    @property
    def ends_with_its_update(self) -> bool:
        """No weight changes while the passes share this graph, and the first pass after the update starts anew."""
        following = (backward for backward in self.trace.backwards[self.first + 1 :] if backward.moved)
        return any(not backward.shared for backward in islice(following, 1))

    @property
    def is_second_pass(self) -> bool:
        """Another loss of the same iteration, as in SAM, a closure or a GAN."""
        in_closure = bool(self.trace.optimizers and self.moved) and not self.optimizer_steps
        return self.index > self.first and (not self.same_call or in_closure)

    @property
    def leaked(self) -> list[str]:
        """The weights of a second network in which the first one's loss has left a gradient, as in a GAN."""
        alternate = not self.moved.isdisjoint(self.backward.afresh)
        pending = self.backward.pending
        waiting = (self.behind - self.moved) & trained_by(self.trace, self.first)
        return sorted(key for key in waiting if alternate and (pending.get(key) or [0])[0])

    @property
    def compares_old_outputs(self) -> bool:
        """Whether the loss compares a network's outputs with its earlier ones for the same examples, as in PPO."""
        others = self.behind.difference(self.backward.afresh)  # such as a critic that has updates of its own
        return self.repeats_a_forward and others.isdisjoint(self.moved) and not self.passes_state_on

    @property
    def repeats_a_forward(self) -> bool:
        if not self.is_recurrent:
            return False
        before = [call for backward in self.trace.backwards[: self.first + 1] for call in backward.forwards]

        def earlier_calls(call: Forward) -> int:
            return sum(old.network == call.network and not set(old.rows).isdisjoint(call.rows) for old in before)

        # The first loss has repeated the call too, and on the same examples unless they come in minibatches.
        again = self.trace.backwards[self.first].forwards[-len(self.backward.forwards) :]
        return any(earlier_calls(call) > 1 for call in again if self.backward.forwards)

    @property
    def is_sound(self) -> bool:
        backward = self.backward
        overwrites = (found for found in self.trace.overwrites if found.backward == self.index)
        if stale_weights(self.trace, self.index) or any(w.weights for found in overwrites for w in found.writes):
            return False
        return not (backward.uses_freed_nodes and (backward.stale or self.is_recurrent or self.leaked))


def first_unsound_pass(trace: Trace, start: int) -> GraphSharing | None:
    """The first pass that is wrong even with its graph kept: it uses old weights, or passes state on."""
    sharings = [GraphSharing(trace, index) for index in range(len(trace.backwards))]
    found = next((sharing for sharing in sharings[start:] if not sharing.is_sound), None)
    earlier = (m for m in sharings[:start] if stale_weights(trace, m.index))
    found = next(earlier, found)
    # With `retain_graph=True`, state was passed on before the first update made it fail.
    return next((m for m in sharings[: found.index] if found.is_recurrent and m.is_recurrent), found) if found else None
