"""Estimating the perspective from text lines and interface edges, where no whole page is in view.

The lines of one direction form a pencil through a vanishing point. In coordinates that are centered and divided by half
the diagonal, the horizontal pencil is y = u + (slope + convergence·u)·x, one line for each u. The right parameters
concentrate the edge points at few values of u, so they maximize the energy of the histogram of u. The vertical pencil
is the same with x and y swapped.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from .edges import Array, EdgePoints

ALIGNMENT_SIZE = 1024

# Edge points are weighted by their magnitude up to a percentile, and by how well their normal matches a line.
_MAX_POINT_COUNT = 12000
_MIN_POINT_COUNT = 150
_SATURATION_PERCENTILE = 85
_MAX_NORMAL_ANGLE = np.radians(50)
_NORMAL_SIGMA = np.radians(12)
# The coarse search, in blocks.
_BLOCKS_PER_DIAGONAL = 14
_BLOCK_ANGLES = np.radians(np.arange(-40, 40.1, 1))
_SLOPES = np.tan(np.radians(np.arange(-30, 30.1, 0.5)))
_CONVERGENCES = np.linspace(-0.5, 0.5, 51)
# The histograms, and the fine search.
_BINS_PER_PIXEL = 2
_PEAK_SIGMA_PIXELS = 0.7
_BACKGROUND_PIXELS = 9
_STRIP_COUNTS = (16, 4, 1)
_SEARCH_STEPS = (0.012, 0.006, 0.003, 0.0015)
_MAX_MOVES_PER_STEP = 3
_MAX_CONVERGENCE_STEP_RATIO = 5
# Gaussian priors: on the departure of the two directions from a right angle, and on the convergence.
_SHEAR_SIGMA = np.radians(12)
_CONVERGENCE_SIGMA = 0.6

# Text lines are evidence on their own, and letter stems then need little agreement. Otherwise both directions must
# agree, since the objects in a photo on the screen have vanishing points of their own.
_MIN_TEXT_AGREEMENT = 0.88
_MIN_TEXT_BLOCK_COUNT = 18
_MIN_STEM_AGREEMENT = 0.3
_MIN_GRID_AGREEMENT = 0.75
_MIN_BLOCK_COUNT = 12


@dataclass(frozen=True)
class Pencil:
    """The lines of one direction, and the evidence for them."""

    slope: float
    convergence: float
    agreement: float = 0
    """The fraction of the blocks' peak energy that lies along the pencil."""
    block_count: float = 0
    """The effective number of blocks that contribute to that energy."""

    def is_supported(self, min_agreement: float, min_block_count: float) -> bool:
        return self.agreement >= min_agreement and self.block_count >= min_block_count


@dataclass(frozen=True, eq=False)
class Alignment:
    """The perspective of a photo's content."""

    homography: Array
    """From the content's plane to the thumbnail."""
    is_conclusive: bool
    """Whether the edges alone justify a warp."""
    agreement: float
    """The mean `Pencil.agreement` of both directions."""


class _PencilEstimator:
    """Fits the pencil that runs roughly along x to edge points in normalized coordinates."""

    def __init__(self, positions: Array, normals: Array, weights: Array, radius: float) -> None:
        angles = np.arctan2(-normals[:, 0] * np.sign(normals[:, 1]), np.abs(normals[:, 1]))
        indices = np.flatnonzero(np.abs(angles) < _MAX_NORMAL_ANGLE)
        indices = indices[np.argsort(-weights[indices], kind="stable")[:_MAX_POINT_COUNT]]
        self.x, self.y = positions[indices].T
        self.angles, self.weights, self.radius = angles[indices], np.minimum(weights[indices], 1), radius
        self.polarities = (normals[indices, 1] > 0).astype(int)

    def compute_block_energies(self) -> tuple[Array, Array]:
        """Return each block's centroid, shape (N, 2), and its energy at `_BLOCK_ANGLES`, shape (N, angles)."""
        block_size = 2 / _BLOCKS_PER_DIAGONAL
        columns, rows = (np.floor(values / block_size) for values in (self.x, self.y))
        blocks = np.unique(rows * 2 * _BLOCKS_PER_DIAGONAL + columns, return_inverse=True)[1]
        masses = np.bincount(blocks, self.weights)
        centroids = np.stack([np.bincount(blocks, self.weights * values) / masses for values in (self.x, self.y)], 1)
        x, y = (self.x - (columns + 0.5) * block_size) * self.radius, (self.y - (rows + 0.5) * block_size) * self.radius
        bin_count = int(1.5 * block_size * self.radius) + 4
        offsets = (2 * blocks + self.polarities) * bin_count + bin_count / 2
        energies = []
        for angle in _BLOCK_ANGLES:
            near = np.flatnonzero(np.abs(self.angles - angle) < 2 * _NORMAL_SIGMA)
            weights = self.weights[near] * np.exp(-0.5 * ((self.angles[near] - angle) / _NORMAL_SIGMA) ** 2)
            bins = offsets[near] + y[near] * np.cos(angle) - x[near] * np.sin(angle)
            histogram = _compute_histogram(bins, weights, 2 * len(masses) * bin_count)
            energies.append(_compute_peak_energy(histogram, 1).reshape(len(masses), -1).sum(1))
        return centroids, np.stack(energies, 1)

    def fit(self, expected_slope: float | None) -> Pencil:
        """Search all pencils by their blocks' energies, then refine the best on whole lines."""
        if len(self.x) < _MIN_POINT_COUNT:
            return Pencil(0, 0)
        centroids, energies = self.compute_block_energies()
        # The square root limits the influence of a single long edge.
        votes = np.sqrt(energies)
        votes = (votes - np.median(votes, 1, keepdims=True)).clip(0)
        slopes, convergences = _SLOPES[:, None, None], _CONVERGENCES[:, None]
        angles = _compute_line_angles(centroids[:, 0], centroids[:, 1], slopes, convergences)
        indices = np.rint((angles - _BLOCK_ANGLES[0]) / np.diff(_BLOCK_ANGLES)[0]).astype(int)
        block_votes = votes[np.arange(len(votes)), indices.clip(0, len(_BLOCK_ANGLES) - 1)]
        scores = block_votes.sum(2) * np.exp(-0.5 * (_CONVERGENCES / _CONVERGENCE_SIGMA) ** 2)
        if expected_slope is not None:
            scores *= np.exp(-0.5 * ((_SLOPES[:, None] - expected_slope) / _SHEAR_SIGMA) ** 2)
        slope_index, convergence_index = np.unravel_index(scores.argmax(), scores.shape)
        slope, convergence = self.refine(_SLOPES[slope_index], _CONVERGENCES[convergence_index])
        best_votes = block_votes[slope_index, convergence_index]
        return Pencil(
            slope,
            convergence,
            float((best_votes**2).sum() / max((votes.max(1) ** 2).sum(), 1e-6)),
            float(best_votes.sum() ** 2 / max((best_votes**2).sum(), 1e-6)),
        )

    def refine(self, slope: float, convergence: float) -> tuple[float, float]:
        """Maximize the histogram energy in strips of several widths by a pattern search."""
        deviations = self.angles - _compute_line_angles(self.x, self.y, slope, convergence)
        near = np.abs(deviations) < 2 * _NORMAL_SIGMA
        if near.sum() < _MIN_POINT_COUNT:
            return slope, convergence
        x, y = self.x[near], self.y[near]
        weights = self.weights[near] * np.exp(-0.5 * (deviations[near] / _NORMAL_SIGMA) ** 2)
        max_strip_count = _STRIP_COUNTS[0]
        strips = ((x - x.min()) / (np.ptp(x) + 1e-6) * max_strip_count).astype(int).clip(0, max_strip_count - 1)
        bin_count = int(2 * self.radius * _BINS_PER_PIXEL)
        offsets = (2 * strips + self.polarities[near]) * bin_count
        initial_u = (y - slope * x) / (1 + convergence * x)
        mean_u, spread_u = np.average(initial_u, weights=weights), initial_u.std()

        def measure_energy(center_slope: float, convergence: float) -> float:
            u = (y - (center_slope - convergence * mean_u) * x) / (1 + convergence * x)
            # At a constant spread, a pencil gains nothing by compressing all points.
            u = (u - u.mean()) * spread_u / max(u.std(), 1e-6)
            bins = (u * self.radius * _BINS_PER_PIXEL + bin_count / 2).clip(0, bin_count - 2)
            histograms = _compute_histogram(offsets + bins, weights, 2 * max_strip_count * bin_count)
            histograms = histograms.reshape(max_strip_count, -1)
            energy = 0.0
            for strip_count in _STRIP_COUNTS:
                histograms = histograms.reshape(strip_count, -1, 2 * bin_count).sum(1)
                energy += _compute_peak_energy(histograms.ravel(), _BINS_PER_PIXEL).sum() * strip_count**0.5
            return energy

        best = np.array([slope + convergence * mean_u, convergence])
        best_energy = measure_energy(*best)
        for step in _SEARCH_STEPS:
            steps = np.array([step, min(step / max(spread_u, 1e-3), _MAX_CONVERGENCE_STEP_RATIO * step)])
            moves = [steps * (first, second) for first in (-1, 0, 1) for second in (-1, 0, 1) if first or second]
            for _ in range(_MAX_MOVES_PER_STEP):
                energies = [measure_energy(*(best + move)) for move in moves]
                if max(energies) <= best_energy:
                    break
                best, best_energy = best + moves[np.argmax(energies)], max(energies)
        return float(best[0] - best[1] * mean_u), float(best[1])


def estimate_alignment(edges: EdgePoints, size: Array) -> Alignment:
    """Fit both pencils to the `edges` of a thumbnail of `size` (width, height), and judge the evidence for them."""
    if len(edges) < _MIN_POINT_COUNT:
        return Alignment(np.eye(3), False, 0)
    radius = float(np.hypot(*size)) / 2
    positions = (edges.positions - size / 2) / radius
    weights = edges.magnitudes / np.percentile(edges.magnitudes, _SATURATION_PERCENTILE)
    horizontal = _PencilEstimator(positions, edges.normals, weights, radius).fit(None)
    vertical = _PencilEstimator(positions[:, ::-1], edges.normals[:, ::-1], weights, radius).fit(-horizontal.slope)
    agreement = (horizontal.agreement + vertical.agreement) / 2
    has_text_lines = horizontal.is_supported(_MIN_TEXT_AGREEMENT, _MIN_TEXT_BLOCK_COUNT)
    has_grid = all(pencil.is_supported(_MIN_GRID_AGREEMENT, _MIN_BLOCK_COUNT) for pencil in (horizontal, vertical))
    if not vertical.is_supported(_MIN_STEM_AGREEMENT, _MIN_BLOCK_COUNT):
        vertical = Pencil(-horizontal.slope, 0)
    # The first two columns are the vanishing points.
    normalized = np.array(
        [[1, vertical.slope, 0], [horizontal.slope, 1, 0], [-horizontal.convergence, -vertical.convergence, 1]]
    )
    to_pixels = np.array([[radius, 0, size[0] / 2], [0, radius, size[1] / 2], [0, 0, 1]])
    return Alignment(to_pixels @ normalized, has_text_lines or has_grid, agreement)


def _compute_line_angles(x: Array, y: Array, slope: Array | float, convergence: Array | float) -> Array:
    """Return the angle of the pencil's line through each point."""
    return np.arctan((slope + convergence * y) / (1 + convergence * x))


def _compute_histogram(bins: Array, weights: Array, bin_count: int) -> Array:
    """Accumulate `weights` at fractional `bins`, by linear interpolation."""
    indices = bins.astype(int)
    upper_weights = weights * (bins - indices)
    histogram = np.bincount(indices, weights - upper_weights, bin_count)
    histogram[1:] += np.bincount(indices, upper_weights, bin_count)[:-1]
    return histogram.astype(np.float32)


def _compute_peak_energy(histogram: Array, bins_per_pixel: int) -> Array:
    """Square the band-pass filtered histogram, so that narrow peaks count and the density of the points does not."""
    peaks = ndimage.gaussian_filter1d(histogram, _PEAK_SIGMA_PIXELS * bins_per_pixel, truncate=2.5)
    return (peaks - ndimage.uniform_filter1d(histogram, _BACKGROUND_PIXELS * bins_per_pixel | 1)) ** 2
