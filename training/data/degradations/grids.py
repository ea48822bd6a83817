"""A screen's pixel grid after a phone has resolved, binned, denoised, sharpened and upscaled it."""

from math import pi

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.image_ops.color import compute_luma
from ....core.image_ops.filters import apply_box_blur, apply_lowpass, compute_rms, mix_channels
from ....core.optics.isp import apply_directional_smoothing, apply_soft_clipping
from .bands import (
    GAMMA,
    apply_spatial_envelope,
    generate_blotch_noise,
    generate_procedural_bands,
    sample_artifact_rms,
    simulate_sensor_artifact,
)
from .panel_emission import sample_panel_cell, sample_panel_emission
from .rng import BatchRNG


def generate_irregular_grid(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate rows and columns that break into dashes and mazes, and beat with their own aliases.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    frequency = rng.log_uniform(0.15, 0.68).lerp(rng.log_uniform(0.07, 0.2), rng.bernoulli(0.13))
    return _add_bands_and_noise(rng, _generate_grid_pattern(rng, images, frequency, 0.7), images, 0.008, 0.26)


def generate_stripes(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate the strong, regular columns of a TV at close range.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    return _add_bands_and_noise(
        rng, _generate_grid_pattern(rng, images, rng.log_uniform(0.13, 0.3), 0.35), images, 0.07, 0.3
    )


def _generate_grid_pattern(rng: BatchRNG, images: Tensor, frequency: Tensor, row_probability: float) -> Tensor:
    size = images.shape[2:]
    u, v = _sample_grid_phases(rng, frequency, *size)

    # Demosaicing favors rows in some regions and columns in others.
    direction_bias = rng.sample_anisotropic_noise(1, size, 1.5, 8).lerp(
        rng.sample_anisotropic_noise(1, size, 12, 70), rng.uniform(-0.7, 1.2).clamp(0, 1)
    )
    direction_bias = torch.tanh(direction_bias * rng.log_uniform(0.7, 6)) * rng.uniform(-0.7, 1.6).clamp(0, 1)
    row_amplitude = rng.log_uniform(0.15, 1.3) * rng.bernoulli(row_probability)
    grid = (
        u.cos() * (1 + direction_bias)
        + v.cos() * row_amplitude * (1 - direction_bias)
        + u.cos() * v.cos() * row_amplitude * rng.normal(0.5)
    )
    for order in (2, 3):
        fade = (-((frequency * order / rng.uniform(0.3, 0.9)) ** 2)).exp()
        grid = grid + (order * u + rng.uniform(0, 2 * pi)).cos() * (rng.normal(0.8) * fade)
    # Aliased harmonics have arbitrary frequencies, and beat with the grid.
    for _ in range(2):
        distant = rng.bernoulli(0.5)
        column_factor = (1 + rng.normal(1) * rng.log_uniform(0.02, 0.4)).lerp(rng.uniform(-1.3, 1.3), distant)
        row_factor = (rng.normal(1) * rng.log_uniform(0.02, 0.5)).lerp(rng.uniform(-1.3, 1.3), distant)
        grid = grid + (column_factor * u + row_factor * v).cos() * (rng.log_uniform(0.12, 1.2) * rng.bernoulli(0.5))
    grid = grid * (1 + rng.sample_anisotropic_noise(1, size, 2, 30) * rng.uniform(-0.3, 0.55).clamp(min=0))
    speckle = rng.sample_anisotropic_noise(1, size, 1, 3)
    grid = grid + (speckle - apply_box_blur(speckle, 7)) * (rng.log_uniform(0.08, 1.6) * rng.bernoulli(0.6))
    grid = _sharpen_and_normalize(rng, _break_into_dashes(rng, grid, 0.65 * row_probability))

    subpixel_phases = torch.arange(3, device=rng.device).view(1, 3, 1, 1) * (2 * pi / 3)
    tint = (u + subpixel_phases * (2 * rng.bernoulli(0.8) - 1)).cos() * rng.uniform(-0.6, 0.6).clamp(min=0)
    grid = grid * rng.normal(0.15, 3).exp() + tint * (0.2 / frequency).clamp(0.5, 2)
    return grid * _sample_grid_amplitude(rng, images)


def generate_maze_artifacts(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate demosaicing mazes and checkered bands, upscaled as by digital zoom or a quad Bayer sensor.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    blurred = apply_lowpass(images, 5)
    artifact = simulate_sensor_artifact(
        rng, blurred, rng.shared.choice([1, 0.5, rng.shared.uniform(0.36, 1)]), rotation_probability=0.35
    )
    artifact = artifact - apply_lowpass(artifact, 96)
    luma = compute_luma(artifact)
    detail = luma - apply_lowpass(luma, rng.shared.uniform(3, 8))
    chroma = (artifact - luma) * rng.log_uniform(0.15, 1.2)
    artifact = (
        _sharpen_and_normalize(rng, _break_into_dashes(rng, detail)) * (compute_rms(artifact) * rng.log_uniform(0.4, 2))
        + chroma
        + (luma - detail) * 0.6
    )
    return _add_bands_and_noise(
        rng, artifact * ((compute_luma(images) + 0.1) / (compute_luma(blurred) + 0.1)), images, 0.02, 0.2
    )


def generate_dash_artifacts(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate the dashes and corners that a phone makes of a barely resolved grid, in rows at its beat frequency.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    height, width = images.shape[2:]
    zoom = rng.shared.choice([rng.shared.uniform(0.55, 1), 1, *[rng.shared.uniform(1, 2.2)] * 2])
    size = round(height / zoom), round(width / zoom)
    u, v = _sample_grid_phases(rng, rng.log_uniform(0.19 * max(zoom, 1.2), 0.66), *size)
    wave = u.cos() + v.cos() * rng.log_uniform(0.5, 1.4) + u.cos() * v.cos() * rng.normal(0.9)
    wave = _break_into_dashes(rng, wave, probability=0.85)
    chroma = (wave.roll(1, rng.shared.choice((2, 3))) * rng.normal(0.12, 3) + wave) * rng.normal(0.12, 3).exp()
    wave = F.interpolate(chroma, (height, width), mode="bicubic")
    wave = wave - apply_box_blur(wave, 5) * rng.uniform(0, 0.8)
    # Noise reduction removes low amplitudes, and sharpening saturates the rest.
    wave = wave / (compute_rms(wave) + 1e-6) + rng.normal(0.35)
    wave = torch.tanh(wave * wave.abs().pow(rng.uniform(-0.7, 1.2).clamp(min=0)) * rng.log_uniform(0.2, 1.2))
    # The beat of grid and sensor modulates the dashes, and adds luma and chroma bands.
    x, y = rng.create_pixel_grid(height, width)
    angle, pitch = rng.uniform(0, pi), rng.log_uniform(5, 45)
    beats = torch.cat([x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()], 1) / pitch
    beats = beats * rng.normal(0.2, 2).exp() + rng.sample_smooth_noise(2, height, width) * rng.log_uniform(0.1, 3)
    first, second = (beats * (2 * pi)).cos().split(1, 1)
    second = second * rng.uniform(-1, 1.5).clamp(0, 1)
    depth = rng.uniform(-0.5, 1.2).clamp(0, 1)
    wave = wave * (1 + first * depth) * (1 + second * depth)
    wave = wave - apply_lowpass(wave, 96)
    tints = first * (rng.normal(0.3, 3) * rng.bernoulli(0.7) + rng.normal(0.4)) + (
        second + first * second
    ) * rng.normal(0.25, 3)
    wave = wave / (compute_rms(wave) + 1e-6) + tints * rng.uniform(-0.8, 1.3).clamp(min=0)
    return _add_bands_and_noise(
        rng, apply_spatial_envelope(rng, wave) * _sample_grid_amplitude(rng, images), images, 0.014, 0.19
    )


def generate_lattice(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate a phone screen's lattice: a few sinusoids at any angle, luma beats and noise.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    size = images.shape[2:]
    x, y = rng.create_pixel_grid(*size)
    curvature = rng.log_uniform(0.002, 0.06) / 256
    curves = sum(term * (curvature * rng.normal(1, 2)) for term in (x * x, x * y, y * y))

    def sample_wave(frequency: Tensor, curvature_std: float) -> Tensor:
        angle = rng.uniform(0, pi)
        cycles = (x * angle.cos() + y * angle.sin()) * frequency + (curves * rng.normal(curvature_std, 2)).sum(
            1, keepdim=True
        )
        return (2 * pi * (cycles + rng.uniform(0, 1))).cos()

    fine = [sample_wave(rng.log_uniform(0.2, 0.62), 0.25) for _ in range(3)]
    grid = fine[0] + fine[1] * rng.uniform(-0.2, 1).clamp(min=0) + fine[2] * rng.uniform(-0.6, 0.8).clamp(min=0)
    beats = sample_wave(rng.log_uniform(0.03, 0.22), 0.5)
    grid = grid * (1 + beats * rng.uniform(-0.5, 0.9).clamp(min=0))
    speckle = rng.sample_anisotropic_noise(1, size, 1, 2)
    grid = grid + (speckle - apply_box_blur(speckle, 5)) * (rng.log_uniform(0.15, 1.5) * rng.bernoulli(0.8))
    grid = _sharpen_and_normalize(rng, _break_into_dashes(rng, grid, 0.3)).lerp(
        beats, rng.uniform(-0.5, 0.9).clamp(min=0)
    )
    grid = apply_spatial_envelope(rng, grid * rng.normal(0.15, 3).exp()) * _sample_grid_amplitude(rng, images)
    grid = grid * (sample_artifact_rms(rng, images, 0.006, 0.13) / (compute_rms(grid) + 1e-3))
    return grid + generate_blotch_noise(rng, images)


def generate_grain(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate a grid that a denoiser has turned into grain: short dashes along two axes, with a weak period.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    height, width = images.shape[2:]
    zoom = rng.shared.uniform(1, 2.2)
    size = round(height / zoom), round(width / zoom)
    u, v = _sample_grid_phases(rng, rng.log_uniform(0.25, 0.6), *size)
    noise = rng.sample_anisotropic_noise(1, size, 1, 1.6)
    grain = noise - apply_box_blur(noise, 3) * rng.uniform(0.5, 1)
    grain = grain + (u.cos() + v.cos() * rng.uniform(0, 1.2)) * rng.log_uniform(0.15, 0.8)
    grain = F.interpolate(_break_into_dashes(rng, grain, 0.85), (height, width), mode="bicubic")
    return _add_bands_and_noise(
        rng, _sharpen_and_normalize(rng, grain) * _sample_grid_amplitude(rng, images), images, 0.008, 0.11
    )


def generate_subpixel_pattern(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate the resolved subpixels of a TV or an LED wall, which have full contrast on a pure color.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    height, width = images.shape[2:]
    frequency = rng.log_uniform(0.14, 0.42).lerp(rng.log_uniform(0.045, 0.16), rng.bernoulli(0.3))
    panel = sample_panel_cell(rng, frequency.clamp(min=rng.uniform(0, 0.3)))
    panel = (panel + rng.log_uniform(0.02, 1)).pow(1 / GAMMA)
    panel = panel / panel.mean((2, 3), keepdim=True) - 1
    artifact = (
        sample_panel_emission(rng, panel, frequency, height, width, rng.uniform(0.5, 3), rng.uniform(0, 1), 0.15)
        * images
    )
    luma = artifact.mean(1, keepdim=True)
    chroma = artifact - luma
    chroma = apply_lowpass(chroma, rng.shared.uniform(1.2, 3)).lerp(chroma, rng.uniform(-1, 1.3).clamp(0, 1))
    chroma = (chroma + mix_channels(rng.normal(0.15, 9).view(-1, 3, 3), chroma)) * rng.log_uniform(0.1, 1.2)
    modulation = 1 + rng.sample_anisotropic_noise(1, (height, width), 1.5, 12) * rng.uniform(-0.1, 0.35).clamp(min=0)
    luma = _sharpen_and_normalize(rng, luma * modulation) * compute_rms(luma) * rng.log_uniform(0.8, 2.5)
    return _add_bands_and_noise(rng, luma + chroma, images, 0.04, 0.32)


def _sample_grid_phases(rng: BatchRNG, frequency: Tensor, height: int, width: int) -> tuple[Tensor, ...]:
    """Return the phases in radians of a screen's columns and of its rows, each of shape (B, 1, height, width)."""
    x, y = rng.create_pixel_grid(height, width)
    angle = rng.normal(1) * rng.log_uniform(0.01, 0.15) + rng.bernoulli(0.35) * rng.normal(0.35)
    angle = angle + rng.bernoulli(0.15) * pi / 4  # Phone screens have diagonal subpixel layouts.
    axes = torch.cat([x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()], 1)
    curvature = rng.log_uniform(0.003, 0.05) / max(256, height, width)
    for term in (x * x, x * y, y * y):
        axes = axes + term * (curvature * rng.normal(1, 2))
    axes = axes * (frequency * rng.normal(0.06, 2).exp()) + rng.uniform(0, 1, 2)
    axes = axes + rng.sample_anisotropic_noise(2, (height, width), 3, 14) * rng.uniform(-0.15, 0.2).clamp(min=0)
    axes = axes + rng.sample_anisotropic_noise(2, (height, width), 20, 90) * rng.uniform(-0.4, 0.2).clamp(min=0)
    return (axes * (2 * pi)).split(1, 1)


def _break_into_dashes(rng: BatchRNG, wave: Tensor, probability: float = 0.45) -> Tensor:
    length = rng.shared.choice((3, 5, 5, 7))
    wave = wave / (compute_rms(wave) + 1e-6)
    noisy = wave + rng.sample_anisotropic_noise(1, wave.shape[2:], 1, 2) * rng.log_uniform(0.1, 0.9)
    dashes = apply_directional_smoothing(noisy, length, rng.log_uniform(8, 60), rng.normal(0.1), rng.uniform(0.3, 1))
    return wave.lerp(dashes, rng.bernoulli(probability) * rng.uniform(0.6, 1.4).clamp(max=1))


def _sharpen_and_normalize(rng: BatchRNG, wave: Tensor) -> Tensor:
    """Soft-clip `wave`, remove its local mean and scale it to an RMS of 1."""
    wave = wave / (compute_rms(wave) + 1e-6)
    wave = wave.lerp(apply_soft_clipping(wave, rng.log_uniform(0.4, 1.8), rng.normal(0.45)), rng.bernoulli(0.6))
    wave = wave - apply_lowpass(wave, 96)
    return wave / (compute_rms(wave) + 1e-6)


def _sample_grid_amplitude(rng: BatchRNG, images: Tensor) -> Tensor:
    """Return the grid's amplitude at each pixel. It falls in shadows and, by highlight compression, in highlights."""
    carrier = images.lerp(compute_luma(images), rng.uniform(0, 1.6).clamp(max=1))
    return (carrier + rng.log_uniform(0.01, 0.2)).pow(rng.uniform(0.5, 1.3)) * (1 - carrier**4 * rng.uniform(0, 0.9))


def _add_bands_and_noise(rng: BatchRNG, grid: Tensor, images: Tensor, min_rms: float, max_rms: float) -> Tensor:
    """Scale `grid` to an RMS from `min_rms` to `max_rms` with varying focus, and add bands and blotch noise."""
    grid = grid * (1 + rng.uniform(0, 0.5) * rng.sample_smooth_noise(1, images.shape[2], images.shape[3])).clamp(min=0)
    grid = grid * (sample_artifact_rms(rng, images, min_rms, max_rms) / (compute_rms(grid) + 1e-3))
    bands = generate_procedural_bands(rng, images)
    band_rms = (compute_rms(grid) * rng.log_uniform(0.08, 1.2)).clamp(max=0.06) * rng.bernoulli(0.6)
    return grid + bands * (band_rms / (compute_rms(bands) + 1e-3)) + generate_blotch_noise(rng, images)
