"""Aligned random crops of real image pairs."""

import filecmp
from collections import defaultdict
from dataclasses import replace
from math import ceil
from pathlib import Path
from random import Random

import torch
from torch import Tensor

from ...core.errors import MoirekitError
from .datasets import TIP_IMAGE_SIZE, PairDataset, crop_tip_image, find_pairs
from .loader import PrefetchingLoader, sample_crop

_MAX_TIP_SHIFT = 6
_VALIDATION_SAMPLE_COUNT = 16


def check_crop(dataset: PairDataset, crop_size: int) -> None:
    """Raise `MoirekitError` if a pair of `dataset` is smaller than `crop_size`."""
    smallest = min(dataset.pairs, key=lambda pair: min(pair.width, pair.height))
    width, height = (
        (TIP_IMAGE_SIZE, TIP_IMAGE_SIZE) if dataset.layout == "tip2018" else (smallest.width, smallest.height)
    )
    if crop_size > min(width, height):
        raise MoirekitError(
            f"{smallest.degraded} gives {width}×{height} pixels, too few for crops of {crop_size}; lower --crop"
        )


def open_real_pairs(dataset: PairDataset, crop_size: int, device: torch.device, seed: int) -> PrefetchingLoader:
    """Open a loader of random crops.

    Args:
        dataset: The image pairs.
        crop_size: The crops' height and width in pixels.
        device: The device of the result.
        seed: The random seed.

    Returns:
        A loader of degraded images concatenated with their targets, in [0, 1], shape (B, 6, crop_size, crop_size).
    """

    def crop_pair(pixels: Tensor, rng: Random) -> Tensor:
        if dataset.layout == "tip2018":
            pixels = crop_tip_image(pixels, *(rng.randint(-_MAX_TIP_SHIFT, _MAX_TIP_SHIFT) for _ in range(2)))
        return sample_crop(pixels, rng, crop_size)

    check_crop(dataset, crop_size)
    pixel_count = sum(2 * pair.width * pair.height for pair in dataset.pairs)
    return PrefetchingLoader(
        [(pair.degraded, pair.target) for pair in dataset.pairs], pixel_count, crop_pair, device, seed
    )


def load_validation_pairs(
    directory: Path, training_directory: Path | None, crop_size: int, device: torch.device
) -> Tensor:
    """Load the same validation crops for every run.

    Args:
        directory: The validation pairs.
        training_directory: The training pairs, which must not overlap with them.
        crop_size: The crops' height and width in pixels.
        device: The device of the result.

    Returns:
        Degraded images concatenated with their targets, in [0, 1], shape (16, 6, crop_size, crop_size).
    """
    dataset = find_pairs(directory)
    check_no_overlap(dataset, training_directory)
    subset = replace(dataset, pairs=dataset.pairs[:: ceil(len(dataset.pairs) / _VALIDATION_SAMPLE_COUNT)])
    return open_real_pairs(subset, crop_size, device, 0)(_VALIDATION_SAMPLE_COUNT, 0)


def check_no_overlap(test_dataset: PairDataset, training_directory: Path | None) -> None:
    """Raise `MoirekitError` if a degraded image of `test_dataset` is also in `training_directory`."""
    paths_by_size = defaultdict(list)
    for pair in find_pairs(training_directory).pairs if training_directory else []:
        paths_by_size[pair.degraded.stat().st_size].append(pair.degraded)
    for pair in test_dataset.pairs:
        for training_path in paths_by_size[pair.degraded.stat().st_size]:
            if filecmp.cmp(pair.degraded, training_path, shallow=False):
                raise MoirekitError(
                    f"the test photo {pair.degraded} is also the training photo {training_path}; separate them"
                )
