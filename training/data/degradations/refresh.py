"""Rolling-shutter bands from a pulse-width-modulated screen."""

from math import pi

import torch
from torch import Tensor

from ....core.image_ops.color import compute_luma
from ....core.optics.isp import compute_pwm_waveform
from .bands import generate_blotch_noise
from .rng import BatchRNG


def generate_refresh_bands(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate the bands of a screen whose primaries pulse in phase.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    phase = _sample_readout_phase(rng, images, rng.log_uniform(9, 130))
    bands = compute_pwm_waveform(phase, rng.uniform(-0.7, 0.7), rng.log_uniform(0.7, 9))
    bands = (bands - bands.mean((2, 3), keepdim=True)) * (1 + 0.2 * rng.sample_smooth_noise(1, *images.shape[2:]))
    return bands * rng.log_uniform(0.035, 0.25) * images


def generate_led_bands(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate an LED wall's stepped bands, which are deepest in the dimmest primary because its pulses are shortest.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    size = images.shape[2:]
    x, y = rng.create_pixel_grid(*size)
    period = rng.log_uniform(40, 260)
    # Row multiplexing gives the bands serrated edges.
    sawtooth = ((x + y * rng.normal(0.4)) / rng.log_uniform(6, 26) % 1 - rng.uniform(0, 0.5)).abs()
    phase = _sample_readout_phase(rng, images, period) + sawtooth * rng.uniform(-4, 20).clamp(min=0) / period
    steps = torch.zeros_like(images)
    for order in (1, 2, 3):
        wave = (2 * pi * (order * phase + rng.uniform(0, 1))).cos()
        steps = steps + wave * (rng.normal(0.6) + rng.normal(0.8, 3)) / order**0.5
    bands = torch.tanh(steps * rng.log_uniform(1, 7))
    bands = (bands - bands.mean((2, 3), keepdim=True)) * (
        1 + rng.uniform(0, 0.6) * rng.sample_smooth_noise(3, size[0], size[1], 4)
    )
    bands = bands + rng.sample_anisotropic_noise(3, size, 2, 6) * rng.uniform(0, 0.45)
    brightest = images.amax(1, keepdim=True)
    depth = 1 - images / (brightest + 0.01) * rng.uniform(0.5, 0.95)
    return bands * depth * images.lerp(compute_luma(images), rng.uniform(0.3, 1)) * rng.log_uniform(0.1, 0.55)


def generate_refresh_only_artifact(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate refresh bands and short-exposure noise, for a screen too distant to show its pixels.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    bands = generate_refresh_bands(rng, images).lerp(generate_led_bands(rng, images), rng.bernoulli(0.7))
    return bands + generate_blotch_noise(rng, images) * rng.uniform(1, 4.5)


def _sample_readout_phase(rng: BatchRNG, images: Tensor, period: Tensor) -> Tensor:
    """Return each pixel's readout time in pulse periods, shape (B, 1, H, W)."""
    x, y = rng.create_pixel_grid(*images.shape[2:])
    angle = rng.normal(1) * rng.log_uniform(0.01, 0.4)
    return (y * angle.cos() + x * angle.sin()) / period + rng.uniform(0, 1)
