"""Layers that several networks share."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..devices import disable_autocast
from ..image_ops.color import LUMA_WEIGHTS

HEAD_CHANNELS = 12
"""The channels of a half-resolution output head: RGB for 2×2 pixels."""
LEAKY_RELU_SLOPE = 0.1
_DRB_RESIDUAL_SCALE = 0.1
_BLUR_SPECS = ((0.9, False), (2.0, False), (1.8, True))  # σ in pixels, and whether only chroma is blurred.
_BLUR_RADIUS = 4


class ModuleList[M: nn.Module](nn.ModuleList):
    """An `nn.ModuleList` whose element type is visible to type checkers."""

    if TYPE_CHECKING:

        def __init__(self, modules: Iterable[M]) -> None: ...
        def __iter__(self) -> Iterator[M]: ...
        def __getitem__(self, index: int) -> M: ...  # pyright: ignore[reportIncompatibleMethodOverride]


def create_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Return a convolution and a leaky ReLU, padded so that the height and width are divided by `stride`."""
    padding = (dilation * (kernel_size - 1) + 2 - stride) // 2
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation)
    nn.init.kaiming_normal_(convolution.weight, a=0.5)
    return nn.Sequential(convolution, nn.LeakyReLU(LEAKY_RELU_SLOPE, inplace=True))


def create_downsampler(in_channels: int, out_channels: int) -> nn.Module:
    """Return a layer that halves the resolution: a `Stem` for RGB input, and otherwise a strided convolution."""
    return Stem(out_channels) if in_channels == 3 else create_conv_block(in_channels, out_channels, stride=2)


def create_upsampler(in_channels: int, out_channels: int, factor: int = 2) -> nn.ConvTranspose2d:
    """Return a transposed convolution that multiplies the resolution by `factor`, without overlap."""
    return nn.ConvTranspose2d(in_channels, out_channels, factor, factor)


def normalize_channels(features: Tensor) -> Tensor:
    """Apply layer normalization over the channels of (B, C, H, W) `features`. Returns shape (B, H, W, C)."""
    with disable_autocast(features.device):  # The kernel accumulates in float32; autocast would add two conversions.
        return F.layer_norm(features.permute(0, 2, 3, 1), features.shape[1:2])


def apply_conv_relu(layer: nn.Conv2d, features: Tensor) -> Tensor:
    """Return `relu(layer(features))`. For half-precision inference, cuDNN fuses the bias and the activation."""
    is_half = layer.weight.dtype == features.dtype == torch.float16
    if is_half and features.is_cuda and torch.version.cuda and not torch.is_grad_enabled():
        padding = [int(length) for length in layer.padding]
        return torch.cudnn_convolution_relu(
            features, layer.weight, layer.bias, layer.stride, padding, layer.dilation, 1
        )
    return layer(features).relu_()


def apply_pixel_shuffle(features: Tensor, factor: int) -> Tensor:
    """Rearrange (B, factor²·C, H, W) to (B, C, factor·H, factor·W).

    Unlike in `F.pixel_shuffle`, C varies fastest, so contiguous runs of channels-last memory are copied. This is
    several times faster.
    """
    batch_size, _, height, width = features.shape
    rows = features.permute(0, 2, 3, 1).reshape(batch_size, height, width, factor, -1).transpose(2, 3)
    return rows.reshape(batch_size, height * factor, width * factor, -1).permute(0, 3, 1, 2)


def amplify_high_frequencies(weight: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Scale a convolution's `weight`: its mean over `dims` by 0.4, and the deviation from that mean by 8."""
    return 8 * weight - 7.6 * weight.mean(dims, keepdim=True)


def compute_squared_distances(radius: int, row: int, column: int) -> Tensor:
    """Return each tap's squared distance in a square kernel that extends `radius` beyond a central 2×2 block.

    Distances are measured from the pixel of that block at `row` and `column`, each 0 or 1.
    """
    y, x = (torch.arange(2 * radius + 2) - radius - offset for offset in (row, column))
    return y[:, None] ** 2 + x**2


class Stem(nn.Conv2d):
    """The first convolution, with stride 2, reparameterized to emphasize fine detail and chroma over brightness.

    Moiré has a small amplitude relative to the image, so a plain convolution is slow to learn to separate them.
    """

    def __init__(self, out_channels: int) -> None:
        super().__init__(3, out_channels, 6, 2)
        nn.init.normal_(self.weight, std=0.1)

    def forward(self, input: Tensor) -> Tensor:
        weight = amplify_high_frequencies(2 * self.weight - self.weight.mean(1, keepdim=True), (2, 3))
        return F.leaky_relu_(F.conv2d(input - 0.5, weight, self.bias, 2, 2), LEAKY_RELU_SLOPE)


class DRB(nn.Module):
    """A dilated residual block: two plain and two dilated convolutions.

    The paper has no normalization. Without it, features diverge at the learning rates that short runs need.
    """

    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            create_conv_block(width, inner_width),
            create_conv_block(inner_width, inner_width, dilation=2),
            create_conv_block(inner_width, inner_width, dilation=2),
            nn.Conv2d(inner_width, width, 3, padding=1),
        )

    def forward(self, features: Tensor) -> Tensor:
        normalized = normalize_channels(features).permute(0, 3, 1, 2)
        return self.body(normalized).mul_(_DRB_RESIDUAL_SCALE).add_(features)


class DenseStack(nn.Module):
    """Densely connected, dilated 3×3 ReLU convolutions and a linear output convolution, as in ESDNet and MBCNN."""

    def __init__(self, width: int, growth: int, dilations: Sequence[int], out_width: int, out_kernel: int = 1) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(width + index * growth, growth, 3, padding=dilation, dilation=dilation)
            for index, dilation in enumerate(dilations)
        )
        self.merge = nn.Conv2d(width + len(dilations) * growth, out_width, out_kernel, padding=out_kernel // 2)

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            # Published weights expect the newest channels first.
            features = torch.cat([layer(features).relu_(), features], dim=1)
        return self.merge(features)


class GatedBlurs(nn.Module):
    """A sum of the residuals of fixed Gaussian blurs, weighted per position by half-resolution features.

    To erase full-contrast dots, a plain head must predict their exact negative. These gates need only locate them.
    The output has the layout of a head's: `HEAD_CHANNELS` channels at half resolution.
    """

    kernels: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates = nn.Conv2d(width, len(_BLUR_SPECS), 1)
        for parameter in self.gates.parameters():
            nn.init.zeros_(parameter)
        kernels = []
        for sigma, is_chroma_only in _BLUR_SPECS:
            color_matrix = torch.eye(3) - torch.tensor(LUMA_WEIGHTS) if is_chroma_only else torch.eye(3)
            for row, column in product((0, 1), repeat=2):
                squared_distances = compute_squared_distances(_BLUR_RADIUS, row, column)
                blur = (-squared_distances / (2 * sigma**2)).exp() * (squared_distances <= _BLUR_RADIUS**2 + 1)
                kernels.append(color_matrix[..., None, None] * (blur / blur.sum() - (squared_distances == 0).float()))
        self.register_buffer("kernels", torch.cat(kernels), persistent=False)

    def forward(self, images: Tensor, features: Tensor) -> Tensor:
        padded = F.pad(images - 0.5, (_BLUR_RADIUS,) * 4, mode="replicate")
        residuals = F.conv2d(padded, self.kernels, stride=2).split(HEAD_CHANNELS, 1)
        gates = self.gates(features).split(1, 1)
        total = residuals[0] * gates[0]
        for residual, gate in zip(residuals[1:], gates[1:], strict=True):
            total.addcmul_(residual, gate)
        return total
