"""Filters for (B, C, H, W) batches. They avoid convolutions, which cuDNN would benchmark for each new input size."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

_DEVICES_WITHOUT_GRID_SAMPLE = ("mps",)
# CUDA antialiasing runs out of shared memory at ratios much above 16, so pool down to this ratio first.
_POOLED_DOWNSCALE_RATIO = 8
_MAX_STRIP_PIXELS = 2**20


def resize_images(images: Tensor, height: int, width: int) -> Tensor:
    """Resize bilinearly, with antialiasing when downscaling. Returns `images` itself if the size is unchanged."""
    if images.shape[2:] == (height, width):
        return images
    if images.dtype == torch.float16 and images.is_cpu:  # Compute in float32, without a copy of the input's size.
        strips = images.split(max(1, _MAX_STRIP_PIXELS // images.shape[2]), 3)
        images = torch.cat([resize_images(strip.float(), height, strip.shape[3]) for strip in strips], 3)
    pool_size = [
        max(1, old // (_POOLED_DOWNSCALE_RATIO * new))
        for old, new in zip(images.shape[2:], (height, width), strict=True)
    ]
    if max(pool_size) > 1:
        images = F.avg_pool2d(images, pool_size, ceil_mode=True)
    if height < images.shape[2] and images.is_cpu:  # The vertical pass is several times faster, so run it first.
        images = F.interpolate(images, (height, images.shape[3]), mode="bilinear", antialias=True)
    is_downscaling = height < images.shape[2] or width < images.shape[3]
    return F.interpolate(images, (height, width), mode="bilinear", antialias=is_downscaling)


def upsample_rows(images: Tensor, height: int) -> Tensor:
    """Upsample vertically and linearly to `height`. Returns a channels-last tensor."""
    batch_size, channel_count, _, width = images.shape
    # With each row as the channels of one pixel, the pass is vectorized, and several times faster.
    rows = images.permute(0, 2, 3, 1).flatten(2).unsqueeze(2).permute(0, 3, 1, 2)
    rows = F.interpolate(rows, (height, 1), mode="bilinear").permute(0, 2, 3, 1)
    return rows.reshape(batch_size, height, width, channel_count).permute(0, 3, 1, 2)


def iterate_upsampled_strips(images: Tensor, height: int, width: int) -> Iterator[tuple[slice, Tensor]]:
    """Upsample bilinearly to `height`×`width` without a tensor of that size. Yields each strip's columns and values."""
    widened = F.interpolate(images, (images.shape[2], width), mode="bilinear")
    strip_width = max(1, _MAX_STRIP_PIXELS // height)
    for left in range(0, width, strip_width):
        columns = slice(left, left + strip_width)
        yield columns, upsample_rows(widened[..., columns], height)


def compute_bounded_size(images: Tensor, max_size: float) -> list[int]:
    """Return the height and width of `images`, scaled down proportionally so that neither exceeds `max_size`."""
    scale = min(1, max_size / max(images.shape[2:]))
    return [max(1, round(length * scale)) for length in images.shape[2:]]


def compute_block_means(images: Tensor, block_size: int) -> Tensor:
    """Average `block_size`×`block_size` blocks. On a CPU with few channels, `avg_pool2d` is several times slower."""
    for dim in (2, 3):
        step = min(block_size, images.shape[dim])
        first, *others = images.unfold(dim, step, step).unbind(-1)
        images = sum(others, first) / step
    return images.float()


def apply_box_blur(images: Tensor, size: int) -> Tensor:
    """Return the mean over a `size`×`size` window, where `size` is small and odd."""
    return apply_box_blur_1d(apply_box_blur_1d(images, size, 3), size, 2)


def apply_box_blur_1d(images: Tensor, size: int, dim: int) -> Tensor:
    """Return the mean over `size` pixels along `dim`, or fewer at the borders. CPU pooling is far slower."""
    length, total = images.shape[dim], images.clone()
    for step in range(1, min(size // 2 + 1, length)):
        total.narrow(dim, step, length - step).add_(images.narrow(dim, 0, length - step))
        total.narrow(dim, 0, length - step).add_(images.narrow(dim, step, length - step))
    preceding_counts = torch.arange(length, device=images.device).clamp_(max=size // 2)
    return total.div_((preceding_counts + preceding_counts.flip(0) + 1).view(-1, *[1] * (3 - dim)))


def apply_lowpass(images: Tensor, factor: float) -> Tensor:
    """Blur over about `factor` pixels by downscaling and upscaling, at a cost independent of `factor`."""
    small = resize_images(images.float(), *(max(1, round(length / factor)) for length in images.shape[2:]))
    return F.interpolate(small, images.shape[2:], mode="bilinear").to(images.dtype)


def sample_grid(
    images: Tensor, grid: Tensor, mode: str = "bilinear", padding: str = "border", align_corners: bool = False
) -> Tensor:
    """Call `F.grid_sample`, on the CPU for MPS tensors: MPS lacks bicubic sampling and border padding."""
    compute_device = torch.device("cpu") if images.device.type in _DEVICES_WITHOUT_GRID_SAMPLE else images.device
    sampled = F.grid_sample(images.to(compute_device), grid.to(compute_device), mode, padding, align_corners)
    return sampled.to(images.device)


def mix_channels(matrices: Tensor, images: Tensor) -> Tensor:
    """Multiply each pixel of `images`, shape (B, C, H, W), by `matrices`, shape (B, N, C). Returns (B, N, H, W)."""
    mixed = matrices[:, :, 0, None, None] * images[:, :1]
    for channel in range(1, images.shape[1]):
        mixed.addcmul_(matrices[:, :, channel, None, None], images[:, channel : channel + 1])
    return mixed


def compute_rms(images: Tensor) -> Tensor:
    """Return each image's root mean square, shape (B, 1, 1, 1)."""
    norm = torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True, dtype=torch.float32)
    return (norm / images[0].numel() ** 0.5).to(images.dtype)
