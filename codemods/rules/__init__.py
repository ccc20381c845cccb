"""The rules. Each is one module in this folder, and is found by being here: nothing else lists them.

Every rule has:

- A docstring of two sentences, the fault and then the edit. Reports and docs quote it.
- `CODE`, such as "FG301", and `NAME`, such as "saved-tensor-overwritten". Its fixtures are in `fixtures/NAME/`.

It also has one or more of these functions. The protocols below give their signatures.

- `scan_function(project, procedure)` finds a fault in the syntax. It is called for every function, and for the top
  level of every file, so it should start with a quick test such as `procedure.mentions("retain_graph")`. If it needs
  to know about tensors, it can call `flow.interpreter.flow_of(project, procedure)`.
- `scan_flow(project, flow)` reports what the flow analysis has found in a function. That analysis is slow, so it is
  run only on the functions that write in place, store a value or call backward, and on their callers.
- `diagnose(project, seen)` explains a fault that a run has shown, and proposes fixes. With it goes `FAULT`, the class
  from `verifier.record` that it is asked about. `REMEDY` is optional, and completes "fixgraph found no way to ...".

A scan reads other files only through `project`, because that is how the cache learns what a result depends on. Of
several scan findings that start at one place, only the most confident is shown. Rules diagnose in the order of their
codes, and FG901 accepts every fault, so a new code must sort before it.

A rule without `diagnose` only scans. No run can confirm or clear its findings, so `apply` reports them and makes no
edit. This is a whole rule of that kind:

    '''A backward in a loop builds a graph for each gradient, which leaks. It is reported, and not edited.'''

    from collections.abc import Iterator

    from codemods.findings import Confidence, Finding, StaticFinding
    from codemods.source.nodes import is_constant, keyword
    from codemods.source.procedures import Procedure
    from codemods.source.project import Project
    from codemods.torch_usage.backward_calls import backward_call
    from verifier.record import Label

    CODE, NAME = "FG199", "backward-creates-graph"
    ADVICE = "use `torch.autograd.grad`, or set each `.grad` to None after the step"

    def scan_function(project: Project, procedure: Procedure) -> Iterator[StaticFinding]:
        for node in procedure.nodes if procedure.mentions("create_graph") else ():
            call = backward_call(node)
            if call and is_constant(keyword(call, "create_graph"), True) and procedure.source.loops_around(call):
                at = Label(procedure.source.place(call), "built here")
                yield StaticFinding(Finding(CODE, "each `.grad` has a graph", Confidence.LIKELY, at, declined=ADVICE))

The helpers that rules use most are in `source/nodes.py` (one node), `source/file.py` (what is around a node),
`torch_usage/` (backward calls, layers and optimizers) and `analysis/def_use.py` (where a variable gets its value).
"""

import functools
import importlib
import pkgutil
from collections.abc import Iterator
from typing import Any, Protocol, cast

from codemods.findings import Finding, StaticFinding
from codemods.flow.flow_facts import Flow
from codemods.source.procedures import Procedure
from codemods.source.project import Project
from verifier.record import Observation


class Rule(Protocol):
    CODE: str
    NAME: str


class FunctionScanner(Protocol):
    def scan_function(self, project: Project, procedure: Procedure) -> Iterator[StaticFinding]: ...


class FlowScanner(Protocol):
    def scan_flow(self, project: Project, flow: Flow) -> Iterator[StaticFinding]: ...


class Diagnoser(Protocol):
    FAULT: type[Observation]

    def diagnose(self, project: Project, seen: Any) -> Finding | None:
        """`seen` is an instance of `FAULT`. Returns None if the fault is another rule's."""


@functools.cache
def all_rules() -> dict[str, Rule]:
    """The rules by their codes, in order."""
    modules = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    return {rule.CODE: rule for rule in sorted((cast(Rule, m) for m in modules), key=lambda rule: rule.CODE)}


def function_scanners() -> list[FunctionScanner]:
    return _rules_with("scan_function")


def flow_scanners() -> list[FlowScanner]:
    return _rules_with("scan_flow")


def diagnosers() -> list[Diagnoser]:
    return _rules_with("diagnose")


def only_scans(finding: Finding) -> bool:
    """Whether the finding's rule knows nothing of runs."""
    return not hasattr(all_rules()[finding.rule], "diagnose")


def _rules_with(function: str) -> list[Any]:
    return [rule for rule in all_rules().values() if hasattr(rule, function)]
