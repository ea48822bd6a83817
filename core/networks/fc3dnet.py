"""FC3DNet: an encoder and a decoder whose levels are fully connected and fused by attention.

The paper's three levels start at half resolution. With two `fine` levels around them, they start at 1/8.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from .fusion import FUSIONS, Fusion, LocalMeans
from .layers import DRB, ModuleList, apply_pixel_shuffle, create_conv_block, create_downsampler, create_upsampler
from .staged import CoarseCore, FineLevelWidths, StagedRemover

_FAR_BRANCH_FACTOR = 3


class MultiScaleBlock(nn.Module):
    """An encoder or decoder block (section 2.2): a DRB, then parallel DRBs at full and 1/3 resolution, fused."""

    def __init__(self, width: int, inner_width: int, fusion: str) -> None:
        super().__init__()
        self.first = DRB(width, inner_width)
        self.near = DRB(width, inner_width)
        self.far = DRB(width, inner_width)
        self.enlarge = create_upsampler(width, width, _FAR_BRANCH_FACTOR)
        self.fuse = FUSIONS[fusion]([width, width], width)

    def forward(self, features: Tensor) -> Tensor:
        features = self.first(features)
        height, width = features.shape[2:]
        kernel_size = (min(_FAR_BRANCH_FACTOR, height), min(_FAR_BRANCH_FACTOR, width))
        far_features = self.enlarge(self.far(F.avg_pool2d(features, kernel_size, ceil_mode=True)))
        return self.fuse([self.near(features), far_features[..., :height, :width]])


class CrossLevelConnection(nn.Module):
    """A connection of the FFCM (equations 1 to 3). It resizes features by the factor 2 ** `level_difference`."""

    def __init__(self, in_channels: int, out_channels: int, level_difference: int) -> None:
        super().__init__()
        factor = 2 ** abs(level_difference)
        self.upscale_factor = factor if level_difference > 0 else 1
        self.conv = (
            create_conv_block(in_channels // factor**2, out_channels)
            if level_difference > 0
            else create_conv_block(in_channels, out_channels, factor, factor)
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.conv(apply_pixel_shuffle(features, self.upscale_factor))


class Core(CoarseCore):
    """Figure 2(a) between the first convolution and the output heads."""

    def __init__(
        self, widths: Sequence[int], inner_widths: Sequence[int], link_width: int, fusion: str, is_fully_connected: bool
    ) -> None:
        super().__init__()
        levels = range(len(widths))
        self.encoders = ModuleList(MultiScaleBlock(widths[level], inner_widths[level], fusion) for level in levels)
        self.decoders = ModuleList(MultiScaleBlock(widths[level], inner_widths[level], fusion) for level in levels)
        self.downs = ModuleList(create_downsampler(*pair) for pair in pairwise(widths))
        self.ups = ModuleList(create_upsampler(coarse, fine) for fine, coarse in pairwise(widths))
        self.source_levels = [
            [source for source in levels if is_fully_connected and source != level] for level in levels
        ]
        self.links = ModuleList(
            ModuleList(CrossLevelConnection(widths[source], link_width, source - level) for source in sources)
            for level, sources in enumerate(self.source_levels)
        )
        self.gathers = ModuleList(
            FUSIONS[fusion]([width] * (1 if level == levels[-1] else 2) + [link_width] * len(self.links[level]), width)
            for level, width in enumerate(widths)
        )

    def list_fusions(self) -> list[tuple[int, Fusion]]:
        """Return every fusion module, with the index of its level."""
        return [
            (level, fusion)
            for level in range(len(self.gathers))
            for fusion in (self.gathers[level], self.encoders[level].fuse, self.decoders[level].fuse)
        ]

    def forward(self, features: Tensor) -> list[Tensor]:
        encoded = [self.encoders[0](features)]
        for level, downsample in enumerate(self.downs, 1):
            encoded.append(self.encoders[level](downsample(encoded[-1])))
        decoded: list[Tensor] = []
        for level in reversed(range(len(encoded))):
            inputs = [encoded[level], self.ups[level](decoded[0])] if decoded else [encoded[level]]
            connections = zip(self.source_levels[level], self.links[level], strict=True)
            inputs += [connection(encoded[source]) for source, connection in connections]
            decoded.insert(0, self.decoders[level](self.gathers[level](inputs)))
        return decoded


class FC3DNet(StagedRemover[Core]):
    """FC3DNet, optionally inside fine levels. `StagedRemover` describes `fine`, `blurs` and `demosaic`.

    Args:
        widths: The channels of each connected level.
        inner: The hidden channels of each level's DRBs.
        link: The output channels of a cross-level connection.
        connection: "full", or "skip" for the paper's ablation without cross-level connections.
        fusion: "mfmaf", or "cbam" or "cbam-residual" for the ablations.
    """

    presets = {
        "fc3dnet": {"widths": [48, 48, 64], "inner": [32, 44, 64], "link": 16},
        "fc3dnet-fast": {
            "fine": [{"encode": [32], "decode": [32]}, {"encode": [48, 48], "decode": [48, 48]}],
            "widths": [48, 64, 96],
            "inner": [32, 64, 96],
            "link": 16,
        },
    }
    presets["fc3dnet-blurs"] = presets["fc3dnet-fast"] | {"blurs": True}
    presets["fc3dnet-mosaic"] = presets["fc3dnet-blurs"] | {"demosaic": {"width": 32, "depth": 4}}

    def __init__(
        self,
        widths: Sequence[int],
        inner: Sequence[int],
        link: int,
        fine: Sequence[FineLevelWidths] = (),
        connection: str = "full",
        fusion: str = "mfmaf",
        blurs: bool = False,
        demosaic: dict[str, int] | None = None,
        smoothing: bool = False,
    ) -> None:
        is_fully_connected = {"full": True, "skip": False}[connection]
        super().__init__(
            fine,
            widths,
            lambda: Core(widths, inner, link, fusion, is_fully_connected),
            _FAR_BRANCH_FACTOR,
            blurs,
            demosaic,
            smoothing,
        )
        pool_modules = tuple(module.mean for _, module in self.core.list_fusions())
        self.tiling_requirements = replace(self.tiling_requirements, global_pool_modules=pool_modules)

    def set_pooling_window(self, size: int) -> None:
        # `LocalMeans` averages 3×3 blocks. The block size is in cells of the coarsest level.
        block_size = max(1, round(size / 3 / self.tiling_requirements.multiple))
        for level, fusion in self.core.list_fusions():
            fusion.mean = LocalMeans(block_size << (len(self.core.encoders) - 1 - level))
        self.tiling_requirements = replace(self.tiling_requirements, global_pool_modules=())
