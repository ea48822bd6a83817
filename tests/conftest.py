import os
import sys
from importlib.util import find_spec

import numpy as np
import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has one core, so extra torch threads only add contention.
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_runtest_setup(item):
    """Skip a test marked `requires("kornia")` or `requires("skimage")` if this Python has no build of that library."""
    for marker in item.iter_markers("requires"):
        for library in marker.args:
            if sys.version_info >= (3, 15) and not find_spec(library):
                pytest.skip(f"{library} has no build for Python 3.15")


@pytest.fixture(scope="session")
def screen_photo():
    """A (384, 512, 3) uint8 screen photo with a pixel grid and color bands, independent of the simulator."""
    y, x = np.mgrid[:384, :512]
    grid = 14 * np.sin(2.3 * x + 0.05 * y) + 6 * np.sin(2.3 * y - 0.05 * x)
    bands = 7 * np.sin((0.2 * x + 0.07 * y + 1e-4 * y * y)[..., None] + np.array([0, 2.1, 4.2]))
    grain = np.random.default_rng(0).normal(0, 1.5, (384, 512, 1))
    return (np.array([150, 160, 175]) + (0.05 * x + grid)[..., None] + bands + grain).astype(np.uint8)


@pytest.fixture
def readable_meta_tensors(monkeypatch):
    """Give meta tensors placeholder values for device placement tests: conditions are true, and CPU copies are 0."""
    import torch

    to_bool, to_cpu = torch.Tensor.__bool__, torch.Tensor.cpu
    monkeypatch.setattr(torch.Tensor, "__bool__", lambda tensor: tensor.is_meta or to_bool(tensor))
    monkeypatch.setattr(
        torch.Tensor, "cpu", lambda tensor: torch.zeros_like(tensor, device="cpu") if tensor.is_meta else to_cpu(tensor)
    )
