"""Strong rings and hyperbolas around a point where the beat frequency of screen and sensor is zero."""

from math import pi

import torch
from torch import Tensor

from ....core.image_ops.color import compute_luma
from .bands import generate_blotch_noise
from .grids import generate_irregular_grid
from .rng import BatchRNG


def generate_rings(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate rings whose amplitude falls with their local frequency, as in a downscaled photo.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    height, width = images.shape[2:]
    x, y = rng.create_pixel_grid(height, width)
    x, y = x - rng.uniform(-0.6, 0.6) * width, y - rng.uniform(-0.6, 0.6) * height
    angle = rng.uniform(0, pi)
    u, v = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    aspect = rng.log_uniform(0.15, 1) * (2 * rng.bernoulli(0.55) - 1)
    cycles = rng.log_uniform(4e-5, 1.5e-3) * (u * u + aspect * v * v + rng.normal(2e-3) * u * v * v)
    cycles = cycles + rng.uniform(0, 1) + rng.sample_smooth_noise(1, height, width, 4) * rng.uniform(0, 0.4)
    frequency = torch.hypot(*torch.gradient(cycles, dim=(2, 3)))
    envelope = (frequency / rng.log_uniform(0.05, 0.35)).square().clamp(max=30).neg().exp()
    phase = 2 * pi * cycles + rng.normal(1, 3) * rng.log_uniform(0.1, 2.5)
    bands = phase.cos() + envelope * rng.uniform(0, 0.5) * (2 * phase + rng.uniform(0, 2 * pi)).cos()
    bands = (bands - compute_luma(bands) * rng.uniform(-1, 1).clamp(min=0)) * rng.normal(0.35, 3).exp()
    carrier = images.lerp(compute_luma(images), rng.uniform(0, 0.7))
    return bands * envelope * carrier * rng.log_uniform(0.04, 0.5)


def generate_rings_with_grid(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate rings over sensor noise or, for half of the images, over the resolved grid that causes them.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    return generate_rings(rng, images) + generate_blotch_noise(rng, images).lerp(
        generate_irregular_grid(rng, images), rng.bernoulli(0.5)
    )


def generate_led_rings(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate rings over an LED wall's rows, which are near the Nyquist limit and almost black between the diodes.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    x, y = rng.create_pixel_grid(*images.shape[2:])
    angle = rng.normal(0.1)
    rows = (y * angle.cos() + x * angle.sin()) * (1 + rng.normal(3e-4) * x + rng.normal(3e-4) * y)
    rows = (2 * pi * (rows * rng.uniform(0.22, 0.55) + rng.uniform(0, 1))).cos()
    rings = generate_rings(rng, images) * rng.bernoulli(0.75)
    contrast = rng.log_uniform(0.1, 0.7) * (1 + 0.3 * rng.sample_smooth_noise(1, *images.shape[2:])).clamp(min=0)
    headroom = (images + rings).clamp(0, 1)
    return rings + rows * contrast * headroom.minimum(1.25 - headroom) + generate_blotch_noise(rng, images)
