"""Page detection: the quadrilaterals that a photo's long edges form around a lit area, or around its text."""

from dataclasses import dataclass

import numpy as np

from .edges import Array, EdgePoints, Mask, Thumbnail
from .geometry import contains_points, measure_corner_cosines, measure_rectangle, measure_side_lengths
from .lines import find_horizontal_lines

DETECTION_SIZE = 640

_LINES_PER_AXIS = 26
# A line that is this close to a border, in image sizes, and this parallel to it, is the black margin of a video frame.
_MAX_MARGIN_FRACTION = 0.03
_MAX_MARGIN_SLOPE = 0.004

# In image sizes: the shortest side, and how far a corner may lie outside the image.
_MIN_SIDE_FRACTION = 0.1
_MAX_OVERHANG_FRACTION = 0.15
_MAX_CORNER_COSINE = 0.5
# A rectangle's sides are perpendicular in space at some plausible focal length, but for a projector's keystone.
_FOCAL_LENGTHS = np.geomspace(0.8, 5, 8)
_SPATIAL_COSINE_RAMP = (0.1, 0.3)
# The widest displays are 21:9. A wider quadrilateral is probably two adjacent projections, or a toolbar.
_MAX_ASPECT_RATIO = 2.1
_ASPECT_PENALTY_EXPONENT = 8

# Brightness, in white levels, over which a pixel goes from unlit to lit, and the weights of the two.
_LIT_RAMP = (0.35, 0.65)
_HIGHLIGHT_RAMP = (0.7, 0.9)
_LIT_WEIGHTS = (-0.1, 1.0)
# Gradient magnitudes over which an edge goes from absent to present.
_EDGE_RAMP = (0.003, 0.012)
_EDGE_SEARCH_OFFSETS = np.arange(-2, 3)
_BAND_OFFSETS = np.array([3, 5, 8])
# Ratios of outside to inside brightness over which a side goes from a display's boundary to an edge within it.
_CONTRAST_RAMP = (0.6, 0.95)
# The same for the brightness inside a side, in the other direction.
_INSIDE_RAMP = (0.15, 0.5)
# Gradient magnitudes along a side, just outside it, over which it goes from a boundary to an edge within a texture.
_TEXTURE_RAMP = (0.006, 0.02)
_INNER_EDGE_QUALITY = 0.5
_BORDER_QUALITY = 0.62
# The fraction of a side along which an edge must run: in any page, and where the edges are the only evidence.
_MIN_SIDE_COVERAGE = 0.55
_MIN_FRAME_COVERAGE = 0.85

_MAX_PAGE_COUNT = 4
_MAX_RANKED_COUNT = 3000
_MAX_OVERLAP_FRACTION = 0.15
_MIN_VISIBLE_SIDE_COUNT = 2
_MIN_RELATIVE_SCORE = 0.2
# Fractions of the photo's detail that a page must contain.
_MIN_FRAMED_TEXT_FRACTION = 0.8
_MIN_LIT_TEXT_FRACTION = 0.2
# A title bar or footer: its least fraction of the photo's detail, and the page's largest height with it.
_MIN_BAR_TEXT_FRACTION = 0.05
_MAX_BAR_HEIGHT_RATIO = 1.5
_MAX_SHARED_CORNER_DISTANCE = 4


@dataclass(frozen=True, eq=False)
class Quadrilateral:
    """A detected page."""

    corners: Array
    """Clockwise from the top left, shape (4, 2)."""
    is_side_visible: Mask
    """For the top, right, bottom and left side: whether it is an edge in the photo, and not the photo's border."""


class _LineFamily:
    """The candidate lines along one axis, with cumulative sums that measure any segment of them in constant time.

    The arguments are transposed for the vertical family. The first two lines are the image's borders.
    """

    def __init__(self, edges: EdgePoints, brightness: Array, gradient: Array) -> None:
        height, width = brightness.shape
        lines = find_horizontal_lines(edges, np.array([width, height]), _LINES_PER_AXIS)
        ends = lines @ [[0, width], [1, 1]] / height
        is_margin = (np.abs(ends - 0.5) > 0.5 - _MAX_MARGIN_FRACTION).all(1) & (np.abs(lines[:, 0]) < _MAX_MARGIN_SLOPE)
        self.lines = np.vstack([[0, 0], [0, height], lines[~is_margin]])
        self.is_border = np.arange(len(self.lines)) < 2
        self.length = width
        slopes = self.lines[:, :1, None]
        self.y = self.lines[:, :1] * (np.arange(width) + 0.5) + self.lines[:, 1:]
        self.is_in_view = (self.y > 1) & (self.y < height - 1)

        gradient_x, gradient_y = (self.sample(component, _EDGE_SEARCH_OFFSETS) for component in gradient)
        across, along = np.abs(gradient_y - slopes * gradient_x), np.abs(gradient_x + slopes * gradient_y)
        self.presence = np.interp((across - 2 * along).max(1), _EDGE_RAMP, (0, 1)) * self.is_in_view
        self.bands = [self.sample(brightness, sign * _BAND_OFFSETS) for sign in (-1, 1)]
        self.band_textures = [
            np.abs(self.sample(gradient[0], offsets) + slopes * self.sample(gradient[1], offsets)).mean(1)
            for offsets in (-_BAND_OFFSETS, _BAND_OFFSETS)
        ]

    def sample(self, image: Array, offsets: np.ndarray) -> Array:
        """Sample `image` at `offsets` across each line: shape (lines, offsets, length)."""
        rows = (self.y[:, None] + offsets[:, None]).astype(int).clip(0, len(image) - 1)
        return image[rows, np.arange(self.length)]

    def integrate(self, profiles: Array, crossings: Array) -> Array:
        """Sum `profiles` (lines, length) between each pair of `crossings` (lines, M): shape (lines, M, M)."""
        sums = np.pad(profiles.cumsum(1), ((0, 0), (1, 0)))
        ends = np.take_along_axis(sums, np.rint(crossings).clip(0, self.length).astype(int), 1)
        return ends[:, None, :] - ends[:, :, None]

    def measure_sides(self, crossings: Array, outside_index: int) -> tuple[Array, Array]:
        """Return the edge coverage and the quality, in [0, 1], of every segment as a page's side.

        `outside_index` is 0 if the page lies below the line, and 1 if it lies above.
        """
        outside, inside = self.bands[outside_index].min(1), self.bands[1 - outside_index].mean(1)
        contrast = np.interp(outside / (inside + 1e-3), _CONTRAST_RAMP, (1, _INNER_EDGE_QUALITY))
        contrast = np.minimum(contrast, np.interp(inside, _INSIDE_RAMP, (_INNER_EDGE_QUALITY, 1)))
        contrast *= np.interp(self.band_textures[outside_index], _TEXTURE_RAMP, (1, _INNER_EDGE_QUALITY))
        visible_length = self.integrate(self.is_in_view.astype(float), crossings)
        hidden_length = (crossings[:, None, :] - crossings[:, :, None] - visible_length).clip(0)
        coverage = self.integrate(self.presence, crossings) / visible_length.clip(1)
        quality = self.integrate(self.presence * contrast, crossings) + _BORDER_QUALITY * hidden_length
        quality /= (visible_length + hidden_length).clip(1)
        coverage[visible_length < hidden_length] = 0
        coverage[self.is_border], quality[self.is_border] = 1, _BORDER_QUALITY
        return coverage, quality


class _Candidates:
    """All convex quadrilaterals of two horizontal and two vertical lines whose sides are mostly covered by edges."""

    def __init__(self, thumbnail: Thumbnail) -> None:
        edges, brightness, gradient = thumbnail.edges, thumbnail.brightness, thumbnail.gradient
        self.size = thumbnail.size
        transposed_edges = EdgePoints(edges.positions[:, ::-1], edges.normals[:, ::-1], edges.magnitudes)
        self.horizontal = _LineFamily(edges, brightness, gradient)
        self.vertical = _LineFamily(transposed_edges, brightness.T, gradient[::-1].transpose(0, 2, 1))
        slopes, intercepts = self.horizontal.lines.T[:, :, None]
        self.x = (self.vertical.lines[:, 0] * intercepts + self.vertical.lines[:, 1]) / (
            1 - slopes * self.vertical.lines[:, 0]
        )
        self.y = slopes * self.x + intercepts
        points = np.stack([self.x, self.y], -1)
        is_near = (np.abs(points / thumbnail.size - 0.5) < 0.5 + _MAX_OVERHANG_FRACTION).all(-1)
        min_length = _MIN_SIDE_FRACTION * thumbnail.size.max()

        tables = []
        for family, crossings, is_corner, outside_index in (
            (self.horizontal, self.x, is_near, 0),
            (self.vertical, self.y.T, is_near.T, 1),
            (self.horizontal, self.x, is_near, 1),
            (self.vertical, self.y.T, is_near.T, 0),
        ):
            coverage, quality = family.measure_sides(crossings, outside_index)
            is_valid = (coverage >= _MIN_SIDE_COVERAGE) & is_corner[:, None, :] & is_corner[:, :, None]
            is_valid &= crossings[:, None, :] - crossings[:, :, None] >= min_length
            tables.append((is_valid, coverage, quality))
        is_horizontal_side, is_vertical_side = tables[0][0], tables[1][0].transpose(1, 2, 0)
        top, bottom, left, right = self.indices = np.nonzero(
            is_horizontal_side[:, None]
            & is_horizontal_side
            & is_vertical_side[..., None]
            & is_vertical_side[:, :, None]
        )
        segments = (top, left, right), (right, top, bottom), (bottom, left, right), (left, top, bottom)
        self.coverages = np.stack([table[1][index] for table, index in zip(tables, segments, strict=True)], 1)
        self.qualities = np.stack([table[2][index] for table, index in zip(tables, segments, strict=True)], 1)
        self.is_side_visible = np.stack([top, right, bottom, left], 1) >= 2
        self.corners = points[np.stack([top, top, bottom, bottom], 1), np.stack([left, right, right, left], 1)]
        self.is_frame = self.is_side_visible.all(1) & (self.coverages.min(1) >= _MIN_FRAME_COVERAGE)

    def integrate(self, image: Array) -> Array:
        """Sum `image` over each quadrilateral, by Green's theorem."""
        top, bottom, left, right = self.indices
        column_sums, no_offset = image.cumsum(0), np.zeros(1, int)
        rows = self.horizontal.integrate(self.horizontal.sample(column_sums, no_offset)[:, 0], self.x)
        profiles = self.vertical.sample(column_sums.T, no_offset)[:, 0] * self.vertical.lines[:, :1]
        columns = self.vertical.integrate(profiles, self.y.T)
        return (
            rows[bottom, left, right]
            - rows[top, left, right]
            + columns[left, top, bottom]
            - columns[right, top, bottom]
        )

    def compute_shape_priors(self) -> Array:
        """Rate in [0, 1] how well each quadrilateral could be a display in perspective."""
        lengths = measure_side_lengths(self.corners)
        ratios = lengths[:, ::2].sum(1) / lengths[:, 1::2].sum(1)
        priors = np.minimum(1, _MAX_ASPECT_RATIO / ratios) ** _ASPECT_PENALTY_EXPONENT
        is_whole = self.is_side_visible.all(1)
        cosines = measure_rectangle(self.corners[is_whole], self.size, _FOCAL_LENGTHS)[1]
        priors[is_whole] *= np.interp(np.abs(cosines).min(1), _SPATIAL_COSINE_RAMP, (1, 0))
        # With few sides in view, only unbroken edges are evidence.
        priors[(self.is_side_visible.sum(1) < 3) & (self.coverages.min(1) < _MIN_FRAME_COVERAGE)] = 0
        return priors * (measure_corner_cosines(self.corners).max(1) < _MAX_CORNER_COSINE)

    def extend_over_bar(self, page: Quadrilateral, text_fractions: Array, page_text_fraction: float) -> Quadrilateral:
        """Return the closed frame that adds a dark title bar or footer with text to `page`, or else `page`."""
        is_shared = np.linalg.norm(self.corners - page.corners, axis=2) < _MAX_SHARED_CORNER_DISTANCE
        height_ratios = measure_side_lengths(self.corners)[:, 1::2] / measure_side_lengths(page.corners)[1::2]
        is_extension = (is_shared[:, :2].all(1) | is_shared[:, 2:].all(1)) & self.is_frame
        is_extension &= (height_ratios < _MAX_BAR_HEIGHT_RATIO).all(1)
        is_extension &= text_fractions >= page_text_fraction + _MIN_BAR_TEXT_FRACTION
        if not is_extension.any():
            return page
        index = (is_extension * text_fractions * self.coverages.prod(1)).argmax()
        return Quadrilateral(self.corners[index], self.is_side_visible[index])

    def select_disjoint(self, scores: Array) -> list[Quadrilateral]:
        """Return the best quadrilaterals that do not overlap, or none if the best is mostly the photo's own border."""
        indices = np.argsort(-scores)[:_MAX_RANKED_COUNT]
        indices = indices[scores[indices] > _MIN_RELATIVE_SCORE * scores.max(initial=0)]
        pages = []
        while len(indices) and len(pages) < _MAX_PAGE_COUNT:
            page = Quadrilateral(self.corners[indices[0]], self.is_side_visible[indices[0]])
            if page.is_side_visible.sum() < _MIN_VISIBLE_SIDE_COUNT:
                break
            pages.append(page)
            lower, upper = self.corners[indices].min(1), self.corners[indices].max(1)
            overlaps = (np.minimum(upper, upper[0]) - np.maximum(lower, lower[0])).clip(0).prod(1)
            areas = (upper - lower).prod(1)
            indices = indices[overlaps < _MAX_OVERLAP_FRACTION * np.minimum(areas, areas[0])]
        return pages


def detect_pages(thumbnail: Thumbnail, detail_regions: list[Array]) -> list[Quadrilateral]:
    """Find the pages in a thumbnail of at most `DETECTION_SIZE` pixels, best first, in its coordinates.

    A lit page scores the lit area that it encloses, times the quality of each side. A side is best where an edge runs
    along all of it with a darker outside. The photo's borders can stand in for sides that are out of view. If no lit
    page contains text, a closed frame around most of the photo's text is a page with a dark theme.
    """
    candidates = _Candidates(thumbnail)
    priors = candidates.compute_shape_priors()
    qualities = candidates.qualities.prod(1) * priors

    def select_lit_pages(ramp: tuple[float, float]) -> list[Quadrilateral]:
        lit_areas = candidates.integrate(np.interp(thumbnail.brightness, ramp, _LIT_WEIGHTS))
        return candidates.select_disjoint(lit_areas * qualities)

    pages = select_lit_pages(_LIT_RAMP)
    if not (pages and pages[0].is_side_visible.all()):
        # In a bright room the walls count as lit too. A whole page may still stand out from them.
        highlights = select_lit_pages(_HIGHLIGHT_RAMP)
        pages = highlights if highlights and highlights[0].is_side_visible.all() else pages
    if not detail_regions:
        return pages
    text_points = np.vstack(detail_regions)
    text_density = np.zeros(thumbnail.brightness.shape)
    np.add.at(text_density, tuple(text_points.astype(int).T[::-1]), 1 / len(text_points))
    text_fractions = candidates.integrate(text_density)
    page_text_fractions = [float(contains_points(page.corners, text_points).mean()) for page in pages]
    if max(page_text_fractions, default=0) >= _MIN_LIT_TEXT_FRACTION:
        return [candidates.extend_over_bar(pages[0], text_fractions * priors, page_text_fractions[0]), *pages[1:]]
    is_frame = candidates.is_frame & (text_fractions >= _MIN_FRAMED_TEXT_FRACTION)
    return candidates.select_disjoint(is_frame * text_fractions * candidates.coverages.prod(1) * priors)[:1] or pages
