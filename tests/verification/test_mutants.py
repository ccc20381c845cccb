"""A right patch with one small change is rejected, unless a plain run of it gives the right patch's results.

`--mutants 500` takes a larger sample, and `-rP` shows what each was.
"""

import shutil
from random import Random

import pytest
from mutants import are_equal, mutate, mutations_of, results
from support import FIXTURES, contents, copy_program, git_apply

PATCHED = sorted(
    f"{diff.parents[1].name}/{diff.parent.name}"
    for diff in FIXTURES.glob("*/*/expected.diff")
    if (diff.parent / "train.py").exists()
)


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("mutants")))


def a_wrong_mutant(fixture, original, folder, random):
    """Most that crash do so at once, and say little about the comparison, so only some of those are taken."""
    right, wanted = contents(folder), results(folder)
    assert isinstance(wanted, list), wanted
    for _ in range(40):
        path = random.choice(sorted(path for path in right if path.suffix == ".py" and mutations_of(right[path])))
        kind, code = mutate(right[path], original.get(path, b""), random)
        (folder / path).write_bytes(code)
        got = results(folder)
        is_taken = got is not None and not are_equal(wanted, got) and (isinstance(got, list) or random.random() < 0.1)
        if is_taken and contents(folder) != original:
            lines = [line.decode().strip() for line in code.splitlines() if line not in right[path].splitlines()]
            return f"{fixture}, {kind}, {'runs' if isinstance(got, list) else 'crashes'}: {lines}"
        (folder / path).write_bytes(right[path])
    pytest.fail(f"no mutant of {fixture} gives other results")


def test_a_mutant_with_other_results_is_rejected(seed, bench, tmp_path):
    random = Random(seed)
    fixture = random.choice(PATCHED)
    original, mutant = (copy_program(fixture, tmp_path / name) for name in ("original", "mutant"))
    git_apply((FIXTURES / fixture / "expected.diff").read_bytes(), mutant)
    print(what := a_wrong_mutant(fixture, contents(original), mutant, random))
    shutil.copytree(mutant, bench.clear(), dirs_exist_ok=True)

    status, report = bench.report_of("verify", ".", "--against", original, "--timeout", 30)

    print("exit", status, report["errors"])
    assert status != 0, what
