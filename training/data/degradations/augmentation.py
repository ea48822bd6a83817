"""Random crops, color changes and overlays for clean images."""

from math import log, pi

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.image_ops.color import compute_luma
from ....core.image_ops.filters import apply_box_blur, apply_lowpass, sample_grid
from .rng import BatchRNG

_DECIMATION_PROBABILITY = 0.2
_OBJECT_TEXTURE_PROBABILITY = 0.25
_COLOR_RAMP_PROBABILITY = 0.1
_RULED_PAPER_PROBABILITY = 0.2


def sample_augmented_crops(rng: BatchRNG, bank: Tensor, size: int, zoom_range: tuple[float, float]) -> Tensor:
    """Sample crops with random scale, color and exposure.

    Args:
        rng: The source of random values.
        bank: Clean squares, uint8, shape (N, 3, S, S).
        size: The output's height and width in pixels.
        zoom_range: The bounds of the log-uniform zoom. A zoom below 1 gives a crop at native resolution.

    Returns:
        Images in [0, 1], shape (B, 3, size, size).
    """
    if rng.shared.random() < log(1 / zoom_range[0]) / log(zoom_range[1] / zoom_range[0]) and bank.shape[3] >= size:
        images = sample_native_crops(rng, bank, size)
        # Sharpen, because an image downscaled without antialiasing is sharper than any original.
        images = images + (images - apply_box_blur(images, 3)) * rng.uniform(-1, 1).clamp(min=0)
    else:
        images = _sample_zoomed_crops(rng, bank, size, max(zoom_range[0], 0.9), zoom_range[1])
    images = images.clamp(0, 1)
    return add_grid_lines(rng, images.lerp(_jitter_colors(rng, images), rng.bernoulli(0.8)), 16, 0.06)


def sample_screen_content(rng: BatchRNG, bank: Tensor, size: int, zoom_range: tuple[float, float]) -> Tensor:
    """Sample augmented crops with added real detail that resembles moiré: fine texture, ruled lines and gradients.

    Args:
        rng: The source of random values.
        bank: Clean squares, uint8, shape (N, 3, S, S).
        size: The output's height and width in pixels.
        zoom_range: See `sample_augmented_crops`.

    Returns:
        Images in [0, 1], shape (B, 3, size, size).
    """
    if zoom_range[0] < 1 and rng.shared.random() < _DECIMATION_PROBABILITY:
        # Downscaling without antialiasing leaves pixel-sized texture, as in a photo that an app has shrunk.
        source_size = max(size, round(min(bank.shape[3], size * rng.shared.uniform(1.15, 2))))
        images = sample_augmented_crops(rng, bank, source_size, (0.05, 1.01))
        images = F.interpolate(images, (size, size), mode=rng.shared.choice(["bilinear", "nearest-exact"]))
    else:
        images = sample_augmented_crops(rng, bank, size, zoom_range)
    if zoom_range[0] < 1:
        images = _add_object_texture(rng, images)
        images = images.lerp(_overlay_ruled_paper(rng, images), rng.bernoulli(_RULED_PAPER_PROBABILITY))
    images = images.lerp(_overlay_color_ramp(rng, images), rng.bernoulli(_COLOR_RAMP_PROBABILITY))
    return add_grid_lines(rng, images, 9 * max(1, zoom_range[0]), 0.06, max_opacity=0.45, rotation_deviation=0.15)


def _overlay_color_ramp(rng: BatchRNG, images: Tensor) -> Tensor:
    """Blend in two crossed, clamped color gradients. A remover must tell them from bands, which are periodic."""
    size = images.shape[3]
    x, y = rng.create_pixel_grid(size, size)
    angle = rng.uniform(0, 2 * pi, 2)
    distance = x * angle.cos() + y * angle.sin() + rng.uniform(-0.3, 0.3, 2) * size
    first, second = (distance / rng.log_uniform(30, 300, 2)).clamp_(-0.5, 0.5).split(1, 1)
    ramp = rng.uniform(0.25, 0.75, 3) + first * rng.normal(0.25, 3) + second * rng.normal(0.25, 3)
    return images.lerp(ramp.clamp_(0, 1), rng.uniform(0.5, 1.5).clamp(max=1))


def _overlay_ruled_paper(rng: BatchRNG, images: Tensor) -> Tensor:
    """Cover most of each image with shaded paper whose ruling is fainter than most moiré."""
    height, width = images.shape[2:]
    color = rng.uniform(0.55, 0.95) + rng.normal(0.02, 3)
    paper = (color * (1 + 0.04 * rng.sample_smooth_noise(1, height, width))).clamp(0, 1)
    ruled_paper = add_grid_lines(rng, paper, 6, 1, max_opacity=0.35, rotation_deviation=0.15)
    return images.lerp(ruled_paper, rng.sample_region_mask(height, width, (0.3, 2)))


def _add_object_texture(rng: BatchRNG, images: Tensor) -> Tensor:
    """Multiply the regions of one color by fine noise, like grass or gravel. Unlike moiré, it ends at their outline."""
    size = images.shape[2:]
    row, column = (rng.shared.randrange(length) for length in size)
    smooth = apply_lowpass(images, 4)
    distance = (smooth - smooth[..., row, column, None, None]).square().sum(1, keepdim=True).sqrt()
    threshold = distance.mean((2, 3), keepdim=True) * rng.uniform(0.3, 0.9) - 0.02
    region = ((threshold - distance) * 60).clamp(0, 1)
    # A flat background with grain on it must stay a screen's, so only regions that already vary get texture.
    variation = apply_lowpass((compute_luma(smooth) - apply_lowpass(compute_luma(smooth), 12)).abs(), 16)
    region = region * ((variation - 0.004) * 200).clamp(0, 1)
    noise = rng.sample_anisotropic_noise(1, size, 0.7, 2) + rng.sample_anisotropic_noise(1, size, 2, 7) * rng.uniform(
        0.2, 1
    )
    noise = noise * (1 + 0.3 * rng.sample_anisotropic_noise(1, size, 8, 40))
    contrast = rng.log_uniform(0.04, 0.3) * rng.bernoulli(_OBJECT_TEXTURE_PROBABILITY)
    return (images * (1 + noise * contrast * region)).clamp(0, 1)


def _sample_zoomed_crops(rng: BatchRNG, bank: Tensor, size: int, min_zoom: float, max_zoom: float) -> Tensor:
    extent = (size / bank.shape[3] / (rng.log_uniform(min_zoom, max_zoom) * rng.uniform(0.9, 1.15, 2))).clamp(max=1)
    angle = rng.normal(0.04) + rng.bernoulli(0.15) * rng.uniform(-0.8, 0.8)
    center = (1 - extent) * rng.uniform(-1, 1, 2)
    steps = torch.linspace(-1, 1, size, device=bank.device)
    x, y = steps * extent[:, :1], steps[:, None] * extent[:, 1:]
    grid = torch.cat([x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()], 1) + center
    return sample_grid(rng.sample_items(bank) / 255, grid.permute(0, 2, 3, 1), "bicubic", "reflection")


def _jitter_colors(rng: BatchRNG, images: Tensor) -> Tensor:
    shuffled = images[:, torch.tensor(rng.shared.sample(range(3), 3)).to(rng.device, non_blocking=True)]
    images = images.lerp(shuffled, rng.bernoulli(0.35))
    saturation = rng.log_uniform(0.6, 1.9) * rng.bernoulli(0.94) * (1 + 2 * rng.bernoulli(0.06))
    images = compute_luma(images).lerp(images, saturation).clamp(0, 1)
    images = images.pow(rng.normal(0.25).exp())
    shading = (
        rng.sample_smooth_noise(1, images.shape[2], images.shape[3], 2) * rng.uniform(0, 0.1) + rng.normal(0.04, 3)
    ).exp()
    black, white = rng.uniform(-0.08, 0.1), rng.uniform(0.65, 1.2)
    return (black + (white - black) * images * shading).clamp(0, 1)


def sample_native_crops(rng: BatchRNG, bank: Tensor, size: int) -> Tensor:
    """Sample crops without resampling.

    Args:
        rng: The source of random values.
        bank: Clean squares, uint8, shape (N, 3, S, S).
        size: The output's height and width in pixels.

    Returns:
        Images in [0, 1], shape (B, 3, size, size).
    """
    top, left = (rng.shared.randint(0, bank.shape[3] - size) for _ in range(2))
    return rng.sample_items(bank[..., top : top + size, left : left + size]) / 255


def add_grid_lines(
    rng: BatchRNG,
    images: Tensor,
    min_pitch: float,
    probability: float,
    max_opacity: float = 0.9,
    rotation_deviation: float = 0.03,
) -> Tensor:
    """Draw the lines of graph paper or a spreadsheet, which resemble a pixel grid and must be preserved.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).
        min_pitch: The minimum line spacing in pixels.
        probability: The probability that an image gets lines.
        max_opacity: The lines' maximum opacity.
        rotation_deviation: The standard deviation of the lines' angle in radians.

    Returns:
        Images of the same shape and range.
    """
    x, y = rng.create_pixel_grid(*images.shape[2:])
    pixel_aligned = rng.bernoulli(0.3)
    angle = rng.normal(rotation_deviation) * (1 - pixel_aligned)
    pitch = torch.cat([rng.log_uniform(1, 5) ** rng.bernoulli(0.5), rng.uniform(1, 1)], 1)
    pitch = pitch * rng.log_uniform(min_pitch, 5.6 * min_pitch)
    pitch = pitch.lerp(pitch.round(), pixel_aligned)
    distance = ((torch.cat([x + angle * y, y - angle * x], 1) / pitch + rng.uniform(0, 1, 2)) % 1 - 0.5) * pitch
    width = rng.uniform(0.7, 2.2).minimum(pitch[:, 1:] / 12)
    lines = (distance / width).square().amin(1, keepdim=True).clamp(max=30).neg().exp()
    line_color = (rng.uniform(0.1, 0.7) + rng.normal(0.12, 3)).clamp(0, 1)
    return images.lerp(line_color, lines * (rng.log_uniform(0.12, max_opacity) * rng.bernoulli(probability)))
