"""Color bands and fine aliasing from a screen whose pixels the sensor cannot resolve."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.image_ops.color import compute_luma, extract_chroma
from ....core.image_ops.filters import apply_box_blur, apply_lowpass, compute_rms, mix_channels, resize_images
from .camera import simulate_denoising
from .panel_emission import sample_beat_cell, sample_panel_cell, sample_panel_emission
from .rng import BatchRNG
from .sensor import simulate_sensor

_MARGIN = 8
GAMMA = 2.2
# Bands are widest where a screen harmonic is near the CFA frequency (0.5 cycles per pixel) or the sampling rate.
_RESONANT_FREQUENCY_WEIGHTS = {1 / 2: 0.58, 1 / 4: 0.12, 1 / 3: 0.1, 1: 0.06, 1 / 6: 0.04, 2 / 5: 0.06, 2 / 3: 0.04}
_SENSOR_SCALE_WEIGHTS = {(1, 1): 0.33, (0.55, 1): 0.09, (1, 2.1): 0.42, (2.1, 3.2): 0.16}


def generate_bands(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate the bands of a simulated sensor, at its native resolution or resized.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    scale = rng.shared.uniform(
        *rng.shared.choices(list(_SENSOR_SCALE_WEIGHTS), list(_SENSOR_SCALE_WEIGHTS.values()))[0]
    )
    artifact = simulate_sensor_artifact(rng, images, scale)
    artifact = artifact + _generate_resampled_grid(rng, images) * rng.bernoulli(0.25)
    artifact = apply_box_blur(artifact, 3).lerp(
        artifact, rng.uniform(0, 2.2).clamp(max=1)
    )  # Often only the bands remain.
    procedural = generate_procedural_bands(rng, images)
    artifact = artifact.lerp(
        procedural * (compute_rms(artifact) / (compute_rms(procedural) + 1e-4)),
        rng.bernoulli(0.35) * rng.uniform(0.3, 0.9),
    )
    artifact = apply_spatial_envelope(
        rng, _apply_gamma_gain(rng, artifact + _generate_luma_bands(rng, artifact), images)
    )
    # The parameters above span more amplitudes than real photos do. Scale toward a sampled realistic RMS.
    return artifact * (sample_artifact_rms(rng, images, 0.01, 0.1) / (compute_rms(artifact) + 1e-4)).pow(0.8).clamp(
        max=3.5
    )


def generate_soft_bands(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate wide bands only, as from a high-density screen or after a first restoration pass.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    artifact = apply_lowpass(generate_procedural_bands(rng, images, 0.005, 0.07), rng.shared.uniform(1.5, 6))
    artifact = apply_spatial_envelope(
        rng, _apply_gamma_gain(rng, artifact + _generate_luma_bands(rng, artifact), images)
    )
    artifact = artifact * (sample_artifact_rms(rng, images, 0.006, 0.06) / (compute_rms(artifact) + 1e-4))
    return artifact + generate_blotch_noise(rng, images)


def sample_artifact_rms(rng: BatchRNG, images: Tensor, low: float, high: float) -> Tensor:
    """Sample a log-uniform artifact RMS, scaled down for dark images.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).
        low: The lower bound.
        high: The upper bound.

    Returns:
        The RMS, shape (B, 1, 1, 1).
    """
    return rng.log_uniform(low, high) * (images.mean((1, 2, 3), keepdim=True) + 0.2).sqrt()


def generate_blotch_noise(rng: BatchRNG, images: Tensor) -> Tensor:
    """Generate the luma and chroma blotches that noise reduction leaves.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    size = images.shape[2:]
    luma = rng.sample_anisotropic_noise(1, size, 1.5, 6) * rng.uniform(-0.004, 0.009).clamp(min=0)
    return luma + rng.sample_anisotropic_noise(3, size, 4, 16) * rng.uniform(-0.004, 0.006).clamp(min=0)


def _apply_gamma_gain(rng: BatchRNG, artifact: Tensor, images: Tensor) -> Tensor:
    """Amplify false color in a saturated color's weakest channel, as gamma does to an error added in linear RGB."""
    floor = rng.log_uniform(0.08, 0.4)
    slope = ((images.amax(1, keepdim=True) + floor) / (images + floor)).pow(rng.uniform(0.5, 1.5))
    chroma = extract_chroma(artifact)
    return artifact + chroma * (slope.clamp(max=6) - 1) * rng.bernoulli(0.45)


def apply_spatial_envelope(rng: BatchRNG, artifact: Tensor) -> Tensor:
    """Confine an artifact to parts of the image, as defocus and noise reduction do.

    Args:
        rng: The source of random values.
        artifact: Shape (B, C, H, W).

    Returns:
        The attenuated artifact, of the same shape.
    """
    envelope = torch.sigmoid(
        rng.sample_smooth_noise(1, artifact.shape[2], artifact.shape[3], 4) * rng.uniform(1, 4) + rng.uniform(-1.5, 1)
    )
    return artifact * (1 - (1 - envelope) * rng.bernoulli(0.45) * rng.uniform(0.6, 1))


def simulate_sensor_artifact(
    rng: BatchRNG, images: Tensor, scale: float, panel_contrast: float = 1, rotation_probability: float = 0
) -> Tensor:
    """Simulate a panel, a lens, a Bayer sensor, noise reduction and resizing.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).
        scale: The sensor's size relative to the images.
        panel_contrast: At 0, the camera sees the images without a panel.
        rotation_probability: The probability that the camera has a large roll angle.

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    size, shared_rng = images.shape[2:], rng.shared
    aspect_ratio = shared_rng.uniform(1, 1.8) if scale > 1.2 and shared_rng.random() < 0.35 else 1
    scales = shared_rng.sample([scale * aspect_ratio**0.5, scale / aspect_ratio**0.5], 2)
    sensor_size = [2 * round(length * factor / 2) for length, factor in zip(size, scales, strict=True)]
    height, width = (length + 2 * _MARGIN for length in sensor_size)

    resonance = rng.choice(
        torch.tensor(list(_RESONANT_FREQUENCY_WEIGHTS)), list(_RESONANT_FREQUENCY_WEIGHTS.values())
    ).view(-1, 1, 1, 1)
    curved = rng.bernoulli(0.45)
    skew, curvature = 1 - 0.6 * curved, curved * rng.log_uniform(0.7, 14) / scale**2
    frequency = resonance * (rng.normal(1) * rng.log_uniform(0.012, 0.12) * skew).exp()
    frequency = frequency.lerp(rng.log_uniform(0.09, 0.75), rng.bernoulli(0.17))
    emission = sample_panel_emission(
        rng, sample_panel_cell(rng, frequency), frequency, height, width, skew, curvature, rotation_probability
    )

    # The remaining steps are memory-bound, and half precision is sufficient.
    rng.dtype = torch.float32 if rng.device.type == "cpu" else torch.float16
    focus = (1 - (rng.sample_smooth_noise(1, height, width) * rng.uniform(0, 0.5)).abs_()).clamp_(
        min=0
    ) * panel_contrast
    content = F.interpolate(images.to(rng.dtype), sensor_size, mode="bilinear")
    content = F.pad(content, (_MARGIN,) * 4, mode="replicate")
    # Tone mapping lifts shadows, and moiré with them; glare and the black level do the opposite.
    gamma, black = rng.uniform(1.7, 2.9), rng.log_uniform(0.01, 0.15)
    linear = (content + black).pow_(gamma)
    captured = simulate_sensor(rng, torch.addcmul(linear, linear * focus, emission.to(rng.dtype).sub_(1)))
    artifact = captured.clamp_(min=0).pow_(1 / gamma).sub_(black).clamp_(0, 1).sub_(content)
    artifact = simulate_denoising(rng, artifact)[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN].float()
    rng.dtype = torch.float32

    resize_mode = (
        shared_rng.choices(["antialiased", "bilinear", "nearest-exact"], [0.4, 0.4, 0.2])[0] if scale > 1 else "bicubic"
    )
    artifact = (
        resize_images(artifact, *size)
        if resize_mode == "antialiased"
        else F.interpolate(artifact, size, mode=resize_mode)
    )
    chroma = extract_chroma(artifact)
    fine_chroma = chroma - apply_lowpass(chroma, shared_rng.uniform(2, 9))
    artifact = artifact - fine_chroma * rng.uniform(-1.2, 1).clamp(min=0)
    # Color matrices differ between cameras, which rotates the bands' hues.
    return artifact + mix_channels(rng.normal(0.1, 9).view(-1, 3, 3), chroma)


def _generate_resampled_grid(rng: BatchRNG, images: Tensor) -> Tensor:
    """Approximate a resolved pixel grid in a photo that was downscaled by too large a factor to simulate."""
    panel = sample_panel_cell(rng, rng.uniform(0.15, 0.4))
    luma = compute_luma(panel)
    panel = luma.lerp(panel, rng.uniform(-0.1, 0.5).clamp(min=0)).pow(1 / GAMMA)
    panel = panel / panel.mean((2, 3), keepdim=True) - 1
    aliased = rng.bernoulli(0.55)
    frequency = rng.uniform(0.14, 0.48).lerp(rng.uniform(0.5, 1.5, 2), aliased)
    curvature = aliased * rng.log_uniform(0.5, 16)
    emission = sample_panel_emission(
        rng, panel, frequency, images.shape[2], images.shape[3], rng.uniform(0.5, 1.5), curvature
    )
    carrier = images.lerp(compute_luma(images), rng.uniform(0, 1)) + rng.uniform(0, 0.2)
    return emission * carrier * (rng.log_uniform(0.2, 1.2) * (1 + 0.25 * rng.sample_smooth_noise(1, *images.shape[2:])))


def generate_procedural_bands(
    rng: BatchRNG, images: Tensor, min_frequency: float = 0.006, max_frequency: float = 0.14
) -> Tensor:
    """Generate bands without the sensor model, so that a remover does not overfit to it.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).
        min_frequency: The lower bound in cycles per pixel.
        max_frequency: The upper bound in cycles per pixel.

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    height, width = images.shape[2:]
    frequency = rng.log_uniform(min_frequency, max_frequency) * rng.normal(0.5, 2).exp()
    bands = sample_panel_emission(
        rng, sample_beat_cell(rng), frequency, height, width, rng.uniform(1, 8), rng.log_uniform(0.4, 12)
    )
    bands = bands.lerp(apply_lowpass(bands, rng.shared.uniform(2, 8)), rng.uniform(0, 1.6).clamp(max=1))
    # Each primary makes its own bands. They show in its own channel, and by crosstalk in the others.
    source = images.lerp(compute_luma(images), rng.uniform(-0.5, 0.8).clamp(min=0)).pow(rng.log_uniform(0.5, 1.6))
    bands = bands * source
    return bands - compute_luma(bands) * rng.uniform(-0.3, 1.3).clamp(0, 1)


def _generate_luma_bands(rng: BatchRNG, artifact: Tensor) -> Tensor:
    """Return the luma bands that tone curves add at 1× and 2× the color bands' frequency, shape (B, 1, H, W)."""
    bands = apply_lowpass(extract_chroma(artifact), rng.shared.uniform(1.5, 5))
    first, second, third = mix_channels(rng.normal(0.7, 9).view(-1, 3, 3), bands).split(1, 1)
    harmonic = second.abs() - third.abs()
    harmonic = harmonic - apply_lowpass(harmonic, rng.shared.uniform(24, 96))
    return (first * rng.uniform(0, 0.7) + harmonic * rng.uniform(0, 1)) * rng.bernoulli(0.6)
