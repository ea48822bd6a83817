"""The two full-resolution operations of the temporal stage: downscaling a frame, and applying a small gain map.

Both resample the rows by a banded matrix product, in strips that fit a CPU's cache. That is several times faster than
`F.interpolate` on the whole frame.
"""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops.filters import resize_images

_CPU_STRIP_HEIGHT = 24
_GPU_STRIP_HEIGHT = 1024


def downscale_frame(frame: Tensor, height: int, width: int) -> Tensor:
    """Downscale `frame`, shape (1, C, H, W), with antialiasing. Returns contiguous float32 in [0, 1] on the CPU."""
    pixels = frame[0].permute(1, 2, 0)
    strips = _create_row_filters(len(pixels), height, frame.device)
    rows = torch.cat([weights @ pixels[source].flatten(1).float() for source, _, weights in strips])
    small = resize_images(rows.view(1, height, *pixels.shape[1:]).permute(0, 3, 1, 2), height, width)
    return small.clamp(0, 1).cpu().contiguous()


def apply_gain_map(frame: Tensor, relative_change: Tensor, mask: Tensor | None) -> None:
    """Multiply `frame` in place by 1 + `relative_change` × `mask`, without raising any value above 1.

    Args:
        frame: Shape (1, C, H, W).
        relative_change: Shape (1, C, h, w), on any device. It is upscaled bilinearly.
        mask: In [0, 1], shape (1, 1, H, W), on the device of `frame`, or None for 1.
    """
    pixels = frame[0].permute(1, 2, 0)
    relative_change = relative_change.to(frame.device, memory_format=torch.channels_last)
    wide = F.interpolate(relative_change, (relative_change.shape[2], frame.shape[3]), mode="bilinear")
    rows = wide[0].permute(1, 2, 0).flatten(1)
    for source, destination, weights in _create_row_filters(len(rows), len(pixels), frame.device):
        strip = pixels[destination]
        change = (weights @ rows[source]).view(strip.shape)
        if mask is not None:
            change.mul_(mask[0, 0, destination, :, None])
        torch.minimum(torch.addcmul(strip, strip, change, out=change), strip.clamp(min=1), out=strip)


@lru_cache(maxsize=4)
def _create_row_filters(
    source_height: int, destination_height: int, device: torch.device
) -> list[tuple[slice, slice, Tensor]]:
    """Split a triangle resampling filter into strips: source rows, destination rows, and the matrix between them."""
    ratio = source_height / destination_height
    radius = max(1, ratio)
    strip_height = max(1, round((_CPU_STRIP_HEIGHT if device.type == "cpu" else _GPU_STRIP_HEIGHT) / radius))
    centers = (torch.arange(destination_height) + 0.5) * ratio - 0.5
    weights = (1 - (torch.arange(source_height) - centers[:, None]).abs() / radius).clamp(min=0)
    strips = []
    for index, strip_weights in enumerate(F.normalize(weights, 1, dim=1).split(strip_height)):
        used_rows = strip_weights.any(0).nonzero()
        source = slice(int(used_rows[0]), int(used_rows[-1]) + 1)
        destination = slice(index * strip_height, (index + 1) * strip_height)
        strips.append((source, destination, strip_weights[:, source].contiguous().to(device)))
    return strips
