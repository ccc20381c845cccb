import os

import pytest
from workbench import Workbench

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


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.option.slow:
        pytest.skip("runs with --slow")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also the tests that are too slow for CI")
    parser.addoption("--mutants", type=int, default=4, help="how many wrong patches test_mutants.py makes")
    parser.addoption("--refactored", type=int, default=2, help="how many fixtures test_refactored.py rewrites")
