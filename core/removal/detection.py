"""The detection stage: locating screens in an image."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..devices import Device
from ..image_ops.batches import extract_color_channels
from ..image_ops.conversion import accept_image_types
from ..image_ops.filters import iterate_upsampled_strips
from ..image_ops.progress import ProgressCallback, ProgressReporter
from ..image_ops.tiles import Tile, extract_tile, round_up, split_into_tiles
from ..image_ops.validation import check_images
from ..models import Model, ModelSource, load_model
from ..networks.detector import ScreenDetector
from .execution import ExecutionConfig
from .masks import find_mask_regions, logits_to_mask
from .sparse_detection import can_sample_windows, resolve_sparse_logits, sample_windows
from .tiling import TiledExecutor

_SPARSE_TIME_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class ScreenDetection:
    """The screens of one image. It is false if there are none.

    Attributes:
        cell_mask: A weight in [0, 1] for each of the detector's cells, shape (1, 1, rows, columns), on the CPU.
        has_halftone: Whether a still image without screens shows a halftone.
    """

    cell_mask: Tensor
    has_halftone: bool = False

    def __bool__(self) -> bool:
        return bool(self.cell_mask.any())

    def upsample_mask(self, image: Tensor) -> Tensor:
        """Return the float32 mask in [0, 1], shape (1, 1, H, W), with the size and device of `image`."""
        mask = F.interpolate(self.cell_mask.to(image.device), scale_factor=ScreenDetector.multiple, mode="bilinear")
        return mask[..., : image.shape[2], : image.shape[3]].clamp_(0, 1)

    def find_regions(self, height: int, width: int) -> list[Tile]:
        """Return the regions of an image of this size in which `upsample_mask` is nonzero."""
        # Bilinear upsampling extends each cell by half a cell.
        half_cells = F.interpolate(self.cell_mask, scale_factor=2, mode="bilinear")
        return find_mask_regions(half_cells, height, width, ScreenDetector.multiple // 2)

    def composite_result(self, image: Tensor, restored: Tensor) -> None:
        """Blend `restored`, shape (1, 3, H, W), back to `image` outside the mask, in place and in strips."""
        padded_size = (length * ScreenDetector.multiple for length in self.cell_mask.shape[2:])
        for columns, mask in iterate_upsampled_strips(self.cell_mask.to(image.device), *padded_size):
            strip = restored[..., columns]
            weights = mask[..., : strip.shape[2], : strip.shape[3]].clamp_(0, 1).to(strip.dtype)
            torch.lerp(image[..., columns], strip, weights, out=strip)


@accept_image_types("masks")
@torch.no_grad()
def find_screens(
    images: Tensor,
    *,
    finder: ModelSource = None,
    device: Device = None,
    dtype: torch.dtype | None = None,
    progress: ProgressCallback | None = None,
) -> Tensor:
    """Detect the screens that show moiré or a pixel grid.

    Args:
        images: Floating-point images in [0, 1], shape (B, C, H, W) with 1 to 4 channels.
        finder: The detector: a bundled model's name, a directory, `owner/repo[@revision]` or a loaded model.
        device: The compute device. Defaults to the fastest.
        dtype: The network's precision. Defaults to the fastest on `device`.
        progress: Called as `progress(done, total)` after each tile. Raise in it to cancel.

    Returns:
        The masks that `remove` composites with, in [0, 1] and 1 on screens, shape (B, 1, H, W), with the dtype and
        device of `images`.
    """
    check_images(images)
    executor = TiledExecutor(ExecutionConfig.from_options(device, dtype), ProgressReporter(progress))
    detector = load_model(finder, "finder")
    masks = images.new_empty(len(images), 1, *images.shape[2:])
    for index in executor.progress.iterate_spans(range(len(images))):
        image = extract_color_channels(images[index : index + 1])[1].expand(-1, 3, -1, -1)
        detection = ScreenDetection(logits_to_mask(compute_cell_logits(detector, image, executor)))
        masks[index] = detection.upsample_mask(image)[0]
    return masks


def compute_cell_logits(detector: Model[ScreenDetector], images: Tensor, executor: TiledExecutor) -> Tensor:
    """Run a detector on images of any size.

    Args:
        detector: The model.
        images: Float32 in [0, 1], shape (B, 3, H, W), on any device.
        executor: Provides the device, the precision and the tile size.

    Returns:
        Float32 screen and protection logits on the CPU, shape (B, 2, ceil(H / 32), ceil(W / 32)).
    """
    config = executor.config
    network = detector.get_network(config.device)

    def compute_logits() -> Tensor:
        if config.device.type != "cpu" or not can_sample_windows(images):
            return executor.replay_or_run(_compute_dense_logits, network, images).cpu()
        return torch.cat([_compute_logits_in_two_stages(executor, network, image) for image in images.split(1)])

    return config.run_with_fallbacks(compute_logits, images)


def _compute_dense_logits(executor: TiledExecutor, network: ScreenDetector, images: Tensor) -> Tensor:
    return _classify_pixels(executor, network, images, network.encode_bands(images), images.shape[2:])


def _compute_logits_in_two_stages(executor: TiledExecutor, network: ScreenDetector, image: Tensor) -> Tensor:
    """Classify a sample of the windows of `image`, and all of its pixels only if that is inconclusive."""
    band_features, size = network.encode_bands(image), image.shape[2:]
    with executor.progress.enter_span(0, _SPARSE_TIME_FRACTION):
        logits = _classify_pixels(executor, network, sample_windows(image), band_features, size)
    if (resolved := resolve_sparse_logits(logits)) is not None:
        return resolved
    with executor.progress.enter_span(_SPARSE_TIME_FRACTION, 1):
        return _classify_pixels(executor, network, image, band_features, size)


def _classify_pixels(
    executor: TiledExecutor, network: ScreenDetector, pixels: Tensor, band_features: Tensor, size: Sequence[int]
) -> Tensor:
    """Encode `pixels` in tiles, and return the float32 result of `ScreenDetector.compute_logits`."""
    config = executor.config
    height, width = (round_up(length, network.multiple) for length in pixels.shape[2:])
    tiles = split_into_tiles(height, width, config.tile_size, network.halo, network.stride)
    features = executor.encode_tiles(
        lambda box: network.encode(extract_tile(pixels, box, config.device)), tiles, network.stride
    )
    return network.compute_logits(features, pixels, band_features, size).float()
