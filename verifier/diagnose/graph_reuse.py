"""How a backward pass meets the graphs of earlier ones, in a run that was forced on past its fault."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from verifier.probe.schema.events import Backward, Forward
from verifier.trace import Trace
from verifier.trace.first_fault import stale_weights
from verifier.trace.gradients import trained_by


@dataclass(frozen=True)
class GraphSharing:
    trace: Trace
    index: int

    @property
    def backward(self) -> Backward:
        return self.trace.backwards[self.index]

    @cached_property
    def first(self) -> int:
        """The pass that had the graph before."""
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
        """The loop comes round, and applies the same weights to what they made the last time."""
        return bool(self.backward.shared) and self.same_call and self.mixes_old_and_new

    @property
    def hands_state_on(self) -> bool:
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
        """Two networks take turns, and the first one's loss has left a gradient in the second."""
        alternate = not self.moved.isdisjoint(self.backward.afresh)
        pending = self.backward.pending
        waiting = (self.behind - self.moved) & trained_by(self.trace, self.first)
        return sorted(key for key in waiting if alternate and (pending.get(key) or [0])[0])

    @property
    def reuses_old_answers(self) -> bool:
        """As in PPO: the loss holds a network's answers against those that it gave, to the same examples."""
        others = self.behind.difference(self.backward.afresh)  # such as a critic that has updates of its own
        return self.asks_again and others.isdisjoint(self.moved) and not self.hands_state_on

    @property
    def asks_again(self) -> bool:
        if not self.is_recurrent:
            return False
        before = [call for backward in self.trace.backwards[: self.first + 1] for call in backward.forwards]

        def asked_before(call: Forward) -> int:
            return sum(old.network == call.network and not set(old.rows).isdisjoint(call.rows) for old in before)

        # The first loss has asked again too, and on the same examples unless they come in minibatches.
        again = self.trace.backwards[self.first].forwards[-len(self.backward.forwards) :]
        return any(asked_before(call) > 1 for call in again if self.backward.forwards)

    @property
    def is_sound(self) -> bool:
        backward = self.backward
        overwrites = (found for found in self.trace.overwrites if found.backward == self.index)
        if stale_weights(self.trace, self.index) or any(w.weights for found in overwrites for w in found.writes):
            return False
        return not (backward.uses_freed_nodes and (backward.stale or self.is_recurrent or self.leaked))


def first_unsound_pass(trace: Trace, start: int) -> GraphSharing | None:
    """The first pass that goes through old weights, or hands state on."""
    sharings = [GraphSharing(trace, index) for index in range(len(trace.backwards))]
    found = next((sharing for sharing in sharings[start:] if not sharing.is_sound), None)
    earlier = (m for m in sharings[:start] if stale_weights(trace, m.index))
    found = next(earlier, found)
    # Behind `retain_graph=True`, state was handed on before the first update made it fail.
    return next((m for m in sharings[: found.index] if found.is_recurrent and m.is_recurrent), found) if found else None
