"""Aligning a photo with its sensor's Bayer color filter array (CFA).

False color is fine detail modulated by the CFA, so its sign depends on the offset of the red sites. A network that
always sees the same offset can cancel it. Otherwise it can only blur it.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

_MAX_SAMPLED_PIXELS = 2**18
_STRIP_HEIGHT = 16
_MIN_IMAGE_SIZE = 6
_EPSILON = 1e-7
# An image that was never demosaiced scores about 1. A JPEG of cloth can reach 1.09, and the demosaicer harms it.
_DEMOSAIC_SCORE_THRESHOLD = 1.1
_DIAGONAL_SHIFTS = ((1, 1), (1, -1), (-1, 1), (-1, -1))
_AXIAL_SHIFTS = ((2, 0), (-2, 0), (0, 2), (0, -2))


def estimate_bayer_offset(images: Tensor) -> Tensor:
    """Estimate the position of the red sites from the correlations that demosaicing leaves.

    Demosaicing interpolates red at a blue site from its four diagonal neighbors, corrected by the Laplacian of green
    or blue, and likewise blue at a red site. The estimate is the offset at which that model has the least error. It is
    arbitrary for a resized or heavily compressed image, where the offset no longer matters.

    Args:
        images: In [0, 1], shape (B, 3, H, W) with H and W at least 6.

    Returns:
        The row and column of each image's first red site, each 0 or 1, shape (B, 2).
    """
    return _select_offset(_compute_interpolation_error(images))


def find_cfa_samples(image: Tensor) -> tuple[int, int] | None:
    """Test whether a demosaiced photo still holds its sensor's samples.

    Args:
        image: In [0, 1], shape (1, 3, H, W).

    Returns:
        The row and column of the first red site, or None if the image was resized, compressed or never demosaiced.
    """
    offset, has_cfa_samples = _analyze_cfa(image)
    return offset if has_cfa_samples else None


def run_bayer_aligned(image: Tensor, restore: Callable[[Tensor, bool], Tensor]) -> Tensor:
    """Call `restore` on `image`, padded so that its first pixel is a red site.

    Args:
        image: In [0, 1], shape (1, 3, H, W).
        restore: Takes the padded image and whether it still holds the sensor's CFA samples.

    Returns:
        The result of `restore` without the padding, shape (1, 3, H, W).
    """
    offset, has_cfa_samples = _analyze_cfa(image)
    return run_at_bayer_offset(image, offset, lambda aligned: restore(aligned, has_cfa_samples))


def run_at_bayer_offset(image: Tensor, offset: tuple[int, int], restore: Callable[[Tensor], Tensor]) -> Tensor:
    """Like `run_bayer_aligned`, for an image whose first red site is known to be at the (row, column) `offset`."""
    top, left = offset
    aligned = F.pad(image, (left, 0, top, 0), mode="reflect") if top or left else image
    return restore(aligned)[..., top:, left:]


def _analyze_cfa(image: Tensor) -> tuple[tuple[int, int], bool]:
    """Return the most likely offset of the red sites, and whether the evidence shows that the samples survive."""
    if min(image.shape[2:]) < _MIN_IMAGE_SIZE:
        return (0, 0), False
    errors = _compute_interpolation_error(image)
    top, left = _select_offset(errors)[0].tolist()
    return (top, left), bool(_compute_demosaic_score(errors) > _DEMOSAIC_SCORE_THRESHOLD)


def _select_offset(errors: Tensor) -> Tensor:
    index = errors.prod(1).argmin(1)
    return torch.stack([index // 2, index % 2], 1)


def _compute_demosaic_score(errors: Tensor) -> Tensor:
    """Return the ratio of the least error at any other offset to that at the best one, the lesser of red and blue."""
    ranked = errors.take_along_dim(errors.prod(1, keepdim=True).argsort(2), 2)
    return (ranked[..., 1:].amin(2) / ranked[..., 0]).amin(1)


def _compute_interpolation_error(images: Tensor) -> Tensor:
    """Return the mean squared error of the model for blue and red at each of the four offsets, shape (B, 2, 4)."""
    height, width = (length // 2 * 2 for length in images.shape[2:])
    strip_step = _STRIP_HEIGHT * max(1, height * width // _MAX_SAMPLED_PIXELS)
    strips = images[..., :width].unfold(2, min(_STRIP_HEIGHT, height), strip_step)
    diagonal, axial = (
        (strips - sum(strips.roll(shift, (3, 4)) for shift in shifts) / 4)[..., 2:-2, 2:-2]
        for shifts in (_DIAGONAL_SHIFTS, _AXIAL_SHIFTS)
    )
    errors = []
    for interpolated_channel, measured_channel in (2, 0), (0, 2):
        interpolated, green, measured = (
            F.pixel_unshuffle(laplacian.mT[:, :, None], 2).transpose(1, 2).flatten(2)
            for laplacian in (diagonal[:, interpolated_channel], diagonal[:, 1], axial[:, measured_channel])
        )
        residual = _regress_out(_regress_out(interpolated, green), _regress_out(measured, green))
        errors.append(residual.square().mean(2) + _EPSILON)
    return torch.stack([errors[0], errors[1].flip(1)], 1)


def _regress_out(values: Tensor, regressor: Tensor) -> Tensor:
    """Return the residual of a least-squares fit of `values` by a multiple of `regressor`, along dimension 2."""
    energy = regressor.square().mean(2, keepdim=True) + _EPSILON
    return values - regressor * (values * regressor).mean(2, keepdim=True) / energy
