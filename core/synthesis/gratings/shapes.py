"""Geometry that the raster and SVG renderers share. Lengths are fractions of the canvas's shorter side."""

import math

import torch
from torch import Tensor

from ...image_ops.color import compute_luma, count_color_channels
from ...image_ops.filters import apply_box_blur, resize_images, sample_grid
from ...image_ops.validation import check_images
from .presets import Grating

WAVE_AMPLITUDE = 0.022
WAVE_NUMBER = math.tau / 0.36
_MIN_RAY_COUNT = 3
_MAX_MAP_SIZE = 4096
_MAP_SAMPLES_PER_PITCH = 2


def count_rays(grating: Grating) -> int:
    """Return the number of rays that are `grating.pitch` apart at a radius of 0.5."""
    return max(_MIN_RAY_COUNT, round(math.pi / grating.pitch))


def compute_rotation(grating: Grating) -> complex:
    """Return the unit complex number that rotates grating coordinates to canvas coordinates."""
    return 1j ** (-grating.angle / 90)


def compute_dot_radius(grating: Grating) -> float:
    """Return the radius, in pitches, at which dots cover the fraction `grating.weight`."""
    return math.sqrt(grating.weight / math.pi)


class DisplacementMap:
    """A phase shift of a grating that is proportional to an image's darkness.

    The image is scaled to cover the canvas, and blurred over one pitch so that the displaced grating alone shows no
    edges.

    Args:
        image: Values in [0, 1], shape (1, C, h, w). Transparent pixels cause no shift.
        amount: The shift at black pixels, in half pitches.
        grating: The grating to displace.
        width: The canvas width, in pixels.
        height: The canvas height, in pixels.
    """

    def __init__(self, image: Tensor, amount: float, grating: Grating, width: int, height: int) -> None:
        check_images(image)
        color_count = count_color_channels(image)
        darkness = 1 - image[:1, :color_count].float().clamp(0, 1)
        if color_count == 3:
            darkness = compute_luma(darkness)
        if image.shape[1] > color_count:
            darkness = darkness * image[:1, color_count:]
        image_size = (image.shape[3], image.shape[2])
        canvas_size = [size / min(width, height) for size in (width, height)]
        scale = max(length / pixel_count for length, pixel_count in zip(canvas_size, image_size, strict=True))
        self._half_extents = [pixel_count * scale / 2 for pixel_count in image_size]
        map_width, map_height = (
            min(_MAX_MAP_SIZE, max(1, round(2 * half_extent / grating.pitch * _MAP_SAMPLES_PER_PITCH)))
            for half_extent in self._half_extents
        )
        self._phase_shifts = apply_box_blur(resize_images(darkness, map_height, map_width), 3) * (amount / 2)

    def sample_at(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the phase shift, in pitches, at the canvas coordinates `x` and `y`, in their broadcast shape."""
        grid = torch.stack(torch.broadcast_tensors(x / self._half_extents[0], y / self._half_extents[1]), -1)
        return sample_grid(self._phase_shifts.to(grid), grid.view(1, 1, -1, 2), "bicubic").view(grid.shape[:-1])
