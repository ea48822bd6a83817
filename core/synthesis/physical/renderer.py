"""The physical engine's tiled renderer: lens blur, tone curve, modulation and grain."""

import math
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...image_ops.color import compute_luma
from ...image_ops.progress import ProgressCallback
from ...image_ops.tiles import Box, Tile, split_into_tiles
from ..coordinates import AnimationTime, FrameWindow
from .modulation import Modulation
from .presets import MoireParams

CONTEXT_MARGIN = 3
"""The radius, in pixels, of the input neighborhood that affects an output pixel."""

_WHITE_LEVEL = 0.82  # The encoded value at which a camera exposes a white screen.
_FULL_RESOLUTION_HALF_DIAGONAL = 1100  # In pixels. Smaller frames count as downscaled, with less blur and grain.
_GRAIN_PERIOD = 256  # In pixels.
_CPU_TILE_SIZE = 256  # Small enough that a tile's waves fit in the cache.
_GPU_TILE_SIZE = 1024


def render_screen_photo(
    output: Tensor,
    image: Tensor | None,
    params: MoireParams,
    seed: int,
    time: AnimationTime,
    window: FrameWindow,
    progress: ProgressCallback | None = None,
) -> Tensor:
    """Render a photo of a screen, without camera effects.

    Args:
        output: The float32 tensor to fill, shape (1, 3, H, W).
        image: The screen's content in [0, 1], like `output`. None is a white screen.
        params: The frame's parameters.
        seed: The frame's seed.
        time: The frame's time.
        window: The position of `output` in the frame.
        progress: Called after each tile.

    Returns:
        `output`, with values in [0, 1].
    """
    modulation = Modulation(params, seed, time, window, output.device)
    detail_strength = params.camera_strength * min(window.half_diagonal / _FULL_RESOLUTION_HALF_DIAGONAL, 1)
    tile_size = _CPU_TILE_SIZE if output.is_cpu else _GPU_TILE_SIZE
    grain = _generate_grain(tile_size, output.device)
    tiles = split_into_tiles(output.shape[2], output.shape[3], tile_size, CONTEXT_MARGIN, 1)
    for completed_count, tile in enumerate(tiles, 1):
        bands, gain = modulation.evaluate_region(tile.inner)
        if image is None:
            pixels = bands.add(1).mul_(_WHITE_LEVEL)
        else:
            content = _apply_tone_curve(_blur_and_sharpen(image, tile, detail_strength), params.camera_strength)
            # A channel's bands scale with its own intensity and, by crosstalk, with the luma. The tone curve
            # amplifies them in shadows.
            luma = compute_luma(content)
            pixels = content.addcmul_(bands, torch.lerp(content, luma, 0.25).mul_(1.8 - 0.9 * luma))
        tile_grain = _get_grain_box(tile.inner, window, seed).crop_view(grain)
        pixels.mul_(gain).add_(tile_grain, alpha=0.007 * detail_strength)
        tile.inner.crop_view(output).copy_(pixels.clamp_(0, 1))
        if progress:
            progress(completed_count, len(tiles))
    return output


def _blur_and_sharpen(image: Tensor, tile: Tile, amount: float) -> Tensor:
    """Return `tile.inner` of `image` after lens blur and luma-only sharpening, which causes color bleeding."""
    inner, outer = tile.inner, tile.outer
    margins = (inner.left - outer.left, outer.right - inner.right, inner.top - outer.top, outer.bottom - inner.bottom)
    padded = F.pad(outer.crop_view(image).contiguous(), [CONTEXT_MARGIN - size for size in margins], mode="replicate")
    narrow_blur = _apply_binomial_blur(padded, 1)
    wide_blur = _apply_binomial_blur(narrow_blur, 2)
    sharpened = wide_blur.add_(compute_luma(narrow_blur[..., 2:-2, 2:-2] - wide_blur), alpha=1.7)
    original = padded[..., CONTEXT_MARGIN:-CONTEXT_MARGIN, CONTEXT_MARGIN:-CONTEXT_MARGIN]
    return torch.lerp(original, sharpened, min(0.7 * amount, 1))


def _apply_tone_curve(image: Tensor, amount: float) -> Tensor:
    """Increase saturation and contrast, then raise the black level and lower the white level."""
    image = torch.lerp(compute_luma(image), image, 1 + 0.08 * amount).clamp_(0, 1)
    image.lerp_(image.mul(-2).add_(3).mul_(image).mul_(image), 0.25 * amount)
    return image.mul_(1 - 0.14 * amount).add_(0.04 * amount)


def _apply_binomial_blur(images: Tensor, dilation: int) -> Tensor:
    """Apply a dilated 1-2-1 filter on both axes, without padding. Each border loses `dilation` pixels."""
    for axis in (2, 3):
        length = images.shape[axis] - 2 * dilation
        before, center, after = (images.narrow(axis, tap * dilation, length) for tap in range(3))
        images = (before + after).add_(center, alpha=2)
    return images.div_(16)


@cache
def _generate_grain(tile_size: int, device: torch.device) -> Tensor:
    """Generate periodic noise, fine in luma and coarse in chroma, that contains a tile at any offset."""
    # NumPy guarantees the stream of `RandomState` across versions and platforms.
    noise = torch.from_numpy(np.random.RandomState(0).standard_normal((1, 4, _GRAIN_PERIOD, _GRAIN_PERIOD))).float()
    blurred = _apply_binomial_blur(F.pad(noise, [3] * 4, mode="circular"), 1)
    grain = 0.4 * noise[:, :1] + 1.8 * blurred[:, :1, 2:-2, 2:-2] + 3 * _apply_binomial_blur(blurred[:, 1:], 2)
    return grain.to(device).tile([math.ceil(tile_size / _GRAIN_PERIOD) + 1] * 2)


def _get_grain_box(box: Box, window: FrameWindow, seed: int) -> Box:
    """Return the region of the grain texture for `box`, at an offset that depends on `seed`."""
    top = (box.top + window.top + 97 * seed) % _GRAIN_PERIOD
    left = (box.left + window.left + 57 * (seed + seed // _GRAIN_PERIOD)) % _GRAIN_PERIOD
    return Box(top, left, top + box.bottom - box.top, left + box.right - box.left)
