"""The simulator of the subject `fabric`: photos of cloth and other fine texture, with and without aliasing."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.image_ops.color import compute_luma
from ....core.image_ops.filters import apply_box_blur, apply_lowpass, mix_channels, resize_images
from ....core.image_ops.tiles import JPEG_BLOCK_SIZE
from .augmentation import sample_augmented_crops
from .camera import apply_camera_postprocessing, quantize_to_8_bits, simulate_jpeg
from .cloth import Scene, add_cloth, add_striped_cloth
from .rng import BatchRNG
from .sensor import apply_bayer_mosaic, simulate_demosaicing
from .weights import FabricWeights

_DEMOSAIC_MARGIN = 8


def simulate_fabric_pair(rng: BatchRNG, bank: Tensor, size: int, weights: FabricWeights) -> tuple[Tensor, Tensor]:
    """Simulate photos of cloth and other fine texture. Those without moiré are their own targets.

    Args:
        rng: The source of random values.
        bank: Clean squares, uint8, shape (N, 3, S, S).
        size: The output's height and width in pixels, a multiple of 16.
        weights: The simulator's mixture weights.

    Returns:
        Degraded images and their targets in [0, 1], each of shape (B, 3, size, size).
    """
    selector = rng.shared.random()
    if selector < weights.clean:
        images = _sample_scene(rng, bank, size, weights.cloth_when_clean, weights.stripes, is_resolved=True).target
        images = quantize_to_8_bits(images.lerp(apply_camera_postprocessing(rng, images, 0), rng.bernoulli(0.4)))
        return images, images

    padded_size = size + JPEG_BLOCK_SIZE
    if selector < weights.clean + weights.resized:
        degraded, targets = _sample_scene(rng, bank, padded_size, weights.cloth, weights.stripes, is_resolved=False)
    else:
        degraded, targets = _simulate_camera_pair(rng, bank, padded_size, weights)
    degraded = quantize_to_8_bits(degraded.lerp(simulate_jpeg(rng, degraded), rng.bernoulli(weights.jpeg)))
    # Cropping moves the CFA and the JPEG blocks to an arbitrary offset, so that the remover depends on neither.
    top, left = (rng.shared.choice((0, rng.shared.randrange(JPEG_BLOCK_SIZE))) for _ in range(2))
    crop = (..., slice(top, top + size), slice(left, left + size))
    return degraded[crop], targets[crop]


def _sample_scene(
    rng: BatchRNG, bank: Tensor, size: int, cloth_probability: float, stripe_probability: float, is_resolved: bool
) -> Scene:
    if rng.shared.random() < 0.4:
        images = sample_augmented_crops(rng, bank, size, (0.15, 2.5))
    else:
        images = _sample_detailed_crops(rng, bank, size).clamp(0, 1)
    scene = add_cloth(rng, Scene(images, images), cloth_probability, is_resolved)
    if rng.shared.random() < 0.3:  # A second garment, or a seam.
        scene = add_cloth(rng, scene, cloth_probability, is_resolved)
    return add_striped_cloth(rng, scene, stripe_probability)


def _simulate_camera_pair(rng: BatchRNG, bank: Tensor, size: int, weights: FabricWeights) -> tuple[Tensor, Tensor]:
    """Photograph a scene with a Bayer sensor, and sometimes resize the photo."""
    scale = 1.5 ** rng.shared.uniform(-1, 1) if rng.shared.random() < weights.rescaled_sensor else 1
    sensor_size = 2 * round(size * scale / 2) + 2 * _DEMOSAIC_MARGIN
    scene = _sample_scene(rng, bank, sensor_size, weights.cloth, weights.stripes, is_resolved=True)
    pairs = _apply_picture_style(rng, _simulate_capture(rng, scene.sampled), scene.target)
    pairs = pairs[..., _DEMOSAIC_MARGIN:-_DEMOSAIC_MARGIN, _DEMOSAIC_MARGIN:-_DEMOSAIC_MARGIN]
    pairs = resize_images(pairs, size, size) if scale >= 1 else F.interpolate(pairs, (size, size), mode="bicubic")
    degraded, targets = pairs.clamp(0, 1).chunk(2, 1)
    return degraded, targets


def _apply_picture_style(rng: BatchRNG, degraded: Tensor, targets: Tensor) -> Tensor:
    """Give both images a camera's saturation, sharpening and noise, and concatenate them by channel."""
    enabled = rng.bernoulli(0.4)
    saturation = 1 + rng.uniform(0, 0.4) * enabled
    sharpening = rng.uniform(-0.5, 1).clamp(min=0) * enabled
    noise = rng.sample_white_noise(1, *targets.shape[2:]) * (rng.log_uniform(0.002, 0.015) * rng.bernoulli(0.5))
    styled = []
    for images in degraded, targets:
        luma = compute_luma(images)
        styled.append(luma.lerp(images, saturation) + torch.addcmul(noise, luma - apply_box_blur(luma, 3), sharpening))
    return torch.cat(styled, 1)


def _sample_detailed_crops(rng: BatchRNG, bank: Tensor, size: int) -> Tensor:
    """Sample crops that are downscaled and sharpened, so that they have detail at the Nyquist limit."""
    source_size = min(bank.shape[3], round(size * rng.shared.choice([1, rng.shared.uniform(1, 2)])))
    images = resize_images(sample_augmented_crops(rng, bank, max(size, source_size), (0.05, 1.5)), size, size)
    images = images + (images - apply_box_blur(images, 3)) * (rng.uniform(0, 1.5) * (source_size > size))
    # Augmented crops are saturated like screen content. The fine detail of real objects is nearly gray.
    return compute_luma(images).lerp(images, rng.log_uniform(0.5, 2).clamp(max=1) * rng.bernoulli(0.97))


def _simulate_capture(rng: BatchRNG, images: Tensor) -> Tensor:
    """Apply channel crosstalk, a Bayer mosaic, demosaicing and a camera's suppression of false color."""
    gamma = 1 + 1.2 * rng.bernoulli(0.55)
    linear_rgb = images.pow(gamma)
    # Crosstalk desaturates the sensor's colors. The color matrix that corrects it amplifies false color.
    saturation = 1 - rng.uniform(0, 0.4) * rng.bernoulli(0.4)
    raw = apply_bayer_mosaic(linear_rgb.mean(1, keepdim=True).lerp(linear_rgb, saturation))
    demosaiced = simulate_demosaicing(rng, raw) if rng.shared.random() < 0.5 else _demosaic_linearly(rng, raw)
    demosaiced = demosaiced.mean(1, keepdim=True).lerp(demosaiced, 1 / saturation)
    artifact = demosaiced.clamp_(0, 1).pow(1 / gamma) - images

    luma = compute_luma(artifact)
    chroma = artifact - luma
    smooth_chroma = apply_lowpass(chroma, rng.shared.uniform(1.5, 5))
    processed_chroma = (smooth_chroma + mix_channels(rng.normal(0.15, 9).view(-1, 3, 3), smooth_chroma)).mul_(
        rng.log_uniform(0.4, 1.4)
    )
    # Tone curves and chroma suppression leave dark or light contours along the color bands.
    contours = smooth_chroma.abs().mean(1, keepdim=True) * rng.normal(0.3) * rng.bernoulli(0.4)
    processed = processed_chroma + (
        luma * rng.uniform(0.3, 1.3).clamp(max=1) + contours - compute_luma(processed_chroma)
    )
    return images + artifact.lerp(processed, rng.bernoulli(0.4))


def _demosaic_linearly(rng: BatchRNG, raw: Tensor) -> Tensor:
    """Demosaic bilinearly, or with a correction by the curvature of each site's measured color."""

    def average_neighbors(dim: int, step: int = 1) -> Tensor:
        return (raw.roll(step, dim) + raw.roll(-step, dim)) / 2

    mean_x, mean_y, far_mean_x, far_mean_y = (
        average_neighbors(3),
        average_neighbors(2),
        average_neighbors(3, 2),
        average_neighbors(2, 2),
    )
    corners = (mean_x.roll(1, 2) + mean_x.roll(-1, 2)) / 2
    gain, curvature = (
        rng.uniform(0.8, 1.2).lerp(rng.uniform(1, 1), rng.bernoulli(0.6)),
        raw - (far_mean_x + far_mean_y) / 2,
    )
    gain = gain * rng.bernoulli(0.55)
    green, other = (mean_x + mean_y) / 2 + gain * curvature / 2, corners + gain * curvature * 0.75
    row_color = mean_x + gain * (5 * raw - 4 * corners - 2 * far_mean_x + far_mean_y) / 8
    column_color = mean_y + gain * (5 * raw - 4 * corners - 2 * far_mean_y + far_mean_x) / 8
    sites = {
        (0, 0): (raw, green, other),
        (0, 1): (row_color, raw, column_color),
        (1, 0): (column_color, raw, row_color),
    }
    result = torch.cat([other, green, raw], 1)
    for (row, column), planes in sites.items():
        result[..., row::2, column::2] = torch.cat([plane[..., row::2, column::2] for plane in planes], 1)
    return result
