"""The formulas that apply the tone refiner's output, a small square map, to an image of any size."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import MoirekitError
from ..image_ops.filters import resize_images

_CPU_STRIP_PIXELS = 1 << 15  # A strip's basis functions should fit in the cache.
_GPU_STRIP_PIXELS = 1 << 20
_BLACK_OFFSET = 0.03
_BASIS_SIZE = 21
_MAX_LOG_GAIN = 1.5

Window = tuple[int, int, int, int]
"""The (left, top, frame_width, frame_height) of a crop, in pixels."""


class ToneFormula(NamedTuple):
    prepare: Callable[[Tensor], Tensor]
    """Maps images in [0, 1], shape (B, 3, S, S), to the network's input."""
    apply: Callable[[Tensor, Tensor, Window | None], Tensor]
    """Maps images, shape (B, 3, H, W), and the network's output, shape (B, channels, S, S), to the results.

    With a window, the images are crops of the frames for which the output was computed.
    """
    channels: int
    kernel: int
    """The kernel size of the head's convolution."""
    neutral: float
    """The output that leaves an image unchanged."""


def _split_log_color(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return each pixel's mean log value, and each channel's log value relative to it."""
    logs = (images + _BLACK_OFFSET).log()
    log_luma = logs.mean(1, keepdim=True)
    return log_luma, logs - log_luma


def _emphasize_chroma(images: Tensor) -> Tensor:
    """Amplify chroma: color casts are a few percent of a pixel's value, too small for a network to learn quickly."""
    log_luma, chroma = _split_log_color(images)
    return 6 * chroma + 1.5 * (log_luma + 0.8)


def _evaluate_basis(images: Tensor, rows: slice, window: Window | None) -> Tensor:
    """Return smooth functions of the color and coordinates of each pixel in `rows`, shape (B, 21, pixel count)."""
    batch_size, _, height, width = images.shape
    pixels = images[:, :, rows].flatten(2).contiguous()
    color, chroma = 2 * pixels - 1, 2 * _split_log_color(pixels)[1]
    # Cameras process low and high saturation differently, which a quadratic cannot represent.
    compressed_chroma = chroma / (1 + 6 * chroma.square().sum(1, keepdim=True))
    left, top, frame_width, frame_height = window or (0, 0, width, height)
    y = (2 * torch.arange(top, top + height, device=images.device) + 1) / frame_height - 1
    x = (2 * torch.arange(left, left + width, device=images.device) + 1) / frame_width - 1
    y, x = (axis.flatten() for axis in torch.meshgrid(y[rows], x, indexing="ij"))
    shading = torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y]).expand(batch_size, -1, -1)
    return torch.cat([color, color * color, color * color.roll(1, dims=1), chroma, compressed_chroma, shading], dim=1)


def _apply_curves(images: Tensor, output: Tensor, window: Window | None) -> Tensor:
    """Return I ⊙ M, clipped. The means of `output` are the coefficients of log M: a color curve plus shading.

    An upsampled map would bleed across edges and show the attention windows. A curve and quadratic shading do
    neither, and they model the tone response of a screen and a camera.
    """
    weights = 0.1 * output.mean((2, 3)).unflatten(1, (3, _BASIS_SIZE))
    result = torch.empty_like(images)
    strip_height = max(1, (_CPU_STRIP_PIXELS if images.device.type == "cpu" else _GPU_STRIP_PIXELS) // images.shape[-1])
    for top in range(0, images.shape[-2], strip_height):
        rows = slice(top, top + strip_height)
        gain = (weights @ _evaluate_basis(images, rows, window)).clamp(-_MAX_LOG_GAIN, _MAX_LOG_GAIN).exp()
        result[:, :, rows] = (images[:, :, rows] * gain.unflatten(2, (-1, images.shape[-1]))).clamp(0, 1)
    return result


def _apply_min_max(images: Tensor, output: Tensor, window: Window | None) -> Tensor:
    """Return N(I ⊙ Y), as UniDemoiré's checkpoints expect, but min-max normalize each image independently."""
    if window:
        raise MoirekitError("the tone formula min-max requires the full image, so thumbnail must be omitted")
    product = resize_images(output, *images.shape[2:]) * images
    low, high = product.amin((1, 2, 3), keepdim=True), product.amax((1, 2, 3), keepdim=True)
    return (product - low).div_((high - low).clamp_min(1e-6))


TONE_FORMULAS = {
    "curves": ToneFormula(_emphasize_chroma, _apply_curves, channels=3 * _BASIS_SIZE, kernel=1, neutral=0),
    "min-max": ToneFormula(lambda images: images, _apply_min_max, channels=3, kernel=3, neutral=1),
}
