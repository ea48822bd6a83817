"""The screen's placement in the frame: its perspective, its bezel and the background."""

import math
from random import Random
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...image_ops.color import compute_luma
from ...image_ops.filters import resize_images, sample_grid
from ...optics.geometry import CameraView, project_to_screen
from ..coordinates import AnimationTime
from .presets import CameraEffects

_BEZEL_WIDTH = 0.028  # In half-diagonals.
_BACKGROUND_MAP_SIZE = 48  # In pixels.
_EDGE_WIDTH_PIXELS = 1.5


class ScreenLayout(NamedTuple):
    """An image projected into the camera's frame."""

    image: Tensor
    """The scene without moiré, shape (1, 3, H, W)."""
    screen_mask: Tensor | None
    """1 on the screen, shape (1, 1, H, W). None if the screen fills the frame."""
    u: Tensor
    """Each pixel's horizontal screen coordinate, in half-diagonals from the center, shape (1, 1, H, W)."""
    v: Tensor
    """The vertical coordinate."""
    tilt_direction: float
    """The direction in which the screen approaches the camera, in radians."""


def project_image(image: Tensor, effects: CameraEffects, seed: int, time: AnimationTime) -> ScreenLayout:
    """Project a screen into the camera's frame.

    Args:
        image: The screen's content in [0, 1], shape (1, 3, H, W).
        effects: Gives the perspective and the surround.
        seed: Determines the camera's pose and the background.
        time: The frame's time.

    Returns:
        The layout. Its image is `image` itself if `effects` warps nothing.
    """
    rng = Random(f"framing {seed}")
    height, width = image.shape[2:]
    half_diagonal = math.hypot(width, height) / 2
    half_extents = width / 2 / half_diagonal, height / 2 / half_diagonal
    tilt_direction, roll = rng.uniform(0, math.tau), rng.uniform(-0.16, 0.16)
    translation = [
        rng.uniform(-0.05, 0.05) + 0.015 * time.compute_oscillation(rng.uniform(0.5, 1.1), rng.uniform(0, 6))
        for _ in range(2)
    ]
    tilt = 0.3 * effects.perspective
    tilt_x, tilt_y = tilt * math.cos(tilt_direction), tilt * math.sin(tilt_direction)
    view = CameraView(*torch.tensor([roll * effects.perspective, tilt_x, tilt_y, 0, 0]))

    # Without a surround, zoom in until the screen covers the frame's corners at any translation.
    frame_corners = torch.tensor([[-1, -1, 1, 1], [-1, 1, -1, 1]]) * torch.tensor(half_extents)[:, None]
    corners = project_to_screen(view, *frame_corners)
    overshoot = max(float(axis.abs().max()) / extent for axis, extent in zip(corners, half_extents, strict=True))
    motion_scale = min(1, 4 * effects.perspective)
    aspect_scale = min(1, 2 * min(half_extents))
    usable_fraction = 1 - 0.11 * motion_scale / min(half_extents) * aspect_scale
    scales = {"none": usable_fraction / overshoot, "bezel": rng.uniform(1, 1.1), "room": rng.uniform(1.25, 1.45)}
    scale = scales[effects.surround]
    x, y = ((torch.arange(size, device=image.device) + 0.5 - size / 2) / half_diagonal for size in (width, height))
    u, v = (
        axis.mul_(scale).add_(offset * motion_scale * aspect_scale)[None, None]
        for axis, offset in zip(project_to_screen(view, x, y[:, None]), translation, strict=True)
    )
    if not effects.warps_image:
        return ScreenLayout(image, None, u, v, tilt_direction)

    # Downscale first, because grid sampling does not antialias.
    source = resize_images(image, *(max(1, round(size / max(scale, 1))) for size in (height, width)))
    warped = sample_grid(source, torch.stack([u[0] / half_extents[0], v[0] / half_extents[1]], 3))
    if effects.surround == "none":
        return ScreenLayout(warped, None, u, v, tilt_direction)
    distance = torch.maximum(u.abs().sub_(half_extents[0]), v.abs().sub_(half_extents[1]))
    screen_mask = (distance * (-half_diagonal / _EDGE_WIDTH_PIXELS)).add_(0.5).clamp_(0, 1)
    scene = _render_surround(image, distance, effects, rng).lerp_(warped, screen_mask)
    return ScreenLayout(scene, screen_mask, u, v, tilt_direction)


def _render_surround(image: Tensor, distance: Tensor, effects: CameraEffects, rng: Random) -> Tensor:
    """Render the bezel and a dim, defocused background. `distance` is that from the screen, in half-diagonals."""

    def sample_smooth_noise(channel_count: int, size: int) -> Tensor:
        values = torch.tensor([rng.gauss(0, 1) for _ in range(channel_count * size**2)])
        noise = F.interpolate(values.view(1, channel_count, size, size), _BACKGROUND_MAP_SIZE, mode="bicubic")
        return noise.to(image.device)

    mean_color = resize_images(image, 1, 1)
    object_mask = (sample_smooth_noise(1, 4) * 3).sigmoid()
    objects = object_mask * (0.25 * sample_smooth_noise(1, 7) + 0.08 * sample_smooth_noise(3, 3)).exp()
    tint = torch.tensor([1, 0.88, rng.uniform(0.62, 0.9)], device=image.device).view(3, 1, 1)
    object_brightness = rng.uniform(0.08, 0.3) if effects.surround == "room" else 0
    background = 0.03 + 0.07 * mean_color + objects * tint * object_brightness
    background = F.interpolate(background, image.shape[2:], mode="bilinear")
    bezel_position = distance / _BEZEL_WIDTH
    highlight = (1 - (bezel_position - 0.9).abs() * 9).clamp_(min=0)
    bezel = highlight.mul_(0.07).add_(0.035 + 0.03 * compute_luma(mean_color))
    return background.lerp_(bezel.expand_as(background), bezel_position.sub_(1).mul_(-12).clamp_(0, 1))
