"""Long straight edges, which are the candidates for a page's sides."""

import numpy as np
from scipy import ndimage

from .edges import Array, EdgePoints, label_components

MAX_SLOPE = 0.7

_MAX_CHAIN_ANGLE = np.radians(20)
_CHAIN_ANGLES = np.radians([-20, 0, 20])
_MIN_CHAIN_LENGTH = 14
_MAX_SEED_COUNT = 160
_INLIER_DISTANCES = (2.5, 2.0, 1.5)
_DUPLICATE_DISTANCE = 2.5


def find_horizontal_lines(edges: EdgePoints, size: Array, max_count: int) -> Array:
    """Fit lines to the edges that run roughly along x. Swap the coordinates to find the vertical ones.

    Each long chain of connected edge points seeds a line, which is refitted to all chains near it. A side that is
    partly hidden, or slightly bent by the lens, thus gives one line.

    Args:
        edges: The image's edge points.
        size: The image's width and height.
        max_count: How many lines to return at most.

    Returns:
        The slope and the intercept of each line y = slope·x + intercept, shape (N, 2), the best supported first.
    """
    seeds, is_chained = _find_chains(edges, size)
    x, y = edges.positions[is_chained].T.astype(float)
    lines, supports = [], []
    for seed in seeds:
        line = _fit_line(*edges.positions[seed].T.astype(float))
        inliers = np.zeros(len(x), bool)
        for distance in _INLIER_DISTANCES:
            inliers = np.abs(line[0] * x + line[1] - y) < distance
            if inliers.sum() >= _MIN_CHAIN_LENGTH:
                line = _fit_line(x[inliers], y[inliers])
        # A line that has drifted off its seed joins unrelated edges.
        center_x, center_y = edges.positions[seed].mean(0)
        if abs(line[0]) <= MAX_SLOPE and abs(line[0] * center_x + line[1] - center_y) < _DUPLICATE_DISTANCE:
            lines.append((line, edges.positions[seed, 0]))
            supports.append(len(np.unique(x[inliers].astype(int))) + len(seed))
    distinct_lines = np.empty((0, 2))
    for index in np.argsort(supports)[::-1]:
        line, seed_x = lines[index]
        distances = np.abs((distinct_lines - line) @ [[seed_x.min(), seed_x.max()], [1, 1]]).max(1)
        if not (distances < _DUPLICATE_DISTANCE).any():
            distinct_lines = np.vstack([distinct_lines, line])
    return distinct_lines[:max_count]


def _find_chains(edges: EdgePoints, size: Array) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the point indices of the longest chains of similar direction, and a mask of all points in long chains."""
    columns, rows = edges.positions.astype(int).T
    angles = np.arctan2(edges.normals[:, 0] * np.sign(edges.normals[:, 1]), np.abs(edges.normals[:, 1]))
    chains: dict[tuple[int, int], np.ndarray] = {}
    is_chained = np.zeros(len(edges), bool)
    for chain_angle in _CHAIN_ANGLES:
        indices = np.flatnonzero(np.abs(angles - chain_angle) < _MAX_CHAIN_ANGLE)
        raster = np.zeros((int(size[1]), int(size[0])), bool)
        raster[rows[indices], columns[indices]] = True
        labels = label_components(raster, np.ones((3, 3)))[rows[indices], columns[indices]]
        is_long = np.bincount(labels)[labels] >= _MIN_CHAIN_LENGTH
        indices, labels = indices[is_long], labels[is_long]
        is_chained[indices] = True
        for (members,) in ndimage.value_indices(labels).values() if len(labels) else ():
            chains[indices[members[0]], len(members)] = indices[members]
    return sorted(chains.values(), key=len, reverse=True)[:_MAX_SEED_COUNT], is_chained


def _fit_line(x: Array, y: Array) -> Array:
    """Return the least-squares slope and intercept."""
    centered_x = x - x.mean()
    slope = centered_x @ y / max(centered_x @ centered_x, 1)
    return np.array([slope, y.mean() - slope * x.mean()])
