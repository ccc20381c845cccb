"""Tells the rules what the verifier saw. The two do not know each other."""

from codemods import observations as seen
from codemods.source import Place
from verifier import trace
from verifier.baseline import Baseline


def _stack(frames: trace.Stack) -> seen.Stack:
    return tuple(Place(**vars(frame)) for frame in frames)


def observation(baseline: Baseline) -> seen.Observation:
    fault, located = baseline.fault, baseline.located
    assert fault is not None
    common = (fault.message, fault.step, _stack(fault.stack), baseline.in_backward)
    write, saved = baseline.first_write
    if fault.kind is trace.FaultKind.GROWTH:
        return seen.GrowingGraph(*common)
    if fault.kind is trace.FaultKind.INERT:
        return seen.InertDerivative(*common)
    if fault.kind is trace.FaultKind.STALE:
        return seen.StaleWeights(*common, _stack(baseline.process.backwards[fault.backward].stale_from))
    if baseline.in_place and write:
        return seen.HarmfulWrite(
            *common, _stack(write.stack), write.operation, _stack(saved), write.weights, write.untracked
        )
    if not baseline.in_place and (reuse := located.reuse):
        carriers = tuple(_carrier(carrier, reuse, located, fault.backward) for carrier in reuse.carriers)
        stale, fresh = frozenset(_stack(reuse.stale)), frozenset(_stack(reuse.fresh))
        return seen.SecondBackward(*common, carriers, stale, fresh, tuple(map(_stack, located.optimizers)))
    return seen.Observation(*common)


def _carrier(carrier: trace.Carrier, reuse: trace.Reuse, run: trace.Trace, index: int) -> seen.Carrier:
    freeing, failing = run.backwards[carrier.freed_by], run.backwards[index]
    moved = {key for backward in run.backwards[carrier.freed_by + 1 : index + 1] for key in backward.moved}
    leaves = tuple(
        seen.Leaf(leaf.name, leaf.counts, leaf.constant, leaf.key in moved, leaf.key in reuse.fresh_leaves)
        for leaf in (run.leaves[key] for key in carrier.leaves)
    )
    return seen.Carrier(
        made=_stack(carrier.made),
        used=tuple(map(_stack, carrier.used)),
        holders=carrier.holders,
        leaves=leaves,
        freed_by=_stack(freeing.stack),
        same_step=freeing.optimizer_steps == failing.optimizer_steps,
    )
