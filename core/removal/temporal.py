"""Causal, motion-compensated smoothing of what a remover leaves differently in each frame."""

import torch
from torch import Tensor

from ..image_ops.filters import apply_lowpass
from .motion import warp_frame

_AVERAGED_FRAME_COUNT = 4
# A larger difference between aligned frames is treated as a change of content.
_DIFFERENCE_SIGMA = 0.03
_EXPOSURE_FIT_ITERATIONS = 3
_EXPOSURE_SAMPLE_STEP = 6


class TemporalSmoother:
    """Blends each downscaled frame with a running average, where the two agree."""

    def __init__(self) -> None:
        self._history: Tensor | None = None
        self._frame_count = 0

    def compute_residual(self, frame: Tensor, affine: Tensor | None) -> Tensor | None:
        """Update the average with the next frame.

        Args:
            frame: In [0, 1], shape (1, C, H, W), on the CPU.
            affine: The motion from the previous frame, from `estimate_affine_motion`. None starts a new shot.

        Returns:
            The smoothed frame minus `frame`, or None for a shot's first frame.
        """
        if self._history is None or affine is None:
            self._history = frame
            self._frame_count = 1
            return None
        self._frame_count += 1
        history, is_visible = warp_frame(self._history, affine, "bicubic")
        difference = (_match_exposure(history, frame) - frame).mul_(is_visible)
        squared_error = difference.square().mean(1, keepdim=True)
        squared_error = torch.maximum(squared_error / 2, apply_lowpass(squared_error, 3))
        blend_weight = (squared_error / _DIFFERENCE_SIGMA**2).clamp_(max=30).neg_().exp_()  # Clamped against denormals.
        residual = difference.mul_(blend_weight).mul_(1 - 1 / min(self._frame_count, _AVERAGED_FRAME_COUNT))
        self._history = frame + residual
        return residual


def _match_exposure(source: Tensor, target: Tensor) -> Tensor:
    """Map `source` to `target` by a robustly fitted gain and offset per channel, so that fades are not delayed."""
    x, y = (image[..., ::_EXPOSURE_SAMPLE_STEP, ::_EXPOSURE_SAMPLE_STEP].flatten(2) for image in (source, target))
    gain, offset = torch.ones_like(x[..., :1]), torch.zeros_like(x[..., :1])
    for _ in range(_EXPOSURE_FIT_ITERATIONS):
        squared_error = (y - x * gain - offset).square()
        weight = 1 / (1 + squared_error / (squared_error.median(2, keepdim=True).values * 9 + 1e-6)) ** 2
        weight = weight / weight.sum(2, keepdim=True)
        x_mean, y_mean = ((values * weight).sum(2, keepdim=True) for values in (x, y))
        variance, covariance = (
            ((x - x_mean) * centered * weight).sum(2, keepdim=True) for centered in (x - x_mean, y - y_mean)
        )
        gain = (covariance + 1e-4) / (variance + 1e-4)
        offset = y_mean - gain * x_mean
    return source * gain[..., None] + offset[..., None]
