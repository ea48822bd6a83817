"""The wide-band stage: further passes on the downscaled result, where wide bands fit the receptive field."""

from torch import Tensor

from ..image_ops.color import extract_chroma
from ..image_ops.filters import apply_lowpass, compute_bounded_size, iterate_upsampled_strips, resize_images
from ..networks.base import Remover
from .tiling import TiledExecutor

# Lengths are in pixels of the downscaled image.
_MIN_DOWNSCALED_SIZE = 128
# The second-pass residual is low-pass filtered, because at finer scales the network mistakes text for a pixel grid.
_RESIDUAL_LOWPASS_SIZE = 2
_RESIDUAL_LIMIT_WINDOW_SIZE = 16
# Weight of the original image in the second pass's input. Without it, the bands that remain after the first pass are
# too fragmented for the network to recognize.
_SECOND_PASS_INPUT_WEIGHT = 0.2
# The width of bands grows with the sensor's resolution, so above about 16 megapixels the downscale factor grows too.
_MAX_DOWNSCALED_PIXELS = 1_800_000
_THUMBNAIL_SIZE = 640
_MIN_THUMBNAIL_DOWNSCALE_FACTOR = 2.5
# A second pass up to this size also serves as the thumbnail pass.
_MAX_SHARED_PASS_SIZE = 800
_SECOND_PASS_END_FRACTION = 0.75


def can_remove_wide_bands(image: Tensor, downscale_factor: int) -> bool:
    """Return whether the stage is enabled (`downscale_factor` is not 0) and `image` is large enough for it."""
    return downscale_factor > 0 and min(image.shape[2:]) >= downscale_factor * _MIN_DOWNSCALED_SIZE


def predict_wide_band_residual(
    executor: TiledExecutor,
    network: Remover,
    image: Tensor,
    restored: Tensor,
    downscale_factor: int,
    removes_chroma_bands: bool,
) -> Tensor:
    """Return the low-frequency residual that a second pass predicts for `restored`, at that pass's downscaled size.

    Args:
        executor: Runs `network`.
        network: The remover of the first pass.
        image: The first pass's input in [0, 1], shape (B, 3, H, W).
        restored: The first pass's output, shape (B, 3, H, W).
        downscale_factor: The ratio of the image's size to the second pass's, unless the image is very large.
        removes_chroma_bands: Also remove the color bands that show with a large photo in view, even where the first
            pass missed them.
    """
    factor = max(downscale_factor, (image.shape[2:].numel() / _MAX_DOWNSCALED_PIXELS) ** 0.5)
    height, width = (round(length / factor) for length in image.shape[2:])
    small_restored = resize_images(restored, height, width).clamp_(0, 1)
    small_image = resize_images(image, height, width)
    with executor.progress.enter_span(0, _SECOND_PASS_END_FRACTION):
        second_output = executor.run_remover(network, small_restored.lerp(small_image, _SECOND_PASS_INPUT_WEIGHT))
    # Downscaled texture can resemble moiré, so clamp the second-pass residual to twice the local magnitude of the
    # low-pass first-pass residual.
    first_residual = apply_lowpass(small_image - small_restored, 2 * _RESIDUAL_LOWPASS_SIZE)
    max_residual = 2 * apply_lowpass(first_residual.abs_().mean(1, keepdim=True), _RESIDUAL_LIMIT_WINDOW_SIZE)
    unlimited_residual = apply_lowpass(second_output.sub_(small_restored), _RESIDUAL_LOWPASS_SIZE)
    residual = unlimited_residual.clamp(-max_residual, max_residual)
    if removes_chroma_bands and max(image.shape[2:]) >= _MIN_THUMBNAIL_DOWNSCALE_FACTOR * _THUMBNAIL_SIZE:
        if max(height, width) <= _MAX_SHARED_PASS_SIZE:
            residual += extract_chroma(unlimited_residual - residual)
        else:
            with executor.progress.enter_span(_SECOND_PASS_END_FRACTION, 1):
                residual += _predict_thumbnail_chroma(executor, network, small_restored + residual)
    return residual


def _predict_thumbnail_chroma(executor: TiledExecutor, network: Remover, image: Tensor) -> Tensor:
    """Return the low-pass chroma residual that `network` predicts on a thumbnail, at the size of `image`."""
    thumbnail = resize_images(image, *compute_bounded_size(image, _THUMBNAIL_SIZE)).clamp_(0, 1)
    chroma = extract_chroma(executor.run_remover(network, thumbnail).sub_(thumbnail))
    return resize_images(apply_lowpass(chroma, _RESIDUAL_LOWPASS_SIZE), *image.shape[2:])


def add_upsampled_residual(images: Tensor, residual: Tensor) -> None:
    """Add the downscaled `residual` to `images`, shape (B, 3, H, W), in place and in strips."""
    for columns, strip in iterate_upsampled_strips(residual, *images.shape[2:]):
        images[..., columns].add_(strip)
