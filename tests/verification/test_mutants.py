"""A right patch with one small change is rejected, unless a plain run of it gives the right patch's results.

With noisy gradients, that holds for each change above the tolerance that the report states.

`--mutants 500` takes a larger sample, and `-rP` shows what each was.
"""

import shutil
from random import Random

import pytest
from mutants import are_equal, change_between, mutate, mutations_of, results
from support import FIXTURES, contents, copy_program, git_apply, tolerance_of

PATCHED = sorted(
    f"{diff.parents[1].name}/{diff.parent.name}"
    for diff in FIXTURES.glob("*/*/expected.diff")
    if (diff.parent / "train.py").exists()
)


def pytest_generate_tests(metafunc):
    count = metafunc.config.getoption("mutants")
    metafunc.parametrize("seed", range(count // 2 if "noise" in metafunc.function.__name__ else count))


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
            return f"{fixture}, {kind}, {'runs' if isinstance(got, list) else 'crashes'}: {lines}", change_between(
                wanted, got
            )
        (folder / path).write_bytes(right[path])
    pytest.fail(f"no mutant of {fixture} gives other results")


def versions(seed, folder):
    """The folders of the original, the right patch and a mutant; what the mutant is, and how much it changes."""
    random = Random(seed)
    fixture = random.choice(PATCHED)
    original, right, mutant = (copy_program(fixture, folder / name) for name in ("original", "right", "mutant"))
    for program in (right, mutant):
        git_apply((FIXTURES / fixture / "expected.diff").read_bytes(), program)
    return original, right, mutant, *a_wrong_mutant(fixture, contents(original), mutant, random)


def verify(bench, program, original):
    shutil.copytree(program, bench.clear(), dirs_exist_ok=True)
    return bench.report_of("verify", ".", "--against", original, "--timeout", 30)


def test_a_mutant_with_other_results_is_rejected(seed, bench, tmp_path):
    original, _, mutant, what, _ = versions(seed, tmp_path)

    status, report = verify(bench, mutant, original)

    print(what, "exit", status, report["errors"])
    assert status != 0, what


@pytest.mark.slow
def test_noise_hides_no_change_above_the_stated_tolerance(seed, bench, tmp_path):
    original, right, mutant, what, change = versions(seed, tmp_path)
    for script in (folder / "train.py" for folder in (original, right, mutant)):
        script.write_text(f"import noisy_gradients\n{script.read_text()}")
    shutil.copytree(right, bench.clear(), dirs_exist_ok=True)
    assert bench.runs_differ()
    assert verify(bench, right, original)[0] == 0, "or rejecting the mutant would show nothing"

    status, report = verify(bench, mutant, original)

    print(what, f"change {change:.0e}", "exit", status, report["errors"] if status else tolerance_of(report))
    assert status != 0 or change <= tolerance_of(report), what
