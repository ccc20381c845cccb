import os

import pytest

# Runs go side by side, and threads that fight over the same cores slow them down many times over.
os.environ["OMP_NUM_THREADS"] = "1"
for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "FORCE_COLOR"):
    os.environ.pop(name, None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
