"""Projected surfaces on which periodic profiles are rendered without aliasing."""

import math
from random import Random

import numpy as np

from .random_utils import create_numpy_rng, sample_smooth_noise

PROFILE_PERIOD_COUNT = 16  # Periods in a profile's table, so that they may differ from each other.
SAMPLES_PER_PERIOD = 256  # Table entries per period.
_FILTER_FREQUENCIES = np.geomspace(1 / 256, 1, 64).astype(np.float32)  # In periods per pixel.


class Axis:
    """A coordinate over an image, in periods: float32, shape (H, W).

    A remover would learn to preserve any aliasing here, so each pixel samples a copy of the profile without the
    harmonics above that pixel's Nyquist limit.
    """

    def __init__(self, phase: np.ndarray, softness: float) -> None:
        self.phase, self.softness = phase, softness
        gradient_y, gradient_x = np.gradient(phase)
        octaves = np.log2(gradient_y * gradient_y + gradient_x * gradient_x + 1e-12) / 2
        level = (
            np.ceil((octaves + 8) * ((len(_FILTER_FREQUENCIES) - 1) / 8))
            .clip(0, len(_FILTER_FREQUENCIES) - 1)
            .astype(np.int32)
        )
        length = PROFILE_PERIOD_COUNT * SAMPLES_PER_PERIOD
        self._table_indices = level * length + (np.floor(phase * SAMPLES_PER_PERIOD).astype(np.int32) & (length - 1))

    def render_profile(self, profile: np.ndarray) -> np.ndarray:
        """Render a periodic profile along this axis.

        Args:
            profile: The values at `compute_profile_phases()`.

        Returns:
            A float32 image, shape (H, W).
        """
        spectrum = np.fft.rfft(profile.astype(np.float32))
        frequency = _FILTER_FREQUENCIES[:, None] * (np.arange(len(spectrum), dtype=np.float32) / PROFILE_PERIOD_COUNT)
        response = np.exp(-2 * (math.pi * self.softness * frequency) ** 2) * ((0.5 - frequency) / 0.1).clip(0, 1)
        return np.fft.irfft(spectrum * response).astype(np.float32).take(self._table_indices)

    def render_bars(self, duty_cycle: float, *, stride: int = 1, shift: float = 0) -> np.ndarray:
        """Render bars with value 1 on a background of 0.

        Args:
            duty_cycle: The bar width in periods.
            stride: The bar spacing in periods.
            shift: The first bar's offset in periods.

        Returns:
            A float32 image, shape (H, W).
        """
        return self.render_profile((compute_profile_phases() - shift) % stride < duty_cycle)


def compute_profile_phases() -> np.ndarray:
    """Return the phase in periods of each entry of a profile's table."""
    return (np.arange(PROFILE_PERIOD_COUNT * SAMPLES_PER_PERIOD) + 0.5) / SAMPLES_PER_PERIOD


class Surface:
    """Two axes on a tilted plane or on draped cloth, and its illumination."""

    def __init__(self, rng: Random, size: tuple[int, int], period: float, aspect: float, *, draped: bool) -> None:
        """`period` is that of `row_axis` at the center, in pixels; that of `column_axis` is `aspect` times as long."""
        self.rng, self.size, self.softness = rng, size, rng.uniform(0.25, 0.6)
        x, y = (np.arange(length, dtype=np.float32) - length / 2 for length in size)
        x, y = x[None, :], y[:, None]
        tilt = rng.choice([0, 0.3, 0.8]) / max(size)
        depth = 1 + rng.uniform(-tilt, tilt) * x + rng.uniform(-tilt, tilt) * y
        upright = not draped and rng.random() < 0.7
        angle = rng.choice([0, math.pi / 2]) + rng.gauss(0, 0.05) if upright else rng.uniform(0, math.pi)
        u = (x * math.sin(angle) + y * math.cos(angle)) / depth
        v = (x * math.cos(angle) - y * math.sin(angle)) / depth
        self.illumination = 1 + rng.uniform(0, 0.15) * sample_smooth_noise(rng, size, (4, 4))
        if draped:
            fold_counts = rng.randint(2, 10), rng.randint(2, 10)
            folds, fold_amplitude = (
                sample_smooth_noise(rng, size, fold_counts),
                rng.uniform(0.03, 0.2) * max(size) / max(fold_counts),
            )
            u, v = u + fold_amplitude * folds, v + fold_amplitude * sample_smooth_noise(rng, size, fold_counts)
            self.illumination = self.illumination + rng.uniform(0.05, 0.2) * folds
        self.row_axis = self.create_axis(u / period + rng.uniform(0, PROFILE_PERIOD_COUNT))
        self.column_axis = self.create_axis(v / (period * aspect) + rng.uniform(0, PROFILE_PERIOD_COUNT))

    def create_axis(self, phase: np.ndarray) -> Axis:
        """Create an axis with this surface's blur from `phase`, in periods, shape (H, W)."""
        return Axis(phase, self.softness)

    def sample_cell_values(self, shift: np.ndarray | float = 0) -> np.ndarray:
        """Sample a value in [0, 1] for each grid cell, with rows shifted by `shift` periods. Returns shape (H, W)."""
        row, column = (
            np.floor(coordinate).astype(np.int32) & 63
            for coordinate in (self.row_axis.phase, self.column_axis.phase - shift)
        )
        return create_numpy_rng(self.rng).random(64 * 64, np.float32).take(row * 64 + column)
