"""The stand-ins do what a GPU does. Otherwise the tests that use them would show nothing."""

import textwrap

from verifier.run.runner import Runner


def printed(bench, program):
    """By a run without the probe."""
    bench.holding(train="import torch\n" + textwrap.dedent(program))
    with bench.sandbox.stage({}) as stage:
        assert Runner(bench.sandbox).unprobed(stage, 60) == "", stage.output()
        return stage.output().split()


def test_backward_runs_on_a_thread_of_autograds_own(bench):
    program = """
        import threading
        import device_thread

        def where(_):
            print(type(threading.current_thread()).__name__)

        weight = torch.tensor(3.0, requires_grad=True)
        weight.register_hook(where)
        [slope] = torch.autograd.grad(weight**3, weight, create_graph=True)
        slope.backward()
        print(slope.item(), weight.grad.item())
        try:
            slope.backward()
        except RuntimeError as error:
            print("a second time" in str(error))
    """
    # That is Python's class for a thread that it did not start.
    assert printed(bench, program) == ["_DummyThread", "_DummyThread", "27.0", "18.0", "True"]


def test_noisy_gradients_are_right_but_differ_between_processes(bench):
    program = """
        from noisy_kernels import reordered, tf32, upsample

        torch.manual_seed(0)
        torch.use_deterministic_algorithms(True)
        x = torch.randn(1, 4, 16, 16, requires_grad=True)
        nearest = torch.nn.Upsample(scale_factor=2)
        for kernel, exact, most in (upsample, nearest, 1e-6), (reordered, torch.clone, 1e-6), (tf32, torch.clone, 5e-4):
            assert kernel(x).equal(exact(x))
            given = torch.randn(exact(x).shape)
            [got], [wanted] = (torch.autograd.grad(function(x), x, given) for function in (kernel, exact))
            assert 0 < (got - wanted).norm() / wanted.norm() < most
            print(hash(tuple(got.flatten().tolist())))
    """
    first, second = printed(bench, program), printed(bench, program)
    assert [one == other for one, other in zip(first, second, strict=True)] == [False, False, True]


def test_the_small_card_is_filled_by_graphs_that_are_kept(bench):
    program = """
        from small_card import SmallCard

        card, weight, losses = SmallCard(room=2), torch.ones(4, requires_grad=True), []
        try:
            for step in range(10):
                losses.append(card.hold(weight.tanh()).sum())
                losses[-1].backward(retain_graph=step >= 5)
        except torch.OutOfMemoryError:
            print(step)
    """
    assert printed(bench, program) == ["7"]
