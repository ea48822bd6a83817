"""Modules that fuse several feature maps into one: FC3DNet's MFMAF, and the CBAM of its ablation."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _compute_gate(logits: Tensor) -> Tensor:
    """Map to (0, 2). A sigmoid saturates at 0 early in training, while the coarse levels still output noise."""
    return 1 + F.softsign(logits)


class LocalMeans(nn.Module):
    """Replaces global average pooling: one mean per block of `block_size` cells, over its 3×3 blocks."""

    def __init__(self, block_size: int) -> None:
        super().__init__()
        self.block_size = block_size

    def forward(self, features: Tensor) -> Tensor:
        blocks = F.avg_pool2d(features, [min(self.block_size, length) for length in features.shape[2:]], ceil_mode=True)
        return F.avg_pool2d(blocks, 3, 1, 1, count_include_pad=False)


def _upsample_gates(gates: Tensor, mean: nn.Module, features: Tensor) -> Tensor:
    """Upsample `gates` from the output resolution of the pooling module `mean` to that of `features`."""
    if not isinstance(mean, LocalMeans) or gates.shape[2:] == (1, 1):
        return gates
    upsampled = F.interpolate(gates, scale_factor=mean.block_size, mode="bilinear")
    return upsampled[..., : features.shape[2], : features.shape[3]]


class Fusion(nn.Module):
    """Fuses feature maps of equal resolution. `mean` is the pooling module of its channel attention."""

    mean: nn.Module


class MFMAF(Fusion):
    """Multi-feature multi-attention fusion (section 2.4): weights per channel, and per feature map and position.

    The result is added to the first map.
    """

    def __init__(self, widths: Sequence[int], out_channels: int) -> None:
        super().__init__()
        total_width = sum(widths)
        self.mean = nn.AdaptiveAvgPool2d(1)
        self.channel = nn.Sequential(
            nn.LayerNorm(total_width),
            nn.Linear(total_width, total_width // 4),
            nn.GELU(),
            nn.Linear(total_width // 4, total_width),
        )
        self.refine = nn.Conv2d(total_width, 8 - len(widths), 1)
        self.spatial = nn.Conv2d(8, len(widths), 3, padding=1)
        self.compress = nn.Conv2d(total_width, out_channels, 1)
        # This block-diagonal matrix both averages each map's channels and broadcasts its weight to them.
        membership = torch.block_diag(*(torch.ones(1, width) for width in widths))
        self.membership: Tensor
        self.register_buffer("membership", membership[..., None, None], persistent=False)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        stacked = torch.cat(list(features), 1)
        means = F.conv2d(stacked, self.membership / self.membership.sum(1, keepdim=True))
        spatial = _compute_gate(self.spatial(torch.cat([self.refine(stacked).relu_(), means], 1)))
        pooled = self.mean(stacked).permute(0, 2, 3, 1)
        channel = _compute_gate(pooled + self.channel(pooled)).permute(0, 3, 1, 2)  # The IdentityFormer block.
        channel = _upsample_gates(channel, self.mean, stacked)
        # In place, because allocation costs more than arithmetic on a large image.
        weighted = F.conv2d(spatial, self.membership.transpose(0, 1)).mul_(channel).mul_(stacked)
        return self.compress(weighted).mul_(0.5).add_(features[0])


class CBAM(Fusion):
    """The convolutional block attention module (Woo et al., 2018) on the stacked maps.

    With `residual` it has the gates and the skip connection of `MFMAF`, so that only the attention differs.
    """

    def __init__(self, widths: Sequence[int], out_channels: int, residual: bool = False) -> None:
        super().__init__()
        total_width = sum(widths)
        self.residual = residual
        self.gate = _compute_gate if residual else torch.sigmoid
        self.mean = nn.AdaptiveAvgPool2d(1)
        self.channel = nn.Sequential(
            nn.Conv2d(total_width, total_width // 4, 1), nn.ReLU(), nn.Conv2d(total_width // 4, total_width, 1)
        )
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)
        self.compress = nn.Conv2d(total_width, out_channels, 1)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        stacked = torch.cat(list(features), 1)
        maximum = stacked.amax((2, 3), keepdim=True)
        stacked = stacked * _upsample_gates(
            self.gate(self.channel(self.mean(stacked)) + self.channel(maximum)), self.mean, stacked
        )
        summary = torch.cat([stacked.mean(1, keepdim=True), stacked.amax(1, keepdim=True)], 1)
        fused = self.compress(stacked * self.gate(self.spatial(summary)))
        return fused.mul_(0.5).add_(features[0]) if self.residual else fused


FUSIONS: dict[str, Callable[[Sequence[int], int], Fusion]] = {
    "mfmaf": MFMAF,
    "cbam": CBAM,
    "cbam-residual": partial(CBAM, residual=True),
}
