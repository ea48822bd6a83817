"""Removing the periodic shading of embossed photographic paper with an adaptive notch filter.

Unlike a halftone, embossing carries no image information. It is a weak, achromatic lattice over the whole sheet, so
subtracting its few sinusoids loses no detail.
"""

from math import pi

import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops.color import compute_luma
from ..image_ops.filters import apply_lowpass

_WINDOW_SIZE = 256
_MIN_WINDOW_SIZE = 128
_WINDOWS_PER_AXIS = 4
_MAX_PEAK_COUNT = 12
# Periods are in pixels, and amplitudes are those of a sinusoid in an image in [0, 1].
_MIN_PERIOD = 4
_MAX_PERIOD = 32
_MIN_PROMINENCE = 5
_MIN_HARMONIC_AMPLITUDE = 0.002
_MIN_AMPLITUDE = 0.008
_MAX_AMPLITUDE = 0.1
_MAX_CHROMA_RATIO = 0.7
_MIN_LATTICE_SINE = 0.4
_MIN_SECOND_AXIS_RATIO = 0.25
_MAX_OVERTONE_RATIO = 0.6

_ITERATION_COUNT = 2
_BLOCK_SIZE = 8
_ENVELOPE_SIZE = 64
_RESIDUAL_VARIANCE_FLOOR = 1e-4


def find_embossing_frequencies(image: Tensor) -> list[tuple[float, float]]:
    """Detect embossing from the spectral peaks that most windows of a scan share.

    Args:
        image: A scan in [0, 1], shape (1, 3, H, W).

    Returns:
        Each peak's (y, x) frequency in cycles per pixel, strongest first. Empty if the scan is not embossed.
    """
    size = min(_WINDOW_SIZE, *image.shape[2:]) // 2 * 2
    if size < _MIN_WINDOW_SIZE:
        return []
    luma_amplitudes, chroma_amplitudes = _compute_window_spectra(image, size)
    amplitudes = luma_amplitudes.median(0).values
    axis = (torch.arange(size, device=amplitudes.device) - size // 2) / size
    is_peak = (amplitudes == F.max_pool2d(amplitudes[None], 5, 1, 2)[0]) & (amplitudes > _MIN_HARMONIC_AMPLITUDE)
    is_peak &= amplitudes > _MIN_PROMINENCE * apply_lowpass(amplitudes.log()[None, None], 6)[0, 0].exp()
    # The spectrum is symmetric, so keep one half.
    is_peak &= ((axis[:, None] > 0) | ((axis[:, None] == 0) & (axis > 0))) & (
        torch.hypot(axis[:, None], axis) > 1 / _MAX_PERIOD
    )
    order = amplitudes[is_peak].argsort(descending=True)[:_MAX_PEAK_COUNT]
    rows, columns = is_peak.nonzero()[order].unbind(1)
    if len(rows) < 2:
        return []

    heights = amplitudes[rows, columns]
    frequencies = torch.stack([axis[rows], axis[columns]], 1)
    directions = F.normalize(frequencies)
    sines = (directions[:, 0] * directions[0, 1] - directions[:, 1] * directions[0, 0]).abs()
    is_lattice = ((sines > _MIN_LATTICE_SINE) & (heights > _MIN_SECOND_AXIS_RATIO * heights[0])).any()
    # Thin lines, as on graph paper, have overtones that are as strong as their fundamental.
    is_overtone = (frequencies[:, None] - 2 * frequencies).norm(dim=2) < 2 / size
    has_thin_lines = (is_overtone & (heights[:, None].minimum(heights) > _MAX_OVERTONE_RATIO * heights[0])).any()
    # A halftone is stronger somewhere, or finer, or has one screen for each ink.
    is_halftone = (
        luma_amplitudes[:, rows, columns].max() > _MAX_AMPLITUDE
        or frequencies[0].norm() > 1 / _MIN_PERIOD
        or chroma_amplitudes.median(0).values[rows, columns].max() > _MAX_CHROMA_RATIO * heights[0]
    )
    if heights[0] < _MIN_AMPLITUDE or not is_lattice or has_thin_lines or is_halftone:
        return []
    return [(y, x) for y, x in (frequencies + _interpolate_peak_offsets(amplitudes, rows, columns) / size).tolist()]


def remove_embossing(image: Tensor, frequencies: list[tuple[float, float]]) -> Tensor:
    """Subtract sinusoids whose amplitudes and phases vary slowly over the image.

    The fit is weighted by the inverse of the local residual variance, so that flat regions determine it and edges do
    not ring. The shading's gain is affine in the image, which covers both shadows and specular reflections.

    Args:
        image: A scan in [0, 1], shape (1, 3, H, W).
        frequencies: The result of `find_embossing_frequencies`.

    Returns:
        A new, unclipped image of the same shape.
    """
    luma = compute_luma(image)
    window_size = 2 * max((y * y + x * x) ** -0.5 for y, x in frequencies)
    high_pass = luma - apply_lowpass(luma, window_size)
    relief, gain = torch.zeros_like(luma), torch.ones_like(luma)
    offset, slope = 1.0, 0.0
    for _ in range(_ITERATION_COUNT):
        variance = apply_lowpass((high_pass - relief * gain).square_(), window_size / 2)
        weights = variance.add_(_RESIDUAL_VARIANCE_FLOOR).reciprocal_()
        relief = _fit_sinusoids(high_pass * gain * weights, gain.square() * weights, frequencies)
        clean_luma = luma - relief * gain
        regressors = torch.cat([relief, relief * clean_luma]).flatten(1)
        weighted = regressors * weights.flatten()
        solution = torch.linalg.pinv((weighted @ regressors.T).cpu()) @ (weighted @ high_pass.flatten()).cpu()
        offset, slope = solution.tolist()
        gain = offset + slope * clean_luma
    return image - (image - relief * gain).mul_(slope).add_(offset).mul_(relief)


def _compute_window_spectra(image: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the centered luma and chroma amplitude spectra of evenly spaced windows, each of shape (N, size, size)."""
    tops, lefts = (
        {(length - size) * index // (_WINDOWS_PER_AXIS - 1) for index in range(_WINDOWS_PER_AXIS)}
        for length in image.shape[2:]
    )
    windows = torch.cat([image[..., top : top + size, left : left + size] for top in tops for left in lefts]).cpu()
    luma = compute_luma(windows)
    planes = torch.cat([luma, windows[:, ::2] - luma], 1)
    taper = torch.hann_window(size, device=planes.device)
    spectra = torch.fft.fft2((planes - planes.mean((2, 3), keepdim=True)) * (taper * taper[:, None]))
    amplitudes = torch.fft.fftshift(spectra.abs(), (2, 3)) * (8 / size**2) + 1e-7  # A unit sinusoid gives 1.
    return amplitudes[:, 0], amplitudes[:, 1:].amax(1)


def _interpolate_peak_offsets(amplitudes: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return each peak's (y, x) offset from its bin, shape (N, 2). The formula is exact for a Hann window."""
    offsets = []
    for dim in 0, 1:
        before, center, after = (amplitudes.roll(shift, dim)[rows, columns] for shift in (1, 0, -1))
        offsets.append(2 * (after - before) / (before + 2 * center + after))
    return torch.stack(offsets, 1)


def _fit_sinusoids(weighted_signal: Tensor, weights: Tensor, frequencies: list[tuple[float, float]]) -> Tensor:
    """Demodulate at each frequency by a local weighted mean, and return the sum of the remodulated sinusoids.

    A matrix product reduces each block of pixels to one complex coefficient.
    """
    height, width = weights.shape[2:]
    padding = (0, -width % _BLOCK_SIZE, 0, -height % _BLOCK_SIZE)
    signal_blocks, weight_blocks = (
        F.pixel_unshuffle(F.pad(plane, padding), _BLOCK_SIZE)[0] for plane in (weighted_signal, weights)
    )
    frequency_y, frequency_x = torch.tensor(frequencies, device=weights.device).T[..., None, None]

    def compute_phases(row_count: int, column_count: int, step: int) -> Tensor:
        y, x = (step * torch.arange(count, device=weights.device) for count in (row_count, column_count))
        return 2 * pi * (frequency_y * y[:, None] % 1 + frequency_x * x % 1)

    def rotate(coefficients: Tensor, phases: Tensor) -> Tensor:
        real, imaginary = coefficients.chunk(2)
        return torch.cat(
            [real * phases.cos() - imaginary * phases.sin(), real * phases.sin() + imaginary * phases.cos()]
        )

    pixel_phases = compute_phases(_BLOCK_SIZE, _BLOCK_SIZE, 1).flatten(1)
    block_phases = compute_phases(weight_blocks.shape[1], weight_blocks.shape[2], _BLOCK_SIZE)
    carriers = torch.cat([pixel_phases.cos(), pixel_phases.sin()])
    coefficients = rotate(torch.tensordot(carriers, signal_blocks, 1), block_phases)
    sums = apply_lowpass(torch.cat([coefficients, weight_blocks.sum(0, True)])[None], _ENVELOPE_SIZE / _BLOCK_SIZE)[0]
    blocks = torch.tensordot(carriers.T, rotate(2 * sums[:-1] / sums[-1], -block_phases), 1)
    return F.pixel_shuffle(blocks[None], _BLOCK_SIZE)[..., :height, :width]
