"""Editing CMYK samples as RGB reflectance, (1 − CMY)·(1 − K), while preserving their separation.

A round trip through the ICC profile would separate the image again, and change the inks of unedited pixels.
"""

import numpy as np
from PIL import Image

from .bit_depth import convert_bit_depth, get_white_level, iterate_row_slices

# Lower bound of the divisor 1 − K. Under nearly solid black, RGB noise would otherwise cause large changes of CMY.
_MIN_BLACK_TRANSMITTANCE = 0.25
# An image with at most this much cyan, magenta and yellow, which allows for JPEG's rounding, is black-only.
_MAX_BLACK_ONLY_COVERAGE = 0.01
# A pixel with a smaller gray component has no separation of its own, and takes that of its neighborhood.
_MIN_GRAY_COMPONENT = 0.02
_NEIGHBORHOOD_SIZE = 32


def convert_cmyk_to_rgb(cmyk: np.ndarray) -> np.ndarray:
    """Convert integer samples of shape (H, W, 4) to reflectance of shape (H, W, 3). A fifth, alpha channel is kept."""
    rgb = np.delete(cmyk, 3, axis=2)
    for rows in iterate_row_slices(cmyk):
        reflectance = _compute_reflectance(convert_bit_depth(cmyk[rows], "float32"))
        rgb[rows, :, :3] = convert_bit_depth(reflectance, cmyk.dtype.name)
    return rgb


def convert_rgb_to_cmyk(rgb: np.ndarray, original_cmyk: np.ndarray) -> np.ndarray:
    """Apply an RGB edit to CMYK samples. K keeps its fraction of each pixel's gray component.

    A black-only image stays black-only, as a grayscale image stays gray.

    Args:
        rgb: An edited `convert_cmyk_to_rgb(original_cmyk)`.
        original_cmyk: Integer samples, shape (H, W, 4), or (H, W, 5) with alpha.

    Returns:
        Samples with the shape and type of `original_cmyk`.
    """
    cmyk = original_cmyk.copy()
    is_black_only = original_cmyk[..., :3].max() <= _MAX_BLACK_ONLY_COVERAGE * get_white_level(cmyk.dtype)
    for rows in iterate_row_slices(cmyk):
        original = convert_bit_depth(original_cmyk[rows], "float32")
        original_rgb = convert_bit_depth(convert_cmyk_to_rgb(original_cmyk[rows]), "float32")
        residual = convert_bit_depth(rgb[rows], "float32") - original_rgb
        before = _compute_reflectance(original)
        after = (before + residual[..., :3]).clip(0, 1)
        cmy, black = original[..., :3], original[..., 3:4]
        if is_black_only:
            black = (black - (after - before).mean(2, keepdims=True)).clip(0, 1)
        else:
            gray = _compute_gray_component(before)
            black = (black + (_compute_gray_component(after) - gray) * _compute_black_fraction(black, gray)).clip(0, 1)
            cmy = cmy - (after - (1 - cmy) * (1 - black)) / (1 - black).clip(min=_MIN_BLACK_TRANSMITTANCE)
        cmyk[rows, :, :4] = convert_bit_depth(np.concatenate([cmy, black], axis=2), cmyk.dtype.name)
    return cmyk


def _compute_black_fraction(black: np.ndarray, gray: np.ndarray) -> np.ndarray:
    """Return the fraction of the gray component that K prints, also for the bare paper between halftone dots."""
    local_black, local_gray = (
        np.asarray(plane.reduce(_NEIGHBORHOOD_SIZE).resize(plane.size, Image.Resampling.BILINEAR))[..., None]
        for plane in (Image.fromarray(black[..., 0]), Image.fromarray(gray[..., 0]))
    )
    has_gray = gray >= _MIN_GRAY_COMPONENT
    return np.where(has_gray, black, local_black) / np.where(has_gray, gray, local_gray).clip(min=1e-6)


def _compute_reflectance(cmyk: np.ndarray) -> np.ndarray:
    return (1 - cmyk[..., :3]) * (1 - cmyk[..., 3:4])


def _compute_gray_component(rgb: np.ndarray) -> np.ndarray:
    return 1 - np.maximum(np.maximum(rgb[..., :1], rgb[..., 1:2]), rgb[..., 2:3])
