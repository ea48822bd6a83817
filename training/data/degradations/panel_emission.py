"""The emission of a random white panel, projected onto a pixel grid."""

from math import pi

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.image_ops.filters import compute_rms, sample_grid
from ....core.optics.geometry import CameraView, project_to_screen
from ....core.optics.panels import CELL_SIZE, compute_harmonics, compute_mtf, get_emitter_layout
from .rng import BatchRNG

_LAYOUT_WEIGHTS = {"lcd-rgb": 0.66, "lcd-bgr": 0.14, "oled": 0.12, "crt": 0.05, "led-wall": 0.03}
_LAYOUTS = torch.stack([get_emitter_layout(name) for name in _LAYOUT_WEIGHTS])
_HARMONIC_COUNT = 6
_CELL_SAMPLE_COUNT = 64


def sample_panel_cell(rng: BatchRNG, frequency: Tensor) -> Tensor:
    """Sample one cell of a random panel, filtered by the lens and the sensor's pixel aperture.

    Args:
        rng: The source of random values.
        frequency: Screen pixels per sensor pixel, shape (B, 1, 1, 1).

    Returns:
        Nonnegative emission with mean 1, shape (B, 3, 65, 65).
    """
    layout = rng.choice(_LAYOUTS, list(_LAYOUT_WEIGHTS.values()))
    x, y, width, height = layout.unbind(-1)
    odd_rows = torch.arange(CELL_SIZE**2, device=rng.device) // CELL_SIZE
    x = x + odd_rows * (rng.bernoulli(0.3) * rng.normal(0.04))[..., 0]  # Two-domain panels offset alternate rows.
    width = width * rng.uniform(0.75, 1.2)[..., 0]
    height = height * rng.uniform(0.68, 1.18)[..., 0]
    layout = torch.stack([x, y, width, height], -1)

    steps = torch.arange(-_HARMONIC_COUNT * CELL_SIZE, _HARMONIC_COUNT * CELL_SIZE + 1, device=rng.device) / CELL_SIZE
    frequency_y, frequency_x = torch.meshgrid(steps, steps, indexing="ij")
    series = compute_harmonics(layout, frequency_x.flatten(), frequency_y.flatten()).unflatten(-1, frequency_x.shape)
    # Camera shake and astigmatism make the blur anisotropic, which turns a grid into stripes.
    skew = rng.normal(0.2).exp()
    series = series * compute_mtf(
        frequency_x * frequency * skew, frequency_y * frequency / skew, rng.uniform(0.2, 0.62)
    )
    # Subpixels are not plain rectangles: notches and wiring shift the weight between harmonics.
    series = (
        series
        * (rng.normal(0.25) * (frequency_x != 0) * (frequency_y != 0) + rng.normal(0.3) * (frequency_y != 0)).exp()
    )

    return _evaluate_fourier_series(series, steps).clamp(min=0)


def sample_beat_cell(rng: BatchRNG) -> Tensor:
    """Sample one period of bands with arbitrary colors.

    Args:
        rng: The source of random values.

    Returns:
        A pattern with mean 0 and RMS 1, shape (B, 3, 65, 65).
    """
    steps = torch.arange(-2, 3, device=rng.device) * 1.0
    frequency_y, frequency_x = torch.meshgrid(steps, steps, indexing="ij")
    strength = rng.normal(1, 25).view(-1, 1, 5, 5).exp() / (frequency_x.abs() + frequency_y.abs()).clamp(min=1) ** 3
    strength = strength * ((frequency_x != 0) | (frequency_y != 0)) * (rng.normal(0.7) * (frequency_x != 0)).exp()
    real, imaginary = rng.normal(1, 150).view(-1, 2, 3, 5, 5).unbind(1)
    # Most bands alternate between two hues; a large imaginary part makes them cycle through all hues.
    cell = _evaluate_fourier_series(torch.complex(real * strength, imaginary * strength * rng.uniform(0, 1)), steps)
    return cell / compute_rms(cell)


def _evaluate_fourier_series(series: Tensor, steps: Tensor) -> Tensor:
    phase = 2 * pi * torch.linspace(0, CELL_SIZE, _CELL_SAMPLE_COUNT + 1, device=series.device)[:, None] * steps
    waves = torch.complex(phase.cos(), phase.sin())
    return (waves @ series @ waves.T).real


def sample_panel_emission(
    rng: BatchRNG,
    panel: Tensor,
    frequency: Tensor,
    height: int,
    width: int,
    skew: Tensor,
    curvature: Tensor,
    rotation_probability: float = 0,
) -> Tensor:
    """Project a periodic panel from a random camera pose into a crop of a larger photo.

    Args:
        rng: The source of random values.
        panel: One cell, shape (B, 3, 65, 65).
        frequency: Screen pixels per sensor pixel, shape (B, 1, 1, 1), or (B, 2, 1, 1) for x and y.
        height: The output's height in pixels.
        width: The output's width in pixels.
        skew: Scales the camera's roll, tilt and distortion, shape (B, 1, 1, 1).
        curvature: Extra distortion in screen pixels per 256 sensor pixels, shape (B, 1, 1, 1). It models a downscaled
            photo, which shows a whole frame's rings in one crop.
        rotation_probability: The probability that the camera has a large roll angle.

    Returns:
        The emission, shape (B, 3, height, width).
    """
    size = max(height, width)
    half_frame_size = rng.log_uniform(500, 2300).clamp(min=size / 2)
    max_offset = 1 - size / 2 / half_frame_size
    # The mapping is smooth, so it is computed at every fourth pixel and interpolated.
    x, y = (torch.linspace(0, n - 1, n // 4 + 2, device=rng.device) - n / 2 for n in (width, height))
    y = y[:, None]
    tilt, lens = rng.log_uniform(0.004, 0.07) * skew, rng.log_uniform(0.004, 0.035) * skew
    barrel = rng.normal(1) * lens
    view = CameraView(
        angle=(rng.normal(1) * rng.log_uniform(0.008, 0.12) + rng.bernoulli(0.1) * rng.uniform(-0.8, 0.8)) * skew
        + rng.bernoulli(rotation_probability) * rng.normal(0.35),
        tilt_x=rng.normal(1) * tilt,
        tilt_y=rng.normal(1) * tilt,
        barrel=barrel,
        moustache=barrel * rng.uniform(-0.7, 0.1),
    )
    u, v = project_to_screen(
        view,
        x / half_frame_size + max_offset * rng.uniform(-1, 1),
        y / half_frame_size + max_offset * rng.uniform(-0.7, 0.7),
    )
    x, y = (x + rng.normal(0.3 * width)) / 256, (y + rng.normal(0.3 * height)) / 256
    terms = [x * x, x * y, y * y, *(axis * (x * x + y * y) * (128 / max(size, 512)) for axis in (x, y))]
    coordinates = torch.cat([u, v], 1) * (half_frame_size * frequency) + rng.uniform(0, CELL_SIZE, 2)
    for term in terms:
        coordinates = coordinates.addcmul(term, curvature * rng.normal(1, 2))
    cells = F.interpolate(coordinates / CELL_SIZE, (height, width), mode="bilinear", align_corners=True)
    grid = cells.remainder_(1).mul_(2).sub_(1).permute(0, 2, 3, 1)
    return sample_grid(panel, grid, align_corners=True)
