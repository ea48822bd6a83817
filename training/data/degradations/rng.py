"""Seeded random parameters for a batch of simulated images."""

from collections.abc import Sequence
from math import log
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

_PREGENERATED_VALUE_COUNT = 768


class BatchRNG:
    """Random values with one entry per sample of a batch, shape (B, channels, 1, 1), on the device.

    The values are generated on the CPU and copied once, so they are equal on every device and need no host
    synchronization. `shared` generates what a batch must have in common, such as sizes. Only white noise, and what
    derives from it, depends on the device type.
    """

    def __init__(self, batch_size: int, seed: int, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        self.batch_size, self.device, self.dtype = batch_size, device, dtype
        self.shared = Random(seed)
        values = torch.rand(batch_size, _PREGENERATED_VALUE_COUNT, 1, 1, generator=torch.Generator().manual_seed(seed))
        values = values.clamp_(1e-6, 1 - 1e-6)
        # Store the uniform and the normal form of each value, because MPS has no `ndtri`.
        self._values = torch.stack([values, torch.special.ndtri(values)]).to(device, non_blocking=True)
        self._used_count = 0
        self._noise_generator = None if device.type == "meta" else torch.Generator(device).manual_seed(seed + 1)

    def _take_values(self, channels: int, normal: bool = False) -> Tensor:
        self._used_count += channels
        assert self._used_count <= _PREGENERATED_VALUE_COUNT
        return self._values[int(normal), :, self._used_count - channels : self._used_count]

    def uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        """Sample uniformly from [`low`, `high`], shape (B, channels, 1, 1)."""
        return (self._take_values(channels) * (high - low) + low).to(self.dtype)

    def log_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        """Sample log-uniformly from [`low`, `high`], shape (B, channels, 1, 1)."""
        return (self._take_values(channels) * log(high / low) + log(low)).exp().to(self.dtype)

    def normal(self, std: float, channels: int = 1) -> Tensor:
        """Sample with mean 0 and standard deviation `std`, shape (B, channels, 1, 1)."""
        return (self._take_values(channels, normal=True) * std).to(self.dtype)

    def bernoulli(self, probability: float) -> Tensor:
        """Sample 1 with `probability` and otherwise 0, shape (B, 1, 1, 1)."""
        return (self._take_values(1) < probability).to(self.dtype)

    def choice(self, options: Tensor, weights: Sequence[float]) -> Tensor:
        """Sample B rows of the CPU tensor `options` by their `weights`, and copy them to the device."""
        rows = self.shared.choices(range(len(options)), weights, k=self.batch_size)
        return options[rows].to(self.device, non_blocking=True)

    def sample_items(self, items: Tensor) -> Tensor:
        """Sample B rows of the device tensor `items` uniformly, with replacement."""
        return items[self.uniform(0, len(items)).flatten().long().clamp(max=len(items) - 1)]

    def flip_and_transpose(self, images: Tensor) -> Tensor:
        """Apply one of the eight symmetries of a square to all `images`, shape (B, C, S, S)."""
        images = images.flip([dim for dim in (2, 3) if self.shared.random() < 0.5])
        return images.mT if self.shared.random() < 0.5 else images

    def sample_white_noise(self, channels: int, height: int, width: int) -> Tensor:
        """Sample standard normal noise, shape (B, channels, height, width)."""
        shape = (self.batch_size, channels, height, width)
        return torch.randn(shape, generator=self._noise_generator, device=self.device, dtype=self.dtype)

    def sample_smooth_noise(self, channels: int, height: int, width: int, cells: int = 3) -> Tensor:
        """Interpolate a coarse grid of standard normal values.

        Args:
            channels: The number of channels.
            height: The output's height in pixels.
            width: The output's width in pixels.
            cells: The grid's size along each axis.

        Returns:
            Noise with a standard deviation of about 1, shape (B, channels, height, width).
        """
        values = self.normal(1, channels * cells**2).view(-1, channels, cells, cells)
        coarse = F.interpolate(values, (16, 16), mode="bicubic", align_corners=True)
        return F.interpolate(coarse, (height, width), mode="bilinear", align_corners=True)

    def sample_region_mask(
        self, height: int, width: int, offset_range: tuple[float, float], cells: int = 3, sharpness: float = 60
    ) -> Tensor:
        """Threshold smooth noise to a mask in [0, 1], shape (B, 1, height, width). A higher offset covers more."""
        noise = self.sample_smooth_noise(1, height, width, cells)
        return (noise + self.uniform(*offset_range)).mul_(sharpness).clamp_(0, 1)

    def sample_anisotropic_noise(self, channels: int, size: Sequence[int], low: float, high: float) -> Tensor:
        """Sample smooth noise whose grain is often elongated along one axis.

        Args:
            channels: The number of channels.
            size: The output's (height, width).
            low: The minimum grain size in pixels.
            high: The maximum grain size in pixels.

        Returns:
            Noise with a standard deviation of about 1, shape (B, channels, height, width).
        """
        grain_size, stretch = low * (high / low) ** self.shared.random(), 2 ** self.shared.uniform(-1.3, 1.3)
        rows, columns = int(size[0] / max(1, grain_size * stretch)) + 2, int(size[1] / max(1, grain_size / stretch)) + 2
        return F.interpolate(self.sample_white_noise(channels, rows, columns), tuple(size), mode="bicubic")

    def create_pixel_grid(self, height: int, width: int) -> tuple[Tensor, Tensor]:
        """Return the pixel coordinates relative to the center: x of shape (width,) and y of shape (height, 1)."""
        x, y = (torch.arange(length, device=self.device) - length / 2 for length in (width, height))
        return x, y[:, None]
