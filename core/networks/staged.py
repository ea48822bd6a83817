"""The base of removers that consist of thin fine levels around a coarse core.

A pixel unshuffle followed by a convolution is implemented as one strided convolution, and a 1×1 convolution followed
by a pixel shuffle as one transposed convolution. The functions are the same, without the copies.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import lcm
from typing import TYPE_CHECKING, TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import Remover, StagedTiling, TilingRequirements
from .demosaic import Demosaicer
from .layers import (
    HEAD_CHANNELS,
    GatedBlurs,
    ModuleList,
    apply_pixel_shuffle,
    create_conv_block,
    create_downsampler,
    create_upsampler,
)
from .smoothing import SMOOTHING_HALO, SmoothingGates

SMOOTHING_LEVEL_COUNT = 2
"""The number of fine levels that `SmoothingGates` requires."""
_RESIDUAL_SCALE = 0.1  # Moiré has a low amplitude, and features have about unit variance.
_INITIAL_MODULATION_SCALE = 0.3
_OUTPUT_COUNT = 3
_TILE_HALO = 192
_CORE_HALO = 384


class FineLevelWidths(TypedDict):
    """The output channels of each encoder and decoder convolution of a `FineLevel`."""

    encode: Sequence[int]
    decode: Sequence[int]


class FineLevel(nn.Module):
    """A few plain convolutions. Moiré is multiplicative, so the coarser level scales and shifts the skip features."""

    def __init__(self, in_channels: int, coarser_channels: int, encode: Sequence[int], decode: Sequence[int]) -> None:
        super().__init__()
        self.encode = nn.Sequential(
            create_downsampler(in_channels, encode[0]), *(create_conv_block(*pair) for pair in pairwise(encode))
        )
        self.shift = create_upsampler(coarser_channels, encode[-1])
        self.scale = create_upsampler(coarser_channels, encode[-1])
        self.decode = nn.Sequential(*(create_conv_block(*pair) for pair in pairwise([encode[-1], *decode])))
        with torch.no_grad():
            self.shift.weight.mul_(_INITIAL_MODULATION_SCALE)
            self.scale.weight.mul_(_INITIAL_MODULATION_SCALE)
            self.scale.get_parameter("bias").fill_(1)

    def forward(self, skip: Tensor, coarser: Tensor) -> Tensor:
        return self.decode(self.shift(coarser).addcmul_(skip, self.scale(coarser)))


class CoarseCore(nn.Module):
    """Maps features to a list of decoded features, finest first. The first has the shape of the input."""

    if TYPE_CHECKING:

        def __call__(self, features: Tensor) -> list[Tensor]: ...


class StagedRemover[C: CoarseCore](Remover):
    """Fine levels, a core and three residual heads. Each level halves the resolution.

    Args:
        fine: The fine levels, finest first.
        core_widths: The channels of each of the core's levels, finest first.
        create_core: Builds the core. It is a factory so that parameters are initialized in state-dict order.
        core_alignment: A further divisor of the positions of the core's tiles, in pixels.
        blurs: Whether to add `GatedBlurs` to the full-size output.
        demosaic: The arguments of a `Demosaicer` that is stored with this network. `forward` never calls it:
            restoration runs it instead of this network on photos that still hold their CFA samples.
        smoothing: Whether to add `SmoothingGates`, which require two fine levels.
    """

    def __init__(
        self,
        fine: Sequence[FineLevelWidths],
        core_widths: Sequence[int],
        create_core: Callable[[], C],
        core_alignment: int = 1,
        blurs: bool = False,
        demosaic: dict[str, int] | None = None,
        smoothing: bool = False,
    ) -> None:
        super().__init__()
        if smoothing and len(fine) != SMOOTHING_LEVEL_COUNT:
            raise ValueError(f"smoothing requires {SMOOTHING_LEVEL_COUNT} fine levels, got {len(fine)}")
        encoder_widths = [3, *(level["encode"][-1] for level in fine)]
        decoder_widths = [*([*level["encode"], *level["decode"]][-1] for level in fine), *core_widths]
        self.fine = ModuleList(
            FineLevel(encoder_widths[index], decoder_widths[index + 1], **level) for index, level in enumerate(fine)
        )
        self.enter = create_downsampler(encoder_widths[-1], core_widths[0])
        self.core = create_core()
        self.heads = ModuleList(
            nn.Conv2d(width, HEAD_CHANNELS, 3, padding=1) for width in decoder_widths[:_OUTPUT_COUNT]
        )
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)
        self.blurs = GatedBlurs(decoder_widths[0]) if blurs else None
        self.smoothing = SmoothingGates(decoder_widths[0], decoder_widths[2]) if smoothing else None
        self.demosaicer = Demosaicer(**demosaic) if demosaic else None

        # Each convolution extends the receptive field by one cell of its level, and the head by two pixels.
        halo = 2 + sum(
            2**depth * (len(level["encode"]) + len(level["decode"])) for depth, level in enumerate(fine, start=1)
        )
        halo = max(halo, SMOOTHING_HALO) if smoothing else halo
        stride = 2 ** (len(fine) + 1)
        multiple = stride * 2 ** (len(core_widths) - 1)
        stages = StagedTiling(stride, halo, _CORE_HALO, lcm(multiple, core_alignment)) if fine else None
        self.tiling_requirements = TilingRequirements(multiple, _TILE_HALO, stages=stages)

    def forward(self, images: Tensor) -> list[Tensor]:
        skips = self.encode(images)
        core_features = self.core(skips[-1])
        features = self._decode_fine_levels(skips, core_features[0]) + core_features
        full, half, quarter = (self._apply_head(images, features[level], level) for level in range(_OUTPUT_COUNT))
        if self.smoothing:
            full, quarter = self.smoothing(full, quarter, features[0], features[2])
        return [full, half, quarter]

    def encode(self, images: Tensor) -> list[Tensor]:
        """Return the features of each fine level for `images`, shape (B, 3, H, W), followed by the core's input."""
        features = [images]
        for layer in [*(level.encode for level in self.fine), self.enter]:
            features.append(layer(features[-1]))
        return features[1:]

    def decode(self, images: Tensor, skips: Sequence[Tensor], context: Tensor) -> Tensor:
        """Compute the full-size output.

        Args:
            images: In [0, 1], shape (B, 3, H, W).
            skips: The result of `encode(images)`.
            context: The core's finest output, with the shape of `skips[-1]`.

        Returns:
            The unclipped restored images, shape (B, 3, H, W).
        """
        features = self._decode_fine_levels(skips, context)[0]
        full = self._apply_head(images, features, 0)
        if self.smoothing:
            full, _ = self.smoothing(full, self._apply_head(images, context, 2), features, context)
        return full

    def _decode_fine_levels(self, skips: Sequence[Tensor], context: Tensor) -> list[Tensor]:
        features = [context]
        for index in reversed(range(len(self.fine))):
            features.insert(0, self.fine[index](skips[index], features[0]))
        return features[:-1]

    def _apply_head(self, images: Tensor, features: Tensor, level: int) -> Tensor:
        images = F.avg_pool2d(images, 2**level) if level else images
        residual = self.heads[level](features)
        if self.blurs and level == 0:
            residual.add_(self.blurs(images, features), alpha=1 / _RESIDUAL_SCALE)
        return torch.add(images, apply_pixel_shuffle(residual, 2), alpha=_RESIDUAL_SCALE)


def get_demosaicer(network: nn.Module) -> Demosaicer | None:
    """Return the demosaicer of `network`, or None if it has none."""
    return network.demosaicer if isinstance(network, StagedRemover) else None
