"""Puts an edit through every check."""

from dataclasses import dataclass

from verifier.checks import fresh, reach, replay, reproduced, runs, same_effect, same_start
from verifier.errors import CannotRun
from verifier.evidence import Evidence, Outcome
from verifier.faults import Fault
from verifier.launch import run
from verifier.numbers import compare
from verifier.sandbox import Sandbox

# The first failure is the reason that the user is given, so causes come before their symptoms.
CHECKS = (reproduced, same_effect, runs, same_start, reach, fresh, replay)


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    evidence: str

    @property
    def compares_numbers(self) -> bool:
        return self.name in (same_start.NAME, replay.NAME)


@dataclass(frozen=True)
class Verdict:
    checks: tuple[Check, ...]

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.checks if check.outcome is Outcome.FAILED]

    @property
    def failed_so_far(self) -> list[Check]:
        """For a run that another graph fault stopped: it could not get through, but the rest must hold."""
        return [check for check in self.failed if check.name != runs.NAME]


def judge(evidence: Evidence) -> Verdict:
    return Verdict(tuple(Check(check.NAME, *check.check(evidence)) for check in CHECKS))


def require_repeatable(sandbox: Sandbox, fault: Fault) -> None:
    """Differing numbers speak against an edit only if the program agrees with itself."""
    difference = compare(fault.located, run(sandbox, fault.plan), len(fault.original.finished) + 1).difference
    if difference:
        raise CannotRun(
            f"no verdict is possible: between two runs of the same program, {difference}. "
            "The likely source is a seed taken from the clock or the system, a generator that fixgraph does "
            "not seed, or a nondeterministic kernel. Make the program repeatable, and run fixgraph again."
        )
