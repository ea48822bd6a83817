"""Paper textures: periodic embossing, which `print` removes, and pencil grain, which it preserves."""

from math import pi

import torch
from torch import Tensor

from ....core.image_ops.color import compute_luma
from ....core.image_ops.filters import apply_lowpass, compute_rms, sample_grid
from .rng import BatchRNG

_STROKE_NOISE_SIZE = 256


def emboss_paper(rng: BatchRNG, images: Tensor) -> Tensor:
    """Add the shading of a honeycomb, silk or linen finish: a lattice of a few harmonics.

    Args:
        rng: The source of random values.
        images: In [0, 1], shape (B, 3, H, W).

    Returns:
        Unclamped images of the same shape.
    """
    height, width = images.shape[2:]
    x, y = rng.create_pixel_grid(height, width)
    first_angle = rng.uniform(0, pi) * rng.bernoulli(0.8)
    second_angle = first_angle + (pi / 3 + pi / 6 * rng.bernoulli(0.5)) + rng.normal(0.25) * rng.bernoulli(0.4)
    angle = torch.cat([first_angle, second_angle], 1)
    period = rng.log_uniform(3.5, 22) * (rng.normal(0.15, 2) * rng.bernoulli(0.4)).exp()
    cycles = (x * angle.cos() + y * angle.sin()) / period
    u, v = (cycles + rng.sample_smooth_noise(2, height, width) * rng.uniform(-0.2, 0.2).clamp(min=0)).split(1, 1)
    waves = (2 * pi * (torch.cat([u, v, u - v, u + v, 2 * u, 2 * v], 1) + rng.uniform(0, 1, 6))).cos()
    amplitudes = [
        rng.uniform(1, 1),
        rng.uniform(-0.2, 1.8).clamp(0, 1),
        rng.uniform(-1, 1.4).clamp(0, 1),
        rng.normal(0.2, 3) * rng.bernoulli(0.5),
    ]
    relief = (waves * torch.cat(amplitudes, 1)).sum(1, keepdim=True)
    # Shadows multiply the image, and specular reflections add to it, most visibly in its dark regions.
    carrier = 0.5 + (images - 0.5) * rng.uniform(-0.7, 1.3).clamp(max=1) * rng.bernoulli(0.7)
    return images + relief * carrier * (rng.log_uniform(0.02, 0.13) / compute_rms(relief))


def render_pencil_drawing(rng: BatchRNG, images: Tensor) -> Tensor:
    """Redraw images as outlines and hatching whose pigment adheres to the paper's aperiodic grain.

    Args:
        rng: The source of random values.
        images: In [0, 1], shape (B, 3, H, W).

    Returns:
        Images of the same shape and range.
    """
    size = images.shape[2:]
    luma = compute_luma(images)
    tone = apply_lowpass(luma, rng.shared.uniform(3, 10))
    outlines = ((tone - luma) * rng.uniform(1, 8)).clamp(0, 0.8)
    shading = ((rng.uniform(0.5, 1.1) - tone) * rng.uniform(0.4, 1.2)).clamp(min=0)

    x, y = rng.create_pixel_grid(*size)
    angle = rng.uniform(0, pi)
    normal = x * angle.cos() + y * angle.sin() + rng.sample_smooth_noise(1, size[0], size[1], 4) * rng.uniform(0, 8)
    tangent = y * angle.cos() - x * angle.sin()
    grid = torch.cat([normal / rng.log_uniform(1.3, 6), tangent / rng.log_uniform(10, 80)], 1) * 2 / _STROKE_NOISE_SIZE
    stroke_noise = rng.sample_white_noise(1, _STROKE_NOISE_SIZE, _STROKE_NOISE_SIZE)
    strokes = sample_grid(stroke_noise, grid.permute(0, 2, 3, 1), "bicubic", "reflection")
    pressure = shading * (1 + strokes * rng.uniform(0, 0.6)).clamp(min=0) + outlines

    grain = rng.sample_anisotropic_noise(1, size, 1, 2) + rng.sample_anisotropic_noise(1, size, 2, 4) * rng.uniform(
        0, 1
    )
    pigment = 1 - (-pressure * (grain * rng.uniform(0.2, 0.9)).exp() * rng.uniform(0.7, 1.8)).exp()
    paper = (rng.uniform(0.8, 1) + rng.normal(0.015, 3)) * (1 + grain * rng.uniform(0, 0.015))
    color = rng.uniform(0.05, 0.35).lerp(rng.uniform(0.1, 0.8, 3), rng.bernoulli(0.25))
    return paper.lerp(color, pigment).clamp(0, 1)
