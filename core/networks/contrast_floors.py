"""Lower bounds on the contrast of the generator's samples.

A briefly trained UNet often commits to no band frequency, and its sample is then blank. Amplifying the faint structure
that it does predict makes it commit. All latents have shape (B, C, S, S).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops.color import extract_chroma
from ..image_ops.filters import compute_block_means

_MIN_BAND_CYCLES = 2.2  # Per pattern. Fewer give blotches.
_MAX_BAND_CYCLES = 12  # The latents resolve up to 16.
_BANDWIDTH_OCTAVES = 0.3  # The standard deviation of the band-pass filter.
_MIN_VISIBLE_CHROMA_RMS = 0.01
_CHROMA_AXES = ((1.0, -1.0, 0.0), (1.0, 1.0, -2.0))


def enforce_min_detail(latents: Tensor, min_rms: float) -> Tensor:
    """Amplify the highest frequencies of `latents`, which encode pixel grids and fine bands, up to `min_rms`."""
    detail = latents
    for _ in range(2):  # One pass leaves part of a vignette, which would then be amplified instead.
        detail = detail - F.avg_pool2d(detail, 3, 1, 1, count_include_pad=False)
    return _amplify_component(latents, detail, min_rms)


def enforce_min_banding(latents: Tensor, min_rms: float, chroma_projections: Tensor, band_cycles: Tensor) -> Tensor:
    """Amplify the color bands of `latents` around one frequency, in any orientation, up to `min_rms`.

    Args:
        latents: The estimate of the clean latents.
        min_rms: The minimum RMS of the bands, over all latent channels.
        chroma_projections: The result of `fit_chroma_projections`.
        band_cycles: Each sample's band frequency in cycles per pattern, shape (B,).

    Returns:
        The adjusted latents.
    """
    size = latents.shape[-1]
    chroma = torch.einsum("bchw,bcd->bdhw", latents, chroma_projections)
    for dimension in 2, 3:  # Mirrored, so that a gradient has no discontinuity at the border.
        chroma = torch.cat([chroma, chroma.flip(dimension)], dimension)
    cycles = size * torch.fft.fftfreq(2 * size)[:, None].hypot(torch.fft.rfftfreq(2 * size))
    gains = (-0.5 * ((cycles / band_cycles.view(-1, 1, 1, 1)).log2() / _BANDWIDTH_OCTAVES).square()).exp()
    bands = torch.fft.irfft2(torch.fft.rfft2(chroma) * gains.to(latents.device))[..., :size, :size]
    return _amplify_component(latents, bands, min_rms)


def sample_band_cycles(rng: torch.Generator, count: int) -> Tensor:
    """Sample `count` log-uniform band frequencies, in cycles per pattern, on the CPU."""
    return _MIN_BAND_CYCLES * (_MAX_BAND_CYCLES / _MIN_BAND_CYCLES) ** torch.rand(count, generator=rng)


def fit_chroma_projections(latents: Tensor, decoded: Tensor) -> Tensor:
    """Find the latent directions that change only the local chroma, which is nearly linear in the latents.

    Args:
        latents: White noise.
        decoded: Its decoded RGB images, shape (B, 3, H, W).

    Returns:
        Orthogonal projections onto those directions, shape (B, C, C).
    """
    colors = F.adaptive_avg_pool2d(decoded, latents.shape[-1]).flatten(2).mT.cpu()
    latent_to_color = latents.flatten(2).mT.cpu().pinverse() @ (colors - colors.mean(1, keepdim=True))
    directions = torch.tensor(_CHROMA_AXES) @ latent_to_color.pinverse()
    return (directions.pinverse() @ directions).to(latents.device)


def detect_blank_patterns(patterns: Tensor) -> Tensor:
    """Return whether each of the (B, 3, H, W) `patterns` lacks color bands wider than a pixel grid, shape (B,)."""
    return extract_chroma(compute_block_means(patterns, 8)).var((2, 3)).mean(1).sqrt() < _MIN_VISIBLE_CHROMA_RMS


def _amplify_component(latents: Tensor, component: Tensor, min_rms: float) -> Tensor:
    rms = component.square().mean((1, 2, 3), keepdim=True).sqrt().clamp_min(1e-4)
    return latents + component * (min_rms / rms - 1).clamp_min(0)
