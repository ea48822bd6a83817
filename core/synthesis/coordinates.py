"""Where a rendered image lies in space and time: its window in a larger frame, and its time in an animation."""

import math
from typing import NamedTuple


class FrameWindow(NamedTuple):
    """The position of an image's top left corner in a larger frame, and that frame's size, in pixels."""

    left: int
    top: int
    frame_width: int
    frame_height: int

    @property
    def half_diagonal(self) -> float:
        """Half of the frame's diagonal, in pixels: the physical engine's unit of length."""
        return math.hypot(self.frame_width, self.frame_height) / 2


class AnimationTime(NamedTuple):
    """A `time` in seconds. If `period` is nonzero, every motion derived from it repeats after `period` seconds."""

    time: float = 0
    period: float = 0

    def compute_rotation(self, angular_velocity: float) -> float:
        """Return the angle, in radians, after rotating at approximately `angular_velocity` radians per second."""
        return self._quantize_frequency(angular_velocity) * self.time

    def compute_oscillation(self, angular_frequency: float, phase: float) -> float:
        """Evaluate a sinusoid that is offset to start at 0.

        If a short period raises the frequency, the amplitude is reduced so that the peak velocity is unchanged.

        Args:
            angular_frequency: The requested frequency, in radians per second.
            phase: The initial phase, in radians.

        Returns:
            A displacement in [-2, 2].
        """
        quantized = self._quantize_frequency(angular_frequency)
        return (math.sin(quantized * self.time + phase) - math.sin(phase)) * min(1, angular_frequency / quantized)

    def _quantize_frequency(self, angular_frequency: float) -> float:
        """Round to a positive whole number of cycles per period."""
        if not self.period:
            return angular_frequency
        return max(1, round(angular_frequency * self.period / math.tau)) * math.tau / self.period
