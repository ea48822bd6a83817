"""The losses of the bundled removers."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.image_ops.color import compute_luma

# Added to mean squared errors before the logarithm, so that invisible errors have little gradient.
_ERROR_FLOOR = 6e-5
_TEXTURE_FLOOR = 1.5e-5
_COLOR_FLOOR = 6e-6
_PATCH_SIZE = 32
_WEIGHT_BLOCK_SIZE = 8
_BLOCK_RMS_WEIGHT = 20
_BLOCK_MSE_FLOOR = 2e-6
_DETAIL_BLOCK_SIZE = 16
_DETAIL_LOWPASS_SIZE = 4
_DETAIL_VARIANCE_FLOOR = 3e-5


def compute_zero_shot_loss(outputs: list[Tensor], targets: Tensor) -> Tensor:
    """Compute the log MSE per image at three scales, plus the log residual texture per patch.

    The logarithm rewards halving faint moiré as much as halving strong moiré. Smooth regions have a higher weight,
    since texture masks errors.

    Args:
        outputs: The network's outputs at full, half and quarter size, each (B, 3, h, w).
        targets: Shape (B, 3, H, W) in [0, 1].

    Returns:
        A scalar.
    """
    targets = targets.contiguous()  # Pooling three channels is slow in channels-last layout.
    luma = compute_luma(targets)
    gradient_energy = F.pad(luma.diff(dim=2).square(), (0, 0, 0, 1)) + F.pad(luma.diff(dim=3).square(), (0, 1))
    gradient_energy = _average_blocks(gradient_energy, _WEIGHT_BLOCK_SIZE)
    weights = 0.25 + 1 / (1 + gradient_energy / (0.3 * gradient_energy.mean((2, 3), keepdim=True) + 1e-5))

    def compute_block_mse(error: Tensor, scale: int) -> Tensor:
        return _average_blocks(error.square().mean(1, keepdim=True), _WEIGHT_BLOCK_SIZE // scale)

    def compute_log_mse(block_mse: Tensor, scale: int) -> Tensor:
        return ((block_mse * weights).mean((1, 2, 3)) + _ERROR_FLOOR / scale**0.5).log().mean()

    error = outputs[0].float().contiguous() - targets
    fine_mse, downscaled_error = compute_block_mse(error, 1), _average_blocks(error, 4)
    # Wide bands have less energy than a pixel grid but are more visible, so also score the downscaled error.
    loss = 0.7 * compute_log_mse(fine_mse, 1) + 0.6 * compute_log_mse(compute_block_mse(downscaled_error, 4), 4)
    # A residual grid is visible on a flat patch regardless of the errors elsewhere in the image.
    texture = _average_blocks(fine_mse, _PATCH_SIZE // _WEIGHT_BLOCK_SIZE) - _average_blocks(
        downscaled_error, _PATCH_SIZE // 4
    ).square().mean(1, keepdim=True)
    loss = loss + 0.6 * (texture + _TEXTURE_FLOOR).log().mean()
    for scale, output in zip((2, 4), outputs[1:], strict=True):
        targets = _average_blocks(targets, 2)
        loss = loss + 0.05 * compute_log_mse(compute_block_mse(output.float().contiguous() - targets, scale), scale)
    return loss / 10 + 2


def compute_detail_loss(output: Tensor, targets: Tensor) -> Tensor:
    """Return the mean fraction of the targets' high-pass luma that `output` lacks, over blocks that have texture.

    The fraction is one minus the regression coefficient of output on target, so leftover moiré does not lower it.
    """
    luma_planes = torch.cat([compute_luma(output.float()), compute_luma(targets)], 1).contiguous()
    low_pass = F.interpolate(_average_blocks(luma_planes, _DETAIL_LOWPASS_SIZE), output.shape[2:], mode="bilinear")
    high_pass = luma_planes - low_pass
    covariance, variance = _average_blocks(high_pass * high_pass[:, 1:], _DETAIL_BLOCK_SIZE).split(1, 1)
    return ((variance - covariance).relu() / (variance + _DETAIL_VARIANCE_FLOOR)).square().mean()


def compute_color_loss(outputs: list[Tensor], targets: Tensor) -> Tensor:
    """Compute separate log MSEs for chroma and luma, so that the larger luma error does not dominate.

    Args:
        outputs: The network's outputs. Only the first, of shape (B, 3, H, W), is used.
        targets: Shape (B, 3, H, W) in [0, 1].

    Returns:
        A scalar.
    """
    error = outputs[0].float().contiguous() - targets
    luma_error = compute_luma(error)
    chroma_mse = (error - luma_error).square().mean((1, 2, 3))
    luma_mse = luma_error.square().mean((1, 2, 3))
    return ((chroma_mse + _COLOR_FLOOR).log() + 0.5 * (luma_mse + _ERROR_FLOOR).log()).mean() / 10 + 2


def compute_block_color_loss(outputs: list[Tensor], targets: Tensor) -> Tensor:
    """Add the mean RMS error of 32×32 blocks to `compute_color_loss`, for chroma and luma at full and quarter size.

    Each block's gradient has the same norm, so a small garment is restored as thoroughly as a large one, and a block
    without moiré is left unchanged. The quarter-size terms emphasize bands over the weave.

    Args:
        outputs: The network's outputs. Only the first, of shape (B, 3, H, W), is used.
        targets: Shape (B, 3, H, W) in [0, 1].

    Returns:
        A scalar.
    """
    error = outputs[0].float().contiguous() - targets
    loss = compute_color_loss(outputs, targets)
    for scaled_error, block_size in (error, _PATCH_SIZE), (_average_blocks(error, 4), _PATCH_SIZE // 4):
        luma_error = compute_luma(scaled_error)
        squares = torch.cat([(scaled_error - luma_error).square().mean(1, keepdim=True), luma_error.square()], 1)
        loss = loss + _BLOCK_RMS_WEIGHT * (_average_blocks(squares, block_size) + _BLOCK_MSE_FLOOR).sqrt().mean()
    return loss


def _average_blocks(images: Tensor, block_size: int) -> Tensor:
    return F.avg_pool2d(images, block_size, ceil_mode=True)
