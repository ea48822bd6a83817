"""Finding what a crop must not cut off: words, and fine detail of any kind."""

import numpy as np
from scipy import ndimage

from .edges import Array, Thumbnail, label_components

_CELL_SIZE = 4
_WINDOW_CELLS = 5
_MIN_POINTS_PER_DIRECTION = 5
_MIN_CELL_COUNT = 14
_WORD_GAP_CELLS = 4
# The minimum gradient magnitude of a stroke rises with the brightness around it, as noise and residual moiré do.
_BRIGHTNESS_RAMP = (0.2, 0.6)
_MIN_STROKE_MAGNITUDES = (0.015, 0.03)

# Sizes are in pixels of a pyramid level.
_PYRAMID_LEVEL_COUNT = 3
_MAX_STROKE_WIDTH = 7
_MIN_STROKE_CONTRAST = 0.07
_PEAK_WINDOW = 9
_LETTER_GAP = 5
_WORD_HEIGHTS = (5, 20)
_MIN_WORD_ELONGATION = 2.2
_MIN_WORD_FILL = 0.5
_MIN_STEMS_PER_HEIGHT = 0.9
_CLEARANCE = 2
_MAX_CLEARANCE_FILL = 0.06


def find_detail_regions(thumbnail: Thumbnail) -> list[Array]:
    """Find the regions that have strong edges facing all four directions, as text, icons and textures do.

    A line, a corner and a gradient have none.

    Returns:
        Each region's edge points, shape (N, 2).
    """
    edges = thumbnail.edges
    brightness = thumbnail.brightness[tuple(edges.positions.astype(int).T[::-1])]
    strokes = edges.select(edges.magnitudes > np.interp(brightness, _BRIGHTNESS_RAMP, _MIN_STROKE_MAGNITUDES))
    columns, rows = (strokes.positions.T // _CELL_SIZE).astype(int)
    directions = np.rint(np.arctan2(*strokes.normals.T) / (np.pi / 2)).astype(int) % 4
    counts = np.zeros((4, *(length // _CELL_SIZE + 1 for length in thumbnail.brightness.shape)), np.float32)
    np.add.at(counts, (directions, rows, columns), 1)
    window_means = ndimage.uniform_filter(counts, _WINDOW_CELLS, mode="constant", axes=(1, 2))
    is_detail = window_means.min(0) * _WINDOW_CELLS**2 >= _MIN_POINTS_PER_DIRECTION
    if not is_detail[rows, columns].any():
        return []
    labels = label_components(ndimage.maximum_filter1d(is_detail, _WORD_GAP_CELLS + 1, axis=1)) * is_detail
    cell_counts = np.bincount(labels.ravel())
    return [
        strokes.positions[indices]
        for label, (indices,) in ndimage.value_indices(labels[rows, columns], ignore_value=0).items()
        if cell_counts[label] >= _MIN_CELL_COUNT
    ]


def find_words(gray: Array) -> Array:
    """Find roughly horizontal words that are brighter than their background. Negate `gray` for dark ones.

    A word is a row of thin strokes of a common height, with a clear background above and below.

    Args:
        gray: Shape (H, W), with white near 1.

    Returns:
        Each word's box as (left, top, right, bottom), shape (N, 4).
    """
    boxes = []
    for level in range(_PYRAMID_LEVEL_COUNT):
        if min(gray.shape) < _WORD_HEIGHTS[1]:
            break
        boxes += [np.multiply(box, 2**level) for box in _find_words_at_scale(gray)]
        gray = (gray[:-1:2] + gray[1::2]) / 2
        gray = (gray[:, :-1:2] + gray[:, 1::2]) / 2
    return np.array(boxes, float).reshape(-1, 4)


def _find_words_at_scale(gray: Array) -> list[tuple[int, int, int, int]]:
    contrast = np.asarray(ndimage.white_tophat(gray, _MAX_STROKE_WIDTH))
    is_stroke = contrast > np.maximum(_MIN_STROKE_CONTRAST, ndimage.maximum_filter(contrast, _PEAK_WINDOW) / 2)
    is_joined = ndimage.minimum_filter1d(ndimage.maximum_filter1d(is_stroke, _LETTER_GAP), _LETTER_GAP)
    boxes = []
    for rows, columns in ndimage.find_objects(label_components(is_joined, np.ones((3, 3)))):
        height, width = rows.stop - rows.start, columns.stop - columns.start
        if not _WORD_HEIGHTS[0] <= height <= _WORD_HEIGHTS[1] or width < _MIN_WORD_ELONGATION * height:
            continue
        stem_count = np.diff(is_stroke[rows, columns], axis=1).sum(1).mean() / 2
        surrounding_rows = slice(max(0, rows.start - _CLEARANCE), rows.stop + _CLEARANCE)
        clearance_count = is_stroke[surrounding_rows, columns].sum() - is_stroke[rows, columns].sum()
        if (
            is_joined[rows, columns].mean() >= _MIN_WORD_FILL
            and stem_count >= _MIN_STEMS_PER_HEIGHT * width / height
            and clearance_count <= _MAX_CLEARANCE_FILL * 2 * _CLEARANCE * width
        ):
            boxes.append((columns.start, rows.start, columns.stop, rows.stop))
    return boxes
