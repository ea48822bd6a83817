"""Subpixel layouts as Fourier series. Blur is then a factor on each harmonic, so no supersampling is needed."""

from math import pi

import torch
from torch import Tensor

CELL_SIZE = 2
"""The period of every layout on both axes, in pixels. Frequencies are multiples of 1 / CELL_SIZE."""

_CELL_PIXELS = [(x, y) for y in range(CELL_SIZE) for x in range(CELL_SIZE)]
_STRIPE_WIDTH = 0.27  # In screen pixels.
_SENSOR_APERTURE = 0.9  # The light-sensitive width of a sensor pixel, as a fraction of its pitch.

type _Layout = list[list[tuple[float, ...]]]


def _create_stripe_layout(column_order: tuple[int, int, int], height: float, stagger: float = 0) -> _Layout:
    """Create a layout with one column per primary. `stagger` shifts odd pixels down, in pixels."""
    return [
        [(x + (column - 1) / 3, y + stagger * x, _STRIPE_WIDTH, height) for x, y in _CELL_PIXELS]
        for column in column_order
    ]


# For red, green and blue: the emitters of one cell as (x, y, width, height), in pixels.
PANEL_LAYOUTS: dict[str, _Layout] = {
    "lcd-rgb": _create_stripe_layout((0, 1, 2), 0.78),
    "lcd-bgr": _create_stripe_layout((2, 1, 0), 0.78),
    # Diamond PenTile: green in every pixel, red and blue on a checkerboard between them.
    "oled": [
        [(0.5, 0.5, 0.42, 0.42), (1.5, 1.5, 0.42, 0.42)],
        [(x, y, 0.32, 0.32) for x, y in _CELL_PIXELS],
        [(1.5, 0.5, 0.54, 0.54), (0.5, 1.5, 0.54, 0.54)],
    ],
    # A slot mask: alternate triads are offset by half a slot.
    "crt": _create_stripe_layout((0, 1, 2), 0.62, stagger=0.5),
    "led-wall": [[(x, y + (channel - 1) * 0.14, 0.3, 0.2) for x, y in _CELL_PIXELS] for channel in range(3)],
}


def get_emitter_layout(panel: str) -> Tensor:
    """Get the emitters of one cell of a panel.

    Args:
        panel: A key of `PANEL_LAYOUTS`.

    Returns:
        Four emitters per primary as (x, y, width, height) in pixels, shape (3, 4, 4).
    """
    return torch.tensor([emitters * (CELL_SIZE**2 // len(emitters)) for emitters in PANEL_LAYOUTS[panel]])


def compute_harmonics(layout: Tensor, frequency_x: Tensor, frequency_y: Tensor) -> Tensor:
    """Compute the Fourier coefficients of an emitter layout.

    A primary's intensity at (u, v) is the sum of coefficient · exp 2πi(frequency_x·u + frequency_y·v) over all
    frequencies, including negative ones. Its mean, the coefficient at (0, 0), is 1.

    Args:
        layout: Emitters, shape (..., 3, 4, 4).
        frequency_x: Horizontal frequencies in cycles per screen pixel, shape (N,).
        frequency_y: Vertical frequencies, shape (N,).

    Returns:
        Complex coefficients, shape (..., 3, N).
    """
    x, y, width, height = layout[..., None].unbind(-2)
    amplitude = torch.sinc(frequency_x * width) * torch.sinc(frequency_y * height)
    phase = -2 * pi * (frequency_x * x + frequency_y * y)
    return torch.complex((amplitude * phase.cos()).mean(-2), (amplitude * phase.sin()).mean(-2))


def compute_mtf(frequency_x: Tensor, frequency_y: Tensor, blur: Tensor | float) -> Tensor:
    """Compute the modulation transfer function of a Gaussian lens blur and the sensor's pixel aperture.

    Args:
        frequency_x: Horizontal frequencies, in cycles per sensor pixel.
        frequency_y: Vertical frequencies, broadcastable with `frequency_x`.
        blur: The lens's σ, in sensor pixels.

    Returns:
        Gains in [-1, 1], in the broadcast shape.
    """
    lens_mtf = torch.exp(-2 * (pi * blur) ** 2 * (frequency_x**2 + frequency_y**2))
    return lens_mtf * torch.sinc(frequency_x * _SENSOR_APERTURE) * torch.sinc(frequency_y * _SENSOR_APERTURE)
