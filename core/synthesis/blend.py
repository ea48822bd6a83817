"""UniDemoiré's moiré image blending: multiply, grain merge, and their weighted mix."""

from random import Random

import torch
from torch import Tensor

from ..devices import Device, is_finite, select_device
from ..errors import MoirekitError
from ..image_ops.batches import transform_images
from ..image_ops.color import count_color_channels
from ..image_ops.conversion import accept_image_types
from ..image_ops.filters import resize_images
from ..image_ops.progress import ProgressCallback
from ..image_ops.validation import check_batch_size, check_images
from ..parameters import resolve_parameters
from .parameters import BLEND_SPECS

_STRIP_PIXELS = 2**19  # Bounds the intermediate tensors, which would take gigabytes for a large image.
_MULTIPLY_WEIGHT_RANGE = (0.65, 0.75)


def sample_multiply_weight(rng: Random) -> float:
    """Sample the multiply layer's weight uniformly from the paper's range, [0.65, 0.75]."""
    return rng.uniform(*_MULTIPLY_WEIGHT_RANGE)


def get_multiply_weight(mode: str, weight: float) -> float:
    """Return the multiply layer's weight for a blend `mode`. Only the mode `mix` uses `weight`."""
    return {"mix": weight, "multiply": 1.0, "grain-merge": 0.0}[mode]


def blend_layers(
    images: Tensor,
    patterns: Tensor,
    weight: float | Tensor,
    multiply_opacity: float = 1.0,
    grain_merge_opacity: float = 0.8,
) -> Tensor:
    """Apply the paper's equations 1 to 6 to opaque images.

    Args:
        images: Backgrounds in [0, 1], shape (B, C, H, W).
        patterns: Foregrounds in [0, 1], broadcastable to the shape of `images`.
        weight: The multiply layer's weight, in [0, 1]. The grain merge layer has the remainder.
        multiply_opacity: The multiply layer's opacity, in [0, 1].
        grain_merge_opacity: The grain merge layer's opacity, in [0, 1].

    Returns:
        A new tensor in [0, 1], with the shape of `images`.
    """
    multiply_weight = weight * multiply_opacity
    merge_weight = (1 - weight) * grain_merge_opacity
    merged = (images + patterns).sub_(0.5).clamp_(0, 1).mul_(merge_weight)
    return merged.addcmul_(images, (patterns * multiply_weight).add_(1 - multiply_weight - merge_weight))


@accept_image_types("images")
def blend(
    images: Tensor,
    patterns: Tensor,
    *,
    mask: Tensor | None = None,
    device: Device = None,
    progress: ProgressCallback | None = None,
    **parameters: float | str,
) -> Tensor:
    """Blend patterns over images.

    Args:
        images: Backgrounds in [0, 1], shape (B, C, H, W). A single image is broadcast over several patterns.
        patterns: One pattern, or one per image, in [0, 1], shape (N, C, h, w). Each is resized to H×W, and its alpha
            channel is its opacity.
        mask: Where to blend, in [0, 1], shape (h, w), (B, h, w) or (B, 1, h, w).
        device: The compute device. By default, the fastest available.
        progress: Called with the completed and the total amount of work.
        **parameters: `mode`, `weight`, `multiply_opacity` and `grain_merge_opacity`; see `BLEND_SPECS`.

    Returns:
        A new tensor with the channels, size, dtype and device of `images`.
    """
    settings = resolve_parameters(BLEND_SPECS, parameters)
    weight = get_multiply_weight(settings["mode"], settings["weight"])
    check_images(images)
    check_images(patterns, "patterns")
    if len(images) == 1 and len(patterns) > 1:
        images = images.expand(len(patterns), -1, -1, -1)
    check_batch_size(patterns, len(images), "patterns")
    color_count = count_color_channels(patterns)
    has_alpha = patterns.shape[1] > color_count
    opacities = settings["multiply_opacity"], settings["grain_merge_opacity"]

    def blend_image(image: Tensor, index: int, _: ProgressCallback) -> Tensor:
        pattern = patterns[index % len(patterns)][None].to(image)
        if not is_finite(pattern):
            raise MoirekitError(f"patterns must be finite, but pattern {index % len(patterns)} has NaN or infinity")
        pattern = resize_images(pattern, *image.shape[2:])
        result = torch.empty_like(image)
        strip_height = max(_STRIP_PIXELS // image.shape[3], 1)
        strips = (tensor.split(strip_height, 2) for tensor in (image, pattern, result))
        for background, foreground, output in zip(*strips, strict=True):
            foreground = foreground.clamp(0, 1)
            blended = blend_layers(background, foreground[:, :color_count], weight, *opacities)
            output.copy_(background.lerp(blended, foreground[:, color_count:]) if has_alpha else blended)
        return result

    return transform_images(images, blend_image, mask=mask, device=select_device(device), progress=progress)
