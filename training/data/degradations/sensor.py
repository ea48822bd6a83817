"""A random Bayer sensor and its demosaicing, which turn fine structure into color bands and maze artifacts."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.image_ops.filters import apply_box_blur, mix_channels
from .rng import BatchRNG


def simulate_sensor(rng: BatchRNG, linear_rgb: Tensor) -> Tensor:
    """Apply crosstalk, a Bayer mosaic, noise, saturation and demosaicing.

    Args:
        rng: The source of random values.
        linear_rgb: Shape (B, 3, H, W), where H and W are even.

    Returns:
        Linear RGB of the same shape. The outer six pixels are invalid.
    """
    identity = torch.eye(3, device=rng.device)
    # Crosstalk between red and blue is weaker than that of either with green.
    leak_weights = 1.0 - identity - 0.6 * identity.flip(0) * (1 - identity)
    leak = (rng.log_uniform(0.06, 0.4) * rng.uniform(0.5, 1.2, 9)).view(-1, 3, 3) * leak_weights
    crosstalk = (identity + leak) / (identity + leak).sum(2, keepdim=True)
    mixed_rgb = mix_channels(crosstalk.to(linear_rgb.dtype), linear_rgb)

    raw = apply_bayer_mosaic(mixed_rgb)
    raw.addcmul_((raw + 0.005).sqrt() * rng.log_uniform(0.002, 0.025), rng.sample_white_noise(1, *raw.shape[2:]))
    raw = raw.minimum(rng.log_uniform(1, 4))  # Bright subpixels saturate before the image's mean does.
    return mix_channels(torch.linalg.inv_ex(crosstalk)[0].to(linear_rgb.dtype), simulate_demosaicing(rng, raw))


def apply_bayer_mosaic(linear_rgb: Tensor) -> Tensor:
    """Sample an RGGB mosaic.

    Args:
        linear_rgb: Shape (B, 3, H, W).

    Returns:
        The samples, shape (B, 1, H, W).
    """
    raw = linear_rgb[:, 1:2].clone()
    raw[..., ::2, ::2], raw[..., 1::2, 1::2] = linear_rgb[:, :1, ::2, ::2], linear_rgb[:, 2:, 1::2, 1::2]
    return raw


def simulate_demosaicing(rng: BatchRNG, raw: Tensor) -> Tensor:
    """Demosaic by a random method, from bilinear through gradient-corrected to directional with hard decisions.

    A pattern near the Nyquist limit causes wrong direction decisions, which give real moiré its patches of fine stripes
    and its sharp-edged, checkered bands.

    Args:
        rng: The source of random values.
        raw: RGGB samples, shape (B, 1, H, W).

    Returns:
        Unclamped RGB, shape (B, 3, H, W).
    """
    correction = rng.uniform(0, 2.5).clamp(max=1)
    gradient_weights = rng.uniform(0, 1, 3).square().split(1, 1)
    estimates, gradients = [], []
    for dim in (3, 2):
        before, after = raw.roll(1, dim), raw.roll(-1, dim)
        curvature = raw - (raw.roll(2, dim) + raw.roll(-2, dim)) / 2
        estimates.append(torch.addcmul(before.lerp(after, 0.5), curvature, correction / 2))
        chroma = estimates[-1] - raw
        gradient = (before - after).abs_().mul_(gradient_weights[0]).addcmul_(curvature.abs_(), gradient_weights[1])
        gradients.append(gradient.addcmul_((chroma + chroma.roll(1, dim)).abs_(), gradient_weights[2]))
    window_size = rng.shared.choice((3, 5, 5, 9))
    horizontal_preference = apply_box_blur(gradients[1] - gradients[0], window_size) / (
        apply_box_blur(gradients[1] + gradients[0], window_size) + 1e-3
    )
    horizontal_weight = torch.sigmoid(
        (horizontal_preference + rng.normal(0.1)) * (rng.bernoulli(0.8) * rng.log_uniform(2, 40))
    )
    green = estimates[1].lerp(estimates[0], horizontal_weight)
    green[..., ::2, 1::2], green[..., 1::2, ::2] = raw[..., ::2, 1::2], raw[..., 1::2, ::2]

    guide = green * correction
    difference = raw - guide
    red, blue = (F.interpolate(difference[..., start::2, start::2], scale_factor=2, mode="nearest") for start in (0, 1))
    # A 2×2 mean of the repeated samples is bilinear interpolation if each plane is padded opposite its CFA offset.
    red = F.avg_pool2d(F.pad(red, (0, 1, 0, 1)), 2, 1)
    blue = F.avg_pool2d(F.pad(blue, (1, 0, 1, 0)), 2, 1)
    return torch.cat([red + guide, green, blue + guide], 1)
