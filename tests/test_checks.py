"""Patches that stop the crash and do damage. Each must fail the check that is there for it."""

import os
import sys

from support import write

from verifier.evidence import Evidence
from verifier.faults import locate
from verifier.launch import run
from verifier.plan import Edit, Job, Plan
from verifier.sandbox import Sandbox
from verifier.verdict import judge

IN_PLACE = """\
import torch
a, b = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
for step in range(8):
    x = torch.randn(3, 4)
    h = a(x).tanh()
    h *= 1 + b(x)
    h.square().mean().backward()
    for p in [*a.parameters(), *b.parameters()]:
        if p.grad is not None:
            p.data -= 0.1 * p.grad
        p.grad = None
"""
TWO_PASSES = """\
import torch
trunk, head = torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)
weights = [*trunk.parameters(), *head.parameters()]
for step in range(8):
    x = torch.randn(3, 4)
    out = head(trunk(x).tanh())
    out.square().mean().backward()
    for p in weights:
        p.data += 0.01 * p.grad
    out.square().mean().backward()  # second
    for p in weights:
        p.data -= 0.1 * p.grad
        p.grad = None
"""
SECOND = "out.square().mean().backward()  # second"


class Judge:
    def __init__(self, folder, text):
        self.text, self.path = text, write(folder, train=text) / "train.py"
        self.job = Sandbox(Job((sys.executable, "train.py"), folder, folder, dict(os.environ), 120))
        original = run(self.job, Plan(steps=4))
        self.fault = locate(self.job, Plan(steps=4), original, original.failure)

    def failed(self, old, new, repeats_forward=False):
        line = self.text[: self.text.index(old)].count("\n") + 1
        edit = Edit(((self.path, line, line),), repeats_forward)
        patched = run(self.job, Plan(4, {self.path: self.text.replace(old, new).encode()}, (edit,)))
        return {check.name: check.evidence for check in judge(Evidence(self.fault, patched, edit, 0)).failed}


def test_patches_to_an_in_place_write(tmp_path):
    patches, old = Judge(tmp_path, IN_PLACE), "h *= 1 + b(x)"

    assert patches.failed(old, "h = h * (1 + b(x))") == {}
    assert patches.failed(old, "h = h * 1 + b(x)")["replay"].startswith("the loss differs")
    assert patches.failed(old, "h = h.detach() * (1 + b(x))")["reach"].startswith("the detach cuts off `a.")
    through_data = patches.failed(old, "h.data *= 1 + b(x)")
    assert through_data["reach"] == "`b.weight` gets no gradient in step 1"
    assert through_data["replay"].startswith("the gradient of")
    assert "modified by an inplace operation" in patches.failed(old, "h.mul_(1 + b(x))")["runs"]


def test_patches_to_a_second_backward(tmp_path):
    patches = Judge(tmp_path, TWO_PASSES)

    def repeating(forward):
        return patches.failed(SECOND, f"{forward}.square().mean().backward()", repeats_forward=True)

    assert repeating("head(trunk(x).tanh())") == {}
    assert "other inputs" in repeating("head(trunk(torch.randn(3, 4)).tanh())")["same start"]
    assert "not do the same operations" in repeating("head(trunk(x))")["same start"]
    assert repeating("head(trunk(x).tanh().detach())")["reach"].startswith("`trunk.weight` gets no gradient")
    assert list(patches.failed("backward()\n", "backward(retain_graph=True)\n")) == ["fresh"]
    assert "the loss differs" in patches.failed("x = torch.randn(3, 4)", "x = 2 * torch.randn(3, 4)")["same start"]
