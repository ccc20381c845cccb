import os

import pytest
from support import cards
from workbench import Workbench

from verifier.run.runner import Runner

# Runs go side by side, and threads that fight over the same cores slow them down many times over.
os.environ["OMP_NUM_THREADS"] = "1"
for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "FORCE_COLOR", "NO_COLOR"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    workbench = Workbench(tmp_path_factory.mktemp("workbench"))
    with workbench.stack:
        yield workbench


@pytest.fixture
def expect(record_property):
    """Asserts an outcome, and records both sides for the table of `make gpu-check`."""

    def check(expected, actual, report):
        record_property("expected", expected)
        record_property("actual", actual)
        assert actual == expected, report

    return check


@pytest.fixture(autouse=True)
def record_devices(request, monkeypatch):
    """For the same table: where the backward passes of the test's runs really were."""
    if not {"gpu", "gpu_check"} & {marker.name for marker in request.node.iter_markers()}:
        return
    run = Runner.run

    def recorded(*arguments, **keywords):
        done = run(*arguments, **keywords)
        request.node.user_properties += [("device", device) for device in done.devices]
        return done

    monkeypatch.setattr(Runner, "run", recorded)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.option.slow:
        pytest.skip("runs with --slow")
    if (gpu := item.get_closest_marker("gpu")) and cards() < (needed := gpu.kwargs.get("cards", 1)):
        pytest.skip("needs a CUDA device" if needed == 1 else f"needs {needed} CUDA devices")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also the tests that are too slow for CI")
    parser.addoption("--mutants", type=int, default=4, help="how many wrong patches test_mutants.py makes")
    parser.addoption("--refactored", type=int, default=2, help="how many fixtures test_refactored.py rewrites")
