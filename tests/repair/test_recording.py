"""A harness builds and calls a module as the project's own examples do. Nothing about `Mixer` can be guessed."""

import textwrap

import pytest
from support import SHORT, write

MIXER = """
    import torch
    from torch import nn


    class Mixer(nn.Module):
        DOCSTRING
        def __init__(self, spec, make=None):
            super().__init__()
            self.layer = (make or nn.Linear)(*map(int, spec.split("->")))

        def forward(self, batch):
            assert batch["rows"].tolist() == [2, 0]
            mixed = self.layer(batch["x"][batch["rows"]]).sigmoid()
            mixed *= 2
            return mixed
"""
BATCH = '{"x": torch.zeros(5, 6), "rows": torch.tensor([2, 0])}'
USE = f'Mixer("6->3")({BATCH})'
IMPORTS = "import torch\nfrom kit.mixer import Mixer\n"
TEST = f"""{IMPORTS}import pytest

def test_a_bad_spec():
    with pytest.raises(ValueError):
        Mixer("bad")

@pytest.mark.parametrize("spec", ["6->3"])
def test_inference(spec):
    torch.set_default_dtype(torch.float64)
    with torch.no_grad():
        Mixer(spec).eval()({BATCH})
"""
EXAMPLES = {
    "README.md": f"```python\r\n{IMPORTS}```\r\nThen:\r\n```python\r\n{USE}\r\n```\r\n",
    "docs/use.rst": f"Use it::\n\n{textwrap.indent(IMPORTS + USE, '   ')}\n\nThat is all.\n",
    "tests/test_mixer.py": TEST,
    "tests/test_shared.py": f"{IMPORTS}output = {USE}\ndef test_output():\n    assert len(output) == 2\n",
    "examples/export.py": f"{IMPORTS}m = Mixer('6->3')\ntorch.jit.trace(m, ({BATCH},))\n",
    "examples/infer.py": f"{IMPORTS}import cv2_is_missing\nopen('no.png')\nif __name__ == '__main__':\n    {USE}\n",
}


def library(bench, docstring="", more=""):
    write(bench.clear() / "kit", __init__="", mixer=textwrap.dedent(MIXER).replace("DOCSTRING", docstring) + more)
    (bench.folder / "pyproject.toml").touch()
    return bench.folder


def harness_of_the_fix(bench):
    status, report = bench.report_of("apply", "kit", *SHORT)
    assert (status, [finding["status"] for finding in report["findings"]]) == (0, ["verified"]), report["notes"]
    return report["findings"][0]["harness"]


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_arguments_are_recorded_from(name, bench):
    (example := library(bench) / name).parent.mkdir(exist_ok=True)
    example.write_bytes(EXAMPLES[name].encode())

    harness = harness_of_the_fix(bench)

    assert (harness["build"], harness["shapes"]) == ("Mixer(spec='6->3')", {"batch": [[5, 6], [2]]})
    assert harness["origin"] == "test_inference in " * (name == "tests/test_mixer.py") + name


def test_the_files_own_main_block_is_an_example_although_it_asks_for_a_gpu(bench):
    use = USE.replace("5, 6", "5, 6, device='cuda'")
    library(bench, more=f"\n\nif __name__ == '__main__':\n    {use}\n")

    assert harness_of_the_fix(bench)["origin"] == "kit/mixer.py"


def test_a_docstring_may_pass_a_function_and_a_large_input(bench):
    large = BATCH.replace("5, 6", "50_000, 6")
    library(bench, f"'''>>> Mixer('6->3', lambda a, b: nn.Linear(a, b, bias=False))({large})'''")

    harness = harness_of_the_fix(bench)

    assert harness["build"] == "Mixer(spec='6->3', make=lambda a, b: nn.Linear(a, b, bias=False))"
    assert harness["shapes"] == {"batch": [[16, 6], [2]]}


def test_a_function_of_the_examples_own_is_copied_with_what_it_names(bench):
    make = (
        "HIDDEN = 5\ndef make(a: Size, b):\n    first = L(a, HIDDEN)\n    return nn.Sequential(first, L(HIDDEN, b))\n"
    )
    code = f"from torch.nn import Linear as L\nSize = int\n{make}Mixer('6->3', make)({BATCH})"
    (library(bench) / "README.md").write_text(f"```\n{code}\n```")

    assert harness_of_the_fix(bench)["build"] == "Mixer(spec='6->3', make=make)"


LARGE = """

@dataclasses.dataclass
class Sizes:
    dim: int = 2048


class Large(nn.Module):
    def __init__(self, sizes, image_size, spec, bounds):
        super().__init__()
        self.stem = nn.Linear(image_size, sizes.dim)
        self.head = nn.Linear(sizes.dim, int(spec.split("->")[1]) + bounds.argmax().item())

    def forward(self, x):
        y = self.head(self.stem(x)).sigmoid()
        y *= 2
        return y
"""


def test_a_large_example_shrinks_with_its_config_and_its_input(bench):
    folder = write(
        bench.clear() / "kit", __init__="", large="import dataclasses\nfrom torch import nn\n" + LARGE
    ).parent
    use = "Large(Sizes(), 600, '6->3', numpy.array([1.0, numpy.inf]))(torch.zeros(2, 600))"
    (folder / "README.md").write_text(f"```\nimport numpy\n{use}\n```")
    (folder / "pyproject.toml").touch()

    harness = harness_of_the_fix(bench)

    assert harness["build"].startswith("Large(sizes=Sizes(dim=64), image_size=16, spec='6->3', bounds=numpy.array(")
    assert harness["shapes"] == {"x": [[2, 16]]}


FACTORY = """

class Net(nn.Module):
    def __init__(self, mixer):
        super().__init__()
        self.stem, self.mixer = nn.Linear(4, 6), mixer

    def forward(self, x):
        return self.mixer({"x": self.stem(x).flatten(0, 1), "rows": torch.tensor([2, 0])})


def _net(spec, pretrained):
    net = Net(Mixer(spec))
    if pretrained:
        net.load_state_dict(torch.hub.load_state_dict_from_url("http://127.0.0.1:9/net.pt"))
    return net


def small_net(pretrained=True):
    return _net("6->" + str(3), pretrained)
"""


def test_a_factory_builds_its_model_without_the_weights(bench):
    library(bench, more=FACTORY)

    harness = harness_of_the_fix(bench)

    assert (harness["build"], harness["origin"]) == ("Net(mixer=Mixer(spec='6->3'))", "small_net in kit/mixer.py")


def test_pretrained_weights_that_are_the_default_are_turned_off(bench):
    net = FACTORY.replace("def __init__(self, mixer):", "def __init__(self, weights='imagenet'):").partition(
        "def _net"
    )[0]
    library(bench, more=net.replace("6), mixer", "6), Mixer('6->3')\n        weights and open('downloads/' + weights)"))

    assert harness_of_the_fix(bench)["build"] == "Net(weights=None)"


def test_an_example_that_crashes_its_process_costs_only_itself(bench):
    deadly = f"```python\n__import__('os').abort()\n{USE}\n```\n"
    (library(bench) / "README.md").write_text(deadly + EXAMPLES["README.md"])

    assert harness_of_the_fix(bench)["build"] == "Mixer(spec='6->3')"
