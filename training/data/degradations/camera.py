"""Camera processing after demosaicing: noise reduction, sharpening and JPEG."""

from math import pi

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.image_ops.color import LUMA_WEIGHTS, compute_luma
from ....core.image_ops.filters import apply_box_blur, apply_lowpass, compute_rms
from .rng import BatchRNG


def simulate_denoising(rng: BatchRNG, artifact: Tensor) -> Tensor:
    """Apply a camera's noise reduction to a sensor artifact.

    Cameras filter along edges, not across them. Filtering only the artifact approximates that at a lower cost.

    Args:
        rng: The source of random values.
        artifact: Degraded minus clean, shape (B, 3, H, W).

    Returns:
        The remaining artifact, of the same shape.
    """
    luma = compute_luma(artifact)
    chroma = artifact - luma
    chroma = chroma.lerp(apply_lowpass(chroma, rng.shared.uniform(1.5, 4)), rng.uniform(0.3, 2).clamp(max=1))

    smooth = apply_box_blur(luma, 3)
    detail = luma - smooth
    # Noise reduction removes the grid only where its energy is below a threshold, which leaves patches.
    energy = apply_lowpass(detail.abs(), rng.shared.uniform(2, 8))
    threshold = compute_rms(energy) * rng.log_uniform(0.4, 1.6) * rng.bernoulli(0.35)
    retained = torch.sigmoid((energy / (threshold + 1e-4) - 1) * rng.uniform(2, 7))
    luma = torch.addcmul(smooth, detail, retained * rng.log_uniform(0.35, 2))
    return torch.addcmul(luma * rng.log_uniform(0.6, 1.6), chroma, rng.log_uniform(0.5, 1.6))


def apply_camera_postprocessing(rng: BatchRNG, images: Tensor, artifact: Tensor | float) -> Tensor:
    """Add an artifact, sharpening halos, noise and JPEG compression.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).
        artifact: Added to `images`, with whose shape it must broadcast.

    Returns:
        Images in [0, 1], quantized to 8 bits, shape (B, 3, H, W).
    """
    size = images.shape[2:]
    halo = compute_luma(images)
    halo = (halo - apply_box_blur(halo, 3)) * rng.uniform(-0.6, 0.9).clamp(min=0)
    grain = rng.sample_white_noise(1, *size) + rng.sample_white_noise(3, *size) * rng.uniform(-0.5, 0.7).clamp(min=0)
    grain = grain * (rng.log_uniform(0.002, 0.016) * rng.bernoulli(0.75))
    degraded = (images + artifact + halo + grain).clamp(0, 1)
    return quantize_to_8_bits(degraded.lerp(simulate_jpeg(rng, degraded), rng.bernoulli(0.75)))


def quantize_to_8_bits(images: Tensor) -> Tensor:
    """Clamp `images` to [0, 1] and round them to multiples of 1/255."""
    return images.clamp(0, 1).mul_(255).round_().div_(255)


def simulate_jpeg(rng: BatchRNG, images: Tensor) -> Tensor:
    """Apply JPEG quantization at a quality from about 70 to 100, usually with 4:2:0 chroma subsampling.

    Args:
        rng: The source of random values.
        images: Float32 images in [0, 1], shape (B, 3, H, W), where H and W are multiples of 16.

    Returns:
        Unclamped images of the same shape.
    """
    luma = compute_luma(images)
    chroma = (images[:, ::2] - luma) * 0.64
    step = rng.log_uniform(0.6, 8).float() / 255
    if rng.shared.random() < 0.7:
        chroma = F.interpolate(
            _quantize_dct_blocks(F.avg_pool2d(chroma, 2), step * 1.5), scale_factor=2, mode="bilinear"
        )
    else:
        chroma = _quantize_dct_blocks(chroma, step * 1.5)
    luma = _quantize_dct_blocks(luma, step)
    red, blue = (chroma / 0.64).split(1, 1)
    return luma + torch.cat([red, (LUMA_WEIGHTS[0] * red + LUMA_WEIGHTS[2] * blue) / -LUMA_WEIGHTS[1], blue], 1)


def _quantize_dct_blocks(planes: Tensor, step: Tensor) -> Tensor:
    indices = torch.arange(8, device=planes.device)
    dct = torch.cos(pi / 8 * indices[:, None] * (indices + 0.5)) / 2 * torch.where(indices == 0, 0.5**0.5, 1)[:, None]
    basis = torch.kron(dct, dct)
    steps = step * (1 + 0.45 * (indices[:, None] + indices)).flatten()
    blocks = F.pixel_unshuffle(planes, 8).unflatten(1, (-1, 64)).flatten(3).transpose(2, 3)
    blocks = ((blocks @ basis.T / steps).round() * steps) @ basis
    return F.pixel_shuffle(
        blocks.transpose(2, 3).reshape(len(planes), -1, planes.shape[2] // 8, planes.shape[3] // 8), 8
    )
