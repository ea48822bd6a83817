"""Loading files in shuffled epochs, with memory use independent of their count."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from random import Random

import numpy as np
import torch
from torch import Tensor

from ...core.errors import MoirekitError
from ...core.io.images import ImageHeader, find_image_files, read_header, read_rgb

MAX_RESIDENT_BYTES = 2**29
_PREFETCH_BATCH_COUNT = 3
_HEADER_CHUNK_SIZE = 128

CropFunction = Callable[[Tensor, Random], Tensor]
"""Extracts a fixed-size sample from a uint8 image of shape (C, H, W)."""


def sample_crop(pixels: Tensor, rng: Random, size: int) -> Tensor:
    """Return a view of a random `size`×`size` crop of `pixels`, shape (C, H, W)."""
    top, left = (rng.randrange(length - size + 1) for length in pixels.shape[1:])
    return pixels[:, top : top + size, left : left + size]


class PrefetchingLoader:
    """Loads samples from groups of equally sized images, each group concatenated by channel.

    A sample depends only on the seed and its index in the run, so processes never overlap and a resumed run continues
    exactly. If `pixel_count` pixels fit in `MAX_RESIDENT_BYTES`, all images stay on the device; otherwise threads
    prefetch them.
    """

    def __init__(
        self, groups: Sequence[Sequence[Path]], pixel_count: int, crop: CropFunction, device: torch.device, seed: int
    ) -> None:
        self.groups, self.crop, self.device, self.seed = groups, crop, device, seed
        self.executor = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
        self.resident = None
        if 3 * pixel_count <= MAX_RESIDENT_BYTES:
            self.resident = [group.to(device) for group in self.executor.map(self._read_group, range(len(groups)))]
        self.pending: dict[int, Future[Tensor]] = {}
        self.last_start: int | None = None

    def __len__(self) -> int:
        return len(self.groups)

    def __call__(self, count: int, start: int) -> Tensor:
        """Load consecutive samples.

        Args:
            count: The number of samples.
            start: The first sample's index in the run.

        Returns:
            Float32 samples in [0, 1] on the device, shape (count, C, H, W).
        """
        if self.resident:
            return torch.stack([self._load_sample(sample_index) for sample_index in range(start, start + count)]) / 255
        # The stride from one call to the next covers the other processes' batches.
        stride, self.last_start = 0 if self.last_start is None else start - self.last_start, start
        requested = [
            start + ahead * stride + index for ahead in range(1 + _PREFETCH_BATCH_COUNT) for index in range(count)
        ]
        self.pending = {
            sample_index: self.pending.get(sample_index) or self.executor.submit(self._load_sample, sample_index)
            for sample_index in dict.fromkeys(requested)
        }
        samples = torch.stack([self.pending.pop(sample_index).result() for sample_index in requested[:count]])
        if self.device.type == "cuda":  # A copy from pageable memory would wait for the last step.
            return samples.pin_memory().to(self.device, non_blocking=True) / 255
        return samples.to(self.device) / 255

    def _read_group(self, index: int) -> Tensor:
        return torch.cat([read_rgb(path) for path in self.groups[index]])

    def _load_sample(self, sample_index: int) -> Tensor:
        epoch, rank = divmod(sample_index, len(self.groups))
        index, rng = (
            _get_epoch_permutation(len(self.groups), self.seed, epoch)[rank],
            Random(f"{self.seed} {sample_index}"),
        )
        if self.resident:
            return self.crop(self.resident[index], rng)
        return self.crop(self._read_group(index), rng).clone()  # A view would retain the full image.


def read_headers(paths: Sequence[Path]) -> Iterator[ImageHeader]:
    """Yield each file's header, reading in threads and in chunks, because a pending read is larger than a header."""
    with ThreadPoolExecutor() as executor:
        for start in range(0, len(paths), _HEADER_CHUNK_SIZE):
            yield from executor.map(read_header, paths[start : start + _HEADER_CHUNK_SIZE])


def open_directory_loader(
    directory: Path, min_size: int, crop: CropFunction, device: torch.device, seed: int
) -> PrefetchingLoader:
    """Open a loader of the images in a directory and its subdirectories.

    Args:
        directory: The directory to search.
        min_size: Images with a smaller width or height are skipped.
        crop: Extracts a sample from an image.
        device: The device of the result.
        seed: The random seed.

    Returns:
        The loader.

    Raises:
        MoirekitError: If no image qualifies.
    """
    paths = find_image_files(directory, recursive=True)
    headers = zip(paths, read_headers(paths), strict=True)
    sizes = {path: each.width * each.height for path, each in headers if min(each.width, each.height) >= min_size}
    if not sizes:
        requirement = f" of at least {min_size}×{min_size} pixels" if paths else ""
        raise MoirekitError(f"{directory} has no images{requirement}")
    return PrefetchingLoader([(path,) for path in sizes], sum(sizes.values()), crop, device, seed)


@lru_cache(maxsize=8)
def _get_epoch_permutation(length: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(length)
