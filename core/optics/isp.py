"""The effects of a phone's image signal processor (ISP) and rolling shutter on a screen's pixel grid."""

from math import pi

import torch
from torch import Tensor

from ..image_ops.filters import apply_box_blur, apply_box_blur_1d, compute_rms

_EPSILON = 1e-6


def apply_directional_smoothing(
    wave: Tensor, length: int, hardness: Tensor | float, row_bias: Tensor | float, sharpening: Tensor | float
) -> Tensor:
    """Smooth each pixel along the sensor axis with the stronger line response, which breaks a grid into dashes.

    Args:
        wave: A zero-mean signal, shape (B, 1, H, W).
        length: The length of the smoothing kernel, in pixels.
        hardness: The slope of the sigmoid that selects the axis.
        row_bias: An offset that favors horizontal smoothing.
        sharpening: The amount of unsharp masking that follows, in [0, 1].

    Returns:
        A signal with unit RMS, shape (B, 1, H, W).
    """
    horizontal, vertical = apply_box_blur_1d(wave, length, 3), apply_box_blur_1d(wave, length, 2)
    response_x, response_y = horizontal.abs(), vertical.abs()
    difference = apply_box_blur(response_x - response_y, 3)
    logits = difference / (compute_rms(response_x.add_(response_y)) + _EPSILON) + row_bias
    dashes = vertical.lerp_(horizontal, logits.mul_(hardness).sigmoid_())
    dashes = dashes - apply_box_blur(dashes, 5) * sharpening
    return dashes.div_(compute_rms(dashes) + _EPSILON)


def apply_soft_clipping(wave: Tensor, gain: Tensor | float, bias: Tensor) -> Tensor:
    """Saturate a wave asymmetrically, as sharpening and tone curves do. This demodulates its beats into bands.

    Args:
        wave: A zero-mean signal of any shape.
        gain: The factor applied before the tanh.
        bias: The offset applied before the tanh, which sets the asymmetry.

    Returns:
        A signal in (-2, 2) that is 0 where `wave` is 0.
    """
    return torch.tanh(wave * gain + bias) - bias.tanh()


def compute_pwm_waveform(phase: Tensor, duty: Tensor | float, hardness: Tensor | float) -> Tensor:
    """Compute the brightness of a pulse-width-modulated screen, as a rolling shutter samples it.

    Args:
        phase: Each row's readout time, in PWM periods.
        duty: An offset in [-1, 1]. At 0, the duty cycle is 50%.
        hardness: The steepness of the pulse edges.

    Returns:
        Values in [-1, 1], in the broadcast shape.
    """
    return torch.tanh(((2 * pi * phase).cos() + duty) * hardness)
