"""Handling of batches, alpha, grayscale, masks, strength and progress for every public function."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..devices import is_finite
from ..errors import MoirekitError
from .color import compute_luma, count_color_channels
from .filters import resize_images
from .progress import ProgressCallback, split_progress
from .transfers import DeviceTransfers
from .validation import check_batch_size, check_images

ImageTransform = Callable[[Tensor, int, ProgressCallback], Tensor]
"""Maps float32 images in [0, 1] of shape (N, 3, H, W), the first one's index and a progress callback to new images.

It must not modify its input, which may be the caller's memory. Its result is modified in place.
"""

# An image is taken for unscaled 8-bit data if most of its values above black exceed `_MAX_PLAUSIBLE_VALUE`.
_MAX_PLAUSIBLE_VALUE = 2
_BLACK_THRESHOLD = 0.01


@torch.no_grad()
def transform_images(
    images: Tensor,
    transform: ImageTransform,
    *,
    strength: float = 1.0,
    mask: Tensor | None = None,
    device: torch.device | None = None,
    progress: ProgressCallback | None = None,
    check_range: bool = True,
    chunk_size: int = 1,
    keep_float16: bool = False,
) -> Tensor:
    """Apply `transform` to the color channels of each image.

    Args:
        images: Floating-point images, shape (B, C, H, W) with 1 to 4 channels. Alpha is copied.
        transform: Receives values clipped to [0, 1]. Its residual is added to the unclipped image.
        strength: Scales the residual.
        mask: Weights of the residual in [0, 1], shape (H, W), (B, H, W) or (B, 1, H, W), at any resolution.
        device: The device to which each image is moved in turn. None leaves them where they are.
        progress: The callback for the whole batch.
        check_range: See `extract_color_channels`.
        chunk_size: The most images, N, that `transform` receives at once. It must be 1 with a `mask`.
        keep_float16: Pass float16 images to `transform` without conversion, to halve their memory.

    Returns:
        A new tensor with the shape, dtype and device of `images`.
    """
    check_images(images)
    if mask is not None:
        check_mask(mask, len(images))
    channel_count = count_color_channels(images)
    results = torch.empty_like(images)
    results[:, channel_count:] = images[:, channel_count:]
    chunks = images[:, :channel_count].split(chunk_size) if len(images) else ()
    with DeviceTransfers(device) as transfers:
        for chunk_index, chunk in enumerate(transfers.iterate_uploads(chunks)):
            index, chunk_progress = chunk_index * chunk_size, split_progress(progress, chunk_index, len(chunks))
            colors, clipped = extract_color_channels(chunk, None, check_range, keep_float16)
            result = transform(clipped.expand(-1, 3, -1, -1), index, chunk_progress)
            weight = strength if mask is None else resize_mask(mask, index, colors) * strength
            result = apply_residual(colors, clipped, result, weight)
            if result.shape == images.shape and result.device == images.device:
                results = result.to(images)  # Avoid a copy, which may be gigabytes.
            else:
                transfers.start_download(result, results[index : index + chunk_size, :channel_count])
            chunk_progress(1, 1)
    return results


def apply_residual(image: Tensor, clipped: Tensor, transformed: Tensor, weight: Tensor | float) -> Tensor:
    """Return `image` + `weight` × (`transformed` - `clipped`), with the transformed values limited to [0, 1].

    Args:
        image: The first result of `extract_color_channels`, shape (N, 1 or 3, H, W).
        clipped: Its second result.
        transformed: Shape (N, 3, H, W). It is overwritten.
        weight: A scalar, or a tensor of shape (1, 1, H, W).
    """
    result = transformed
    if image.shape[1] == 1:
        # Convert only the residual: in floating point, the luma of a gray pixel is not exactly that gray.
        result = compute_luma(result.sub_(clipped)).add_(clipped)
    if isinstance(weight, Tensor) or weight != 1:
        # Clamp first, so that half the strength gives half of the visible residual.
        torch.lerp(clipped, result.clamp_(0, 1), weight, out=result)  # pyright: ignore[reportCallIssue, reportArgumentType]
    result.clamp_(0, 1)
    return result if clipped is image else result.sub_(clipped).add_(image)


def extract_color_channels(
    image: Tensor, device: torch.device | None = None, check_range: bool = True, keep_float16: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the color channels of an image as float32, and the same clipped to [0, 1]. Either may be a view.

    Args:
        image: Shape (N, C, H, W).
        device: The device of the results. Defaults to that of `image`.
        check_range: Reject an image whose values mostly exceed 2. Disable it for a crop, which may be all highlights.
        keep_float16: Do not convert a float16 image.
    """
    color = image[:, : count_color_channels(image)].to(device)
    color = color if keep_float16 and color.dtype == torch.float16 else color.float()
    if _is_in_unit_range(color):
        return color, color
    if check_range and any(2 * (item > _MAX_PLAUSIBLE_VALUE).sum() > (item > _BLACK_THRESHOLD).sum() for item in color):
        raise MoirekitError(
            f"images must be in [0, 1], but most values exceed {_MAX_PLAUSIBLE_VALUE} (up to {color.max():g}); "
            "if the data is 8-bit, divide it by 255"
        )
    return color, color.clamp(0, 1)


def resize_mask(mask: Tensor, index: int, image: Tensor) -> Tensor:
    """Return the mask of batch item `index` in [0, 1], shape (1, 1, H, W), with the size and dtype of `image`."""
    masks = mask.reshape(-1, 1, *mask.shape[-2:])
    return resize_images(masks[index % len(masks)][None].to(image), *image.shape[2:]).clamp(0, 1).to(image.dtype)


def _is_in_unit_range(image: Tensor) -> bool:
    # Reductions are fast only when the dimensions are ordered by stride.
    minimum, maximum = image.permute(sorted(range(4), key=image.stride, reverse=True)).aminmax()
    if not is_finite(minimum + maximum):
        raise MoirekitError("images must be finite, but one contains NaN or infinite values")
    return bool(minimum >= 0 and maximum <= 1)


def check_mask(mask: Tensor, batch_size: int) -> None:
    """Raise a MoirekitError unless `mask` is valid for `transform_images` on `batch_size` images."""
    if not isinstance(mask, Tensor) or not (mask.ndim in (2, 3) or (mask.ndim == 4 and mask.shape[1] == 1)):
        actual = tuple(mask.shape) if isinstance(mask, Tensor) else type(mask).__name__
        raise MoirekitError(f"mask must be a tensor of the shape H×W, B×H×W or B×1×H×W, not {actual}")
    if mask.numel() == 0 or not is_finite(mask):
        raise MoirekitError("mask is empty, or contains NaN or infinite values")
    if not mask.is_floating_point() and mask.max() > 1:
        raise MoirekitError(
            f"mask must be in [0, 1], but has integers up to {mask.max()}; if it is 8-bit, divide it by 255"
        )
    check_batch_size(mask if mask.ndim > 2 else mask[None], batch_size, "masks")
