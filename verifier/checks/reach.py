"""Each trained parameter that a loss reached is still reached, and no added detach lies in front of one."""

from verifier.evidence import Answer, Evidence, Outcome, counted

NAME = "reach"


def check(evidence: Evidence) -> Answer:
    patched, fault = evidence.patched, evidence.fault
    for key in sorted(filter(evidence.counts, patched.cut)):
        return Outcome.FAILED, f"the detach cuts off `{patched.name(key)}`, which the program trains"
    known = max(fault.original.backwards, fault.located.backwards, key=len)
    wanted: set[str] = set()
    for want, got in zip(known, patched.backwards, strict=False):
        wanted.update(filter(evidence.counts, want.reached))
        for key in sorted(filter(evidence.counts, set(want.reached) - set(got.reached))):
            return Outcome.FAILED, f"`{fault.located.name(key)}` gets no gradient in step {got.step}"
    # Past the original's end there is no telling which networks take turns, so only a lasting loss counts.
    later = patched.backwards[len(known) :]
    if later and not patched.failure and later[-1].step - later[0].step >= 2:
        lost = wanted.difference(*(backward.reached for backward in later))
        for key in sorted(key for key in lost if {"optimizer", "updated"} & _uses(evidence, key)):
            return Outcome.FAILED, f"`{fault.located.name(key)}` gets no gradient from step {later[0].step} on"
    if not wanted:
        return Outcome.NOT_APPLICABLE, "no loss of the original reaches a trained parameter"
    return Outcome.HELD, f"the losses still reach {counted(len(wanted), 'trained parameter')}"


def _uses(evidence: Evidence, key: str) -> set[str]:
    leaf = evidence.patched.leaves.get(key)
    return set(leaf.uses) if leaf else set()
