"""The multiplicative terms of a photo of a screen: moiré bands, the pixel grid and shading.

Each is evaluated analytically from its phase, not sampled on a mosaic, so it is independent of the resolution.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...image_ops.tiles import Box
from ..coordinates import AnimationTime, FrameWindow
from .fields import ComplexArray, InterpolationNodes, SmoothFields, copy_to_device
from .presets import MoireParams
from .scene import compute_scene
from .waves import compute_band_waves, compute_grid_waves

_GAMMA = 2.2
_STOPBAND_RATIO = 5  # Bands vanish at this multiple of `MoireParams.cutoff_frequency`.
_MAX_CELL_SIZE = 32  # In pixels.
_MIN_CONTRAST = 0.05  # Bounds the gain that normalizes the bands.
_MIN_LINEAR_GAIN = 0.02


class Modulation:
    """The modulation of one frame.

    Args:
        params: The frame's parameters.
        seed: The frame's seed.
        time: The frame's time.
        window: The position of the rendered image in the frame.
        device: The compute device.
    """

    def __init__(
        self, params: MoireParams, seed: int, time: AnimationTime, window: FrameWindow, device: torch.device
    ) -> None:
        nodes = InterpolationNodes(window)
        scene = compute_scene(params, nodes, seed, time)
        bands, grid = compute_band_waves(params), compute_grid_waves(params)
        self._window = window
        # Waves are attenuated to zero at `max_frequency`, as by the antialiasing filter of a downscaled photo.
        nyquist = window.half_diagonal / 2
        max_frequency = min(_STOPBAND_RATIO * params.cutoff_frequency, nyquist)
        self._cell_size = min(int(nyquist / max_frequency), _MAX_CELL_SIZE)  # Bands are evaluated once per cell.
        self._lowpass_coefficient = (max_frequency / params.cutoff_frequency) ** 2
        self._grid_coupling = -0.6 / max(params.contrast, _MIN_CONTRAST)

        cycles = np.tensordot(bands.orders, scene.phase_offset, 1)
        squared_frequency = nodes.compute_squared_gradient(cycles) / max_frequency**2
        # Leave headroom for the grid's peaks. Clipping them would make a large image darker than its preview.
        log_shading = scene.log_shading / _GAMMA - math.log(math.hypot(1, 3 * params.grid_contrast))
        fields = [math.tau * cycles, squared_frequency, scene.log_sharpness, log_shading]
        self._band_fields = SmoothFields(np.concatenate(fields), window, device)
        self._band_weights = _convert_to_real_weights(bands.amplitudes, device)

        cycles = np.tensordot(grid.orders, scene.position, 1)
        gains = 1 - (nodes.compute_squared_gradient(cycles).max(axis=(1, 2)) / nyquist**2) ** 2
        amplitudes = (grid.amplitudes[:, :1] + grid.amplitudes[:, 1:]) * gains[:, None]
        is_visible = (gains > 0) & (params.grid_contrast > 0)
        self._grid_phases = SmoothFields(math.tau * cycles[is_visible], window, device) if is_visible.any() else None
        self._grid_weights = _convert_to_real_weights(amplitudes[is_visible], device)

    # Half precision, from a caller's autocast, is too coarse for the phases.
    @torch.autocast("cpu", enabled=False)
    @torch.autocast("cuda", enabled=False)
    def evaluate_region(self, box: Box) -> tuple[Tensor, Tensor]:
        """Evaluate the modulation in a region.

        Args:
            box: The region, in pixels relative to the window.

        Returns:
            The bands (around 0) and the gain of the grid and the shading (around 1). Both are relative to the
            gamma-encoded value, with shape (1, 3, H, W).
        """
        rows = range(self._window.top + box.top, self._window.top + box.bottom)
        columns = range(self._window.left + box.left, self._window.left + box.right)
        bands, gain, grid_contrast = self._interpolate_maps(rows, columns).split([3, 3, 1])
        if self._grid_phases:
            waves = _compute_sinusoids(self._grid_phases.evaluate_cells(rows, columns))
            gain = torch.addcmul(gain, gain, _sum_waves(self._grid_weights, waves).mul_(grid_contrast))
        return bands[None], gain[None]

    def _interpolate_maps(self, rows: range, columns: range) -> Tensor:
        """Evaluate `_compute_maps` per cell, and upsample it to the pixels in `rows` and `columns`."""
        cell_size = self._cell_size
        if cell_size == 1:
            return self._compute_maps(rows, columns)
        # Cells are aligned to the frame's origin, so that tiles and windows agree.
        cells = [range(span[0] // cell_size - 1, span[-1] // cell_size + 2) for span in (rows, columns)]
        maps = F.interpolate(self._compute_maps(*cells)[None], scale_factor=cell_size, mode="bilinear")[0]
        top, left = cell_size + rows[0] % cell_size, cell_size + columns[0] % cell_size
        return maps.narrow(1, top, len(rows)).narrow(2, left, len(columns))

    def _compute_maps(self, rows: range, columns: range) -> Tensor:
        """Return the RGB bands, the RGB shading and the grid's contrast per cell, shape (7, H, W)."""
        fields = self._band_fields.evaluate_cells(rows, columns, self._cell_size)
        wave_count = self._band_weights.shape[1] // 2
        phases, squared_frequency, sharpness, shading = fields.split([wave_count, wave_count, 1, 3])
        # The camera's low-pass filter applies once to luma and twice to chroma.
        gains = squared_frequency.clamp_(0, 1).mul(self._lowpass_coefficient).add_(1).rsqrt_()
        waves = _compute_sinusoids(phases).mul_(torch.addcmul(gains, gains, squared_frequency.square_(), value=-1))
        luma = _sum_waves(self._band_weights[:1], waves)
        bands = _sum_waves(self._band_weights[1:], waves.mul_(gains)).add_(luma).mul_(sharpness.exp_())
        # The grid is strongest where the sensor's green sites fall between the screen's pixels.
        grid_contrast = bands[1:2].mul(self._grid_coupling).tanh_().add_(1).mul_(sharpness)
        # A gain g in linear light is a gain g^(1/gamma) on the encoded value.
        encoded_bands = bands.add_(1).clamp_(min=_MIN_LINEAR_GAIN).pow_(1 / _GAMMA).sub_(1)
        return torch.cat([encoded_bands, shading.exp_(), grid_contrast])


def _convert_to_real_weights(amplitudes: ComplexArray, device: torch.device) -> Tensor:
    """Convert complex amplitudes, shape (N, C), to the weights of N cosines and N sines, shape (C, 2N)."""
    return copy_to_device(np.concatenate([amplitudes.real, -amplitudes.imag]).T, device)


def _compute_sinusoids(phases: Tensor) -> Tensor:
    """Stack the cosines and sines of `phases` along a new first dimension."""
    waves = phases.new_empty(2, *phases.shape)
    torch.cos(phases, out=waves[0])
    torch.sin(phases, out=waves[1])
    return waves


def _sum_waves(weights: Tensor, waves: Tensor) -> Tensor:
    """Contract `weights`, shape (C, 2N), with `waves`, shape (2, N, H, W), to shape (C, H, W)."""
    return (weights @ waves.view(weights.shape[1], -1)).view(-1, *waves.shape[2:])
