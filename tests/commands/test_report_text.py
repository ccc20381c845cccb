"""What the text report shows by default, with `--verbose`, and while the runs are under way."""

import re
import sys

import pytest
from support import BROKEN, MENDED, SHORT, write


def test_the_default_is_the_story_the_diff_and_one_line_of_evidence(bench):
    folder = bench.holding(train=BROKEN)

    done = bench.fixgraph("apply", ".")

    assert done.stderr.splitlines() == [
        f"interpreter: {sys.executable} (fixgraph's own: no environment is active, and the project has no .venv)",
        f"running in {folder}: {sys.executable} train.py",
        "run 1: running the program",
        "run 2: locating the fault in step 1",
        "run 3: verifying an edit to train.py",
    ]
    assert done.stdout.splitlines() == [
        "FG301 saved-tensor-overwritten: `+=` overwrites a tensor that backward still needs",
        " --> train.py:6:5",
        "5 |     gate = weight.sigmoid()",
        "  |            ---------------- saved here",
        "6 |     gate += torch.rand(4)",
        "  |     ^^^^^^^^^^^^^^^^^^^^^ overwritten here",
        "7 |     gate.square().sum().backward()",
        "  |     ------------------------------ needed here, in step 1",
        "fix: train.py",
        "5      gate = weight.sigmoid()",
        "6 -    gate += torch.rand(4)",
        "6 +    gate = gate + torch.rand(4)",
        "7      gate.square().sum().backward()",
        "verified on cpu: failed in step 1 before; 10 steps now, "
        "and for 10 updates it matches the original with saved tensors copied, to within 5e-07",
        "",
        "note: steps after step 10 were not run; --until-failure goes on until a fault shows",
        "1 fix written to train.py.",
    ]
    assert (done.returncode, (folder / "train.py").read_text()) == (0, MENDED)


def check_lines(text):
    return re.findall(r"(?m)^  ([a-z ]+?) +(held|failed|does not apply): ", text)


def test_verbose_has_the_checks_that_the_json_always_has(bench):
    bench.holding(train=BROKEN)
    [finding] = bench.apply("--dry-run")[1]["findings"]

    printed = bench.fixgraph("apply", ".", "--verbose").stdout

    assert check_lines(printed) == [(check["name"], check["outcome"]) for check in finding["checks"]] != []


def test_a_rejection_is_told_once_and_a_crash_with_its_output(bench):
    write(bench.clear() / "old", train=BROKEN)
    write(bench.folder / "differs", train=MENDED.replace("gate + ", "gate - "))
    write(bench.folder / "crashes", train=MENDED.replace("rand(4)", "rand(5)"))

    differs, crashes = (bench.fixgraph("verify", new, "--against", "old") for new in ("differs", "crashes"))

    assert (differs.returncode, len(re.findall(r"differs by [\d.]+% in step 1", differs.stdout))) == (1, 1)
    assert ("runs", "failed") in check_lines(crashes.stdout) and "gate = gate + torch.rand(5)" in crashes.stdout
    assert {outcome for _, outcome in check_lines(differs.stdout + crashes.stdout)} == {"failed"}


def test_a_check_that_held_is_shown_if_it_has_a_caveat(bench):
    bench.take("libraries/residual-after-layernorm")

    printed = bench.fixgraph("apply", ".", *SHORT).stdout

    assert check_lines(printed) == [("same arguments", "held")]
    assert "but the caller's `x` is no longer written to" in printed


# The in-place fault comes first, and the batches are neither windows of one tensor nor independent draws.
TWO_FAULTS = """
    import torch

    weight, state = torch.randn(4, requires_grad=True), torch.zeros(4)
    for step in range(20):
        gate = weight.sigmoid()
        gate += 1
        state = (state * gate + torch.full((4,), step / 20)).tanh()
        state.sum().backward()
        weight.data -= 0.1 * weight.grad
        weight.grad = None
"""


def test_an_open_choice_is_named_by_apply_and_by_verify_behind_another_fault(bench):
    write(bench.clear() / "old", train=TWO_FAULTS)
    write(bench.folder / "new", train=TWO_FAULTS.replace("+= 1", "= gate + 1") + "        state = torch.zeros(4)\n")

    asked = bench.fixgraph("apply", "old")
    judged = bench.fixgraph("verify", "new", "--against", "old")

    assert asked.stdout.endswith("2 findings left. To choose, run again with `--state reset` or `--state detach`.\n")
    assert (judged.returncode, judged.stdout.count("Both edits pass the checks, and they train differently")) == (0, 1)


ACTOR_AND_CRITIC = """
    import torch

    actor, critic = torch.nn.Linear(4, 1), torch.nn.Linear(4, 1)
    for_actor, for_critic = (torch.optim.SGD(network.parameters(), lr=0.1) for network in (actor, critic))
    for step in range(20):
        x = torch.randn(8, 4)
        advantage = 1 - critic(x)
        for_critic.zero_grad(), advantage.square().mean().backward(), for_critic.step()
        for_actor.zero_grad(), (actor(x) * advantage).mean().backward(), for_actor.step()
"""


@pytest.mark.parametrize(("used", "is_noted"), [("(1 - critic(x)).detach()", True), ("advantage.detach()", False)])
def test_verify_says_when_a_patch_takes_the_updated_weights(used, is_noted, bench):
    status, report = bench.verify(ACTOR_AND_CRITIC, ACTOR_AND_CRITIC.replace("* advantage", f"* {used}"), "--steps", 4)
    assert (status, any("uses the updated weights" in note for note in report["notes"])) == (0, is_noted), report


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["apply", ".", "sh", "train.sh"], "sh: no such file or folder. A command goes after `--`"),
        (["explain", "modified by an inplace operation"], "`fixgraph apply --dry-run .` finds the rule"),
    ],
)
def test_a_natural_mistake_gets_a_hint(arguments, hint, bench):
    bench.holding(train=BROKEN)
    done = bench.fixgraph(*arguments)
    assert (done.returncode, hint in done.stderr) == (2, True)


def test_an_annotation_quotes_the_whole_statement(bench):
    write_out_of_place = "torch.add(\n        weight.sigmoid(),\n        1,\n    ).tanh().add_(1)"
    bench.holding(train=BROKEN.replace("gate += torch.rand(4)", f"gate = {write_out_of_place}"))

    done = bench.fixgraph("apply", ".", "--format", "github")

    assert "%0Afix: gate = torch.add(weight.sigmoid(), 1).tanh().add(1)%0A" in done.stdout


@pytest.mark.parametrize(
    ("line", "is_for_a_gpu"),
    [
        ('"""Needs no cuda."""  # cuda\nbarracuda = "cudaless"', False),
        ("if torch.cuda.is_available(): print('never')", False),
        ("if not torch.cuda.is_available(): torch.ones(1)", False),
        ("if torch.cuda.is_available(): torch.ones(1)", True),
    ],
)
def test_only_cuda_in_code_that_ran_is_named_as_not_shown(line, is_for_a_gpu, bench):
    bench.holding(train=MENDED.replace("weight = ", f"{line}\nweight = "), unused="if cuda:\n    fused()")

    notes = bench.apply("--device", "cpu")[1]["notes"]

    assert [note.split()[-1] for note in notes if "only runs on a GPU" in note] == ["train.py:3"] * is_for_a_gpu


def test_progress_shows_on_a_terminal(bench):
    bench.holding(train=MENDED)
    done = bench.on_a_terminal("apply", "train.py")
    assert (done.returncode, "run 1: running the program" in done.stdout) == (0, True)
