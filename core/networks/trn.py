"""UniDemoiré's tone refinement network: a one-block-per-stage Uformer with CARAFE and feature-statistics fusion."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..devices import disable_autocast
from ..errors import MoirekitError
from ..image_ops.filters import resize_images
from .base import Network
from .tone_formulas import TONE_FORMULAS, Window

_WINDOW_SIZE = 8
_HEAD_WIDTH = 16
_LEVEL_COUNT = 4
_MAX_INPUT_SIZE = 1024
_MAX_DROP_PROBABILITY = 0.1


class WindowAttention(nn.Module):
    """Self-attention inside unshifted 8×8 windows, with a learned bias for each offset between two tokens."""

    offsets: Tensor

    def __init__(self, width: int, modulated: bool) -> None:
        super().__init__()
        self.heads = width // _HEAD_WIDTH
        self.modulator = nn.Parameter(torch.zeros(_WINDOW_SIZE**2, width)) if modulated else None
        self.position_bias = nn.Parameter(0.02 * torch.randn((2 * _WINDOW_SIZE - 1) ** 2, self.heads))
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        token = torch.arange(_WINDOW_SIZE**2)
        position = token // _WINDOW_SIZE * (2 * _WINDOW_SIZE - 1) + token % _WINDOW_SIZE
        self.register_buffer("offsets", position[:, None] - position + position[-1], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Input and output have shape (B, H, W, C)."""
        batch_size, height, width, channels = x.shape
        x = (
            x.reshape(-1, _WINDOW_SIZE, width // _WINDOW_SIZE, _WINDOW_SIZE, channels)
            .transpose(1, 2)
            .reshape(-1, _WINDOW_SIZE**2, channels)
        )
        if self.modulator is not None:
            x = x + self.modulator
        query, key, value = (
            part.unflatten(-1, (self.heads, _HEAD_WIDTH)).transpose(1, 2)
            for part in (self.query(x), *self.key_value(x).chunk(2, dim=-1))
        )
        bias = self.position_bias[self.offsets].permute(2, 0, 1)
        weights = (query * _HEAD_WIDTH**-0.5 @ key.mT + bias.to(query.dtype)).softmax(-1, dtype=value.dtype)
        x = self.out((weights @ value).transpose(1, 2).flatten(2))
        x = x.reshape(-1, width // _WINDOW_SIZE, _WINDOW_SIZE, _WINDOW_SIZE, channels).transpose(1, 2)
        return x.reshape(batch_size, height, width, channels)


class LeWinBlock(nn.Module):
    """Uformer's LeWin block: window attention, then a feed-forward layer around a depthwise convolution."""

    def __init__(self, width: int, drop_probability: float, modulated: bool = False) -> None:
        super().__init__()
        self.drop_probability = drop_probability
        self.norm1 = nn.LayerNorm(width)
        self.attention = WindowAttention(width, modulated)
        self.norm2 = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.depthwise = nn.Conv2d(4 * width, 4 * width, 3, padding=1, groups=4 * width)
        self.contract = nn.Linear(4 * width, width)
        for parameter in *self.attention.out.parameters(), *self.contract.parameters():
            nn.init.zeros_(parameter)  # A block starts as the identity.

    def forward(self, x: Tensor) -> Tensor:
        """Input and output have shape (B, C, H, W)."""
        x = x.movedim(1, -1)
        x = x + self._apply_drop_path(self.attention(self.norm1(x)))
        hidden = F.gelu(self.depthwise(F.gelu(self.expand(self.norm2(x))).movedim(-1, 1)))
        return (x + self._apply_drop_path(self.contract(hidden.movedim(1, -1)))).movedim(-1, 1)

    def _apply_drop_path(self, branch: Tensor) -> Tensor:
        """Stochastic depth: in training, each image skips the branch with probability `drop_probability`."""
        return (
            branch * F.dropout(branch.new_ones(len(branch), 1, 1, 1), self.drop_probability)
            if self.training
            else branch
        )


class Carafe(nn.Module):
    """Upsamples 2× by mixing each 3×3 neighborhood with predicted weights, which avoids checkerboard artifacts."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.compress = nn.Conv2d(in_channels, in_channels // 4, 1)
        self.kernels = nn.Conv2d(in_channels // 4, 36, 3, padding=1)
        self.out = nn.Conv2d(in_channels, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, in_channels, H, W) to (B, out_channels, 2H, 2W)."""
        batch_size, _, height, width = x.shape
        # Mixing and the 1×1 convolution are both linear, so convolve first and mix fewer channels.
        projected = F.conv2d(x, self.out.weight)
        weights = (
            self.kernels(self.compress(x)).reshape(batch_size, 9, 4, 1, height, width).softmax(1, dtype=projected.dtype)
        )
        neighbors = F.pad(projected, (1, 1, 1, 1)).unfold(2, height, 1).unfold(3, width, 1).flatten(2, 3)
        mixed = (weights * neighbors.transpose(1, 2)[:, :, None]).sum(1, dtype=projected.dtype)
        assert self.out.bias is not None
        return F.pixel_shuffle(mixed.transpose(1, 2).flatten(1, 2), 2) + self.out.bias[:, None, None]


@cache
def _get_beta_samples(device: torch.device) -> Tensor:
    """Return a table of Beta(0.1, 0.1) samples. MPS has no Beta sampler."""
    return torch.from_numpy(np.random.RandomState(0).beta(0.1, 0.1, 4096)).float().to(device)


def fuse_feature_statistics(features: Tensor, probability: float) -> Tensor:
    """Mix the channel statistics of real photos into those of synthetic ones (equations 7 to 9).

    Args:
        features: Shape (2B, C, H, W): B synthetic images, then B real photos.
        probability: The probability that the batch is mixed at all.

    Returns:
        Float32 features of the same shape. The real half is unchanged.
    """
    synthetic, real = features.float().chunk(2)
    (variance, mean), (real_variance, real_mean) = (
        torch.var_mean(half, dim=(2, 3), keepdim=True) for half in (synthetic.detach(), real)
    )
    std, real_std = (variance + 1e-6).sqrt(), (real_variance + 1e-6).sqrt()
    samples = _get_beta_samples(synthetic.device)
    weight = samples[torch.randint(len(samples), (len(synthetic), 1, 1, 1), device=synthetic.device)]
    # Sample the condition on the device, so that a training step can be replayed as a CUDA graph.
    weight = weight.where(torch.rand((), device=synthetic.device) < probability, 1)
    gain = real_std.lerp(std, weight) / std
    return torch.cat([torch.addcmul(real_mean.lerp(mean, weight) - mean * gain, synthetic, gain), real])


class ToneRefiner(Network):
    """Gives a blend of an image and a pattern the tone of a photo of a screen.

    Args:
        formula: The key in `TONE_FORMULAS` of the function that applies the output at the original resolution.
        side: The size to which the Uformer's input is resized, a multiple of 128 up to 1024.
        modulators: Whether the decoder has Uformer's modulator tables.
    """

    kind = "tone"

    if TYPE_CHECKING:

        def __call__(self, images: Tensor, real: Tensor | None = None, fusion: float = 0.5) -> Tensor: ...

    def __init__(self, formula: str = "curves", side: int = 128, modulators: bool = False) -> None:
        super().__init__()
        if formula not in TONE_FORMULAS:
            raise MoirekitError(f"The tone formula must be one of {', '.join(TONE_FORMULAS)}, not {formula!r}.")
        if side not in range(_WINDOW_SIZE << _LEVEL_COUNT, _MAX_INPUT_SIZE + 1, _WINDOW_SIZE << _LEVEL_COUNT):
            raise MoirekitError(f"The tone refiner's side must be a multiple of 128 from 128 to 1024, not {side}.")
        self.formula = TONE_FORMULAS[formula]
        self.side = side
        widths = [_HEAD_WIDTH << level for level in range(_LEVEL_COUNT)]
        drop_probabilities = [_MAX_DROP_PROBABILITY * level / (_LEVEL_COUNT - 1) for level in range(_LEVEL_COUNT)]
        bottleneck_width = 2 * widths[-1]
        self.stem = nn.Conv2d(3, widths[0], 3, padding=1)
        self.encoder = nn.ModuleList(
            LeWinBlock(width, drop_probability)
            for width, drop_probability in zip(widths, drop_probabilities, strict=True)
        )
        self.down = nn.ModuleList(nn.Conv2d(width, 2 * width, 4, stride=2, padding=1) for width in widths)
        self.bottleneck = LeWinBlock(bottleneck_width, _MAX_DROP_PROBABILITY)
        self.up = nn.ModuleList(Carafe(min(4 * width, bottleneck_width), width) for width in widths[::-1])
        self.decoder = nn.ModuleList(
            LeWinBlock(2 * width, drop_probability, modulators)
            for width, drop_probability in zip(widths[::-1], drop_probabilities[::-1], strict=True)
        )
        self.head = nn.Conv2d(2 * widths[0], self.formula.channels, self.formula.kernel, padding="same")
        # Training starts from a refiner that changes nothing.
        assert self.head.bias is not None
        nn.init.zeros_(self.head.weight)
        nn.init.constant_(self.head.bias, self.formula.neutral)

    def forward(self, images: Tensor, real: Tensor | None = None, fusion: float = 0.5) -> Tensor:
        """Refine the tone of `images`.

        Args:
            images: Float32 in [0, 1], shape (B, 3, H, W) at any resolution.
            real: In training, the aligned real photos. Their feature statistics are mixed in after each stage but the
                last.
            fusion: The probability of mixing at each stage.

        Returns:
            Images in [0, 1], shape (B, 3, H, W).
        """
        small = self._prepare_input(images)
        if real is None:
            output = self.run_uformer(small)
        else:
            output = self.run_uformer(torch.cat([small, self._prepare_input(real)]), fusion)
        # Half precision would cause visible banding.
        with disable_autocast(images.device):
            return self.formula.apply(images, output.float(), None)

    def refine_crop(self, crop: Tensor, thumbnail: Tensor, window: Window) -> Tensor:
        """Refine a crop with the tone curve of its full frame.

        Args:
            crop: Float32 in [0, 1], shape (B, 3, H, W).
            thumbnail: The full frame at any resolution, shape (B, 3, h, w).
            window: The position of `crop` in the frame.

        Returns:
            Images in [0, 1], shape (B, 3, H, W).
        """
        output = self.run_uformer(self._prepare_input(thumbnail))
        with disable_autocast(crop.device):
            return self.formula.apply(crop, output.float(), window)

    def run_uformer(self, x: Tensor, fusion: float | None = None) -> Tensor:
        """Return the head's output for `x`, shape (N, 3, side, side), or with `fusion` for its synthetic first half."""

        def fuse_statistics(features: Tensor) -> Tensor:
            return features if fusion is None else fuse_feature_statistics(features, fusion)

        x = F.leaky_relu(self.stem(x))
        skips = []
        for block, down in zip(self.encoder, self.down, strict=True):
            skips.append(fuse_statistics(block(x)))
            x = down(skips[-1])
        x = self.bottleneck(x)
        for up, block in zip(self.up, self.decoder, strict=True):
            x, skip = fuse_statistics(x), skips.pop()
            if fusion is not None and not skips:
                x, skip = x.chunk(2)[0], skip.chunk(2)[0]
            x = block(torch.cat([up(x), skip], dim=1))
        return self.head(x)

    def _prepare_input(self, images: Tensor) -> Tensor:
        small = resize_images(images, self.side, self.side)
        return self.formula.prepare(small).contiguous(memory_format=torch.channels_last)
