"""Warping a quadrilateral of a photo to a rectangle with the page's true aspect ratio."""

import numpy as np
import torch
from torch import Tensor

from ..image_ops.filters import sample_grid
from .edges import Array
from .geometry import compute_area, compute_homography, measure_rectangle, measure_side_lengths

# Focal lengths are in half diagonals of the photo. The prior is a phone's main camera, slightly zoomed in.
_FOCAL_LENGTHS = np.geomspace(0.5, 12, 200)
_PRIOR_FOCAL_LENGTH = 1.5
_LOG_FOCAL_LENGTH_SIGMA = 0.6
_COSINE_SIGMA = 0.008
_DISPLAY_ASPECT_RATIOS = np.array([4 / 3, 16 / 10, 16 / 9])
_ASPECT_RATIO_TOLERANCE = 0.02
# The page has more pixels than the quadrilateral, so that its side nearer to the camera loses no resolution.
_MAX_OVERSAMPLING = 1.25
_STRIP_PIXEL_COUNT = 2**18


def estimate_aspect_ratio(corners: Array, image_size: Array) -> float:
    """Estimate width / height of the rectangle that a camera saw as `corners`, in a photo of `image_size` (W, H).

    The focal length is the one at which the rectangle's sides are perpendicular in space. Where two sides are parallel
    in the photo that does not determine it, and the prior decides.
    """
    ratios, cosines = measure_rectangle(corners, image_size, _FOCAL_LENGTHS)
    # The loss is robust, since no focal length fits a cropped photo or a projector's keystone.
    losses = 2 * np.log1p((cosines / _COSINE_SIGMA) ** 2)
    losses += (np.log(_FOCAL_LENGTHS / _PRIOR_FOCAL_LENGTH) / _LOG_FOCAL_LENGTH_SIGMA) ** 2
    ratio = ratios[losses.argmin()]
    errors = np.abs(np.log(ratio / _DISPLAY_ASPECT_RATIOS))
    return float(_DISPLAY_ASPECT_RATIOS[errors.argmin()] if errors.min() < _ASPECT_RATIO_TOLERANCE else ratio)


def rectify_page(image: Tensor, corners: Array) -> tuple[Tensor, Tensor]:
    """Warp the quadrilateral `corners`, shape (4, 2), of a 1×3×H×W image in [0, 1] to a rectangle.

    Returns:
        The page, 1×3×H'×W' in [0, 1], and a boolean 1×1×H'×W' mask of its pixels that lie outside the photo.
    """
    image_size = np.array([image.shape[3], image.shape[2]])
    aspect_ratio = estimate_aspect_ratio(corners, image_size)
    lengths = measure_side_lengths(corners)
    height = max(lengths[1::2].max(), lengths[::2].max() / aspect_ratio)
    height = min(height, np.sqrt(_MAX_OVERSAMPLING * compute_area(corners) / aspect_ratio))
    width, height = max(1, round(height * aspect_ratio)), max(1, round(height))

    homography = torch.from_numpy(compute_homography(2 * corners / image_size - 1)).to(image)
    x, y = ((torch.arange(length).to(image) + 0.5) / length for length in (width, height))
    row_terms = homography[:, :1, None] * x + homography[:, 2:, None]
    page = image.new_empty(1, 3, height, width)
    is_outside = torch.empty(1, 1, height, width, dtype=torch.bool, device=image.device)
    # Strips keep the sampling grid in the cache.
    strip_height = max(1, _STRIP_PIXEL_COUNT // width)
    for top in range(0, height, strip_height):
        rows = slice(top, top + strip_height)
        projected = row_terms + homography[:, 1:2, None] * y[rows, None]
        grid = projected[:2].div_(projected[2])
        page[:, :, rows] = sample_grid(image, torch.stack(tuple(grid), -1)[None], "bicubic").clamp_(0, 1)
        is_outside[0, 0, rows] = torch.maximum(*grid.abs_()) > 1
    return page, is_outside
