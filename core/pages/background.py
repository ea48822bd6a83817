"""Estimating a page's background, and with it the light that falls on the page."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from .edges import Array, Mask, label_components

# Added before each logarithm, so that noise in black does not count as contrast.
_LOG_OFFSET = 0.16
# Tolerances are differences of that logarithm.
# A cell is flat if its neighborhood's range is within a multiple of the page's noise, so that faint text is not.
_NOISE_PERCENTILE = 20
_NOISE_FACTOR = 3
_FLAT_RANGE_BOUNDS = (0.02, 0.07)
_POLYNOMIAL_DEGREE = 3
_RIDGE_WEIGHT = 3e-4
_POLYNOMIAL_TOLERANCES = (0.16, 0.1, 0.07)
_LOCAL_SIGMAS_CELLS = (10, 5, 2.5)
_LOCAL_TOLERANCE = 0.045
_MIN_LOCAL_WEIGHT = 0.02


@dataclass(frozen=True, eq=False)
class Background:
    """A page's dominant flat area."""

    field: Array
    """Its color in [0, 1], interpolated under the content, shape (3, rows, columns)."""
    is_visible: Mask
    """The cells at which it shows, shape (rows, columns)."""

    @property
    def colors(self) -> Array:
        """The field where the background shows, shape (3, N)."""
        return self.field[:, self.is_visible]


def estimate_background(cells: Array, is_valid: Mask) -> Background | None:
    """Fit a smooth field to the largest flat area of a page, and to all flat cells that continue it.

    Args:
        cells: The page, downscaled to about 170 cells: shape (3, rows, columns), in [0, 1].
        is_valid: The cells that lie within the photo, shape (rows, columns).

    Returns:
        None if no cell is flat.
    """
    values = np.log(cells + _LOG_OFFSET)
    ranges = np.asarray(ndimage.morphological_gradient(values, (1, 3, 3))).mean(0)
    noise = np.percentile(np.extract(is_valid, ranges), _NOISE_PERCENTILE)
    is_flat = is_valid & (ranges < np.clip(_NOISE_FACTOR * noise, *_FLAT_RANGE_BOUNDS))
    if not is_flat.any():
        return None
    labels = label_components(is_flat)
    is_visible = labels == np.bincount(labels[is_flat]).argmax()

    def select_inliers(field: Array, tolerance: float) -> Mask:
        is_inlier = is_flat & (np.abs(values - field).mean(0) < tolerance)
        return is_inlier if is_inlier.any() else is_visible

    y, x = np.meshgrid(*(np.linspace(-1, 1, length) for length in is_valid.shape), indexing="ij")
    degrees = range(_POLYNOMIAL_DEGREE + 1)
    basis = np.stack([x**first * y**second for first in degrees for second in degrees[: len(degrees) - first]], -1)
    field = np.zeros_like(values)
    for tolerance in _POLYNOMIAL_TOLERANCES:
        samples = basis[is_visible]
        ridge = _RIDGE_WEIGHT * len(samples) * np.diag(np.arange(basis.shape[-1]) > 0)
        coefficients = np.linalg.solve(samples.T @ samples + ridge, samples.T @ values[:, is_visible].T)
        field = (basis @ coefficients).transpose(2, 0, 1).astype(np.float32, order="C")
        is_visible = select_inliers(field, tolerance)
    # Normalized convolutions follow what the polynomial misses: vignetting, hot spots and residual bands.
    for sigma in _LOCAL_SIGMAS_CELLS:
        weights = is_visible.astype(np.float32)
        corrections = ndimage.gaussian_filter((values - field) * weights, sigma, axes=(1, 2), truncate=3)
        field += corrections / (ndimage.gaussian_filter(weights, sigma, truncate=3) + _MIN_LOCAL_WEIGHT)
        is_visible = select_inliers(field, _LOCAL_TOLERANCE)
    # Under a large picture the field is extrapolated, so it is limited to the range that was observed.
    observed = field[:, is_visible]
    field = field.clip(observed.min(1)[:, None, None], observed.max(1)[:, None, None])
    return Background((np.exp(field) - _LOG_OFFSET).clip(0, 1), is_visible)
