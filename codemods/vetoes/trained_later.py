"""Whether code that did not run may train the weights behind a value, so that a detach would freeze them."""

import ast
from collections.abc import Sequence

from codemods.analysis.constant_parameters import setting_that_trains
from codemods.findings import Fixes, annotated, listed
from codemods.source.nodes import is_constant, last_name
from codemods.source.outline import header
from codemods.source.project import Project
from codemods.vetoes.later_optimizers import later_optimizer
from verifier.record import OldTensor, SecondBackward

UNFROZEN = (
    "`{}` was declared with requires_grad=False, and unfrozen with its whole network. It gets no gradient through "
    "this value once that is stored; if it should train, compute the value in each step"
)


def _makes_weights(statement: ast.stmt) -> bool:
    nodes = list(ast.walk(statement))
    flags = (node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "requires_grad")
    is_asked = any(not is_constant(flag, False) for flag in flags)
    return is_asked or any(last_name(node) in ("Parameter", "requires_grad_") for node in nodes)


def may_be_trained(project: Project, seen: SecondBackward, old_tensors: Sequence[OldTensor], advice: str) -> str:
    """Why a weight behind the values, which the run did not train, may be meant to learn. Empty if there is no sign."""
    for old_tensor in old_tensors:
        made = project.sites(old_tensor.made)
        for site in (site for site in project.sites(old_tensor.made[:1]) if _makes_weights(site.statement)):
            return (
                f"{site.where} creates weights and keeps only a value that is computed from "
                "them, so no optimizer can find them. Compute first, and make the result the parameter"
            )
        storing = project.sites(access.stack[0] for access in old_tensor.accesses if access.role == "stored")
        for name in (leaf.name.rpartition(".")[2] for leaf in old_tensor.weights):
            settings = [setting_that_trains(project, name, site) for site in storing if site.procedure.owner]
            if settings and all(settings):
                return f"where `{settings[0]}` is true, `{name}` is trained, and a detach would freeze it. {advice}"
        idle = [leaf.name for leaf in old_tensor.weights if not leaf.constant]
        names = {part for name in idle for part in name.split(".")}
        names |= {last_name(node) for site in made for node in header(site.statement) if isinstance(node, ast.Call)}
        if idle and (later := later_optimizer(project, seen.optimizers, names)):
            return f"{later.where} may give {listed(idle)} to an optimizer in a later step. {advice}"
    return ""


def as_untrained(
    project: Project, seen: SecondBackward, old_tensors: Sequence[OldTensor], fixes: Fixes, advice: str
) -> Fixes:
    """Adds the veto and the notes for the user to detaches of values with nothing trained behind them."""
    weights = dict.fromkeys(
        (weight.name, weight.constant) for old_tensor in old_tensors for weight in old_tensor.weights
    )
    notes = [UNFROZEN.format(name) for name, is_constant in weights if is_constant]
    if others := [name for name, is_constant in weights if not is_constant]:
        notes.append(f"in the steps that ran, nothing trains {listed(others)} behind the detached value")
    return annotated(fixes, *notes, veto=may_be_trained(project, seen, old_tensors, advice))
