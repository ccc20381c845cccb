"""Writes harnesses for the user to keep: regression tests, and starters to fill in."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from fixgraph.errors import FixgraphError
from fixgraph.harness.module_harness import PROGRAM, seen_from
from fixgraph.harness.targets import Target
from fixgraph.harness.training import HarnessFault
from fixgraph.patch.stack import Patch
from fixgraph.project.files import shown
from verifier.diagnose.baseline import STEPS_PAST_FAULT
from verifier.probe.recipes import script
from verifier.probe.recipes.recipe import Recipe
from verifier.run.runner import Runner
from verifier.trace import FaultKind

NO_GRAPH_IS_KEPT = "    assert [name for name, buffer in model.named_buffers() if buffer.grad_fn is not None] == []\n"


def starter(target: Target, recipe: Recipe, folder: Path) -> str:
    return script.as_starter(recipe, seen_from(folder, target.search_path))


def starter_name(recipe: Recipe) -> str:
    return f"harness_{script.snake_case(recipe.name)}"


def _test(found: HarnessFault, folder: Path) -> str:
    search_path = seen_from(folder, found.harness.target.search_path)
    text = script.as_test(
        found.harness.working.recipe, found.conditions, found.fault.step + STEPS_PAST_FAULT, search_path
    )
    return text + NO_GRAPH_IS_KEPT * (found.fault.kind is FaultKind.GROWTH)


def _passes(runner: Runner, found: HarnessFault, patch: Patch) -> bool:
    job = runner.sandbox.job
    path = job.project / PROGRAM
    text = script.self_starting(found.harness.working.recipe, _test(found, path.parent))
    with runner.stage({**patch.files, path: text.encode()}) as stage:
        return runner.unprobed(stage, job.timeout) == ""


def regression_tests(
    runner: Runner, fixed: list[HarnessFault], patch: Patch, folder: Path
) -> Iterator[tuple[HarnessFault, str]]:
    """Each fault with its test's text, which is empty unless the test failed before the fix and passed after."""
    for found in {(found.harness, found.conditions): found for found in fixed}.values():
        tells = not _passes(runner, found, Patch.empty(patch.original)) and _passes(runner, found, patch)
        yield found, _test(found, folder) * tells


def save(folder: Path, stem: str, text: str) -> Path:
    """A file with other content is never replaced."""
    names = (f"{stem}{f'_{number}' * (number > 1)}.py" for number in itertools.count(1))
    try:
        path = next(p for name in names if not (p := folder / name).exists() or p.read_bytes() == text.encode())
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    except OSError as error:
        raise FixgraphError(f"--save-harness {shown(folder)}: cannot write there: {error.strerror}") from error
    return path
