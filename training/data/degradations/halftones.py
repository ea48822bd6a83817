"""Halftoning: conversion of ink coverage to dots."""

from math import pi

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.image_ops.filters import apply_box_blur, compute_rms, sample_grid
from .rng import BatchRNG

_CELL_SIZE = 24
_SCREEN_ANGLES_DEGREES = (15, 75, 0, 45)  # Cyan, magenta, yellow and black.


def apply_am_halftone(rng: BatchRNG, coverage: Tensor, pitch: Tensor, pixel_aligned: bool) -> Tensor:
    """Halftone with round, elliptical, square or line screens.

    Args:
        rng: The source of random values.
        coverage: Ink coverage in [0, 1], shape (B, inks, H, W).
        pitch: The dot spacing in pixels, shape (B, 1, 1, 1).
        pixel_aligned: Align the screen with pixel rows or diagonals, as drawing programs do.

    Returns:
        Dots in [0, 1] of the same shape, whose local mean is `coverage`.
    """
    _, ink_count, height, width = coverage.shape
    angle = torch.tensor(_SCREEN_ANGLES_DEGREES[-ink_count:]).to(coverage, non_blocking=True).view(ink_count, 1, 1) * (
        pi / 180
    )
    angle = angle.lerp(angle.roll(1, 0), rng.bernoulli(0.25)).lerp(rng.uniform(0, pi, ink_count), rng.bernoulli(0.12))
    angle = (
        angle * rng.bernoulli(0.92) + rng.normal(0.015) * rng.bernoulli(0.6) + rng.uniform(0, pi) * rng.bernoulli(0.45)
    )
    angle = (pi / 4 * rng.bernoulli(0.65)).expand_as(angle) if pixel_aligned else angle
    frequency = (rng.normal(0.05, ink_count) * rng.bernoulli(0.25)).exp() / pitch
    x, y = rng.create_pixel_grid(height, width)
    bend = rng.normal(0.03) * rng.bernoulli(0.3 * (not pixel_aligned)) / width  # Curvature of a photographed page.
    x, y = x + bend * x * y, y + bend * x * x
    cos, sin = angle.cos() * frequency, angle.sin() * frequency
    cycles = torch.stack([x * cos + (y * sin + rng.uniform(0, 1, ink_count)), y * cos - x * sin], -1)
    grid = cycles.sub_(cycles.floor()).mul_(2).sub_(1).flatten(1, 2)
    thresholds = sample_grid(_sample_threshold_matrix(rng), grid).view_as(coverage)
    thresholds += rng.sample_anisotropic_noise(1, (height, width), 1.5, 4) * rng.uniform(-0.1, 0.1).clamp(min=0)
    slope = pitch * rng.log_uniform(0.7, 8)
    return (coverage * (slope + 1)).sub_(thresholds.clamp_(0, 1).mul_(slope)).clamp_(0, 1)


def apply_fm_halftone(rng: BatchRNG, coverage: Tensor, dot_size: float) -> Tensor:
    """Halftone with a stochastic screen or error diffusion.

    Args:
        rng: The source of random values.
        coverage: Ink coverage in [0, 1], shape (B, inks, H, W).
        dot_size: The dot size in pixels.

    Returns:
        Dots of 0 or 1, of the same shape.
    """
    size = coverage.shape[2:]
    coarse = F.interpolate(coverage, [round(length / dot_size) for length in size], mode="area")
    if rng.shared.random() < 0.5:
        dots = diffuse_error(coarse)
    else:
        noise = rng.sample_white_noise(*coarse.shape[1:])
        noise = noise - apply_box_blur(noise, 3) * rng.uniform(0.6, 1.2)
        noise = noise.lerp(apply_box_blur(noise, 3), rng.uniform(-1, 0.9).clamp(min=0))
        dots = (coarse > 0.5 + torch.erf(noise / compute_rms(noise) / 2**0.5) * 0.499).float()
    return F.interpolate(dots, size, mode="nearest-exact")


def diffuse_error(images: Tensor) -> Tensor:
    """Binarize by Floyd-Steinberg error diffusion, on the device.

    Pixels with equal x + 2y are independent. The rows are sheared so that each such wavefront is one step.

    Args:
        images: In [0, 1], shape (B, C, H, W).

    Returns:
        Values of 0 or 1, of the same shape.
    """
    height, width = images.shape[2:]
    step_count = width + 2 * height + 1
    sheared = F.pad(images, (0, step_count + 2 - width)).flatten(2)[..., : height * step_count]
    wavefronts = sheared.unflatten(2, (height, step_count)).permute(3, 0, 1, 2).contiguous()
    next_row_weights = torch.tensor([3, 5, 1]).to(images, non_blocking=True).view(3, 1, 1, 1) / 16
    for step in range(step_count - 3):
        error = wavefronts[step] - (wavefronts[step] > 0.5).to(images.dtype)
        wavefronts[step + 1].add_(error, alpha=7 / 16)
        wavefronts[step + 1 : step + 4, ..., 1:].addcmul_(next_row_weights, error[..., :-1])
    values = F.pad(wavefronts.permute(1, 2, 3, 0).flatten(2), (0, 2 * height)).unflatten(2, (height, step_count + 2))
    return (values[..., :width] > 0.5).to(images.dtype)


def apply_ordered_dither(rng: BatchRNG, images: Tensor) -> Tensor:
    """Quantize with a tiled threshold matrix: usually Bayer's, and otherwise a clustered dot.

    Args:
        rng: The source of random values.
        images: In [0, 1], shape (B, C, H, W).

    Returns:
        Images of the same shape and range, usually with two levels in each channel.
    """
    if rng.shared.random() < 0.8:
        ranks = torch.zeros(1, 1, 1, 1, device=rng.device)
        for _ in range(rng.shared.choice((1, 2, 2, 3, 3, 3, 4))):
            ranks = torch.cat([torch.cat([4 * ranks + offset for offset in row], 3) for row in ((0, 2), (3, 1))], 2)
    else:
        cell_size = rng.shared.choice((3, 4, 4, 6, 8))
        spot = F.interpolate(_sample_threshold_matrix(rng), (cell_size, cell_size), mode="bilinear")
        ranks = spot.flatten(1).argsort().argsort().view_as(spot)
    height, width = images.shape[2:]
    cell_size = ranks.shape[3]
    ranks = ranks.roll([rng.shared.randrange(cell_size) for _ in range(2)], (2, 3))
    thresholds = (
        ranks.tile(height // cell_size + 1, width // cell_size + 1)[..., :height, :width] + 0.5
    ) / cell_size**2
    step_count = rng.log_uniform(1, 8).floor() ** rng.bernoulli(0.3)
    return (images * step_count + thresholds).floor() / step_count


def _sample_threshold_matrix(rng: BatchRNG) -> Tensor:
    """Return a halftone cell's thresholds, uniformly distributed in [0, 1], shape (B, 1, 24, 24)."""
    x, y = (
        (coordinates + 0.5).abs() * (2 / _CELL_SIZE) for coordinates in rng.create_pixel_grid(_CELL_SIZE, _CELL_SIZE)
    )
    weight = (rng.uniform(0.6, 2).clamp(max=1) * rng.bernoulli(0.72)).clamp(min=0.001)
    power = rng.uniform(1, 3)
    spot_function = (x**power + weight * y**power).lerp(-(pi * x).cos() - weight * (pi * y).cos(), rng.bernoulli(0.6))
    spot_function = spot_function * (2 * rng.bernoulli(0.85) - 1)
    return ((spot_function.flatten(1).argsort().argsort() + 0.5) / _CELL_SIZE**2).view_as(spot_function)
