"""The effects in a photo of a screen other than moiré: framing, backlight, defocus, stray light and sharpening."""

import math
from collections.abc import Callable
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from ...image_ops.color import compute_luma
from ...image_ops.filters import apply_box_blur, apply_lowpass, compute_bounded_size, resize_images
from ...optics.isp import apply_directional_smoothing, apply_soft_clipping, compute_pwm_waveform
from ..coordinates import AnimationTime
from .presets import CameraEffects
from .screen_layout import ScreenLayout, project_image

_SMOOTH_MAP_SIZE = 160  # The longer side of low-frequency maps, in pixels.
_MIN_GRID_PERIOD_PIXELS = 2.35  # A small image gets a coarser grid, because a finer one would exceed Nyquist.
_BACKLIGHT_RGB = (0.8, 0.85, 1.25)
_NOISE_TILE_SIZE = 509
_MAX_HALO_AMPLITUDE = 0.14


def apply_camera_effects(
    image: Tensor,
    effects: CameraEffects,
    seed: int,
    time: AnimationTime,
    strength: float,
    add_moire: Callable[[Tensor], Tensor],
) -> Tensor:
    """Simulate a photo of a screen, including its camera effects.

    Args:
        image: The screen's content in [0, 1], shape (1, 3, H, W).
        effects: The amount of each effect.
        seed: The frame's seed.
        time: The frame's time.
        strength: The factor on every effect except the perspective and the surround, in [0, 2].
        add_moire: Maps the projected image to a new tensor with moiré.

    Returns:
        A new tensor like `image`.
    """
    rng = Random(f"shot {seed}")
    layout = project_image(image, effects, seed, time)
    x, y = _create_coordinates(compute_bounded_size(image, _SMOOTH_MAP_SIZE), image.device)
    depth = x * math.cos(layout.tilt_direction) + y * math.sin(layout.tilt_direction)
    defocus = effects.depth * (depth - rng.uniform(-0.1, 0.25)).abs()

    output = add_moire(_apply_backlight(layout.image, x, y, effects, rng))
    if effects.ragged:
        output.addcmul_(output + 0.06, _generate_ragged_grid(layout, effects, rng, seed, defocus))
    if effects.refresh:
        output.mul_(_compute_refresh_gains(output, effects, rng, time))
    if layout.screen_mask is not None:
        output = torch.lerp(layout.image, output, layout.screen_mask, out=output)
    if effects.depth:
        blurred = apply_lowpass(output, max(2, math.hypot(*output.shape[2:]) / 420))
        output.lerp_(blurred, _upsample_like((defocus * 1.7 - 0.2).clamp(0, 1), output))
    if effects.bloom or effects.glare:
        stray_light = _upsample_like(_compute_stray_light(layout.image, x, y, effects, rng), output)
        output.addcmul_(stray_light, 1 - output)
    if effects.sharpening:
        luma = compute_luma(output).add_(_generate_noise(output, seed + 1), alpha=0.006)
        halo = (luma - apply_box_blur(apply_box_blur(luma, 5), 3)).mul_(1.7 * effects.sharpening)
        output.add_(halo.clamp_(-_MAX_HALO_AMPLITUDE, _MAX_HALO_AMPLITUDE))
    output.clamp_(0, 1)
    return output if strength == 1 else torch.lerp(layout.image, output, strength, out=output)


def _apply_backlight(image: Tensor, x: Tensor, y: Tensor, effects: CameraEffects, rng: Random) -> Tensor:
    """Raise the black level by uneven, bluish backlight bleed, and dim and tint the white level off axis."""
    if not effects.glow:
        return image
    tint = torch.tensor(_BACKLIGHT_RGB, device=image.device).view(3, 1, 1)
    squared_radius = (x - rng.uniform(-0.4, 0.4)) ** 2 + (y - rng.uniform(-0.3, 0.3)) ** 2
    gradient = x * rng.uniform(-1, 1) + y * rng.uniform(-1, 1)
    black_level = effects.glow * tint * (0.17 + 0.1 * gradient - 0.04 * squared_radius)
    white_tint = tint ** (effects.glow * rng.uniform(0.05, 0.4))
    white_level = white_tint * (-effects.glow * (rng.uniform(-0.08, 0.2) + 0.75 * squared_radius)).exp()
    return _upsample_like(black_level, image).addcmul_(image, _upsample_like(white_level - black_level, image))


def _generate_ragged_grid(
    layout: ScreenLayout, effects: CameraEffects, rng: Random, seed: int, defocus: Tensor
) -> Tensor:
    """Return the pixel grid after sampling and ISP processing, with a mean near 0, shape (1, 1, H, W)."""
    half_diagonal = math.hypot(*layout.u.shape[2:]) / 2
    frequency = effects.grid_frequency * rng.uniform(0.9, 1.1)
    max_frequency = half_diagonal / _MIN_GRID_PERIOD_PIXELS * rng.uniform(0.85, 1)
    angular_frequency = min(frequency, max_frequency) * math.tau
    rotation = rng.uniform(-0.06, 0.06)
    columns = torch.add(layout.u, layout.v, alpha=rotation).mul_(angular_frequency).cos_()
    rows = torch.add(layout.v, layout.u, alpha=-rotation).mul_(angular_frequency).cos_()
    grid = rows.mul_(effects.row_contrast * rng.uniform(0.4, 1.3)).addcmul_(rows, columns, value=0.4).add_(columns)
    dashes = apply_directional_smoothing(
        grid.add(_generate_noise(grid, seed), alpha=0.45), length=3, hardness=25, row_bias=0, sharpening=0.6
    )
    grid = apply_soft_clipping(grid.lerp_(dashes, 0.65), gain=0.9, bias=torch.tensor(0.3)).add_(0.09)
    return grid.mul_(_upsample_like(0.17 * effects.ragged * (-3 * defocus).exp(), grid))


def _compute_refresh_gains(image: Tensor, effects: CameraEffects, rng: Random, time: AnimationTime) -> Tensor:
    """Return the per-row gains of rolling refresh bands, shape (H, 1)."""
    band_count = effects.refresh_band_count * rng.uniform(0.8, 1.2)
    row_phases = torch.linspace(0, band_count, image.shape[2], device=image.device)[:, None]
    phases = row_phases + rng.random() - time.compute_rotation(4.0) / math.tau % 1
    return 1 + 0.3 * effects.refresh * (compute_pwm_waveform(phases, duty=0.45, hardness=2.2) - 0.6)


def _compute_stray_light(image: Tensor, x: Tensor, y: Tensor, effects: CameraEffects, rng: Random) -> Tensor:
    """Return the lens bloom plus the reflections of a lamp and a window, in [0, 1], at reduced resolution."""
    thumbnail = resize_images(image, *compute_bounded_size(image, 3 * _SMOOTH_MAP_SIZE))
    intensity = thumbnail.square()
    bloom = 0.3 * apply_box_blur(apply_box_blur(intensity, 3), 3) + 0.16 * apply_lowpass(apply_lowpass(intensity, 9), 5)
    lamp_x, lamp_y = x - rng.uniform(-0.6, 0.6), y - rng.uniform(-0.45, 0.1)
    lamp = 1 / (1 + ((lamp_x / rng.uniform(0.12, 0.3)) ** 2 + (lamp_y / 0.14) ** 2)) ** 1.5
    window = ((0.2 - (lamp_x + rng.uniform(-0.6, 0.6) * lamp_y + rng.uniform(-0.5, 0.5)).abs()) * 14).sigmoid()
    tint = torch.tensor([1, 0.96, rng.uniform(0.8, 1.05)], device=image.device).view(3, 1, 1)
    glare = effects.glare * tint * (0.75 * lamp + 0.14 * window)
    return (_upsample_like(glare, thumbnail) + effects.bloom * bloom).clamp_(0, 1)


def _generate_noise(reference: Tensor, seed: int) -> Tensor:
    """Return tiled standard normal noise that is identical on every device, shape (1, 1, H, W) as `reference`."""
    height, width = reference.shape[2:]
    tile = torch.randn(_NOISE_TILE_SIZE, _NOISE_TILE_SIZE, generator=torch.Generator().manual_seed(seed))
    repeats = [math.ceil(size / _NOISE_TILE_SIZE) for size in (height, width)]
    return tile.to(reference.device).tile(repeats)[None, None, :height, :width]


def _create_coordinates(size: list[int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return x and y in half-diagonals from the center, each of shape (1, 1, H, W)."""
    height, width = size
    half_diagonal = math.hypot(*size) / 2
    y, x = ((torch.arange(length, device=device) + 0.5 - length / 2) / half_diagonal for length in size)
    return x.expand(1, 1, height, width), y[:, None].expand(1, 1, height, width)


def _upsample_like(values: Tensor, reference: Tensor) -> Tensor:
    return F.interpolate(values, reference.shape[2:], mode="bilinear")
