"""When a graph may be cut, and what the user must be told about the cut."""

import ast

from codemods.analysis.constants import trained_by_setting
from codemods.analysis.keeping import stores_of
from codemods.analysis.optimizers import later_optimizer
from codemods.analysis.project import Project
from codemods.findings import Decline
from codemods.nodes import is_constant, last_name
from codemods.observations import Carrier, SecondBackward, listed
from codemods.outline import header


def makes_weights(statement: ast.stmt) -> bool:
    nodes = list(ast.walk(statement))
    flags = (node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "requires_grad")
    is_asked = any(not is_constant(flag, False) for flag in flags)
    return is_asked or any(last_name(node) in ("Parameter", "requires_grad_") for node in nodes)


def require_untrained(project: Project, seen: SecondBackward, carrier: Carrier, advice: str) -> None:
    if carrier.trained:
        raise Decline(
            f"the program trains {listed(carrier.trained)} behind this value, and a detach would take "
            f"that gradient away. {advice}"
        )
    for maker in project.sites(carrier.made[:1]):
        if makes_weights(maker.statement):
            raise Decline(
                f"{maker.source.line_of(maker.statement)} creates weights and keeps only a value that is computed from "
                "them, so no optimizer can find them. Compute first, and make the result the parameter"
            )
    for store in stores_of(project, carrier)[:1]:
        for name in (leaf.name.rpartition(".")[2] for leaf in carrier.leaves):
            if setting := trained_by_setting(project, name, store):
                raise Decline(f"where `{setting}` is true, `{name}` is trained, and a detach would freeze it. {advice}")
    idle = [leaf.name for leaf in carrier.leaves if not leaf.constant]
    names = {part for name in idle for part in name.split(".")}
    names |= {
        last_name(n) for site in project.sites(carrier.made) for n in header(site.statement) if isinstance(n, ast.Call)
    }
    if idle and (site := later_optimizer(project, seen.optimizers, names)):
        place = site.source.where(site.statement)
        raise Decline(f"{place} may give {listed(idle)} to an optimizer in a later step. {advice}")


def detach_notes(carrier: Carrier) -> tuple[str, ...]:
    notes = [
        f"`{leaf.name}` was declared with requires_grad=False, and unfrozen with its whole network. It gets no "
        "gradient through this value once that is stored; if it should train, compute the value in each step"
        for leaf in carrier.leaves
        if leaf.constant
    ]
    if others := [leaf.name for leaf in carrier.leaves if not leaf.constant]:
        notes.append(f"in the steps that ran, nothing trains {listed(others)} behind the detached value")
    return tuple(notes)
