"""A gated U-Net with few layers: thin fine levels around a plain encoder and decoder."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import ModuleList, apply_conv_relu, create_downsampler, create_upsampler, normalize_channels
from .staged import CoarseCore, FineLevelWidths, StagedRemover

_RESIDUAL_SCALE = 0.1


class CoarseLevelSpec(TypedDict):
    """A level's channels, and the dilations of each residual block before and after the next coarser level."""

    width: int
    encode: NotRequired[Sequence[Sequence[int]]]
    decode: NotRequired[Sequence[Sequence[int]]]


class ResidualBlock(nn.Module):
    """Layer normalization, a ReLU convolution for each of `dilations` and a linear one, added to the input."""

    def __init__(self, width: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.hidden = ModuleList(
            nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation) for dilation in dilations
        )
        self.output = nn.Conv2d(width, width, 3, padding=1)
        for layer in self.hidden:
            nn.init.kaiming_normal_(layer.weight, a=0.5)

    def forward(self, features: Tensor) -> Tensor:
        hidden = normalize_channels(features).permute(0, 3, 1, 2)
        for layer in self.hidden:
            hidden = apply_conv_relu(layer, hidden)
        return torch.add(features, self.output(hidden), alpha=_RESIDUAL_SCALE)


class CoarseLevel(CoarseCore):
    """Residual blocks before and after the next coarser level, which scales and shifts this level's features."""

    def __init__(self, levels: Sequence[CoarseLevelSpec]) -> None:
        super().__init__()
        level, *coarser = levels
        width = level["width"]
        self.encode, self.decode = (
            nn.Sequential(*(ResidualBlock(width, dilations) for dilations in blocks))
            for blocks in (level.get("encode", ()), level.get("decode", ()))
        )
        self.coarser = CoarseLevel(coarser) if coarser else None
        if coarser:
            self.down = create_downsampler(width, coarser[0]["width"])
            self.shift, self.scale = (create_upsampler(coarser[0]["width"], width) for _ in range(2))

    def forward(self, features: Tensor) -> list[Tensor]:
        features = self.encode(features)
        if self.coarser:
            (context,) = self.coarser(self.down(features))
            gate = F.softsign(self.scale(context))
            features = torch.addcmul(self.shift(context).add_(features), features, gate)
        return [self.decode(features)]


class GatedUNet(StagedRemover[CoarseLevel]):
    """`coarse` lists the core's levels, finest first. `StagedRemover` describes the other arguments."""

    presets = {
        "unet": {
            "fine": [{"encode": [24], "decode": [16]}, {"encode": [32], "decode": [32]}],
            "coarse": [
                {"width": 48, "encode": [[1]], "decode": [[1]]},
                {"width": 64, "encode": [[1, 2]], "decode": [[2, 1]]},
                {"width": 128, "encode": [[1, 2], [2, 1], [1, 2], [2, 1]]},
            ],
        },
    }

    def __init__(
        self,
        fine: Sequence[FineLevelWidths],
        coarse: Sequence[CoarseLevelSpec],
        blurs: bool = False,
        demosaic: dict[str, int] | None = None,
        smoothing: bool = False,
    ) -> None:
        core_widths = [level["width"] for level in coarse]
        super().__init__(
            fine, core_widths, lambda: CoarseLevel(coarse), blurs=blurs, demosaic=demosaic, smoothing=smoothing
        )
