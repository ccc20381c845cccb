"""After each call in a harness, the result, the arguments and the model's attributes are the same as without the
patch.
"""

import math

from verifier.compare.evidence import CAVEAT, Answer, Evidence, Outcome
from verifier.plural import counted
from verifier.probe.schema.events import CallValue, HarnessCall
from verifier.probe.schema.sketches import gap
from verifier.trace.output_comparison import TOLERANCE

NAME = "same arguments"
ORDER = 90
ONLY_FOR_HARNESSES = True


def check(evidence: Evidence) -> Answer:
    # A harness has no caller that would miss a write, so the write itself is compared.
    reference, comparison = evidence.reference, evidence.comparison
    # From the second call on, what is restarted or computed again is rightly not the original's.
    changes = any(meaning.changes_values for meaning in evidence.match.reference.meanings)
    until = 1 if changes else math.inf
    calls = zip(reference.of(HarnessCall), evidence.match.run.same_process(reference).of(HarnessCall), strict=False)
    pairs = [(wanted, got) for wanted, got in calls if wanted.after < until]
    if not pairs or not reference.backwards:
        return Outcome.NOT_APPLICABLE, "the original finishes no call"
    spared = set()
    for wanted, got in pairs:
        tolerance = max(comparison.tolerance, TOLERANCE * (wanted.after >= comparison.drift))
        for name, before in wanted.values.items():
            after = got.values.get(name, CallValue(before.role, None))
            if before.role == "spare argument" and evidence.baseline.in_place and before.is_written > after.is_written:
                spared.add(name)
            elif problem := _difference(name, before, after, tolerance):
                return Outcome.FAILED, problem
    but = "".join(f"{CAVEAT}the caller's `{name}` is no longer written to" for name in sorted(spared))
    return (
        Outcome.HELD,
        f"results, arguments and attributes are the original's after {counted(len(pairs), 'call')}{but}",
    )


def _difference(name: str, before: CallValue, after: CallValue, tolerance: float) -> str:
    if before.is_written and not after.is_written:
        return f"the call no longer writes to its argument `{name}`, which may be its purpose"
    if gap(before.value, after.value) > tolerance:
        return f"`{name}` has another value after the call"
    if before.has_graph and not after.has_graph and before.role in ("result", "exposed attribute"):
        return f"`{name}` loses its graph, and a caller may put it into a loss"
    return ""
