"""Inverting one-bit ordered dithers.

The threshold matrix repeats, so it can be estimated from the image. Dithering an estimate of the original then
predicts the pattern, and subtracting that prediction leaves much less noise to filter.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops.filters import apply_box_blur

_MATRIX_SIZE = 8  # A multiple of the smaller Bayer matrices' sizes, and within 1/64 of the larger ones' thresholds.
_MIN_IMAGE_SIZE = 64
_MAX_QUANTILE_SAMPLES = 2**18
# The standard deviation, over the matrix's positions, of the fraction of white pixels: in the whole image, and relative
# to its dithered area. Error diffusion has almost none, except by chance on a flat tone.
_MIN_POSITION_STD = 0.03
_MIN_RELATIVE_POSITION_STD = 0.12
# The fraction of that deviation that survives a low-pass filter. Clustered dots exceed it.
_MAX_LOW_FREQUENCY_RATIO = 0.2

_ITERATION_COUNT = 2
_MIN_ESTIMATE_VARIANCE = 0.008**2
_DETAIL_VARIANCE_WEIGHT = 1.3
_NOISE_VARIANCE = 0.003
# A pixel is dithered if this window contains an isolated pixel, which text and line art do not have.
_DITHER_WINDOW_SIZE = 17


def invert_ordered_dither(image: Tensor) -> Tensor | None:
    """Reconstruct the continuous tone of a dispersed-dot (Bayer) dither with one bit per channel.

    Args:
        image: In [0, 1], shape (1, 3, H, W).

    Returns:
        A new image of the same shape, with text and line art unchanged, or None if `image` is not such a dither.
    """
    if min(image.shape[2:]) < _MIN_IMAGE_SIZE or not _is_binary(image):
        return None
    bits = image[:, :1] if torch.equal(image[:, :1].expand_as(image), image) else image
    white_fractions = (
        bits.unfold(2, _MATRIX_SIZE, _MATRIX_SIZE).unfold(3, _MATRIX_SIZE, _MATRIX_SIZE).mean((0, 1, 2, 3))
    )
    if not _is_dispersed_pattern(white_fractions):
        return None
    is_dithered = _find_dithered_pixels(bits)
    if white_fractions.std() < _MIN_RELATIVE_POSITION_STD * is_dithered.float().mean():
        return None

    estimate = _smooth(bits, 3)
    thresholds = _estimate_thresholds(white_fractions, estimate)
    detail_variance = _smooth((estimate - _smooth(estimate, 3)).square_(), 3)
    uncertainty = detail_variance.mul_(_DETAIL_VARIANCE_WEIGHT).add_(_MIN_ESTIMATE_VARIANCE).sqrt_()
    for _ in range(_ITERATION_COUNT):
        predicted_bits = (estimate - thresholds).div_(uncertainty).sigmoid_()
        estimate = _apply_wiener_filter(estimate + _smooth(bits - predicted_bits, 1))
    return torch.where(is_dithered, estimate.clamp_(0, 1), image)


def _is_binary(image: Tensor) -> bool:
    """Test a few rows first, which rejects an ordinary scan quickly."""
    return not any((part * (1 - part)).any() for part in (image[..., ::64, :], image))


def _is_dispersed_pattern(white_fractions: Tensor) -> bool:
    """Return whether the fractions of white pixels at the matrix's positions vary, and mostly at high frequencies."""
    low_pass = _smooth(white_fractions.tile(1, 1, 3, 3), 1)[..., _MATRIX_SIZE:-_MATRIX_SIZE, _MATRIX_SIZE:-_MATRIX_SIZE]
    return bool(white_fractions.std() >= max(_MIN_POSITION_STD, float(low_pass.std()) / _MAX_LOW_FREQUENCY_RATIO))


def _estimate_thresholds(white_fractions: Tensor, estimate: Tensor) -> Tensor:
    """Return each pixel's threshold, shape (H, W)."""
    height, width = estimate.shape[2:]
    # A position is white as often as the original exceeds its threshold, so the threshold is a quantile of the tones.
    tones = estimate.flatten()[:: estimate.numel() // _MAX_QUANTILE_SAMPLES | 1]
    matrix = tones.quantile(1 - white_fractions.flatten()).view_as(white_fractions)
    return matrix.tile(height // _MATRIX_SIZE + 1, width // _MATRIX_SIZE + 1)[:height, :width]


def _apply_wiener_filter(images: Tensor) -> Tensor:
    """Attenuate detail where its local variance is below `_NOISE_VARIANCE`."""
    low_pass = _smooth(images, 5)
    detail = images - low_pass
    variance = _smooth(detail.square(), 4)
    return low_pass.addcmul_(detail, variance / (variance + _NOISE_VARIANCE))


def _find_dithered_pixels(bits: Tensor) -> Tensor:
    is_isolated = torch.ones_like(bits, dtype=torch.bool)
    for shift in (0, 1), (0, -1), (1, 0), (-1, 0):
        is_isolated &= bits != bits.roll(shift, (2, 3))
    return apply_box_blur(is_isolated.to(bits.dtype), _DITHER_WINDOW_SIZE) > 0


def _smooth(images: Tensor, pass_count: int) -> Tensor:
    """Apply a 3×3 binomial filter `pass_count` times."""
    for _ in range(pass_count):
        padded = F.pad(images, (1, 1, 1, 1), mode="reflect")
        rows = (padded[..., :-2] + padded[..., 2:]).add_(padded[..., 1:-1], alpha=2)
        images = (rows[..., :-2, :] + rows[..., 2:, :]).add_(rows[..., 1:-1, :], alpha=2).div_(16)
    return images
