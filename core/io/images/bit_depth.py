"""Bit depth conversion of H×W×C arrays. White is 1 for floats, and the maximum value for integers."""

from collections.abc import Iterator

import numpy as np

_SAMPLES_PER_STRIP = 2**17  # Fits the CPU cache as float32.


def get_white_level(dtype: np.dtype | str) -> int:
    """Return the sample value of white in `dtype`."""
    return np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else 1


def iterate_row_slices(pixels: np.ndarray) -> Iterator[slice]:
    """Split the rows of `pixels` into cache-sized strips, so that no step needs a float copy of the whole image."""
    row_count = max(1, _SAMPLES_PER_STRIP // pixels[0].size)
    return (slice(top, top + row_count) for top in range(0, len(pixels), row_count))


def convert_bit_depth(pixels: np.ndarray, dtype: str) -> np.ndarray:
    """Rescale samples to another type.

    Args:
        pixels: Shape (H, W, C).
        dtype: "uint8", "uint16" or "float32". Integer results are rounded and clipped.

    Returns:
        An array of the same shape; `pixels` itself if it already has `dtype`.
    """
    if pixels.dtype == dtype:
        return pixels
    if dtype == "float32":
        return np.divide(pixels, get_white_level(pixels.dtype), dtype=np.float32)
    result = np.empty(pixels.shape, dtype)
    for rows in iterate_row_slices(pixels):
        strip = np.multiply(pixels[rows], get_white_level(dtype) / get_white_level(pixels.dtype), dtype=np.float32)
        strip += 0.5
        result[rows] = strip.clip(0, get_white_level(dtype), out=strip)
    return result
