"""Images without a screen: the detector's negative samples."""

from math import pi

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.image_ops.color import compute_luma
from ....core.image_ops.filters import apply_box_blur, apply_lowpass, compute_rms, sample_grid
from .augmentation import add_grid_lines, sample_augmented_crops
from .bands import generate_blotch_noise, simulate_sensor_artifact
from .camera import apply_camera_postprocessing
from .rng import BatchRNG
from .weights import NegativeWeights


def generate_negative_images(rng: BatchRNG, bank: Tensor, size: int, weights: NegativeWeights) -> Tensor:
    """Generate images with a camera's noise, sharpening and compression, but no screen.

    Args:
        rng: The source of random values.
        bank: Clean squares, uint8, shape (N, 3, S, S).
        size: The output's height and width in pixels.
        weights: The simulator's mixture weights.

    Returns:
        Images in [0, 1], shape (B, 3, size, size).
    """
    shared_rng = rng.shared
    images = sample_augmented_crops(rng, bank, size, (0.25, 5))
    if shared_rng.random() < weights.graphics:
        graphics = shared_rng.choice([_apply_ordered_dither, _apply_halftone, _draw_graph_paper])(rng, images)
        return graphics.lerp(apply_camera_postprocessing(rng, graphics, 0), rng.bernoulli(0.5))
    # Vary the contrast of fine texture, from defocused to sharpened.
    images = apply_lowpass(images, shared_rng.uniform(2, 8)).lerp(
        images, rng.log_uniform(0.2, 1.9) ** rng.bernoulli(0.4)
    )
    images = images.clamp(0, 1)
    artifact = generate_blotch_noise(rng, images) + _generate_aperiodic_texture(rng, images)
    if shared_rng.random() < weights.threads:
        artifact = artifact + _generate_thread_texture(rng, images)
    elif shared_rng.random() < weights.sensor_artifact:
        artifact = artifact + simulate_sensor_artifact(
            rng, images, shared_rng.uniform(0.6, 1.3), panel_contrast=0
        ) * rng.uniform(0.2, 1)
    return images.lerp(apply_camera_postprocessing(rng, images, artifact), rng.bernoulli(0.75))


def _generate_aperiodic_texture(rng: BatchRNG, images: Tensor) -> Tensor:
    """Return additive texture without a period, such as film grain, paper or plaster."""
    size = images.shape[2:]
    grain = rng.sample_anisotropic_noise(1, size, 0.7, 3) + rng.sample_anisotropic_noise(3, size, 0.7, 4) * rng.uniform(
        -1, 0.8
    ).clamp(min=0)
    grain = grain - apply_box_blur(grain, 5) * rng.uniform(0, 1)
    grain = grain.lerp(torch.tanh(2 * grain), rng.bernoulli(0.4))
    return grain * (compute_luma(images) + 0.3) * (rng.log_uniform(0.004, 0.08) * rng.bernoulli(0.3))


def _generate_thread_texture(rng: BatchRNG, images: Tensor) -> Tensor:
    """Return additive texture of cloth or brushed metal near the Nyquist limit, with irregular threads."""
    height, width = size = images.shape[2:]
    x, y = rng.create_pixel_grid(height, width)
    angle = rng.normal(1) * rng.log_uniform(0.02, 0.6)
    coordinates = torch.cat([x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()], 1)
    coordinates = (
        coordinates + rng.sample_smooth_noise(2, height, width, 4) * rng.log_uniform(0.7, 12) + rng.uniform(0, 99, 2)
    )
    # Noise that changes from thread to thread, and only slowly along each.
    scale_across, scale_along = rng.log_uniform(0.3, 1) / 128, rng.log_uniform(0.008, 0.12) / 128
    streak_planes = []
    for axis, cross_axis in coordinates.split(1, 1), coordinates.flip(1).split(1, 1):
        grid = torch.cat([axis * scale_across, cross_axis * scale_along], 1).permute(0, 2, 3, 1)
        streak_planes.append(sample_grid(rng.sample_white_noise(1, 256, 256), grid, "bicubic", "reflection"))
    streaks = torch.cat(streak_planes, 1)
    phases = coordinates * rng.log_uniform(0.14, 0.45) * rng.normal(0.15, 2).exp() + streaks * rng.uniform(0, 0.15)
    ribs = (2 * pi * phases).cos() * (1 + streaks * rng.uniform(0.1, 0.6))
    axis_weights = rng.uniform(-0.3, 1, 2).clamp(min=0.05)
    cloth = ((ribs * rng.uniform(-0.3, 1.5).clamp(min=0) + streaks * rng.log_uniform(0.25, 1.5)) * axis_weights).sum(
        1, True
    )
    cloth = cloth + ribs.prod(1, keepdim=True) * rng.uniform(-0.6, 0.8).clamp(min=0)
    cloth = cloth + rng.sample_anisotropic_noise(1, size, 0.8, 2) * rng.uniform(0.05, 0.4)
    focus = (1 + rng.sample_smooth_noise(1, height, width, 4) * rng.uniform(0, 0.7)).clamp(min=0)
    return cloth * focus * images * (rng.log_uniform(0.015, 0.16) / compute_rms(cloth))


def _apply_ordered_dither(rng: BatchRNG, images: Tensor) -> Tensor:
    matrix = torch.zeros(1, 1, device=rng.device)
    for _ in range(rng.shared.randint(1, 3)):
        matrix = torch.cat([torch.cat([4 * matrix + step for step in row], 1) for row in ((0, 2), (3, 1))])
    thresholds = ((matrix + 0.5) / matrix.numel()).tile([length // len(matrix) for length in images.shape[2:]])
    steps = rng.log_uniform(1, 24).floor()
    return (images.lerp(compute_luma(images), rng.bernoulli(0.3)) * steps + thresholds).floor() / steps


def _apply_halftone(rng: BatchRNG, images: Tensor) -> Tensor:
    x, y = rng.create_pixel_grid(*images.shape[2:])
    gray = rng.bernoulli(0.5)
    angle = pi / 4 + torch.tensor([-pi / 6, pi / 6, 0]).to(x, non_blocking=True).view(3, 1, 1) * (1 - gray)
    step = 2 * pi / rng.log_uniform(3, 12)
    dots = ((x * angle.cos() + y * angle.sin()) * step).cos() + ((y * angle.cos() - x * angle.sin()) * step).cos()
    tones = images.lerp(compute_luma(images), gray)
    printed = torch.sigmoid((tones - 0.5 + dots / 4) * rng.uniform(5, 20))
    return printed.lerp(F.avg_pool2d(printed, 3, 1, 1, count_include_pad=False), rng.uniform(0, 1))


def _draw_graph_paper(rng: BatchRNG, images: Tensor) -> Tensor:
    paper = (rng.uniform(0.75, 1) + rng.normal(0.02, 3)).clamp(0, 1)
    return add_grid_lines(rng, images.lerp(paper.expand_as(images), rng.uniform(0.5, 3).clamp(max=1)), 6, 1)
