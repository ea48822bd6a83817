"""Deciding which quadrilateral of a photo becomes the page. Cutting off content is the worst outcome."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from ..image_ops.filters import compute_bounded_size, resize_images
from .alignment import ALIGNMENT_SIZE, estimate_alignment
from .detection import DETECTION_SIZE, Quadrilateral, detect_pages
from .edges import Array, Mask, Thumbnail
from .geometry import (
    UNIT_SQUARE,
    compute_area,
    compute_homography,
    contains_points,
    fit_bounding_quadrilateral,
    measure_side_lengths,
    transform_points,
)
from .text import find_detail_regions, find_words

_MIN_IMAGE_SIZE = 48
_MAX_AREA_GROWTH = 2.5
_MIN_SCREEN_WEIGHT = 0.9
_MIN_PAGE_AGREEMENT = 0.68
_MIN_DISPLAY_ASPECT_RATIO = 1.1
_MAX_DISTANT_AREA_FRACTION = 0.3
_MIN_SECOND_PAGE_AREA_RATIO = 0.5

# In thumbnail pixels. Edge points this close to a side belong to the side itself.
_BOUNDARY_WIDTH = 4
# A region is outside a page if this fraction, or this number, of its edge points is.
_MIN_OUTSIDE_FRACTION = 0.4
_MIN_OUTSIDE_COUNT = 100
_MAX_STRAY_DETAIL_FRACTION = 0.15
_MIN_TEXT_LINE_ELONGATION = 6
# In page sizes.
_SIDE_TOLERANCE = 0.03
_MAX_BAR_HEIGHT = 0.12
_MIN_BAR_POINT_FRACTION = 0.8


@dataclass(frozen=True, eq=False)
class PageLayout:
    """The part of a photo that becomes the page."""

    corners: Array | None
    """Clockwise from the top left, shape (4, 2); they may lie outside the photo. None keeps the photo as it is."""
    omitted_page_count: int = 0
    """How many other projections the crop leaves out."""


def find_page_corners(image: Tensor) -> Array:
    """Return the corners of the pages in a 1×3×H×W image in [0, 1], best first: shape (N, 4, 2), in its pixels."""
    if not _is_analyzable(image):
        return np.empty((0, 4, 2))
    thumbnail = Thumbnail.from_image(image, DETECTION_SIZE)
    regions = find_detail_regions(thumbnail)
    pages = [_include_bars(page, regions) for page in detect_pages(thumbnail, regions)]
    return np.array([page.corners for page in pages]).reshape(-1, 4, 2) * _get_size(image) / thumbnail.size


def plan_layout(image: Tensor, screen_mask: Tensor) -> PageLayout:
    """Choose the perspective and the crop of a photo.

    The perspective comes from a page's four sides, or else from the content's edges. The crop covers the page and all
    content that may belong to it, or the whole photo if there is no page.

    Args:
        image: The photo without moiré, shape (1, 3, H, W), in [0, 1].
        screen_mask: Where the photo showed a display's grid or moiré, shape (1, 1, rows, columns), at any resolution.
    """
    if not _is_analyzable(image):
        return PageLayout(None)
    downscaled = resize_images(image, *compute_bounded_size(image, ALIGNMENT_SIZE))
    detailed = Thumbnail.from_image(downscaled, ALIGNMENT_SIZE)
    coarse = detailed if detailed.size.max() <= DETECTION_SIZE else Thumbnail.from_image(downscaled, DETECTION_SIZE)
    scale = detailed.size / coarse.size
    regions = find_detail_regions(coarse)
    pages = [replace(page, corners=page.corners * scale) for page in detect_pages(coarse, regions)]
    regions = [region * scale for region in regions]

    is_screen = screen_mask[0, 0].numpy() > _MIN_SCREEN_WEIGHT
    omitted_pages: list[Quadrilateral] = []
    if not pages:
        alignment = estimate_alignment(detailed.edges, detailed.size)
        corners = fit_bounding_quadrilateral(alignment.homography, UNIT_SQUARE * detailed.size)
        corners = corners if alignment.is_conclusive else None
    elif _is_whole_display(pages[0], detailed.size, bool(is_screen.any())):
        # What surrounds a display is a room, unless it has screen texture or words.
        page = _include_bars(pages[0], regions)
        min_area = _MIN_SECOND_PAGE_AREA_RATIO * compute_area(page.corners)
        if not is_screen.any():
            omitted_pages = [other for other in pages[1:] if compute_area(other.corners) >= min_area]
        regions = [
            region
            for region in regions
            if not _is_outside(region, page) or _sample_mask(is_screen, region / detailed.size).any()
        ]
        corners = _frame_page(page, regions + _find_lines_of_text(detailed, omitted_pages), detailed)
    else:
        # This may be a window or a picture on a screen, so any detail around it may be content.
        corners = _frame_page(pages[0], regions + find_detail_regions(detailed), detailed)
    if corners is None or compute_area(corners) > _MAX_AREA_GROWTH * detailed.size.prod():
        return PageLayout(None)
    return PageLayout(corners * _get_size(image) / detailed.size, len(omitted_pages))


def _is_whole_display(page: Quadrilateral, size: Array, has_screen_texture: bool) -> bool:
    """Return whether `page` is likely a display in a room, and not a window in a close-up of a screen."""
    lengths = measure_side_lengths(page.corners)
    is_distant = compute_area(page.corners) < _MAX_DISTANT_AREA_FRACTION * size.prod()
    is_landscape = lengths[::2].sum() >= _MIN_DISPLAY_ASPECT_RATIO * lengths[1::2].sum()
    if is_distant:
        return bool(is_landscape and page.is_side_visible.sum() >= 3)
    return bool(is_landscape and page.is_side_visible.all() and not has_screen_texture)


def _frame_page(page: Quadrilateral, regions: list[Array], thumbnail: Thumbnail) -> Array | None:
    """Return the corners of a crop that covers `page` and `regions`, or None if its perspective is unknown."""
    stray_regions = [region for region in regions if _is_outside(region, page)]
    stray_count = sum(_count_outside(region, page) for region in stray_regions)
    is_isolated = stray_count <= _MAX_STRAY_DETAIL_FRACTION * sum(map(len, regions))
    homography = _estimate_page_homography(page, thumbnail, is_isolated, bool(stray_regions))
    if homography is None:
        return None
    if not is_isolated:  # With this much content around it, none of the quadrilateral's sides is reliable.
        return fit_bounding_quadrilateral(homography, UNIT_SQUARE * thumbnail.size)
    if not stray_regions:
        return fit_bounding_quadrilateral(homography, page.corners)
    # A side with content beyond it is not the display's edge. Fainter content may follow, so nothing is cropped there.
    page_points, stray_points, photo_points = (
        transform_points(np.linalg.inv(homography), points)
        for points in (page.corners, np.vstack(stray_regions), UNIT_SQUARE * thumbnail.size)
    )
    tolerance = _SIDE_TOLERANCE * np.ptp(page_points, axis=0)
    lower, upper = page_points.min(0), page_points.max(0)
    lower = np.where(stray_points.min(0) < lower - tolerance, photo_points.min(0), lower)
    upper = np.where(stray_points.max(0) > upper + tolerance, photo_points.max(0), upper)
    corners = transform_points(homography, lower + UNIT_SQUARE * (upper - lower))
    return fit_bounding_quadrilateral(homography, np.vstack([corners, page.corners, *stray_regions]))


def _estimate_page_homography(
    page: Quadrilateral, thumbnail: Thumbnail, is_isolated: bool, has_stray_detail: bool
) -> Array | None:
    """Return the homography from the page's plane to the thumbnail, or None if the evidence does not determine it."""
    if page.is_side_visible.all() and is_isolated:
        return compute_homography(page.corners)
    edges = thumbnail.edges
    if is_isolated:
        edges = edges.select(contains_points(page.corners, edges.positions, 2 * _BOUNDARY_WIDTH))
    alignment = estimate_alignment(edges, thumbnail.size)
    if not alignment.is_conclusive and not has_stray_detail and page.is_side_visible.sum() == 3:
        return compute_homography(_complete_hidden_side(page))
    # Amid detail that runs in other directions, a quadrilateral is an object in a picture.
    return alignment.homography if alignment.is_conclusive or alignment.agreement >= _MIN_PAGE_AGREEMENT else None


def _complete_hidden_side(page: Quadrilateral) -> Array:
    """Return the page's corners, with a side that is out of view made parallel to the opposite side."""
    hidden_index = int(page.is_side_visible.argmin())
    first, second, third, fourth = np.roll(page.corners, -hidden_index, 0)
    _, fraction = np.linalg.solve(np.column_stack([third - fourth, third - second]), third - first)
    return np.roll([first, third + fraction * (second - third), third, fourth], hidden_index, 0)


def _include_bars(page: Quadrilateral, regions: list[Array]) -> Quadrilateral:
    """Extend a page over the dark title bar or taskbar that detail just above or below it reveals."""
    homography = compute_homography(page.corners)
    points = [page.corners]
    for region in regions:
        if _is_outside(region, page):
            offsets = np.abs(transform_points(np.linalg.inv(homography), region) - 0.5) - 0.5
            is_in_bar = (offsets < (0, _MAX_BAR_HEIGHT)).all(1)
            if is_in_bar.mean() >= _MIN_BAR_POINT_FRACTION:
                points += [region[is_in_bar] + (0, sign * _BOUNDARY_WIDTH) for sign in (-1, 1)]
    corners = fit_bounding_quadrilateral(homography, np.vstack(points))
    return page if corners is None else replace(page, corners=corners)


def _find_lines_of_text(thumbnail: Thumbnail, omitted_pages: list[Quadrilateral]) -> list[Array]:
    """Return the corners of the words outside `omitted_pages`, except lone short ones, which clutter can resemble."""
    boxes = np.vstack([find_words(thumbnail.luma), find_words(-thumbnail.luma)]).reshape(-1, 2, 2)
    for page in omitted_pages:
        boxes = boxes[~contains_points(page.corners, boxes.mean(1), 2 * _BOUNDARY_WIDTH)]
    widths, heights = (boxes[:, 1] - boxes[:, 0]).T
    x_distances, y_distances = np.abs(boxes.mean(1)[:, None] - boxes.mean(1)).transpose(2, 0, 1)
    is_neighbor = (y_distances < heights / 2) & (x_distances < (widths + widths[:, None]) / 2 + 3 * heights)
    is_neighbor &= (x_distances > widths / 2) | np.eye(len(boxes), dtype=bool)
    is_line = is_neighbor.T @ widths >= _MIN_TEXT_LINE_ELONGATION * heights
    return [box[0] + UNIT_SQUARE * (box[1] - box[0]) for box in boxes[is_line]]


def _is_outside(region: Array, page: Quadrilateral) -> bool:
    return _count_outside(region, page) >= min(_MIN_OUTSIDE_FRACTION * len(region), _MIN_OUTSIDE_COUNT)


def _count_outside(region: Array, page: Quadrilateral) -> int:
    return int((~contains_points(page.corners, region, _BOUNDARY_WIDTH)).sum())


def _sample_mask(mask: Mask, points: Array) -> Mask:
    """Return `mask` at (x, y) `points` in [0, 1)."""
    return mask[tuple((points[:, ::-1] * mask.shape).astype(int).T)]


def _is_analyzable(image: Tensor) -> bool:
    size = _get_size(image)
    return size.min() * min(1, DETECTION_SIZE / size.max()) >= _MIN_IMAGE_SIZE


def _get_size(image: Tensor) -> Array:
    return np.array([image.shape[3], image.shape[2]], float)
