"""The diffusion engine: moiré patterns of any size from a trained generator."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from ...devices import Device, select_device
from ...errors import MoirekitError
from ...image_ops.filters import resize_images
from ...image_ops.progress import ProgressCallback
from ...image_ops.validation import check_size
from ...models.descriptor import ModelSource
from ...models.loader import load_model
from ...parameters import SEED_SPEC


@torch.no_grad()
def sample_diffusion(
    width: int,
    height: int,
    *,
    seed: int,
    count: int = 1,
    model: ModelSource = None,
    device: Device = None,
    progress: ProgressCallback | None = None,
) -> Tensor:
    """Sample patterns from a generator.

    The generator samples a square of its native size, which is cropped to the requested aspect ratio and resized. A
    seed therefore gives the same bands at every size, in nearly the same time.

    Args:
        width: The output width, in pixels.
        height: The output height, in pixels.
        seed: The first pattern's seed. Pattern i uses `seed` + i.
        count: The number of patterns.
        model: The generator. By default, the shipped one.
        device: The compute device. By default, the fastest available.
        progress: Called after each sampling step.

    Returns:
        float32 patterns in [0, 1] on the CPU, shape (count, 3, height, width).
    """
    if min(width, height, count) < 1:
        raise MoirekitError(f"width, height and count must each be at least 1, got {width}, {height} and {count}")
    check_size(width, height)
    seed = SEED_SPEC.validate_value(seed)
    network = load_model(model, "generator").get_network(select_device(device))
    crop_height, crop_width = (max(1, round(network.side * size / max(width, height))) for size in (height, width))
    top, left = (network.side - crop_height) // 2, (network.side - crop_width) // 2

    def report_step(index: int, step_counter: Iterator[int]) -> None:
        if progress:  # The steps of a retry do not advance it.
            progress(index * network.steps + min(next(step_counter), network.steps), count * network.steps)

    patterns = torch.empty(count, 3, height, width)
    for index in range(count):
        on_step = partial(report_step, index, itertools.count(1))
        # Always float32: sampling amplifies half-precision rounding errors into visibly different bands.
        sample = network.sample(torch.Generator().manual_seed(seed + index), on_step=on_step)
        crop = sample[..., top : top + crop_height, left : left + crop_width]
        patterns[index] = resize_images(crop, height, width)[0].clamp_(0, 1)
    return patterns
