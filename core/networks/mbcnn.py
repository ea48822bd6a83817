"""MBCNN (Zheng et al., "Image Demoireing with Learnable Bandpass Filters"), as UniDemoiré uses it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import Remover, TilingRequirements
from .layers import DenseStack

_DILATIONS = (1, 2, 3, 2, 1)
_COARSEST_DILATIONS = (1, 2, 2, 2, 1)


def _create_dct_matrix(device: torch.device) -> Tensor:
    """Return the orthonormal DCT-II of an 8×8 block as a 64×64 float32 matrix, with one row per frequency."""
    index = torch.arange(8, device=device)
    basis = torch.cos(math.pi / 8 * index[:, None] * (index + 0.5))
    basis = F.normalize(basis, dim=1)
    return torch.kron(basis, basis)


class BandpassBlock(nn.Module):
    """Estimates 64 frequency components, scales each by a learned gain, and adds the result to its input."""

    def __init__(self, width: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.dense = DenseStack(width, width // 2, dilations, 64, out_kernel=3)
        self.gains = nn.Parameter(torch.ones(64, 1, 1, 1))
        self.out = nn.Conv2d(64, width, 1)
        self.scale = nn.Parameter(torch.tensor(0.1))

    def forward(self, features: Tensor) -> Tensor:
        # The matrix itself is rectified, so this is not a true inverse DCT; trained weights depend on it.
        transform = (self.gains * _create_dct_matrix(features.device)[:, :, None, None].to(self.gains.dtype)).relu()
        return features + self.scale * self.out(F.conv2d(self.dense(features), transform))


class GlobalBlock(nn.Module):
    """Global tone mapping: scales each channel by a function of the whole image's mean features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.summary = nn.Conv2d(width, 2 * width, 3, stride=2, padding=2)
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(2 * width, 8 * width),
            nn.ReLU(),
            nn.Linear(8 * width, 4 * width),
            nn.ReLU(),
            nn.Linear(4 * width, 2 * width),
        )
        self.expand = nn.Conv2d(width, 2 * width, 1)
        self.out = nn.Conv2d(2 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        weights = self.gate(self.summary(features).relu_())
        return self.out(self.expand(features).relu_() * weights[:, :, None, None]).relu_()


class Branch(nn.Module):
    """The stages that turn one scale's features into an image of twice their size."""

    def __init__(self, width: int, dilations: Sequence[int], *, coarsest: bool) -> None:
        super().__init__()
        # The coarsest branch downsamples its features; the others take them concatenated with the coarser image.
        self.entry = nn.Conv2d(width, width, 3, stride=2, padding=1) if coarsest else nn.Conv2d(width + 3, width, 1)
        self.tone_before = nn.Identity() if coarsest else GlobalBlock(width)
        self.bandpass = BandpassBlock(width, dilations)
        self.tone_after = GlobalBlock(width)
        self.local = DenseStack(width, width // 2, dilations, width)
        self.head = nn.Conv2d(width, 12, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        features = self.tone_after(self.bandpass(self.tone_before(self.entry(features).relu_())))
        return F.pixel_shuffle(self.head(self.local(features).relu_()), 2).sigmoid()


class MBCNN(Remover):
    """Three branches of bandpass and tone-mapping blocks, each refining the image of the coarser one."""

    presets = {"mbcnn": {}}

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.stems = nn.ModuleList(
            nn.Sequential(nn.Conv2d(in_width, width, 3, stride, 1), nn.ReLU(), BandpassBlock(width, _DILATIONS))
            for in_width, stride in ((12, 1), (width, 2))
        )
        self.coarse = Branch(width, _COARSEST_DILATIONS, coarsest=True)
        self.middle = Branch(width, _DILATIONS, coarsest=False)
        self.fine = Branch(width, _DILATIONS, coarsest=False)
        global_blocks = [self.coarse.tone_after]
        global_blocks += [
            block for branch in (self.middle, self.fine) for block in (branch.tone_before, branch.tone_after)
        ]
        # The halo is smaller than the receptive field of the coarsest branch; distant pixels have little effect.
        self.tiling_requirements = TilingRequirements(
            multiple=8, halo=128, global_pool_modules=tuple(block.get_submodule("gate.0") for block in global_blocks)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map images in [0, 1], shape (B, 3, H, W), to images in [0, 1] at full, half and quarter size."""
        fine_features = self.stems[0](F.pixel_unshuffle(images, 2))
        middle_features = self.stems[1](fine_features)
        quarter = self.coarse(middle_features)
        # The two concatenations have opposite orders, as trained weights expect.
        half = self.middle(torch.cat([quarter, middle_features], dim=1))
        full = self.fine(torch.cat([fine_features, half], dim=1))
        return [full, half, quarter]
