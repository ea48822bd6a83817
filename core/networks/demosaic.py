"""A network that demosaics a photo again, from the CFA samples that its first demosaicing preserved."""

from itertools import product
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import Remover, TilingRequirements
from .layers import (
    HEAD_CHANNELS,
    amplify_high_frequencies,
    apply_pixel_shuffle,
    compute_squared_distances,
    create_conv_block,
)

_KERNEL_SIZE = 6
_KERNEL_RADIUS = 2
_LAPLACIAN_GAIN = 0.55  # The fraction of the measured channel's Laplacian that is added to the interpolated channels.
_RESIDUAL_SCALE = 0.03
# The weights of the green and blue Laplacians in the red of a blue site, for common demosaicing algorithms: bilinear,
# color differences, Malvar, and the mean of the last two.
_LAPLACIAN_WEIGHTS = ((0, 0), (1, 0), (0, 0.75), (0.5, 0.375))
_ERROR_SCALE = 32  # Keeps squared errors within the range of float16.
_QUANTIZATION_VARIANCE = 0.3 * (_ERROR_SCALE / 255) ** 2
_SCORE_BLOCK_SIZE = 4
_GATE_CLOSED_SCORE = 0.2
_GATE_OPEN_SCORE = 0.45


class Demosaicer(Remover):
    """Interpolates the two missing channels of each pixel again, in an image whose first pixel is a red site.

    Demosaicing preserves the channel that each site measured, so an estimate from those samples alone is independent
    of its errors. The estimate is a linear interpolation plus learned filters with spatially varying weights. It is
    gated off in regions without evidence of demosaicing, such as text that was added later. Only the full-size output
    is returned.

    Args:
        width: The number of learned filters.
        depth: The number of convolutions that compute their weights.
    """

    linear_kernels: Tensor
    error_kernels: Tensor

    if TYPE_CHECKING:

        def __call__(self, images: Tensor, gated: bool = True) -> list[Tensor]: ...

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.filters = nn.Conv2d(4, width, _KERNEL_SIZE // 2)
        self.cues = nn.Conv2d(4, width, _KERNEL_SIZE // 2)
        self.weigh = nn.Sequential(*(create_conv_block(width, width) for _ in range(depth)), nn.Conv2d(width, width, 1))
        self.head = nn.Conv2d(width, HEAD_CHANNELS, 3, padding=1)
        for layer in self.filters, self.cues:
            nn.init.normal_(layer.weight, std=0.15)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        nn.init.ones_(self.weigh[-1].get_parameter("bias"))
        self.register_buffer("linear_kernels", _create_linear_kernels(), persistent=False)
        self.register_buffer("error_kernels", _create_error_kernels(), persistent=False)
        halo = max(2 * depth + 4, 6 * _SCORE_BLOCK_SIZE)
        self.tiling_requirements = TilingRequirements(multiple=2 * _SCORE_BLOCK_SIZE, halo=halo)

    def forward(self, images: Tensor, gated: bool = True) -> list[Tensor]:
        padded = F.pad(images - 0.5, (_KERNEL_RADIUS,) * 4, mode="replicate")
        planes = [padded[:, row + column, row::2, column::2] for row, column in product((0, 1), repeat=2)]
        samples = torch.stack(planes, 3).permute(0, 3, 1, 2)

        def convolve_samples(layer: nn.Conv2d) -> Tensor:
            return F.conv2d(samples, amplify_high_frequencies(layer.weight, (1, 2, 3)), layer.bias)

        filtered = convolve_samples(self.filters).mul_(self.weigh(convolve_samples(self.cues).abs_()))
        residual = F.conv2d(padded, self.linear_kernels, stride=2).add_(self.head(filtered), alpha=_RESIDUAL_SCALE)
        if gated:
            gate = (self._compute_demosaic_score(padded) - _GATE_CLOSED_SCORE) / (_GATE_OPEN_SCORE - _GATE_CLOSED_SCORE)
            residual = residual * gate.clamp(0, 1).to(residual.dtype)
        return [images + apply_pixel_shuffle(residual, 2)]

    def _compute_demosaic_score(self, padded: Tensor) -> Tensor:
        """Return the log ratio of the prediction error at measured sites to that at interpolated sites."""
        squared_errors = F.conv2d(padded, _ERROR_SCALE * self.error_kernels, stride=2).square()
        block_errors = F.avg_pool2d(squared_errors, _SCORE_BLOCK_SIZE).float()
        log_errors = F.avg_pool2d(block_errors, 3, 1, 1, count_include_pad=False).add(_QUANTIZATION_VARIANCE).log()
        interpolated, measured = log_errors.chunk(2, 1)
        score = (measured - interpolated).unflatten(1, (2, -1)).mean(1).amax(1, keepdim=True)
        return F.interpolate(score, scale_factor=_SCORE_BLOCK_SIZE, mode="bilinear")


class UngatedDemosaicer(Remover):
    """Runs `demosaicer` on every pixel, for an image that is known to hold CFA samples."""

    def __init__(self, demosaicer: Demosaicer) -> None:
        super().__init__()
        self.demosaicer = demosaicer
        self.tiling_requirements = demosaicer.tiling_requirements

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.demosaicer(images, gated=False)


def _create_linear_kernels() -> Tensor:
    """Return (12, 3, 6, 6) kernels for the residual of bilinear demosaicing with Laplacian correction."""
    parity = torch.arange(_KERNEL_SIZE) % 2
    cfa = parity[:, None] + parity == torch.arange(3).view(3, 1, 1)
    kernels = []
    for row, column, channel in product((0, 1), (0, 1), range(3)):
        distances = compute_squared_distances(_KERNEL_RADIUS, row, column)
        measured_channel = row + column
        center, neighbors = cfa & (distances == 0), cfa & (distances > 0)
        target, measured = (torch.eye(3)[index].view(3, 1, 1) for index in (channel, measured_channel))
        laplacian = center.float() - _create_nearest_mean_kernel(neighbors * measured, distances)
        estimate = _create_nearest_mean_kernel(neighbors * target, distances) + _LAPLACIAN_GAIN * laplacian
        kernels.append(
            torch.zeros_like(estimate) if channel == measured_channel else estimate - target * (distances == 0)
        )
    return torch.stack(kernels)


def _create_error_kernels() -> Tensor:
    """Return kernels for each algorithm's prediction error of red and blue: at interpolated, then measured sites."""
    kernels = []
    for is_measured, channel, (green_weight, opposite_weight) in product((False, True), (0, 2), _LAPLACIAN_WEIGHTS):
        offset = int((channel == 2) == is_measured)
        distances = compute_squared_distances(_KERNEL_RADIUS, offset, offset)
        diagonal, axial = ((distances == 0).float() - (distances == ring) / 4 for ring in (2, 4))
        planes = [diagonal, -green_weight * diagonal, -opposite_weight * axial]
        kernels.append(torch.stack(planes if channel == 0 else planes[::-1]))
    return torch.stack(kernels)


def _create_nearest_mean_kernel(sites: Tensor, distances: Tensor) -> Tensor:
    """Return the kernel that averages those of `sites` with the least of `distances`."""
    nearest = sites * (distances == distances.where(sites > 0, _KERNEL_SIZE**2).min())
    return nearest / nearest.sum()
