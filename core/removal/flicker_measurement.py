"""Measurement of the change of gain between two consecutive frames.

A flickering light multiplies the whole frame by a gain. Under a rolling shutter that gain varies by row, or by column
in a rotated clip. All gains here are natural logarithms.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops.filters import compute_block_means
from .motion import warp_frame

MAX_RESPONSE = 1.5
_RESPONSE_CELL_SIZE = 4
_BLACK_OFFSET = 0.002
_MIN_BRIGHTNESS = 0.03
_MAX_UNCLIPPED_VALUE = 0.98
_MIN_PIXEL_COUNT = 64
_MEDIAN_SAMPLE_COUNT = 80  # Per line.
_MIN_INLIER_SCALE = 0.004
_INLIER_SCALE_RATIO = 4  # Times the median residual.
_MAX_SHOT_RESIDUAL = 0.1  # A larger median residual after alignment indicates a scene cut.
_RESIDUAL_LIMIT = 0.05
_BAND_ROW_QUANTILE = 0.85
_OVERLAY_MARGIN_RATIO = 1.5
_MIN_OVERLAY_CHANGE = 0.015
_CHANNEL_PRIOR_WEIGHT = 0.02
_LINE_FILL_WEIGHT = 0.01


@dataclass(frozen=True)
class LineGains:
    """The change of gain along one axis.

    Attributes:
        gains: Per line and channel, relative to the frame's mean change, shape (line count, C).
        channel_weights: Each line's share of its brightness per channel, with the same shape.
        scale: With `offset`, maps a line's coordinate in [-1, 1] to that of the same content in the previous frame.
        offset: See `scale`.
        explained_fraction: The fraction of the difference between the frames that `gains` explain, at most 1.
    """

    gains: np.ndarray
    channel_weights: np.ndarray
    scale: float
    offset: float
    explained_fraction: float


@dataclass(frozen=True)
class GainChange:
    """The change of gain from the previous frame to a frame.

    Attributes:
        mean_gain: Per channel, shape (C,).
        axes: The gains of the rows, then of the columns.
        response_sums: For each 4×4 cell, the sums of observed × modeled change and of squared modeled change, shape
            (1, 2, h, w). Their ratio is 1 where the flickering light dominates, and 0 where it does not reach.
        median_residual: The median absolute difference of log brightness that neither motion nor gains explain.
    """

    mean_gain: np.ndarray
    axes: tuple[LineGains, LineGains]
    response_sums: Tensor
    median_residual: float


def measure_gain_change(previous: Tensor, current: Tensor, affine: Tensor, mask: Tensor | None) -> GainChange | None:
    """Fit row and column gains to two frames, ignoring the pixels that changed for another reason.

    Args:
        previous: The previous frame in [0, 1], shape (1, C, H, W), on the CPU.
        current: The current frame.
        affine: The camera motion, from `estimate_affine_motion`.
        mask: The boolean region to measure, shape (1, 1, H, W), or None for the whole frame.

    Returns:
        The change, or None at a scene cut or if too few pixels are usable.
    """
    warped, is_visible = warp_frame(previous, affine)
    frames = torch.cat([warped, current])
    brightness = frames.mean(1)
    log_ratio = ((brightness[1] + _BLACK_OFFSET) / (brightness[0] + _BLACK_OFFSET)).log_()
    is_selected = is_visible[0, 0] if mask is None else is_visible[0, 0] & mask[0, 0]
    is_selected &= brightness.amin(0) > _MIN_BRIGHTNESS
    is_selected &= ~_find_static_overlay(log_ratio, previous[0].mean(0), brightness[1])
    is_unclipped = frames.amax((0, 1)) < _MAX_UNCLIPPED_VALUE
    is_usable = is_selected & is_unclipped
    if is_usable.sum() < _MIN_PIXEL_COUNT:
        return None

    # Median polish gives a robust initial fit.
    samples = log_ratio.where(is_usable, torch.nan)
    column_medians = _compute_line_medians(samples - _compute_line_medians(samples, 1), 0)
    row_medians = _compute_line_medians(samples - column_medians, 1)
    residual = log_ratio - row_medians - column_medians
    median_residual = residual[::2, ::2].abs().where(is_usable[::2, ::2], torch.nan).nanmedian()
    if not median_residual < _MAX_SHOT_RESIDUAL:
        return None

    inlier_scale = _INLIER_SCALE_RATIO * median_residual + _MIN_INLIER_SCALE
    weights = is_usable / (1 + (residual / inlier_scale).square_()).square_()
    weighted_previous, weighted_current = frames * weights
    row_gains = _fit_line_gains(weighted_previous * column_medians.exp(), weighted_current, 2)
    column_gains = _fit_line_gains(weighted_previous * row_gains.exp(), weighted_current, 1)

    row_model, column_model = row_gains.mean(0), column_gains.mean(0)
    model = row_model + column_model
    # Evaluate on pixels that the medians did not sample, so that fitted noise does not count as explained.
    errors = [
        (log_ratio - fit)[1::2, 1::2].abs_().clamp_(max=_RESIDUAL_LIMIT).mul_(is_usable[1::2, 1::2]).mean() + 1e-4
        for fit in (model, row_model.mean() + column_model, row_model + column_model.mean())
    ]
    rows, columns = (
        LineGains(
            (gains - gains.mean((1, 2), keepdim=True)).flatten(1).T.numpy(),
            F.normalize(weighted_current.sum(1 + axis) + 1e-6, 1, dim=0).T.numpy(),
            float(affine[axis, axis]),
            float(affine[axis, 2]),
            float(1 - errors[0] / error),
        )
        for gains, axis, error in ((row_gains, 1, errors[1]), (column_gains, 0, errors[2]))
    )

    mean_gain = row_gains.mean((1, 2)) + column_gains.mean((1, 2))
    response_sums = _compute_response_sums(log_ratio * is_selected, model * is_selected, inlier_scale / 2)
    return GainChange(mean_gain.numpy(), (rows, columns), response_sums, float(median_residual))


def _find_static_overlay(log_ratio: Tensor, previous: Tensor, current: Tensor) -> Tensor:
    """Return the pixels that differ only because of the alignment, such as a toolbar's edge above scrolling text.

    Args:
        log_ratio: The change between the aligned frames, shape (H, W).
        previous: The previous frame's brightness without alignment, shape (H, W).
        current: The current frame's brightness.
    """
    mean_change = log_ratio[::4, ::4].median()
    aligned = (log_ratio - mean_change).abs_()
    unaligned = ((current + _BLACK_OFFSET) / (previous + _BLACK_OFFSET)).log_().sub_(mean_change).abs_()
    band_change = aligned[:, ::4].median(1).values.quantile(_BAND_ROW_QUANTILE)
    return aligned > _OVERLAY_MARGIN_RATIO * torch.maximum(unaligned, band_change) + _MIN_OVERLAY_CHANGE


def _compute_response_sums(observed: Tensor, model: Tensor, noise: Tensor) -> Tensor:
    """Return `GainChange.response_sums` for (H, W) changes, with each cell weighted by its inverse error variance."""
    products = torch.stack([observed * model, model * model, observed * observed])
    covariance, model_energy, observed_energy = compute_block_means(products[None], _RESPONSE_CELL_SIZE).split(1, 1)
    response = (covariance / (model_energy + 1e-12)).clamp_(0, MAX_RESPONSE)
    # What no response explains is motion.
    variance = observed_energy - response * (2 * covariance - response * model_energy)
    return torch.cat([covariance, model_energy], 1) / (1 + variance / noise.square()).square()


def _compute_line_medians(samples: Tensor, dim: int) -> Tensor:
    """Return the medians of (H, W) `samples` along `dim`, ignoring NaN. An empty line gets the mean of the others."""
    step = max(2, samples.shape[dim] // _MEDIAN_SAMPLE_COUNT)
    medians = (samples[:, ::step] if dim == 1 else samples[::step]).nanmedian(dim, keepdim=True).values
    return medians.where(medians.isfinite(), medians.nanmean().nan_to_num())


def _fit_line_gains(previous: Tensor, current: Tensor, dim: int) -> Tensor:
    """Return the log ratio of the sums of two weighted (C, H, W) frames along `dim`, which is kept with size 1."""
    sums = torch.stack([previous.sum(dim), current.sum(dim)])
    # A dark channel follows the brightness, and a line with few inliers follows its neighbors, then the whole frame.
    sums += _CHANNEL_PRIOR_WEIGHT * sums.mean(1, keepdim=True)
    sums += _LINE_FILL_WEIGHT * (
        F.avg_pool1d(F.pad(sums, (2, 2)), 5, 1) + _LINE_FILL_WEIGHT * sums.mean(2, keepdim=True)
    )
    return (sums[1] / sums[0]).log_().unsqueeze(dim)
