"""Follows each backward's gradients to the update that uses them, or to the zeroing that throws them away."""

from verifier.trace import Trace


def _is_used(trace: Trace, index: int, key: str) -> bool | None:
    """Whether an update uses the gradient that this pass gave the leaf. None if the trace ends too soon."""
    for later in range(index + 1, len(trace.backwards) + 1):
        update = trace.updates.get(later, {}).get(key)
        if (update and update.gradient) or (later, key) in trace.checked_by_a_scaler:
            return True
        if later < len(trace.backwards) and trace.backwards[later].losses:
            pending = trace.backwards[later].pending.get(key)
            if not pending or pending[0] == 0:
                return False
    return None


def discarded(trace: Trace, index: int) -> set[str] | None:
    """The leaves whose gradient from this pass is zeroed unused.

    None if that is so for all, and a loss scaler may have skipped the step, or the program may keep them itself.
    """
    backward = trace.backwards[index]
    if backward.returns:
        return set()
    leaves = [key for key in backward.reached if trace.learns(key) and "sharded" not in trace.leaves[key].uses]
    unused = {key for key in leaves if _is_used(trace, index, key) is False}
    # Unless another pass of the same step takes its place.
    following = trace.backwards[index + 1 : index + 2]
    is_replaced = any(
        b.step == backward.step and b.call != backward.call and not b.gradients_were_read for b in following
    )
    return None if leaves and unused == set(leaves) and not is_replaced else unused


def trained_by(trace: Trace, index: int) -> set[str]:
    return set(filter(trace.learns, trace.backwards[index].reached)) - (discarded(trace, index) or set())


def is_weight(trace: Trace, key: str) -> bool:
    """Whether the leaf is a trained weight, and not an input whose gradient the program reads."""
    return trace.learns(key) and trace.leaves[key].uses != ["read"]
