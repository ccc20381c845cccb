"""Says where a run on the CPU cannot speak for one on a GPU. Without such a place, it says nothing."""

import ast
import re
from collections.abc import Iterator

from codemods.source.project import Project
from fixgraph.project.files import shown
from fixgraph.repair.diagnosis import files_that_ran
from verifier.probe.schema.events import UnlikeAGpu
from verifier.record import position, where
from verifier.trace import Run

REASONS = {
    "rnn": (
        "on a GPU, the derivative at {derivative} cannot be trained through: the RNN at {place} would run in cuDNN, "
        "which has no double backward. Call that RNN under `torch.backends.cudnn.flags(enabled=False)`"
    ),
    "attention": (
        "on a GPU, the derivative at {derivative} cannot be trained through: the attention at {place} would run in a "
        "fused kernel, which has no double backward. Call it under `sdpa_kernel(SDPBackend.MATH)`"
    ),
    "autocast": "the autocast at {place} acts only on a GPU, so the dtypes that it gives there were not compared",
}
ASKS_FOR_A_GPU = re.compile(r"(?<![a-z])cuda", re.IGNORECASE)
# Calls that choose a device, move data to it, set it up or tell the user. They compute the same on any device.
ONLY_PLACES = re.compile(
    r"(^|\.)(cuda|to|pin_memory|device|update|print|format|info|debug|warn(ing)?|set_default_\w+)$|(^|\.)(cuda|backends)\."
)
MOST_BRANCHES = 3


def about_the_gpu(run: Run, project: Project) -> Iterator[str]:
    if run.used_a_gpu:
        return
    if run.lead.gpu_present:
        yield "there is a GPU, but the program did not train on it"
    for found in dict.fromkeys(run.of(UnlikeAGpu)):
        yield REASONS[found.kind].format(place=where(found.stack), derivative=where(found.derivative))
    if branches := [] if run.lead.gpu_present else list(_branches_for_a_gpu(files_that_ran(project, run))):
        listed = ", ".join(branches[:MOST_BRANCHES]) + ", and more" * (len(branches) > MOST_BRANCHES)
        yield f"code that only runs on a GPU was not run: {listed}"


def _branches_for_a_gpu(project: Project) -> Iterator[str]:
    for path in sorted(path for path, code in project.sources.code.items() if b"cuda" in code):
        source = project.sources[path]
        tests = (node for node in source.parents if isinstance(node, ast.If | ast.IfExp))
        for node in sorted(tests, key=lambda node: node.lineno):
            if ASKS_FOR_A_GPU.search(ast.unparse(node.test)):
                branch = node.orelse if _is_negated(node.test) else node.body
                parts: list[ast.stmt | ast.expr] = [*branch] if isinstance(branch, list) else [branch]
                for part in [part for part in parts if _computes(part)][:1]:
                    yield f"{shown(path)}:{position(part.lineno, source.cell_at(part.lineno))}"


def _is_negated(test: ast.expr) -> bool:
    match test:
        case ast.UnaryOp(op=ast.Not()) | ast.Compare(ops=[ast.NotEq() | ast.NotIn()]):
            return True
    return False


def _computes(code: ast.AST) -> bool:
    return any(
        isinstance(node, ast.AugAssign)
        or (isinstance(node, ast.Call) and not ONLY_PLACES.search(ast.unparse(node.func)))
        for node in ast.walk(code)
    )
