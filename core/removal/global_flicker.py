"""Separation of whole-frame flicker from fades, steps and flashes, in a window of frames.

Functions take `levels`, each frame's mean log gain relative to the first, shape (N, C), and return the part of it that
is flicker, with the same shape.
"""

from functools import cache

import numpy as np

MIN_SEGMENT_FRAMES = 4
NOISE_GAIN = 0.004  # Smaller changes are measurement noise.
TYPICAL_FRAME_QUANTILE = 0.75  # Flashes affect fewer frames than the rest.

_MIN_PERIODIC_FRAMES = 10
_FREQUENCY_COUNT = 256
_MAX_PERIODIC_LOSS_RATIO = 0.4
_ROBUST_FIT_ITERATIONS = 3
_FIT_RIDGE = 1e-4

_MAX_STEP_RATIO = 1.5  # A change of this many peak-to-peak amplitudes is a flash or a cut.
_BASELINE_STIFFNESSES = (1e6, 3000, 300, 30)
_SINUSOID_RMS_RATIO = 0.38  # Relative to the peak-to-peak amplitude, with a margin.
_MIN_FAST_FLICKER_RATIO = 0.7
_BASELINE_TOLERANCE = 1.1
_BASELINE_WINDOW_SIGMA = 10  # In frames.


def fit_flicker_basis(levels: np.ndarray, bases: np.ndarray, order: int = 2) -> tuple[np.ndarray, float]:
    """Fit `levels` with the best of several bases.

    The fit is robust and uses differences, in which a fade is small and a step or a flash is an outlier.

    Args:
        levels: Shape (N, C).
        bases: K candidates of two waveforms each, shape (K, N, 2).
        order: The order of the differences.

    Returns:
        The fit, shape (N, C), and the ratio of the robust loss with it to the loss without it.
    """
    differences, regressors = np.diff(levels, order, 0), np.diff(bases, order, 1)
    if order == 1:
        differences -= differences.mean(0)
        regressors -= regressors.mean(1, keepdims=True)
    magnitudes = _compute_channel_rms(differences)
    scale = np.median(magnitudes) + NOISE_GAIN / 4
    errors = magnitudes / 2
    coefficients = np.zeros((len(bases), 2, levels.shape[1]))
    for _ in range(_ROBUST_FIT_ITERATIONS):
        weighted = (regressors / (1 + (errors / scale) ** 2)[..., None] ** 2).transpose(0, 2, 1)
        normal_matrices = weighted @ regressors
        ridge = _FIT_RIDGE * np.trace(normal_matrices, axis1=1, axis2=2) + 1e-12
        coefficients = np.linalg.solve(normal_matrices + ridge[:, None, None] * np.eye(2), weighted @ differences)
        errors = _compute_channel_rms(differences - regressors @ coefficients)
    losses, initial_loss = (np.minimum(values, scale).sum(-1) + 1e-9 for values in (errors, magnitudes))
    best = losses.argmin()
    return bases[best] @ coefficients[best], float(losses[best] / initial_loss)


def _compute_channel_rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...c,...c", values, values) / values.shape[-1])


def isolate_periodic_flicker(levels: np.ndarray) -> np.ndarray:
    """Return the sinusoid of at least two periods that dominates `levels`, as mains-powered light gives, or zeros."""
    if len(levels) < _MIN_PERIODIC_FRAMES or np.median(_compute_channel_rms(np.diff(levels, 2, 0))) < NOISE_GAIN:
        return np.zeros_like(levels)
    phases = np.outer(np.linspace(4 * np.pi / len(levels), np.pi, _FREQUENCY_COUNT), np.arange(len(levels)))
    fit, loss_ratio = fit_flicker_basis(levels, np.stack([np.cos(phases), np.sin(phases)], 2))
    return fit if loss_ratio < _MAX_PERIODIC_LOSS_RATIO else np.zeros_like(levels)


def isolate_irregular_flicker(levels: np.ndarray, index: int) -> np.ndarray:
    """Return the deviation of `levels` from a smooth baseline, up to the nearest step on either side of `index`."""
    flicker = np.zeros_like(levels)
    amplitude = _measure_oscillation(levels.mean(1))
    if amplitude < NOISE_GAIN:
        return flicker
    segment = find_segment(np.abs(np.diff(levels.mean(1))) > _MAX_STEP_RATIO * amplitude, index)
    frame_count = segment.stop - segment.start
    if frame_count < MIN_SEGMENT_FRAMES:
        return flicker

    # Choose the stiffest baseline that leaves no more than the oscillation, so that fades stay in the baseline.
    weights = np.exp(-0.5 * ((np.arange(segment.start, segment.stop) - index) / _BASELINE_WINDOW_SIGMA) ** 2)
    residuals = levels[segment] - _create_baseline_smoothers(frame_count) @ levels[segment]
    errors = np.sqrt(np.average(residuals.mean(2) ** 2, 1, weights))
    max_error = _SINUSOID_RMS_RATIO * amplitude
    if errors[-1] > _MIN_FAST_FLICKER_RATIO * max_error:  # Even the most flexible baseline leaves the oscillation.
        max_error = _BASELINE_TOLERANCE * errors[-1]
    flicker[segment] = residuals[np.argmax(errors <= max_error)].clip(-amplitude, amplitude)
    return flicker


def _measure_oscillation(levels: np.ndarray) -> float:
    """Return the peak-to-peak amplitude of a sustained oscillation. It is about 0 for fades, steps and flashes."""
    steps = np.diff(levels)
    run_starts = np.flatnonzero(np.diff(steps > 0, prepend=steps[0] <= 0))
    swings = np.sort(np.append(np.add.reduceat(steps, run_starts), [0, 0, 0, 0]))
    # A flash or a dip to black rises once and falls once. Several flashes leave most frames steady.
    repeated_swing = min(-swings[1], swings[-2])
    typical_step = np.quantile(np.abs(steps), TYPICAL_FRAME_QUANTILE)
    return float(min(repeated_swing, 2 * len(steps) / len(run_starts) * typical_step))


@cache
def _create_baseline_smoothers(frame_count: int) -> np.ndarray:
    """Return (K, N, N) linear smoothers, stiffest first: a tapered mean, then Whittaker smoothers."""
    taper = np.sin(np.pi * (np.arange(frame_count) + 0.5) / frame_count)
    curvature = np.diff(np.eye(frame_count), 2, 0)
    smoothers = [
        np.linalg.solve(np.diag(taper) + stiffness * curvature.T @ curvature, np.diag(taper))
        for stiffness in _BASELINE_STIFFNESSES
    ]
    return np.stack([np.tile(taper**2 / (taper**2).sum(), (frame_count, 1)), *smoothers])


def find_segment(is_boundary: np.ndarray, index: int) -> slice:
    """Return the frames that no boundary separates from `index`. Boundary i lies between frames i and i + 1."""
    starts = np.flatnonzero(is_boundary) + 1
    return slice(starts[starts <= index].max(initial=0), starts[starts > index].min(initial=len(is_boundary) + 1))
