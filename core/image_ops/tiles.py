"""Boxes, and tiles that overlap by the context that a network needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil

import torch
import torch.nn.functional as F
from torch import Tensor

JPEG_BLOCK_SIZE = 16
"""The side in pixels of a JPEG block with subsampled chroma."""


@dataclass(frozen=True)
class Box:
    """A rectangle in pixels. `bottom` and `right` are exclusive."""

    top: int
    left: int
    bottom: int
    right: int

    def crop_view(self, images: Tensor, stride: int = 1) -> Tensor:
        """Return a view of this box in `images`, shape (B, C, H, W), whose cells are `stride` pixels wide."""
        return images[..., self.top // stride : self.bottom // stride, self.left // stride : self.right // stride]


@dataclass(frozen=True)
class Tile:
    """A region of an image, `inner`, and that region with its context, `outer`."""

    inner: Box
    outer: Box

    def paste(self, result: Tensor, canvas: Tensor, stride: int = 1) -> None:
        """Copy the inner region of `result`, which covers `outer`, into `canvas`. Cells are `stride` pixels wide."""
        destination = self.inner.crop_view(canvas, stride)
        top, left = (self.inner.top - self.outer.top) // stride, (self.inner.left - self.outer.left) // stride
        destination.copy_(result[..., top : top + destination.shape[2], left : left + destination.shape[3]])


def round_up(value: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least `value`."""
    return ceil(value / multiple) * multiple


def split_into_tiles(height: int, width: int, tile_size: int, halo: int, multiple: int) -> list[Tile]:
    """Split an image into tiles of similar size.

    Args:
        height: The image's height in pixels.
        width: The image's width in pixels.
        tile_size: The maximum size of a tile's inner box, before rounding up to `multiple`.
        halo: The minimum context on each side, which is clipped to the image.
        multiple: The alignment of the tiles' edges.

    Returns:
        Tiles in row-major order, whose inner boxes partition the image.
    """
    halo = round_up(halo, multiple)

    def split_axis(length: int) -> Iterator[tuple[int, int]]:
        step = round_up(ceil(length / ceil(length / tile_size)), multiple)
        return ((start, min(start + step, length)) for start in range(0, length, step))

    return [
        Tile(
            Box(top, left, bottom, right),
            Box(max(top - halo, 0), max(left - halo, 0), min(bottom + halo, height), min(right + halo, width)),
        )
        for (top, bottom), (left, right) in product(split_axis(height), split_axis(width))
    ]


def extract_tile(images: Tensor, box: Box, device: torch.device) -> Tensor:
    """Return `box` of `images` on `device`, as channels-last float32. Past the edge, pixels are replicated."""
    tile = box.crop_view(images).to(device).float().contiguous(memory_format=torch.channels_last)
    padding = (0, box.right - box.left - tile.shape[3], 0, box.bottom - box.top - tile.shape[2])
    return F.pad(tile, padding, mode="replicate") if any(padding) else tile
