"""ESDNet and ESDNet-L (Yu et al., "Towards Efficient and Scale-Robust Ultra-High-Definition Image Demoiréing")."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import Remover, TilingRequirements
from .layers import DenseStack, ModuleList


def _resize_features(features: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(features, size=tuple(size), mode="bilinear")


class ScaleAwareModule(nn.Module):
    """SAM: dense stacks at full, half and quarter size, mixed by weights computed from their global means."""

    def __init__(self, width: int, growth: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(DenseStack(width, growth, (1, 2, 3, 2, 1), width) for _ in range(3))
        self.means = nn.ModuleList(nn.AdaptiveAvgPool2d(1) for _ in range(3))
        hidden = 3 * width // 4
        self.gate = nn.Sequential(
            nn.Conv2d(3 * width, hidden, 1),
            nn.ReLU(),
            nn.Conv2d(hidden, hidden, 1),
            nn.ReLU(),
            nn.Conv2d(hidden, 3 * width, 1),
            nn.Sigmoid(),
        )

    def forward(self, features: Tensor) -> Tensor:
        height, width = size = features.shape[-2:]
        full, half, quarter = self.scales
        results = [
            full(features),
            _resize_features(half(_resize_features(features, (height // 2, width // 2))), size),
            _resize_features(quarter(_resize_features(features, (height // 4, width // 4))), size),
        ]
        means = torch.cat([mean(result) for mean, result in zip(self.means, results, strict=True)], dim=1)
        for result, weight in zip(results, self.gate(means).chunk(3, dim=1), strict=True):
            features = features + weight * result
        return features


class Level(nn.Module):
    """A convolution that sets the width, a residual dense block, then the SAMs."""

    def __init__(self, in_width: int, width: int, growth: int, sams: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.entry = nn.Conv2d(in_width, width, kernel, stride, padding=kernel // 2)
        self.dense = DenseStack(width, growth, (1, 2, 1), width)
        self.sams = nn.Sequential(*(ScaleAwareModule(width, growth) for _ in range(sams)))

    def forward(self, features: Tensor) -> Tensor:
        features = self.entry(features).relu_()
        return self.sams(features + self.dense(features))


class ESDNet(Remover):
    """A three-level encoder and decoder from half size down. The defaults are ESDNet; `sams=2` is ESDNet-L."""

    presets = {"esdnet": {"sams": 1}, "esdnet-l": {"sams": 2}}

    def __init__(self, sams: int = 1, width: int = 48, decoder_width: int = 64, growth: int = 32) -> None:
        super().__init__()
        self.encoder = ModuleList(
            [
                Level(12, width, growth, sams, kernel=5),
                Level(width, 2 * width, growth, sams, stride=2),
                Level(2 * width, 4 * width, growth, sams, stride=2),
            ]
        )
        self.decoder = ModuleList(
            Level(in_width, decoder_width, growth, sams)
            for in_width in (4 * width, 2 * width + decoder_width, width + decoder_width)
        )
        self.heads = nn.ModuleList(nn.Conv2d(decoder_width, 12, 3, padding=1) for _ in range(3))
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.02)
        levels = [*self.encoder, *self.decoder]
        means = tuple(
            module for level in levels for module in level.modules() if isinstance(module, nn.AdaptiveAvgPool2d)
        )
        # The halo is smaller than the receptive field, which spans most of a tile; distant pixels have little effect.
        self.tiling_requirements = TilingRequirements(multiple=32, halo=256, global_pool_modules=means)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map images in [0, 1], shape (B, 3, H, W), to unclipped images at full, half and quarter size."""
        features = F.pixel_unshuffle(images, 2)
        skips = []
        for level in self.encoder:
            features = level(features)
            skips.append(features)
        skips.pop()
        outputs = []
        for level, head in zip(self.decoder, self.heads, strict=True):
            features = level(features)
            outputs.append(F.pixel_shuffle(head(features), 2))
            if skips:
                skip = skips.pop()
                features = torch.cat([skip, _resize_features(features, skip.shape[-2:])], dim=1)
        return outputs[::-1]
