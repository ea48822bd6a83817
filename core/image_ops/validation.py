"""Validation of image tensors and sizes."""

from torch import Tensor

from ..errors import MoirekitError
from ..parameters import MAX_PIXELS


def check_images(images: Tensor, name: str = "images") -> None:
    """Raise a MoirekitError unless the argument `name` is a floating-point (B, C, H, W) tensor of a valid size."""
    if not isinstance(images, Tensor) or not images.is_floating_point():
        actual = images.dtype if isinstance(images, Tensor) else type(images).__name__
        raise MoirekitError(f"{name} must be a floating-point tensor with values from 0 to 1, not {actual}")
    if images.ndim != 4 or not 1 <= images.shape[1] <= 4 or 0 in images.shape[2:]:
        raise MoirekitError(f"{name} must have the shape B×C×H×W with 1 to 4 channels, not {tuple(images.shape)}")
    check_size(images.shape[3], images.shape[2])


def check_size(width: int, height: int) -> None:
    """Raise a MoirekitError if an image of this size exceeds `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise MoirekitError(f"{width}×{height} is more than the limit of {MAX_PIXELS // 10**6} megapixels")


def check_batch_size(tensor: Tensor, image_count: int, name: str) -> None:
    """Raise a MoirekitError unless the batch size of `tensor`, which holds `name`, is 1 or `image_count`."""
    if len(tensor) not in (1, image_count):
        raise MoirekitError(f"there are {len(tensor)} {name} for {image_count} images: give one, or one for each")
