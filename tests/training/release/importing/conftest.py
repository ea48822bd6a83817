"""Checkpoints with the published tensor names and shapes, and random values."""

import json
import lzma
import math
from pathlib import Path

import pytest
import torch

SHAPES = json.loads(lzma.decompress(Path(__file__).with_name("published_keys.json.xz").read_bytes()))


def create_random_tensor(key, shape, generator):
    """Return values that keep activations near 1 in a deep network, so that every weight affects the output."""
    if key.endswith("relative_position_index"):
        coordinates = torch.cartesian_prod(torch.arange(8), torch.arange(8))
        return (coordinates[:, None] - coordinates + 7) @ torch.tensor([15, 1])
    values = torch.rand(shape, generator=generator).sub_(0.5)
    if key.endswith(".bias"):
        return values.mul_(0.4)
    return values.mul_(math.sqrt(12 / math.prod(shape[1:]))) if len(shape) > 1 else values.add_(1)


@pytest.fixture(scope="session")
def create_state_dict():
    """Return a factory of published state dicts. `map_channels` maps channel counts; `empty` gives meta tensors."""

    def create(name, prefix="", map_channels=lambda count: count, empty=False, seed=0):
        generator = torch.Generator().manual_seed(seed)
        shapes = {key: [*map(map_channels, shape[:2]), *shape[2:]] for key, shape in SHAPES[name].items()}
        return {
            prefix + key: torch.empty(shape, device="meta") if empty else create_random_tensor(key, shape, generator)
            for key, shape in shapes.items()
        }

    return create


@pytest.fixture
def small_esdnet(create_state_dict):
    return create_state_dict("ESDNet", map_channels=lambda count: count if count == 12 else count // 4)
