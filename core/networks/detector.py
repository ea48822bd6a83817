"""The screen detector."""

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..image_ops.filters import compute_block_means
from .base import Network
from .layers import DRB, Stem, create_conv_block, normalize_channels
from .spectra import Spectra, append_neighborhood_mean

_ENCODER_LAYER_COUNT = 4
_COARSE_DOWNSCALE_FACTOR = 4


class ScreenDetector(Network):
    """Maps images in [0, 1], shape (B, 3, H, W), to two logits per cell, shape (B, 2, ceil(H / 32), ceil(W / 32)).

    The screen logit indicates visible screen texture. The protection logit indicates a cell that must not be restored:
    it lies just outside a screen's edge, or has real texture that a remover would erase.

    It combines convolutional features with local spectra: at full size for grids, and at quarter size for bands.
    `body` has the shape of the first layers of `fc3dnet-fast`. No layer pools globally, so a screen's logits do not
    depend on how much of the image it fills.

    Inference calls `encode` on tiles, and `compute_logits` on the assembled features.
    """

    kind = "finder"
    multiple = 32
    """The size of a cell in pixels."""
    stride = 8
    """The size in pixels of a feature cell of `encode`."""
    halo = 24
    """The context that a tile of `encode` needs, in pixels."""

    if TYPE_CHECKING:

        def __call__(self, images: Tensor) -> Tensor: ...

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            Stem(32),
            create_conv_block(32, 48, stride=2),
            create_conv_block(48, 48),
            create_conv_block(48, 48, stride=2),
            DRB(48, 32),
            create_conv_block(48, 64, stride=2),
            DRB(64, 64),
            create_conv_block(64, 96, stride=2),
        )
        self.fine, self.coarse = Spectra(96), Spectra(48)
        self.mix = nn.Sequential(nn.Linear(96 + 96 + 48, 128), nn.GELU())
        self.head = nn.Sequential(nn.Linear(256, 128), nn.GELU(), nn.Linear(128, 2))

    def forward(self, images: Tensor) -> Tensor:
        return self.compute_logits(self.encode(images), images, self.encode_bands(images), images.shape[2:])

    def encode(self, images: Tensor) -> Tensor:
        """Map `images` on the network's device, shape (B, 3, H, W), to features, shape (B, C, H / 8, W / 8)."""
        return self.body[:_ENCODER_LAYER_COUNT](images)

    def encode_bands(self, images: Tensor) -> Tensor:
        """Map `images` on any device, shape (B, 3, H, W), to features, shape (B, C, H / 256, W / 256)."""
        return self.coarse(compute_block_means(images, _COARSE_DOWNSCALE_FACTOR))

    def compute_logits(self, features: Tensor, pixels: Tensor, band_features: Tensor, size: Sequence[int]) -> Tensor:
        """Classify the cells of a batch of images.

        Args:
            features: The output of `encode` for `pixels`.
            pixels: The unpadded images, or a mosaic of evenly spaced windows of them, on any device.
            band_features: The output of `encode_bands` for the images.
            size: The height and width of the images.

        Returns:
            The logits, as for `forward`.
        """
        grid_size = [ceil(length / self.multiple) for length in size]
        branches = self.body[_ENCODER_LAYER_COUNT:](features), self.fine(pixels), band_features
        cells = torch.cat([normalize_channels(F.interpolate(x, grid_size, mode="bilinear")) for x in branches], 3)
        return self.head(append_neighborhood_mean(self.mix(cells).permute(0, 3, 1, 2))).permute(0, 3, 1, 2)
