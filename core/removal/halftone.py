"""Estimating a scan's halftone pitch, and restoring coarse halftones at a scale that the network supports."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops.filters import apply_lowpass, resize_images

_DOWNSCALED_PITCH_RATIO = 0.75  # Relative to the largest pitch that the network supports.
_DETAIL_LOWPASS_SIZE = 4
_DETAIL_EPSILON = 0.004
# The original's weight is offset - slope × the fraction of the detail that the network removed, clamped to [0, 1].
_ORIGINAL_WEIGHT_OFFSET = 2
_ORIGINAL_WEIGHT_SLOPE = 3.5

_WINDOW_SIZE = 256
_MAX_WINDOW_COUNT = 12
_MIN_INLIER_WINDOW_COUNT = 3
_PITCH_TOLERANCE = 0.07
_MAX_PITCH = 26  # Slightly more than 50 lines per inch at 1,200 dpi.
_MIN_PEAK_PROMINENCE = 6
_MIN_PEAK_AMPLITUDE = 0.012
_MAX_HARMONIC_FREQUENCY_RATIO = 2.3
_MAX_HARMONIC_AMPLITUDE_RATIO = 0.36
_MAX_TEXT_SLOPE = 0.1
_MAX_TEXT_ORTHOGONAL_RATIO = 0.3
_MAX_TEXT_CONTRAST_RATIO = 0.8


def run_at_supported_pitch(
    image: Tensor, pitch: float | None, max_pitch: int, restore: Callable[[Tensor], Tensor]
) -> Tensor:
    """Call `restore` on `image`, downscaled if its halftone pitch exceeds `max_pitch`.

    Args:
        image: A scan in [0, 1], shape (1, 3, H, W).
        pitch: Its halftone pitch in pixels, or None if it has none.
        max_pitch: The largest pitch that `restore` supports, in pixels.
        restore: Maps an image to a new one of the same shape.

    Returns:
        The restored image, shape (1, 3, H, W).
    """
    if pitch is None or pitch <= max_pitch:
        return restore(image)
    size = image.shape[2:]
    small = resize_images(
        image, *(max(1, round(length * max_pitch * _DOWNSCALED_PITCH_RATIO / pitch)) for length in size)
    )
    restored = restore(small).clamp_(0, 1)
    # Where the network removed little detail there is no halftone, so use the original there and keep text sharp.
    removed_detail, total_detail = (
        apply_lowpass(difference.abs().mean(1, keepdim=True), max_pitch) + _DETAIL_EPSILON
        for difference in (small - restored, small - apply_lowpass(small, _DETAIL_LOWPASS_SIZE))
    )
    original_weight = (_ORIGINAL_WEIGHT_OFFSET - _ORIGINAL_WEIGHT_SLOPE * removed_detail / total_detail).clamp_(0, 1)
    result = F.interpolate(restored - small * original_weight, size, mode="bilinear")
    return result.addcmul_(image, F.interpolate(original_weight, size, mode="bilinear"))


def estimate_halftone_pitch(image: Tensor) -> float | None:
    """Estimate the distance between rows of halftone dots.

    Args:
        image: A scan in [0, 1], shape (1, 3, H, W).

    Returns:
        The pitch in pixels, or None if no consistent halftone is found.
    """
    size = min(_WINDOW_SIZE, *image.shape[2:])
    if size < 2 * _MAX_PITCH:
        return None
    windows = image[0, 1].unfold(0, size, size // 2).unfold(1, size, size // 2)
    # Halftones have the largest gradients on a page, so this also selects a small illustration within text.
    mean_gradients = windows[..., :: size // 4, :].diff(dim=3).abs().mean((2, 3))
    indices = mean_gradients.flatten().topk(min(_MAX_WINDOW_COUNT, mean_gradients.numel())).indices
    windows = windows[indices // mean_gradients.shape[1], indices % mean_gradients.shape[1]].cpu().float()
    taper, axis = (
        torch.hann_window(size, device=windows.device),
        torch.arange(size, device=windows.device) - float(size // 2),
    )
    frequencies = torch.hypot(axis[:, None], axis)
    tapered = (windows - windows.mean((1, 2), keepdim=True)).mul_(taper * taper[:, None])
    squares = torch.view_as_real(torch.fft.fft2(tapered)).square_()
    # A unit sinusoid has an amplitude of 1.
    spectra = torch.fft.fftshift((squares[..., 0] + squares[..., 1]).sqrt_(), (1, 2)).mul_(8 / size**2)
    # Most photos have no strong enough peak in any window.
    max_amplitudes = (spectra * (frequencies * _MAX_PITCH >= size)).amax((1, 2))
    pitches = sorted(
        pitch
        for index in (max_amplitudes >= _MIN_PEAK_AMPLITUDE).nonzero().flatten()
        if (pitch := _estimate_window_pitch(windows[index], spectra[index], frequencies))
    )
    if not pitches:
        return None
    # A halftone has one pitch throughout the page, unlike periodic image content.
    median_pitch = pitches[len(pitches) // 2]
    inlier_count = sum(abs(pitch / median_pitch - 1) < _PITCH_TOLERANCE for pitch in pitches)
    is_consistent = 2 * inlier_count > len(pitches) and inlier_count >= min(_MIN_INLIER_WINDOW_COUNT, len(windows))
    return median_pitch if is_consistent else None


def _estimate_window_pitch(window: Tensor, amplitudes: Tensor, frequencies: Tensor) -> float | None:
    """Return the period of the dominant peak of a square `window`, or None if it is not a halftone's.

    `amplitudes` is the window's centered spectrum, and `frequencies` the radial frequency of each of its bins.
    """
    size = len(window)
    center = size // 2
    peaks = amplitudes * (amplitudes > _MIN_PEAK_PROMINENCE * apply_lowpass(amplitudes[None, None], 5)[0, 0])

    # Periodic image content can be stronger than the halftone. Prefer a finer peak that is too strong for a harmonic.
    finer_peaks = peaks * (frequencies > _MAX_HARMONIC_FREQUENCY_RATIO * frequencies.flatten()[peaks.argmax()])
    candidates = finer_peaks if finer_peaks.max() > _MAX_HARMONIC_AMPLITUDE_RATIO * peaks.max() else peaks
    row, column = divmod(int(candidates.argmax()), size)
    frequency_y, frequency_x = row - center, column - center
    amplitude = float(peaks[row, column])
    pitch = size / max(1, (frequency_y**2 + frequency_x**2) ** 0.5)
    if amplitude < _MIN_PEAK_AMPLITUDE or pitch > _MAX_PITCH:
        return None

    # Lines of text also give a peak. It is axis-aligned, has no orthogonal peak, and is weak relative to the contrast.
    minor, major = sorted((abs(frequency_y), abs(frequency_x)))
    orthogonal_amplitude = amplitudes.roll((1 - center - frequency_x, 1 - center + frequency_y), (0, 1))[:3, :3].max()
    is_text = (
        minor < _MAX_TEXT_SLOPE * major
        and orthogonal_amplitude < _MAX_TEXT_ORTHOGONAL_RATIO * amplitude
        and amplitude < _MAX_TEXT_CONTRAST_RATIO * window.std()
    )
    return None if is_text else pitch
