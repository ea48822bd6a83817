"""Homographies and convex quadrilaterals."""

import numpy as np

from .edges import Array, Mask

UNIT_SQUARE = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])


def compute_homography(corners: Array) -> Array:
    """Return the homography that maps `UNIT_SQUARE` to `corners`: shape (..., 4, 2) to (..., 3, 3)."""
    top_left, top_right, bottom_right, bottom_left = np.moveaxis(np.insert(corners, 2, 1, -1), -2, 0)
    weights = np.linalg.solve(np.stack([top_right, bottom_left, -bottom_right], -1), top_left[..., None])
    columns = weights[..., 0, :] * top_right - top_left, weights[..., 1, :] * bottom_left - top_left, top_left
    return np.stack(columns, -1)


def measure_rectangle(corners: Array, image_size: Array, focal_lengths: Array) -> tuple[Array, Array]:
    """Reconstruct the parallelogram in space that a pinhole camera sees as `corners`, for each focal length.

    Args:
        corners: Shape (..., 4, 2).
        image_size: The photo's width and height. Its center is the principal point.
        focal_lengths: In half diagonals of the photo, shape (F,).

    Returns:
        Its width / height, and the cosine of the angle between its sides, each of shape (..., F).
    """
    homography = compute_homography((corners - image_size / 2) / (np.hypot(*image_size) / 2))
    sides = homography[..., None, :, :2] * np.stack(np.broadcast_arrays(1, 1, focal_lengths), 1)[:, :, None]
    lengths = np.linalg.norm(sides, axis=-2)
    return lengths[..., 0] / lengths[..., 1], sides.prod(-1).sum(-1) / lengths.prod(-1)


def transform_points(homography: Array, points: Array) -> Array:
    """Apply a 3×3 homography to points of shape (..., 2)."""
    projected = points @ homography[:, :2].T + homography[:, 2]
    return projected[..., :2] / projected[..., 2:]


def fit_bounding_quadrilateral(homography: Array, points: Array) -> Array | None:
    """Return the image of the smallest upright rectangle in a plane whose image covers `points`, shape (N, 2).

    `homography` maps the plane to the image. The result is None if the rectangle would cross the horizon.
    """
    inverse = np.linalg.inv(homography)
    if np.ptp(np.sign(points @ inverse[2, :2] + inverse[2, 2])):
        return None
    plane_points = transform_points(inverse, points)
    corners = transform_points(homography, plane_points.min(0) + UNIT_SQUARE * np.ptp(plane_points, axis=0))
    return corners if is_convex_clockwise(corners) else None


def measure_side_lengths(corners: Array) -> Array:
    """Return the lengths of the top, right, bottom and left side: shape (..., 4, 2) to (..., 4)."""
    return np.linalg.norm(np.roll(corners, -1, -2) - corners, axis=-1)


def compute_area(corners: Array) -> float:
    """Return the area of a quadrilateral, which is negative if its corners run counterclockwise."""
    return float(_compute_cross_products(corners[2] - corners[0], corners[3] - corners[1])) / 2


def is_convex_clockwise(corners: Array) -> bool:
    """Return whether a quadrilateral turns right at each corner."""
    sides = np.roll(corners, -1, 0) - corners
    return bool((_compute_cross_products(sides, np.roll(sides, -1, 0)) > 0).all())


def contains_points(corners: Array, points: Array, margin: float = 0) -> Mask:
    """Mark the `points`, shape (N, 2), that lie in a convex clockwise quadrilateral grown by `margin` pixels."""
    return (_compute_cross_products(_compute_side_directions(corners), points[:, None] - corners) >= -margin).all(1)


def measure_corner_cosines(corners: Array) -> Array:
    """Return the absolute cosine of each corner's angle: shape (..., 4, 2) to (..., 4)."""
    directions = _compute_side_directions(corners)
    return np.abs((directions * np.roll(directions, 1, -2)).sum(-1))


def _compute_side_directions(corners: Array) -> Array:
    sides = np.roll(corners, -1, -2) - corners
    return sides / np.linalg.norm(sides, axis=-1, keepdims=True)


def _compute_cross_products(first: Array, second: Array) -> Array:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
