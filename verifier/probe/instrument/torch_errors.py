"""Tells torch's graph errors from all others."""

from __future__ import annotations

import re

from ..schema.events import FaultKind

# Only the parts of the messages that stay the same across releases.
KINDS = {
    FaultKind.SECOND_BACKWARD: r"backward through the graph a second time",
    FaultKind.OVERWRITTEN: r"modified by an inplace operation",
    FaultKind.VIEW: r"(is a view and|A view was created in).* modified inplace|functions with out=\.\.\. arguments",
    FaultKind.LEAF: r"leaf Variable that requires grad is being used in an in-place operation",
    FaultKind.INERT: r"does not require grad and does not have a grad_fn",
}


def graph_error(error: BaseException) -> tuple[FaultKind, str] | None:
    """The kind, and the line that says so: `torch.compile` wraps the error in one of its own."""
    lines = str(error).splitlines()
    return next(((kind, line) for kind, text in KINDS.items() for line in lines if re.search(text, line)), None)


def kind_of(error: BaseException, of_a_derivative: bool = False) -> FaultKind | None:
    """The kind of graph fault, if it is one. A loss without a graph counts only if `autograd.grad` is the cause."""
    found = graph_error(error)
    return found[0] if found and (of_a_derivative or found[0] is not FaultKind.INERT) else None
