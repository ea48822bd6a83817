"""Gratings as SVG, for plotters and cutters: one group per grating, with strokes clipped to the canvas."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from ...errors import MoirekitError
from .presets import Grating, GratingDesign
from .shapes import WAVE_AMPLITUDE, WAVE_NUMBER, DisplacementMap, compute_dot_radius, compute_rotation, count_rays

# The distance between the vertices of a curve, as a fraction of the shorter side.
_VERTEX_SPACING = 0.004
_DISPLACED_VERTEX_SPACING = 0.0015
_DISPLACEMENT_ITERATIONS = 6
_MIN_RING_VERTICES = 48
_COLLINEAR_TOLERANCE_RADIANS = 1e-5
_CULLING_BLOCK_VERTICES = 64
# Per grating. Both counts grow with the aspect ratio, because the pitch is relative to the shorter side.
_MAX_LINE_COUNT = 4000
_MAX_DOT_COUNT = 1_000_000

type Points = np.ndarray
"""Coordinates as x + iy."""


def render_design_svg(
    design: GratingDesign, width: int, height: int, opacity: float, displacement: DisplacementMap | None
) -> str:
    """Serialize a design as SVG.

    Args:
        design: The gratings and the background.
        width: The canvas width, in pixels.
        height: The canvas height, in pixels.
        opacity: The opacity of each grating, in [0, 1].
        displacement: The top grating's displacement.

    Returns:
        The SVG document.

    Raises:
        MoirekitError: If a grating has too many lines or dots.
    """
    for grating in design.gratings:
        _check_element_count(grating, width, height)
    size = f'width="{width}" height="{height}"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}">']
    if design.background_color != "none":
        lines.append(f'<rect id="paper" {size} fill="{design.background_color}"/>')
    for number, grating in enumerate(design.gratings, 1):
        layer = _SvgLayer(grating, width, height, displacement if number == len(design.gratings) else None)
        if grating.shape in ("dots", "rays"):
            style = f'fill="{grating.color}"'
        else:
            stroke_width = grating.weight * grating.pitch * layer.pixels_per_unit
            style = f'fill="none" stroke="{grating.color}" stroke-width="{stroke_width:.3f}" stroke-linecap="round"'
        lines += [f'<g id="grating-{number}" {style} opacity="{opacity:g}">', *layer.generate_elements(), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


def _check_element_count(grating: Grating, width: int, height: int) -> None:
    pitch_pixels = grating.pitch * min(width, height)
    counts = {"lines": (math.hypot(width, height) / pitch_pixels, _MAX_LINE_COUNT)}
    if grating.shape == "dots":
        counts["dots"] = (width * height / pitch_pixels**2, _MAX_DOT_COUNT)
    for name, (count, max_count) in counts.items():
        if count > max_count:
            raise MoirekitError(
                f"an SVG grating must have at most {max_count:,} {name}, got {count:,.0f} at {width}×{height} with a "
                f"pitch of {pitch_pixels:.2g} pixels; increase pitch or the shorter side"
            )


def _find_runs(flags: np.ndarray) -> np.ndarray:
    """Return the start and end index of each run of True, shape (N, 2)."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


class _SvgLayer:
    """The vector geometry of one grating."""

    def __init__(self, grating: Grating, width: int, height: int, displacement: DisplacementMap | None) -> None:
        self.grating = grating
        self.displacement = displacement
        self.pixels_per_unit = min(width, height)
        self.half_size = complex(width, height) / 2 / self.pixels_per_unit
        self.bounding_radius = abs(self.half_size) + abs(grating.center) + WAVE_AMPLITUDE + grating.pitch
        self.vertex_spacing = _DISPLACED_VERTEX_SPACING if displacement else _VERTEX_SPACING

    def generate_elements(self) -> Iterator[str]:
        grating = self.grating
        max_index = math.ceil(self.bounding_radius / grating.pitch)
        if grating.shape == "dots":
            indices = np.arange(-max_index, max_index + 1.0)
            radius = compute_dot_radius(grating) * grating.pitch
            radius_attribute = f'r="{radius * self.pixels_per_unit:.2f}"'
            for row in range(-max_index, max_index + 1):
                for columns in self._cull_positions(row, indices, grating.pitch):
                    centers = self._compute_points(row, columns)
                    visible = self._convert_to_pixels(centers[self._compute_border_distance(centers) > -radius])
                    yield from (
                        f'<circle cx="{dot.real:.2f}" cy="{dot.imag:.2f}" {radius_attribute}/>'
                        for dot in visible.tolist()
                    )
        elif grating.shape == "rays":
            radii = np.arange(0, self.bounding_radius + self.vertex_spacing, self.vertex_spacing)
            for index in range(count_rays(grating)):
                edges = [self._compute_points(index + sign * grating.weight / 2, radii[::sign]) for sign in (1, -1)]
                wedge = np.concatenate(edges)
                if (self._compute_border_distance(wedge) > 0).any():
                    yield f'<path d="{self._format_path(self._clamp_to_canvas(wedge))}Z"/>'
        else:
            for index in range(0 if grating.shape == "rings" else -max_index, max_index + 1):
                for positions in self._cull_positions(index, self._sample_positions(index), self.vertex_spacing):
                    segments = self._clip_curve(self._compute_points(index, positions))
                    yield from (f'<path d="{self._format_path(segment)}"/>' for segment in segments)

    def _cull_positions(self, line_index: int, positions: np.ndarray, spacing: float) -> Iterator[np.ndarray]:
        """Yield the runs of `positions`, whose points are `spacing` apart, that may lie on the canvas."""
        block_size = _CULLING_BLOCK_VERTICES
        block_starts = positions[::block_size]
        points = self._map_to_canvas(line_index, block_starts, 0)
        # The margin bounds a block's length, a wave's excursion and the largest displacement.
        margin = 1.1 * (block_size + 1) * spacing + 2 * WAVE_AMPLITUDE + 3 * self.grating.pitch
        for start, end in _find_runs(self._compute_border_distance(points) > -margin):
            yield positions[start * block_size : end * block_size + 1]

    def _sample_positions(self, line_index: int) -> np.ndarray:
        """Return the curve parameter of each vertex of a line: a length, or an angle for a ring."""
        if self.grating.shape != "rings":
            return np.arange(-self.bounding_radius, self.bounding_radius + self.vertex_spacing, self.vertex_spacing)
        vertex_count = round(math.tau * line_index * self.grating.pitch / self.vertex_spacing)
        return np.linspace(0, math.tau, max(_MIN_RING_VERTICES, vertex_count))

    def _compute_points(self, phase: np.ndarray | float, positions: np.ndarray) -> Points:
        """Map `phase`, in pitches, and `positions` to the canvas. Fixed-point iteration inverts the displacement."""
        shift = np.zeros_like(positions)
        if self.displacement:
            for _ in range(_DISPLACEMENT_ITERATIONS):
                points = torch.from_numpy(self._map_to_canvas(phase - shift, positions, shift))
                shift = self.displacement.sample_at(points.real.float(), points.imag.float()).numpy()
        return self._map_to_canvas(phase - shift, positions, shift)

    def _map_to_canvas(self, phase: np.ndarray | float, positions: np.ndarray, shift: np.ndarray | float) -> Points:
        grating = self.grating
        match grating.shape:
            case "rings":
                points = np.maximum(phase, 0) * grating.pitch * np.exp(1j * positions)
            case "rays":
                points = positions * np.exp(1j * math.tau * phase / count_rays(grating))
            case "dots":
                points = (positions - shift + 1j * phase) * grating.pitch
            case "waves":
                points = positions + 1j * (phase * grating.pitch + WAVE_AMPLITUDE * np.sin(positions * WAVE_NUMBER))
            case _:
                points = positions + 1j * (phase * grating.pitch)
        return points * compute_rotation(grating) + grating.center

    def _compute_border_distance(self, points: Points) -> np.ndarray:
        """Return each point's distance to the canvas border, which is negative outside."""
        return np.minimum(self.half_size.real - abs(points.real), self.half_size.imag - abs(points.imag))

    def _clamp_to_canvas(self, points: Points) -> Points:
        max_x, max_y = self.half_size.real, self.half_size.imag
        return points.real.clip(-max_x, max_x) + 1j * points.imag.clip(-max_y, max_y)

    def _clip_curve(self, points: Points) -> Iterator[Points]:
        """Yield the segments of a polyline that lie on the canvas, each ending exactly at the border."""
        distances = self._compute_border_distance(points)
        for start, end in _find_runs(distances > 0):
            segment = points[max(start - 1, 0) : end + 1].copy()
            for index, outer, inner in (0, start - 1, start), (-1, end, end - 1):
                if 0 <= outer < len(points):
                    step = points[inner] - points[outer]
                    segment[index] += step * distances[outer] / (distances[outer] - distances[inner])
            yield self._clamp_to_canvas(segment)

    def _convert_to_pixels(self, points: Points) -> Points:
        return (points + self.half_size) * self.pixels_per_unit

    def _format_path(self, points: Points) -> str:
        """Format a polyline as path data, omitting collinear vertices."""
        steps = np.diff(points)
        is_corner = np.abs(np.diff(steps / (abs(steps) + 1e-12))) > _COLLINEAR_TOLERANCE_RADIANS
        vertices = self._convert_to_pixels(points[np.concatenate([[True], is_corner, [True]])])
        return "M" + " ".join(f"{vertex.real:.2f},{vertex.imag:.2f}" for vertex in vertices.tolist())
