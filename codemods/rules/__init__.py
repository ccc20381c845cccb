"""One file a rule. A rule is found by being here, and rules are asked in the order of their codes."""

import functools
import importlib
import pkgutil
from collections.abc import Iterator
from typing import Any, Protocol, cast, runtime_checkable

from codemods.findings import Finding, Suspicion
from codemods.flow.flow_facts import Flow
from codemods.source.project import Project
from verifier.record import Observation


class Rule(Protocol):
    CODE: str
    NAME: str
    FAULT: type[Observation]  # the kind that it is asked about
    REMEDY: str  # what its edits do, for the reason when none fits

    def diagnose(self, project: Project, seen: Any) -> Finding | None:
        """The finding for a fault that a run has shown, if it is of this rule's kind."""


@runtime_checkable
class Scanner(Protocol):
    """A rule whose faults may show without a run."""

    def scan(self, project: Project, flow: Flow) -> Iterator[Suspicion]:
        """What following one function has shown."""


@functools.cache
def all_rules() -> dict[str, Rule]:
    modules = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    return {rule.CODE: rule for rule in sorted((cast(Rule, m) for m in modules), key=lambda rule: rule.CODE)}


@functools.cache
def scanners() -> list[Scanner]:
    return [rule for rule in all_rules().values() if isinstance(rule, Scanner)]
