"""Separation of flicker from intended changes of brightness, in a window of frames.

The inputs are the changes of log gain between consecutive frames. Their cumulative sum gives each frame's gain up to
an unknown constant per scene line, and the estimators here determine that constant.
"""

from collections.abc import Sequence

import numpy as np

from .flicker_measurement import GainChange, LineGains
from .global_flicker import (
    MIN_SEGMENT_FRAMES,
    NOISE_GAIN,
    TYPICAL_FRAME_QUANTILE,
    find_segment,
    fit_flicker_basis,
    isolate_irregular_flicker,
    isolate_periodic_flicker,
)

_MIN_CHANNEL_SCALE = 0.2
_MIN_EXPLAINED_FRACTION = 0.06
_FULL_EXPLAINED_FRACTION = 0.12
_MIN_SUSTAINED_ENERGY_RATIO = 0.25
_MAX_BAND_CHANGE_RATIO = 3
_RESAMPLING_VARIANCE = 1 / 3  # Of two triangle filters, in squared lines.
_CENTER_RIDGE = 0.1
_STEP_NOISE = 0.006
_STEP_BIAS = 0.004
_CHROMA_RATIO_RANGE = (0.25, 0.5)


def estimate_correction(changes: Sequence[GainChange], index: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Estimate the log gains that remove the flicker from one frame.

    Args:
        changes: The N - 1 changes between N consecutive frames of one shot.
        index: The frame to correct, from 0 to N - 1.

    Returns:
        The gains of the rows, shape (H, C), and of the columns, shape (W, C), which add up. None without flicker.
    """
    if len(changes) + 1 < MIN_SEGMENT_FRAMES:
        return None
    axes = [[change.axes[axis] for change in changes] for axis in range(2)]
    band_weights = [_compute_band_weight(lines) for lines in axes]
    levels = np.cumsum([np.zeros_like(changes[0].mean_gain), *(change.mean_gain for change in changes)], 0)
    # Weight the channels by their brightness, because the gain of a dark channel is noisy.
    channel_scales = (axes[0][0].channel_weights.mean(0) * levels.shape[1]).clip(min=_MIN_CHANNEL_SCALE)
    levels = levels * channel_scales
    flicker = isolate_periodic_flicker(levels)
    band_axis = int(np.argmax(band_weights))
    band_mean = _isolate_band_mean(levels - flicker, axes[band_axis]) if any(band_weights) else np.zeros_like(levels)
    flicker += isolate_irregular_flicker(levels - flicker - band_mean, index)
    flicker, band_mean = flicker / channel_scales, band_mean / channel_scales
    if not flicker[index].any() and not any(band_weights):
        return None

    corrections = [np.zeros_like(lines[0].gains) for lines in axes]
    corrections[0] -= flicker[index]
    for axis, lines in enumerate(axes):
        if band_weights[axis]:
            gains, is_visible = _accumulate_line_gains(lines, index)
            if axis == band_axis:  # The bands' mean is part of their waveform.
                gains += (flicker + band_mean - band_mean[index])[:, None]
            center = _estimate_band_center(gains, is_visible, index)
            corrections[axis] += band_weights[axis] * _sharpen_profile(center)
    return corrections[0], corrections[1]


def _sharpen_profile(gains: np.ndarray) -> np.ndarray:
    """Compensate for the blur of downscaling the frame and upscaling the gains, which weakens thin bands."""
    return gains - _RESAMPLING_VARIANCE / 2 * np.diff(np.pad(gains, ((1, 1), (0, 0)), "edge"), 2, 0)


def _isolate_band_mean(levels: np.ndarray, lines: Sequence[LineGains]) -> np.ndarray:
    """Return the part of `levels` that bands cause when the frame holds a fractional number of them."""
    profiles = np.stack([(line.gains * line.channel_weights).ravel() for line in lines])
    eigenvalues, eigenvectors = np.linalg.eigh(profiles @ profiles.T)
    # The two principal components of rolling bands are the sine and the cosine of their phase.
    phase_steps = eigenvectors[:, -2:] * np.sqrt(eigenvalues[-2:].clip(min=0))
    # Second differences would amplify the noise above the signal of slow bands.
    is_slow = np.diff(phase_steps, axis=0).std() < phase_steps.std()
    return fit_flicker_basis(levels, np.cumsum([np.zeros(2), *phase_steps], 0)[None], 1 if is_slow else 2)[0]


def _compute_band_weight(lines: Sequence[LineGains]) -> float:
    """Return 1 if line gains explain the differences between most frames, and 0 if they fit only noise or motion."""
    explained_fraction = np.median([line.explained_fraction for line in lines])
    if explained_fraction <= _MIN_EXPLAINED_FRACTION:
        return 0
    # A straight edge that moves also fits line gains, but changes each line only briefly.
    magnitudes = np.abs(np.stack([line.gains for line in lines])).mean(2)
    sustained_magnitudes = np.quantile(magnitudes, TYPICAL_FRAME_QUANTILE, 0)
    if np.mean(sustained_magnitudes**2) < _MIN_SUSTAINED_ENERGY_RATIO * np.mean(magnitudes**2):
        return 0
    return float(np.interp(explained_fraction, (_MIN_EXPLAINED_FRACTION, _FULL_EXPLAINED_FRACTION), (0, 1)))


def _denoise_chroma(lines: Sequence[LineGains]) -> np.ndarray:
    """Stack the gains, shape (N - 1, line count, C). Unless the bands change hue, give all channels one waveform."""
    gains = np.stack([line.gains for line in lines])
    channel_weights = np.mean([line.channel_weights for line in lines], 0)
    waveform = (gains * channel_weights).sum(2, keepdims=True)
    energy = np.mean(waveform**2) + 1e-12
    fit = waveform * (gains * waveform).mean((0, 1)) / energy
    chroma_ratio = np.sqrt((((gains - fit) * channel_weights) ** 2).mean() * gains.shape[2] ** 2 / energy)
    return fit + (gains - fit) * np.interp(chroma_ratio, _CHROMA_RATIO_RANGE, (0, 1))


def _accumulate_line_gains(lines: Sequence[LineGains], index: int) -> tuple[np.ndarray, np.ndarray]:
    """Track each line of frame `index` through the window, and sum its changes of gain.

    Returns:
        Each line's gain in each frame relative to frame `index`, shape (N, line count, C), and whether that is known,
        shape (N, line count). It is unknown once the line has left the frame, and beyond a partial flash.
    """
    changes = _denoise_chroma(lines)
    line_count = changes.shape[1]
    coordinates = np.empty((len(lines) + 1, line_count))
    coordinates[index] = (2 * np.arange(line_count) + 1) / line_count - 1
    for frame in range(index, 0, -1):
        coordinates[frame - 1] = lines[frame - 1].scale * coordinates[frame] + lines[frame - 1].offset
    for frame in range(index, len(lines)):
        coordinates[frame + 1] = (coordinates[frame] - lines[frame].offset) / lines[frame].scale

    positions = ((coordinates[1:] + 1) * line_count / 2 - 0.5).clip(0, line_count - 1)
    frames, fractions = np.arange(len(lines))[:, None], (positions % 1)[..., None]
    lower, upper = (changes[frames, rounded.astype(int)] for rounded in (np.floor(positions), np.ceil(positions)))
    gains = np.cumsum([np.zeros_like(lower[0]), *(lower + fractions * (upper - lower))], 0)

    magnitudes = changes.mean(2).std(1)
    max_magnitude = _MAX_BAND_CHANGE_RATIO * np.quantile(magnitudes, TYPICAL_FRAME_QUANTILE)
    segment = find_segment(magnitudes > max_magnitude, index)
    is_inside = np.abs(coordinates) <= 1
    is_visible = np.zeros_like(is_inside)
    is_visible[index : segment.stop] = np.logical_and.accumulate(is_inside[index : segment.stop])
    is_visible[segment.start : index] = np.logical_and.accumulate(is_inside[segment.start : index][::-1])[::-1]
    return gains - gains[index], is_visible


def _estimate_band_center(gains: np.ndarray, is_visible: np.ndarray, index: int) -> np.ndarray:
    """Return each line's flicker-free gain, shape (line count, C), given the results of `_accumulate_line_gains`.

    The estimate is a weighted mean of the frames (ordinary kriging of the mean). The weights come from the variogram
    of the gains, and cancel the bands' frequencies. Unlike a plain mean, this is accurate for a fraction of the bands'
    period, which matters for slow bands and at the ends of a shot.
    """
    frame_count = len(gains)
    visibility = is_visible.astype(float)
    profiles = gains * visibility[..., None]
    energies = (profiles**2).mean(2) @ visibility.T
    products = profiles.reshape(frame_count, -1) @ profiles.reshape(frame_count, -1).T / gains.shape[2]
    squared_differences = energies + energies.T - 2 * products
    offsets = np.arange(frame_count) - index
    lags = np.abs(offsets[:, None] - offsets)
    pair_counts = visibility @ visibility.T
    lag_sums, lag_counts = (np.bincount(lags.ravel(), values.ravel()) for values in (squared_differences, pair_counts))
    variogram = lag_sums / (2 * lag_counts.clip(min=1))
    sill = variogram.max() + NOISE_GAIN**2
    eigenvalues, eigenvectors = np.linalg.eigh(sill - variogram[lags])
    covariance = (eigenvectors * (np.abs(eigenvalues) + _CENTER_RIDGE * sill)) @ eigenvectors.T
    # Measurement errors accumulate with the distance from `index`, as a random walk and as a constant bias.
    offset_products = np.outer(offsets, offsets)
    shared_steps = np.minimum.outer(np.abs(offsets), np.abs(offsets)) * (offset_products > 0)
    covariance += _STEP_NOISE**2 * shared_steps + _STEP_BIAS**2 * offset_products

    # Each line is visible in an interval of frames. Solve once for each distinct interval.
    interval_keys = is_visible.argmax(0) * (frame_count + 1) + is_visible.sum(0)
    _, first_lines, interval_indices = np.unique(interval_keys, return_index=True, return_inverse=True)
    intervals = visibility.T[first_lines, :, None]
    systems = np.where(intervals * intervals.transpose(0, 2, 1), covariance, np.eye(frame_count))
    weights = np.linalg.solve(systems, intervals)[..., 0]
    weights /= weights.sum(1, keepdims=True)
    return np.einsum("ln,nlc->lc", weights[interval_indices], gains)
