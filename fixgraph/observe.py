"""Tells the rules what the verifier saw. The two do not know each other."""

from codemods import observations as seen
from codemods.source import Place
from verifier import trace
from verifier.faults import Fault


def _stack(frames: trace.Stack) -> seen.Stack:
    return tuple(Place(**vars(frame)) for frame in frames)


def observation(fault: Fault) -> seen.Observation:
    failure, reuse = fault.failure, fault.located.reuse
    common = (failure.message, fault.original.failed_step, _stack(failure.stack), fault.in_backward)
    write, saved = fault.first_write
    if fault.in_place and write:
        return seen.HarmfulWrite(
            *common, _stack(write.stack), write.operation, _stack(saved), write.weights, write.untracked
        )
    if reuse:
        carriers = tuple(_carrier(carrier, reuse, fault.located) for carrier in reuse.carriers)
        stale, fresh = frozenset(_stack(reuse.stale)), frozenset(_stack(reuse.fresh))
        return seen.SecondBackward(*common, carriers, stale, fresh, tuple(map(_stack, fault.located.optimizers)))
    return seen.Observation(*common)


def _carrier(carrier: trace.Carrier, reuse: trace.Reuse, run: trace.Trace) -> seen.Carrier:
    freeing, failing = run.backwards[carrier.freed_by], run.backwards[-1]
    moved = {key for backward in run.backwards[carrier.freed_by + 1 :] for key in backward.moved}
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
