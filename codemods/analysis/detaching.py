"""When a graph may be cut, and what the user must be told about the cut."""

import ast
from collections.abc import Sequence

from codemods.analysis.definitions import header
from codemods.analysis.passes import is_optimized
from codemods.analysis.project import Project
from codemods.findings import Decline, Edit
from codemods.observations import Carrier, listed


def detaching(values: Sequence[ast.expr]) -> Edit:
    return lambda editor: editor.detach(values)


def require_untrained(project: Project, carrier: Carrier, advice: str) -> None:
    if carrier.trained:
        raise Decline(
            f"the program trains {listed(carrier.trained)} behind this value, and a detach would take "
            f"that gradient away. {advice}"
        )
    # A run sees only the optimizers of its first steps. The source may hand this network to one later.
    roots = {part for leaf in carrier.leaves if not leaf.constant for part in leaf.name.split(".")[:-1]}
    for site in project.sites(carrier.made):
        for call in (node for node in header(site.statement) if isinstance(node, ast.Call)):
            name = ast.unparse(call.func)
            if name.split(".")[-1] in roots and is_optimized(project, call.func):
                raise Decline(f"the source gives `{name}` to an optimizer, so a later step may train it. {advice}")


def detach_notes(carrier: Carrier) -> tuple[str, ...]:
    notes = [
        f"`{leaf.name}` was declared with requires_grad=False, and unfrozen with its whole network. It gets no "
        "gradient through this value once that is stored; if it should train, compute the value in each step"
        for leaf in carrier.leaves
        if leaf.constant
    ]
    if others := [leaf.name for leaf in carrier.leaves if not leaf.constant]:
        notes.append(f"nothing trains {listed(others)} behind the detached value")
    return tuple(notes)
