"""The device, precision and tile sizes of inference, and the fallbacks when they fail."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..devices import Device, run_with_fp32_fallback, select_device
from ..errors import MoirekitError, is_out_of_memory

_CPU_TILE_SIZE = 1024  # A tile's features should stay in the cache.
_GPU_TILE_SIZE = 4096  # Few, large kernel launches are fastest.
_MAX_BATCHED_IMAGE_PIXELS = 1_000_000  # A larger image keeps a GPU busy on its own.
_CHUNK_PIXELS = 8_000_000
_MIN_TILE_SIZE = 128
_FALLBACK_CORE_TILE_RATIO = 8
# Above this size, smaller core tiles keep a 48 MP image within 2 GB. Their halos add about 10% to the time.
LOW_MEMORY_PIXELS = 32_000_000
_LOW_MEMORY_CORE_TILE_SIZE = 2800


@dataclass
class ExecutionConfig:
    """How networks are executed. The tile sizes shrink when memory runs out.

    Attributes:
        device: The compute device.
        dtype: The precision, or None for the fastest on `device`.
        tile_size: The tile size of the fine levels, in pixels.
        core_tile_size: The tile size of a staged remover's core, in pixels of the image.
        max_cached_pixels: For a larger image, the fine levels' features are recomputed for decoding, not cached.
    """

    device: torch.device
    dtype: torch.dtype | None
    tile_size: int
    core_tile_size: int = 4800
    max_cached_pixels: int = 16_000_000

    @classmethod
    def from_options(cls, device: Device = None, dtype: torch.dtype | None = None, tile: int | None = None) -> Self:
        """Validate the arguments of `remove` with these names, and fill in the defaults."""
        if tile is not None and tile < _MIN_TILE_SIZE:
            raise MoirekitError(f"tile must be {_MIN_TILE_SIZE} or more, not {tile}")
        device = select_device(device)
        return cls(device, dtype, tile or (_CPU_TILE_SIZE if device.type == "cpu" else _GPU_TILE_SIZE))

    def get_chunk_size(self, pixel_count: int) -> int:
        """Return how many images of `pixel_count` pixels to process at once. Only a GPU gains from batches."""
        is_batched = self.device.type != "cpu" and pixel_count <= _MAX_BATCHED_IMAGE_PIXELS
        return max(1, min(_CHUNK_PIXELS, self.tile_size**2) // pixel_count) if is_batched else 1

    def get_core_tile_size(self, pixel_count: int) -> int:
        """Return the core's tile size for an image of `pixel_count` pixels."""
        is_limited = self.device.type == "cpu" and pixel_count > LOW_MEMORY_PIXELS
        return min(self.core_tile_size, _LOW_MEMORY_CORE_TILE_SIZE) if is_limited else self.core_tile_size

    def run_with_fallbacks(self, compute: Callable[[], Tensor], image: Tensor, half_precision: bool = True) -> Tensor:
        """Call `compute`, and retry in float32 after an overflow or with smaller tiles after running out of memory.

        Args:
            compute: Reads the tile sizes from this object on each call.
            image: The input of `compute`, shape (B, 3, H, W).
            half_precision: Whether a 16-bit precision may be chosen when `dtype` is None.

        Returns:
            The finite result of `compute`.
        """
        dtype = self.dtype or (None if half_precision else torch.float32)
        while True:
            try:
                return run_with_fp32_fallback(compute, self.device, dtype)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            self.tile_size = min(self.tile_size, max(image.shape[2:])) // 2
            self.core_tile_size = min(self.core_tile_size, _FALLBACK_CORE_TILE_RATIO * self.tile_size)
            if self.tile_size < _MIN_TILE_SIZE:
                raise MoirekitError(
                    f"{self.device} is out of memory even with the smallest tiles; free memory, or use the CPU"
                )
