"""Rasterizing gratings. Edges are antialiased analytically, so the only moiré is that between the gratings."""

import math

import torch
from PIL import ImageColor
from torch import Tensor

from ...image_ops.progress import ProgressCallback
from ..coordinates import FrameWindow
from .presets import Grating, GratingDesign
from .shapes import WAVE_AMPLITUDE, WAVE_NUMBER, DisplacementMap, compute_dot_radius, compute_rotation, count_rays

_ANTIALIAS_SIGMA_PIXELS = 0.55
# Between these frequencies, in cycles per pixel, a grating fades to its mean coverage.
_FADE_START_FREQUENCY = 0.3
_FADE_END_FREQUENCY = 0.45
_CPU_STRIP_PIXELS = 2**17
_GPU_STRIP_PIXELS = 2**23
_MIN_ALPHA = 1e-4  # Below this, un-premultiplying would amplify rounding errors.


def rasterize_design(
    design: GratingDesign,
    size: tuple[int, int],
    window: FrameWindow,
    opacity: float,
    displacement: DisplacementMap | None,
    device: torch.device,
    progress: ProgressCallback | None,
) -> Tensor:
    """Rasterize a design.

    Args:
        design: The gratings and the background.
        size: The output's (height, width), in pixels.
        window: The output's position on the canvas.
        opacity: The opacity of each grating, in [0, 1].
        displacement: The top grating's displacement.
        device: The compute and output device.
        progress: Called after each strip of rows.

    Returns:
        An image in [0, 1], shape (1, 3, H, W), or (1, 4, H, W) with straight alpha if the background is transparent.
    """
    is_transparent = design.background_color == "none"
    channel_count = 4 if is_transparent else 3
    pixels_per_unit = min(window.frame_width, window.frame_height)
    x, y = (
        (torch.arange(start, start + length, device=device) + 0.5 - frame_size / 2) / pixels_per_unit
        for start, length, frame_size in zip(window[:2], size[::-1], window[2:], strict=True)
    )

    def create_color_tensor(color: str) -> Tensor:
        return torch.tensor([*ImageColor.getrgb(color), 255][:channel_count], device=device).view(-1, 1, 1) / 255

    background = torch.zeros((), device=device) if is_transparent else create_color_tensor(design.background_color)
    colors = [create_color_tensor(grating.color) for grating in design.gratings]
    canvas = torch.empty(channel_count, *size, device=device)
    strip_height = max(1, (_CPU_STRIP_PIXELS if canvas.is_cpu else _GPU_STRIP_PIXELS) // size[1])
    strips = list(zip(canvas.split(strip_height, 1), y[:, None].split(strip_height), strict=True))
    for completed_count, (strip, strip_y) in enumerate(strips, 1):
        strip.copy_(background)
        for layer_number, (grating, color) in enumerate(zip(design.gratings, colors, strict=True), 1):
            phase_shift = displacement.sample_at(x, strip_y) if displacement and layer_number == len(colors) else 0
            coverage = _compute_coverage(grating, x, strip_y, phase_shift, pixels_per_unit)
            strip.lerp_(color.expand_as(strip), coverage.mul_(opacity))
        if is_transparent:
            strip[:3] = (strip[:3] / strip[3:]).where(strip[3:] > _MIN_ALPHA, colors[0][:3])
        if progress:
            progress(completed_count, len(strips))
    return canvas.clamp_(0, 1)[None]


def _compute_coverage(
    grating: Grating, x: Tensor, y: Tensor, phase_shift: Tensor | float, pixels_per_unit: int
) -> Tensor:
    """Return the fraction of each pixel that `grating` covers, shape (H, W)."""
    rotation = compute_rotation(grating)
    x, y = x - grating.center.real, y - grating.center.imag
    u, v = x * rotation.real + y * rotation.imag, y * rotation.real - x * rotation.imag
    weight = grating.weight
    frequency = torch.tensor(1 / (grating.pitch * pixels_per_unit), device=x.device)
    match grating.shape:
        case "dots":
            distance = torch.hypot(*(_compute_line_distance(axis / grating.pitch + phase_shift) for axis in (u, v)))
            coverage = _compute_edge_response(compute_dot_radius(grating) - distance, frequency)
            return _fade_near_nyquist(coverage, weight, 1.3 * frequency)
        case "rings":
            phase = torch.hypot(u, v).div_(grating.pitch)
        case "rays":
            phase = torch.atan2(v, u).mul_(count_rays(grating) / math.tau)
            frequency = count_rays(grating) / math.tau / pixels_per_unit / torch.hypot(u, v).clamp_(min=1e-6)
        case "waves":
            angle = u * WAVE_NUMBER
            phase = v.sub_(angle.sin(), alpha=WAVE_AMPLITUDE).div_(grating.pitch)
            # Scaling by the arc length keeps the stroke width constant on slopes.
            arc_length = angle.cos_().mul_(WAVE_AMPLITUDE * WAVE_NUMBER).square_().add_(1).sqrt_()
            weight, frequency = weight * arc_length, frequency * arc_length
        case _:
            phase = v.div_(grating.pitch)
    distance = _compute_line_distance(phase.add_(phase_shift))
    # Sum both edges of the nearest line and the closer edge of the second nearest.
    coverage = _compute_edge_response(weight / 2 - distance, frequency)
    coverage.sub_(_compute_edge_response(-weight / 2 - distance, frequency))
    coverage.add_(_compute_edge_response(weight / 2 - 1 + distance, frequency))
    return _fade_near_nyquist(coverage, weight, frequency)


def _compute_line_distance(phase: Tensor) -> Tensor:
    """Return the distance to the nearest line, in pitches."""
    return (phase - phase.round()).abs_()


def _compute_edge_response(signed_distance: Tensor, frequency: Tensor) -> Tensor:
    """Evaluate a Gaussian-filtered step, in place. `signed_distance` is in pitches, and positive inside."""
    return signed_distance.div_(frequency * (_ANTIALIAS_SIGMA_PIXELS * 2**0.5)).clamp_(-4, 4).erf_().add_(1).div_(2)


def _fade_near_nyquist(coverage: Tensor, mean: Tensor | float, frequency: Tensor) -> Tensor:
    gain = ((_FADE_END_FREQUENCY - frequency) / (_FADE_END_FREQUENCY - _FADE_START_FREQUENCY)).clamp(0, 1)
    return coverage.sub_(mean).mul_(gain).add_(mean)
