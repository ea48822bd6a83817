"""The geometry and illumination of a frame, at its interpolation nodes.

Points are complex numbers x + iy, so that a product rotates and scales them.
"""

import math
from random import Random
from typing import NamedTuple

import numpy as np
import torch

from ...optics.geometry import CameraView, project_to_screen
from ...optics.panels import CELL_SIZE
from ..coordinates import AnimationTime
from .fields import ComplexArray, FloatArray, InterpolationNodes
from .presets import MoireParams

_FINITE_DIFFERENCE_STEP = 1e-4  # In half-diagonals.
_RIPPLE_COUNT = 4


class Scene(NamedTuple):
    """Smooth maps, each of shape (channels, NODE_COUNT, NODE_COUNT)."""

    phase_offset: FloatArray
    """2 channels: the screen's horizontal and vertical offset from resonance with the sensor, in cycles."""

    position: FloatArray
    """2 channels: the screen's column and row, in panel cells."""

    log_sharpness: FloatArray
    """1 channel: the logarithm of the contrast that remains after defocus."""

    log_shading: FloatArray
    """3 channels: the logarithm of each primary's gain, in linear light."""


def compute_scene(params: MoireParams, nodes: InterpolationNodes, seed: int, time: AnimationTime) -> Scene:
    """Compute the scene of one frame.

    Args:
        params: The frame's parameters.
        nodes: The points at which to evaluate it.
        seed: Determines the mirroring, the irregular distortion, the shading and the camera's path.
        time: The position on that path.

    Returns:
        The scene at `nodes`.
    """
    rng = Random(f"scene {seed}")
    center_drift, phase_drift, scale_drift = _sample_camera_drift(rng, time)
    center = complex(*params.resonance_center) + 0.03 * center_drift
    frame_points = nodes.x + 1j * nodes.y
    rotated = frame_points * np.exp(1j * math.radians(params.angle))
    sign_x, sign_y = np.copysign(1, rng.random() - 0.5), np.copysign(1, rng.random() - 0.5)
    points = sign_x * rotated.real + sign_y * 1j * rotated.imag
    ripples = [
        (_sample_direction(rng) * rng.uniform(2, 4), _sample_direction(rng), rng.uniform(0, math.tau))
        for _ in range(_RIPPLE_COUNT)
    ]

    def project_with_ripples(points: ComplexArray) -> ComplexArray:
        displacement = sum(
            direction * np.sin((points * wave_vector).real + phase) / abs(wave_vector) ** 2
            for wave_vector, direction, phase in ripples
        )
        return _project_points(params, points) + 0.03 * params.waviness * displacement

    # Subtract the projection's local scale and rotation, so that screen and sensor are at resonance at `center`.
    step = _FINITE_DIFFERENCE_STEP
    at_center, right, below = project_with_ripples(center + np.array([0, step, 1j * step]))
    similarity = ((right - at_center) - 1j * (below - at_center)) / (2 * step)
    linear_term = (complex(*params.detune) - similarity) * (points - center)
    phase_offset = params.cycles * (project_with_ripples(points) - at_center + linear_term)
    phase_offset += complex(rng.random(), rng.random()) + phase_drift + scale_drift * (points - center)
    grid_rotation = np.exp(1j * rng.uniform(-0.02, 0.02))
    position = params.grid_frequency / CELL_SIZE * _project_points(params, frame_points) * grid_rotation
    position += phase_drift / CELL_SIZE
    return Scene(
        phase_offset=np.stack([phase_offset.real, phase_offset.imag]),
        position=np.stack([position.real, position.imag]),
        log_sharpness=-params.defocus * np.abs(points - center)[None] ** 2,
        log_shading=_compute_log_shading(params, frame_points, rng, time),
    )


def _project_points(params: MoireParams, points: ComplexArray) -> ComplexArray:
    """Apply the perspective and the radial distortion."""
    direction = math.radians(params.tilt_direction)
    tilt_x, tilt_y = params.tilt * math.cos(direction), params.tilt * math.sin(direction)
    view = CameraView(
        *torch.tensor([0, tilt_x, tilt_y, params.distortion, -params.distortion / 5], dtype=torch.float64)
    )
    u, v = project_to_screen(view, *torch.from_numpy(np.stack([points.real, points.imag])))
    return u.numpy() + 1j * v.numpy()


def _compute_log_shading(params: MoireParams, points: ComplexArray, rng: Random, time: AnimationTime) -> FloatArray:
    """Combine vignetting, the panel's off-axis dimming and hue shift, white balance and flicker."""
    squared_radius = np.abs(points - 0.35 * rng.random() * _sample_direction(rng)) ** 2
    falloff = rng.uniform(0.35, 0.6) + np.array([0.06, 0, rng.uniform(-0.12, 0.06)])
    temperature, tint = rng.uniform(-0.07, 0.03), rng.uniform(-0.03, 0.03)
    log_gains = np.array([temperature, tint, -temperature])[:, None, None] - falloff[:, None, None] * squared_radius
    flicker = np.sin(rng.uniform(4.5, 6.5) * points.imag + rng.uniform(0, math.tau) + time.compute_rotation(1)) - 0.5
    return params.camera_strength * (log_gains + params.flicker * flicker)


def _sample_camera_drift(rng: Random, time: AnimationTime) -> list[complex]:
    """Evaluate three smooth random paths that start at 0 and have a magnitude of about 1."""
    paths = [
        [(_sample_direction(rng), rng.uniform(0.3, 1.1), rng.uniform(0, math.tau)) for _ in range(3)] for _ in range(3)
    ]
    return [
        sum(0.6 * direction * time.compute_oscillation(frequency, phase) for direction, frequency, phase in path)
        for path in paths
    ]


def _sample_direction(rng: Random) -> complex:
    return 1j ** rng.uniform(0, 4)
