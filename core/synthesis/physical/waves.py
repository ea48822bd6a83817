"""The harmonics of a screen that are visible in a photo of it, and their colors.

A Bayer sensor samples each color at every second pixel, which shifts the scene's spectrum by multiples of half a
cycle per pixel. A harmonic near such a carrier aliases to a frequency near zero, and appears as wide bands. Their phase
is the harmonic's order times `Scene.phase_offset`.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from ...image_ops.color import LUMA_WEIGHTS
from ...optics.panels import CELL_SIZE, compute_harmonics, compute_mtf, get_emitter_layout
from .fields import ComplexArray, FloatArray
from .presets import MoireParams

_BAND_WAVE_COUNT = 10
_GRID_WAVE_COUNT = 8
_GRID_SATURATION = 0.6  # Cameras attenuate high-frequency chroma more than luma.
_MIN_RELATIVE_AMPLITUDE = 1e-3
# One half-plane of orders (x, y). The other holds the complex conjugates.
_ORDERS = np.array([(x, y) for x in range(5) for y in range(-4, 5) if (x, y) > (0, 0)])
# The response of each sensor channel (rows) to each of the screen's primaries (columns).
_CROSSTALK_MATRIX = np.array([[0.82, 0.14, 0.04], [0.10, 0.78, 0.12], [0.03, 0.17, 0.80]])
_COLOR_CORRECTION_MATRIX = np.linalg.inv(_CROSSTALK_MATRIX)


class Waves(NamedTuple):
    """A sum of N plane waves."""

    orders: FloatArray
    """Horizontal and vertical cycles per cycle of phase offset, or per panel cell; shape (N, 2)."""

    amplitudes: ComplexArray
    """The complex amplitude of luma, then of R, G and B minus luma; shape (N, 4)."""


def compute_band_waves(params: MoireParams) -> Waves:
    """Return the strongest beats between screen and sensor for `params`, as fractions of linear light."""
    sensor_spectrum = _compute_panel_spectrum(params.screen, params.pitch / 2) @ _CROSSTALK_MATRIX.T
    # Red is at the mosaic's origin, blue is diagonal to it, and green is at the other two sites.
    sign_x, sign_y = (-1.0) ** _ORDERS.T
    amplitudes = sensor_spectrum * np.stack([np.ones_like(sign_x), (sign_x + sign_y) / 2, sign_x * sign_y], axis=1)
    # Edge-directed demosaicing interpolates red and blue relative to the green of the same stripe. Where it
    # misestimates the direction, the stripes leak into luma.
    stripes = np.where((sign_x != sign_y)[:, None], sensor_spectrum[:, 1:2], 0)
    amplitudes = amplitudes - params.edge_adaptivity * stripes * np.array([1, 0, -1])
    amplitudes = amplitudes @ _COLOR_CORRECTION_MATRIX.T + params.luma_leakage * stripes
    amplitudes = amplitudes * _compute_order_gains(params.blur, 1 / 2)
    # Demosaicing and sharpening are nonlinear, which amplifies weak beats relative to strong ones.
    amplitudes /= (np.linalg.norm(amplitudes, axis=1, keepdims=True) + 1e-5) ** params.harmonic_equalization
    return _select_strongest_waves(amplitudes, _BAND_WAVE_COUNT, params.contrast, params.saturation)


def compute_grid_waves(params: MoireParams) -> Waves:
    """Return the strongest harmonics of the pixel grid for `params`, as fractions of the encoded value."""
    spectrum = _compute_panel_spectrum(params.screen, 1 / CELL_SIZE)
    amplitudes = spectrum * _compute_order_gains(params.blur, 1 / (4 * CELL_SIZE))
    saturation = params.saturation * _GRID_SATURATION
    return _select_strongest_waves(amplitudes, _GRID_WAVE_COUNT, params.grid_contrast, saturation)


@cache
def _compute_panel_spectrum(panel: str, base_frequency: float) -> ComplexArray:
    """Return the RGB harmonics at each order times `base_frequency` cycles per screen pixel, shape (N, 3)."""
    frequencies = torch.from_numpy(_ORDERS.T * base_frequency)
    return compute_harmonics(get_emitter_layout(panel).double(), *frequencies).T.numpy()


def _compute_order_gains(blur: float, base_frequency: float) -> FloatArray:
    """Return the MTF at each order times `base_frequency` cycles per sensor pixel, shape (N, 1)."""
    frequency_x, frequency_y = torch.from_numpy(_ORDERS.T * base_frequency)
    return compute_mtf(frequency_x, frequency_y, blur).numpy()[:, None]


def _select_strongest_waves(amplitudes: ComplexArray, count: int, contrast: float, saturation: float) -> Waves:
    """Keep the `count` strongest waves, normalize their RMS to `contrast`, and scale their chroma by `saturation`."""
    norms = np.linalg.norm(amplitudes, axis=1)
    ranking = np.argsort(-norms)
    # Soft thresholding at the strongest omitted wave keeps the result continuous when a parameter changes the ranking.
    threshold = max(norms[ranking[count]], _MIN_RELATIVE_AMPLITUDE * norms.max())
    selected = ranking[:count]
    selected = selected[norms[selected] > threshold]
    amplitudes = amplitudes[selected] * np.sqrt(1 - (threshold / norms[selected, None]) ** 2)
    amplitudes *= contrast * np.sqrt(6) / np.linalg.norm(amplitudes)
    luma = amplitudes @ np.array(LUMA_WEIGHTS)[:, None]
    return Waves(_ORDERS[selected].astype(float), np.hstack([luma, saturation * (amplitudes - luma)]))
