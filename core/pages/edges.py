"""Thumbnails and their edge points: the measurements on which the page geometry is based.

Coordinates in this package are (x, y) in pixels from the image's top left corner, so the first pixel's center is
(0.5, 0.5).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from ..image_ops.color import LUMA_WEIGHTS
from ..image_ops.filters import compute_bounded_size, resize_images

# Floating-point. With a dtype parameter, type checkers take minutes to resolve NumPy's overloads in this package.
type Array = np.ndarray
type Mask = NDArray[np.bool_]

_BLUR_SIGMA = 1.0
_WHITE_PERCENTILE = 98
_MIN_WHITE_LEVEL = 0.2
# In white levels per pixel. A sharp step of height 1 has a magnitude of about 0.33.
_MIN_EDGE_MAGNITUDE = 0.008


@dataclass(frozen=True, eq=False)
class EdgePoints:
    """Subpixel maxima of an image's gradient magnitude."""

    positions: Array
    """Shape (N, 2)."""
    normals: Array
    """Unit vectors toward the brighter side, shape (N, 2)."""
    magnitudes: Array
    """In white levels per pixel, shape (N,)."""

    def __len__(self) -> int:
        return len(self.positions)

    def select(self, selection: NDArray) -> Self:
        """Return the points at `selection`, a mask or an array of indices."""
        return type(self)(self.positions[selection], self.normals[selection], self.magnitudes[selection])


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """A downscaled photo whose values are divided by its white level, so that thresholds do not depend on exposure."""

    brightness: Array
    """The maximum of the channels, in which a saturated title bar is as bright as white. Shape (H, W)."""
    luma: Array
    """Shape (H, W)."""
    gradient: Array
    """The x and y derivatives of the blurred luma, shape (2, H, W)."""
    edges: EdgePoints

    @classmethod
    def from_image(cls, image: Tensor, max_size: int) -> Self:
        """Analyze a 1×3×H×W image in [0, 1], downscaled to at most `max_size` pixels."""
        rgb = resize_images(image, *compute_bounded_size(image, max_size))[0].cpu().contiguous().numpy()
        brightness = rgb.max(0)
        white_level = max(float(np.percentile(brightness[::4, ::4], _WHITE_PERCENTILE)), _MIN_WHITE_LEVEL)
        luma = np.tensordot(np.float32(LUMA_WEIGHTS), rgb, 1) / white_level
        gradient = np.stack(np.gradient(ndimage.gaussian_filter(luma, _BLUR_SIGMA, truncate=3))[::-1])
        return cls(brightness / white_level, luma, gradient, _find_edge_points(gradient))

    @property
    def size(self) -> Array:
        """The width and the height."""
        return np.array(self.brightness.shape[::-1], float)


def _find_edge_points(gradient: Array) -> EdgePoints:
    """Suppress non-maxima along each gradient's dominant axis, and locate each maximum by a parabola."""
    magnitude = np.sqrt(gradient[0] ** 2 + gradient[1] ** 2)
    is_candidate = np.zeros(magnitude.shape, bool)
    is_candidate[1:-1, 1:-1] = magnitude[1:-1, 1:-1] > _MIN_EDGE_MAGNITUDE
    indices, width = np.flatnonzero(is_candidate), magnitude.shape[1]
    vectors = gradient.reshape(2, -1)[:, indices]
    is_along_x = np.abs(vectors[0]) > np.abs(vectors[1])
    strides = np.where(is_along_x, 1, width)
    before, center, after = (magnitude.ravel()[indices + step * strides] for step in (-1, 0, 1))
    is_peak = (center > before) & (center >= after)
    indices, is_along_x, before, center, after = (
        values[is_peak] for values in (indices, is_along_x, before, center, after)
    )
    offsets = (after - before) / (2 * ((center - before) + (center - after)))
    positions = np.stack([indices % width + offsets * is_along_x, indices // width + offsets * ~is_along_x], 1) + 0.5
    return EdgePoints(positions.astype(np.float32), (vectors[:, is_peak] / center).T, center)


def label_components(mask: Array, structure: Array | None = None) -> Array:
    """Number the connected components of `mask` from 1, with 0 elsewhere. `structure` defaults to 4-connectivity."""
    labels = np.empty(mask.shape, np.int32)
    ndimage.label(mask, structure, output=labels)
    return labels
