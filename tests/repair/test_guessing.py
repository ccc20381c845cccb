"""With no example to follow, a harness finds its arguments by what each error asks for."""

from support import SHORT

LIBRARY = """
    import torch
    from torch import nn


    class Normal:
        def log_prob(self, x):
            return -x.square()


    class BaseLoss(nn.Module):
        def forward(self, x):
            raise NotImplementedError


    class SquaredLoss(BaseLoss):
        def forward(self, x):
            return x.square()


    class FlattensAnImage(nn.Module):
        def __init__(self):
            super().__init__()
            self.features = nn.Sequential(nn.Conv2d(1, 2, 9, stride=4), nn.Conv2d(2, 3, 5, stride=2))
            self.head = nn.Linear(3 * 8 * 8, 2)

        def forward(self, x):
            return self.head(self.features(x).flatten(1))


    class NeedsAMethod(nn.Module):
        def __init__(self, prior):
            super().__init__()
            self.prior = prior

        def forward(self, x):
            return self.prior.log_prob(x)


    class NeedsASubclass(nn.Module):
        def __init__(self, inner):
            super().__init__()
            if not isinstance(inner, BaseLoss):
                raise TypeError("not supported")
            self.inner = inner

        def forward(self, x):
            return self.inner(x)


    class NeedsANetwork(nn.Module):
        def __init__(self, denoiser):
            super().__init__()
            self.denoiser, self.channels = denoiser, denoiser.channels

        def forward(self, x):
            return self.denoiser(x, torch.rand(len(x)))


    class NeedsAFactory(nn.Module):
        def __init__(self, dim, create_fn):
            super().__init__()
            self.net = create_fn(dim, dim)

        def forward(self, x):
            return self.net(x, None)


    class NeedsThreeRates(nn.Module):
        def __init__(self, dilations):
            super().__init__()
            self.a, self.b, self.c = dilations

        def forward(self, x):
            return x * self.a


    class NeedsLongStereo(nn.Module):
        def forward(self, x):
            assert x.shape[1] == 2
            return torch.stft(x[:, 0], 1024, return_complex=True).abs()


    MODES = {"binary", "multilabel"}


    class NeedsAModeAndARank(nn.Module):
        def __init__(self, mode: str):
            super().__init__()
            assert mode in MODES

        def forward(self, x):
            assert x.ndim == 6
            return x.tanh()


    class NeedsAKindOfLayerAndThreeAxes(nn.Module):
        def __init__(self, conv_op: type[nn.modules.conv._ConvNd], scales: list[int], shifts: list[int]):
            super().__init__()
            self.conv = conv_op(2, 2, 1)
            (_, _, _), (_, _, _) = scales, shifts

        def forward(self, x):
            return self.conv(x)


    class Fits:
        def __init__(self, loss):
            loss.backward()


    SHARED = NeedsAMethod(Normal())  # its `super().__init__` is not that of `Fits`


    class HasNoForward(nn.Module):
        def forward(self, *args):
            raise RuntimeError("use log_prob")

        def log_prob(self, x):
            return -x.square()


    class Inherits(NeedsAMethod):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)


    class Supplies(NeedsAMethod):
        def __init__(self, **kwargs):
            super().__init__(Normal(), **kwargs)


    class NeedsAKey(nn.Module):
        WIDTHS = {"small-1": 2}

        def __init__(self, variant):
            super().__init__()
            self.scale = self._width(variant)

        def _width(self, chosen):
            return self.WIDTHS[chosen]

        def forward(self, x):
            return x * self.scale


    def blend(x, style="3 to 1"):
        return x * int(style.split(" to ")[1])


    class NeedsWhatIsPassedElsewhere(nn.Module):
        def __init__(self, style):
            super().__init__()
            self.style = style

        def forward(self, x):
            return blend(x, self.style)


    class NeedsTheStatedShapes(nn.Module):
        def forward(self, joints, bones):
            '''
            Args:
                joints: of shape (batch, time, 17, 3)
                bones: of shape (batch, 17, 17, time, 5)
            '''
            assert sum(joints.shape[2:]) == 20 and bones.shape[1:] == (17, 17, joints.shape[1], 5)
            return joints * bones.mean()


    class NeedsAGridAndAnExtraToken(nn.Module):
        def forward(self, x, grid_size):
            frames, rows, columns = grid_size
            return x[:, 1:].reshape(len(x), frames, rows, columns, x.shape[-1]).sum(3) * x[0, 0, 0]


    class NeedsAMultiple(nn.Module):
        def forward(self, x):
            assert x.shape[-1] % 11 == 0
            return x.tanh()


    class NeedsALossForEachSample(nn.Module):
        def __init__(self, criterion):
            super().__init__()
            self.criterion = criterion

        def forward(self, estimate, truth):
            assert estimate.ndim == 3 and (losses := self.criterion(estimate, truth)).shape == estimate.shape[:1]
            return losses


    class FillsItself(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Conv3d(3, 2, 1))
"""
DETOUR = """
    from torch import nn


    class Gate(nn.Module):
        def __init__(self, extra=None, size=None):
            super().__init__()
            if extra:
                self.extra = extra
            if size is None:
                raise ValueError("extra may be left out, but size may not")
            self.layer = nn.Linear(size, 4)

        def forward(self, x):
            y = self.layer(x).sigmoid()
            y *= 2
            return y
"""
DOWNLOADS = """
    import torch
    from torch import nn
    from torch.hub import load_state_dict_from_url


    class Perceptual(nn.Module):
        def __init__(self, critic):
            super().__init__()
            self.features, self.critic = nn.Linear(4, 4), critic
            self.features.load_state_dict(load_state_dict_from_url("file:///no/such/weights.pth"))

        def forward(self, x):
            y = self.critic(self.features(x), x).sigmoid()
            y *= 2
            return y
"""


def test_each_module_is_built_and_trained(bench):
    bench.holding(library=LIBRARY)

    status, report = bench.apply()

    assert (status, report["harness"]["unbuilt"], report["findings"]) == (0, [], [])
    assert len(report["harness"]["trained"]) == LIBRARY.count("class ") - 2


def test_an_option_that_only_seemed_to_help_is_dropped(bench):
    bench.holding(library=DETOUR)

    status, report = bench.apply(*SHORT)

    assert (status, report["findings"][0]["harness"]["build"]) == (0, "Gate(size=16)")


def test_a_class_counts_although_its_base_is_outside_the_path(bench):
    wider = (
        "from torch import nn\nfrom base import Net\nclass Wider(Net):\n    def make(self): return nn.Linear(4, 8)\n"
    )
    base = """
        from torch import nn

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = self.make()

            def forward(self, x):
                return self.layer(x)
    """
    (bench.holding(base=base, wider=wider) / "pyproject.toml").touch()

    status, report = bench.report_of("apply", "wider.py")

    assert (status, report["harness"]["trained"]) == (0, ["Wider"])


def test_a_large_model_waits_for_the_small_ones(bench):
    layer = "class {}(nn.Linear):\n    def __init__(self):\n        super().__init__({}, 1000)\n"
    sizes = {"First": 2, "Large": 1100, "Last": 3}
    bench.holding(library="from torch import nn\n" + "".join(layer.format(*item) for item in sizes.items()))

    done = bench.fixgraph("apply", ".")

    trained = [line.split(",")[0] for line in done.stderr.splitlines() if line.endswith("training")]
    assert (done.returncode, [*dict.fromkeys(trained)]) == (0, ["Last", "First", "Large"])


def test_a_download_is_skipped_and_the_saved_test_runs_as_it_is(bench):
    bench.holding(library=DOWNLOADS)

    status, report = bench.apply("--save-harness", "tests")

    assert (status, [finding["status"] for finding in report["findings"]]) == (0, ["verified"])
    assert report["findings"][0]["harness"]["build"] == "without_downloads(lambda: Perceptual(critic=StandIn()))"
    assert "was seen to fail before the fix and to pass after" in report["notes"][-1]
