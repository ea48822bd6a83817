"""Screen masks: thresholding detector logits, tracking a mask through a clip, and splitting one into regions."""

from collections.abc import Callable, Iterator
from itertools import count, islice
from math import ceil

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ..image_ops.tiles import Box, Tile

_SEED_LOGIT_THRESHOLD = 1.7
_SEED_WINDOW_CELLS = 7
_GROW_LOGIT_THRESHOLD = -1.0
_PROTECTION_LOGIT_THRESHOLD = -1.0
_DILATION_RATIO = 0.7
# The detector averages its evidence over neighboring cells, so its logits stay positive just outside a distinct screen.
# A cell this far below the maximum of its window is taken to be past the edge.
_EDGE_LOGIT_DROP = 9.5
_EDGE_WINDOW_CELLS = 13

_DETECTION_INTERVAL_FRAMES = 5
_NEW_LOGITS_WEIGHT = 0.35
_MASK_FADE_FRAMES = 6
_MIN_MASK_WEIGHT = 1e-3

# Regions that are closer than this many pixels are merged, so that a speckled mask does not yield thousands.
_MAX_REGION_GAP = 128
# A smaller region is restored with its surroundings, because the network cannot recognize bands in a few pixels.
_MIN_REGION_SIZE = 192


def logits_to_mask(logits: Tensor, previous_mask: Tensor | None = None) -> Tensor:
    """Convert detector logits to a soft screen mask by hysteresis thresholding.

    Seeds are cells whose 7×7 mean logit exceeds `_SEED_LOGIT_THRESHOLD`. They grow through cells whose 3×3 mean
    exceeds `_GROW_LOGIT_THRESHOLD`. Moiré shows only where a screen is bright and in focus, so they then grow by up to
    `_DILATION_RATIO`·sqrt(area) cells through unprotected cells. Neither step crosses a drop of `_EDGE_LOGIT_DROP`.
    Holes are filled and the edge is feathered.

    Args:
        logits: Screen and protection logits, shape (1, 2, rows, columns).
        previous_mask: The previous video frame's mask. Where it is at least 0.5, the seed threshold is 0.

    Returns:
        A mask in [0, 1], shape (1, 1, rows, columns).
    """
    screen_logits, protection_logits = logits.split(1, 1)
    smoothed_logits = _compute_local_mean(screen_logits, 3)
    peak_logits = F.max_pool2d(smoothed_logits, _EDGE_WINDOW_CELLS, 1, _EDGE_WINDOW_CELLS // 2)
    is_within_edge = peak_logits - screen_logits < _EDGE_LOGIT_DROP
    candidates = ((smoothed_logits > _GROW_LOGIT_THRESHOLD) & is_within_edge).float()
    threshold = _SEED_LOGIT_THRESHOLD if previous_mask is None else _SEED_LOGIT_THRESHOLD * (previous_mask < 0.5)
    seeds = compute_seed_logits(logits) > threshold
    mask = _grow_seeds(seeds * candidates, candidates)
    unprotected = mask.maximum((protection_logits < _PROTECTION_LOGIT_THRESHOLD) & is_within_edge)
    mask = _grow_seeds(mask, unprotected, max_steps=round(_DILATION_RATIO * float(mask.sum()) ** 0.5))
    # At a distinct edge, add a cell so that the feathering lies entirely outside the screen.
    mask = mask.maximum(_dilate_mask(mask) * ~is_within_edge)
    return _compute_local_mean(_dilate_mask(_fill_holes(mask)), 3)


def compute_seed_logits(logits: Tensor) -> Tensor:
    """Return the 7×7 mean of the screen logits, shape (1, 1, rows, columns)."""
    return _compute_local_mean(logits[:, :1], _SEED_WINDOW_CELLS)


def _grow_seeds(seeds: Tensor, allowed: Tensor, max_steps: int | None = None) -> Tensor:
    """Dilate the binary `seeds` within the binary mask `allowed`, until convergence or for `max_steps`."""
    for _ in islice(count(), max_steps):
        if (grown := _dilate_mask(seeds) * allowed).equal(seeds):
            break
        seeds = grown
    return seeds


def _fill_holes(mask: Tensor) -> Tensor:
    """Fill the background that is not connected to the border. An occluder, such as a person, normally is."""
    background = 1 - mask
    border = background.clone()
    border[..., 1:-1, 1:-1] = 0
    return 1 - _grow_seeds(border, background)


def _dilate_mask(mask: Tensor) -> Tensor:
    return F.max_pool2d(mask, 3, 1, 1)


def _compute_local_mean(cells: Tensor, window_size: int) -> Tensor:
    return F.avg_pool2d(cells, window_size, 1, window_size // 2, count_include_pad=False)


class MaskTracker:
    """The mask-tracking stage: smooths the logits of a shot over time, and limits the mask's rate of change."""

    def __init__(self) -> None:
        self.reset_state()

    def reset_state(self) -> None:
        """Start a new shot."""
        self._logits: Tensor | None = None
        self._mask: Tensor | None = None
        self._detected_logits: Tensor | None = None
        self._frame_count = 0

    def track_frame(self, compute_logits: Callable[[], Tensor]) -> Tensor:
        """Return the next frame's mask. `compute_logits` is called on a shot's first frame and then at intervals."""
        if self._detected_logits is None or self._frame_count % _DETECTION_INTERVAL_FRAMES == 0:
            self._detected_logits = compute_logits()
        self._frame_count += 1
        return self.track_mask(self._detected_logits)

    def track_mask(self, logits: Tensor) -> Tensor:
        """Return the next frame's mask, with the shapes of `logits_to_mask`."""
        if self._logits is None or self._mask is None:
            self._logits = logits
            self._mask = logits_to_mask(logits)
        else:
            self._logits = self._logits.lerp(logits, _NEW_LOGITS_WEIGHT)
            max_step = 1 / _MASK_FADE_FRAMES
            self._mask = logits_to_mask(self._logits, self._mask).clamp(self._mask - max_step, self._mask + max_step)
            self._mask[self._mask < _MIN_MASK_WEIGHT] = 0
        return self._mask


def find_mask_regions(mask: Tensor, height: int, width: int, cell_size: int = 1) -> list[Tile]:
    """Split a mask into regions to restore.

    Args:
        mask: Shape (1, 1, rows, columns). Its cells may extend past the image at the right and bottom.
        height: The image's height in pixels.
        width: The image's width in pixels.
        cell_size: The size of a cell of `mask` in pixels.

    Returns:
        Tiles in pixels, whose `inner` boxes are disjoint and cover every nonzero cell. Each `outer` box adds context.
    """
    binary_mask = mask[0, 0, : ceil(height / cell_size), : ceil(width / cell_size)].bool().cpu().numpy()
    regions = []
    for cells in _find_bounding_boxes(binary_mask, 0, 0, _MAX_REGION_GAP // cell_size):
        bottom, right = min(cells.bottom * cell_size, height), min(cells.right * cell_size, width)
        box = Box(cells.top * cell_size, cells.left * cell_size, bottom, right)
        top, bottom = _expand_interval(box.top, box.bottom, height)
        left, right = _expand_interval(box.left, box.right, width)
        regions.append(Tile(box, Box(top, left, bottom, right)))
    return regions


def _find_bounding_boxes(mask: np.ndarray, row_offset: int, column_offset: int, max_gap: int) -> Iterator[Box]:
    """Split `mask` along empty rows and columns recursively (XY-cut)."""
    boxes = [
        Box(top, left, bottom, right)
        for top, bottom in _find_nonzero_runs(mask.max(1), max_gap)
        for left, right in _find_nonzero_runs(mask[top:bottom].max(0), max_gap)
    ]
    for box in boxes:
        top, left = row_offset + box.top, column_offset + box.left
        if len(boxes) == 1:
            yield Box(top, left, row_offset + box.bottom, column_offset + box.right)
        else:
            yield from _find_bounding_boxes(mask[box.top : box.bottom, box.left : box.right], top, left, max_gap)


def _find_nonzero_runs(line: np.ndarray, max_gap: int) -> list[tuple[int, int]]:
    """Return half-open intervals of nonzero values, merged across gaps of up to `max_gap`."""
    indices = np.flatnonzero(line)
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > max_gap) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]


def _expand_interval(start: int, end: int, limit: int) -> tuple[int, int]:
    """Expand [start, end) about its center to at least `_MIN_REGION_SIZE`, within [0, limit)."""
    size = min(limit, max(end - start, _MIN_REGION_SIZE))
    start = min(max(0, (start + end - size) // 2), limit - size)
    return start, start + size
