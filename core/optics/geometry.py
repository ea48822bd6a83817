"""The projection from sensor coordinates to screen coordinates."""

from typing import NamedTuple

from torch import Tensor


class CameraView(NamedTuple):
    """A camera's pose and lens distortion. Each field broadcasts against the coordinates."""

    angle: Tensor
    """Roll, in radians."""
    tilt_x: Tensor
    """Perspective: how much nearer the screen is at x = 1, as a fraction of its distance."""
    tilt_y: Tensor
    """The same at y = 1."""
    barrel: Tensor
    """The r² coefficient of radial distortion."""
    moustache: Tensor
    """The r⁴ coefficient of radial distortion."""


def project_to_screen(view: CameraView, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Map sensor coordinates to screen coordinates.

    Args:
        view: The camera's pose and distortion.
        x: Horizontal sensor coordinates, with the origin at the center and a radius of about 1 at the border.
        y: Vertical sensor coordinates, broadcastable with `x`.

    Returns:
        Screen coordinates (u, v), with the same origin and unit, in the broadcast shape.
    """
    squared_radius = x * x + y * y
    scale = 1 + squared_radius * (view.barrel + squared_radius * view.moustache)
    scale = scale / (1 + scale * (view.tilt_x * x + view.tilt_y * y))
    cos, sin = view.angle.cos(), view.angle.sin()
    return scale * (cos * x - sin * y), scale * (sin * x + cos * y)
