"""Puts a patch through every check, on every rank."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from verifier.baseline import Baseline, modes_as_written
from verifier.checks import (
    fresh,
    needed,
    reach,
    replay,
    reproduced,
    runs,
    same_arguments,
    same_effect,
    same_start,
    same_types_and_logs,
    steady,
)
from verifier.errors import CannotRun
from verifier.evidence import Answer, Evidence, Outcome, Trial
from verifier.frames import where
from verifier.launch import Runner
from verifier.plan import Plan
from verifier.trace import Run

# The first failure is the reason that the user is given, so causes come before their symptoms.
CHECKS = (reproduced, same_effect, runs, same_start, reach, fresh, replay, steady, needed, same_types_and_logs)
HARNESS_CHECKS = (*CHECKS, same_arguments)
ON_NUMBERS = (same_start.NAME, replay.NAME, same_types_and_logs.NAME)


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    evidence: str


@dataclass(frozen=True)
class Verdict:
    checks: tuple[Check, ...]

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.checks if check.outcome is Outcome.FAILED]

    def failed_apart_from(self, excused: Collection[str]) -> list[Check]:
        return [check for check in self.failed if check.name not in excused]

    def held(self, name: str) -> bool:
        return any((check.name, check.outcome) == (name, Outcome.HELD) for check in self.checks)


def try_patch(runner: Runner, plan: Plan, doing: str) -> Trial:
    run = runner.run(plan, doing)
    as_written = {
        "compiled" if mode.compiling else "checkpointed": runner.run(
            replace(plan, mode=mode, edits=(), watched=(), closely=False), f"{doing}, with checkpointing and compiler"
        )
        for mode in (modes_as_written(run) if run.got_through else ())
    }
    return Trial(run, plan.edits, **as_written)


def judge(runner: Runner, baseline: Baseline, trial: Trial, judged: range) -> Verdict:
    verdict = _judge(runner, baseline, trial, judged, None)
    if not any(check.name in ON_NUMBERS for check in verdict.failed):
        return verdict
    # Differing numbers speak against an edit only as far as the program agrees with itself.
    return _judge(
        runner, baseline, trial, judged, runner.run(baseline.plan, "checking that the program repeats itself")
    )


def _judge(runner: Runner, baseline: Baseline, trial: Trial, judged: range, again: Run | None) -> Verdict:
    processes = sorted(baseline.original.traces, key=lambda trace: trace is not baseline.process)
    evidences = [Evidence(baseline, trial, judged, trace, again.like(trace) if again else None) for trace in processes]
    for evidence in evidences:
        _require_repeatable(evidence)
    checks = []
    for check in HARNESS_CHECKS if runner.harness else CHECKS:
        answers: list[tuple[int, Answer]] = [(evidence.original.rank, check.check(evidence)) for evidence in evidences]
        rank, (outcome, text) = next((found for found in answers if found[1][0] is Outcome.FAILED), answers[0])
        has_ranks = outcome is Outcome.FAILED and any(trace.rank for trace in processes)
        checks.append(Check(check.NAME, outcome, f"on rank {rank}, {text}" if has_ranks else text))
    return Verdict(tuple(checks))


def _require_repeatable(evidence: Evidence) -> None:
    difference, again = evidence.noise.difference, evidence.again
    if again is None or difference is None:
        return
    found = evidence.comparison.difference
    if difference.after_drift and (found is None or found.backward < difference.backward):
        return
    seeds = [stack for stack, seed in evidence.reference.seeds.items() if again.seeds.get(stack, seed) != seed]
    if seeds:
        source = f"the seed at {where(seeds[0])}, which is a new one each time"
    elif any(device.startswith("cuda") for device in evidence.baseline.original.devices):
        source = "a nondeterministic GPU kernel, or data that comes in no fixed order"
    else:
        source = "the clock, the system's entropy, or data that comes in no fixed order"
    raise CannotRun(
        f"no verdict is possible: between two runs of the same program, {difference.text}. "
        f"The likely source is {source}. Make the program repeatable, and run fixgraph again."
    )
