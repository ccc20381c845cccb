"""Tells torch's graph errors from all others."""

from __future__ import annotations

import re

# Only the parts of the messages that stay the same across releases.
KINDS = {
    "second backward": r"backward through the graph a second time",
    "overwritten": r"modified by an inplace operation",
    "view": r"(is a view and|A view was created in).* modified inplace|functions with out=\.\.\. arguments",
    "leaf": r"leaf Variable that requires grad is being used in an in-place operation",
    "inert": r"does not require grad and does not have a grad_fn",
}


def graph_error(error: BaseException) -> tuple[str, str] | None:
    """The kind, and the line that says so: `torch.compile` wraps the error in one of its own."""
    lines = str(error).splitlines()
    return next(((kind, line) for kind, text in KINDS.items() for line in lines if re.search(text, line)), None)


def kind_of(error: BaseException, of_a_derivative: bool = False) -> str | None:
    """A loss may lack a graph for many reasons. It is a graph fault only if `autograd.grad` gave it none."""
    found = graph_error(error)
    return found[0] if found and (of_a_derivative or found[0] != "inert") else None
