"""Synthetic clips with known flicker, and the measure of how much of it remains."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

_BLOCK_SIZE = 8

type GainFunction = Callable[[Tensor, Tensor], Tensor]
"""Maps frame indices, shape (N, 1, 1, 1), and row coordinates in [0, 1], shape (H, 1), to gains."""


def _create_wave(time: Tensor, y: Tensor, period_frames: float, band_count: float) -> Tensor:
    return torch.sin(math.tau * (time / period_frames + band_count * y) + 1)


FLICKER_TYPES: dict[str, GainFunction] = {
    "Whole frame, period 3 frames": lambda time, y: 1 + 0.12 * _create_wave(time, y, 3, 0),
    "Whole frame, period 6 frames": lambda time, y: 1 + 0.12 * _create_wave(time, y, 6, 0),
    "Fast, hard-edged bands": lambda time, y: 1 + 0.2 * (3 * _create_wave(time, y, 3.7, 2.4)).tanh(),
    "Thin bands": lambda time, y: 1 + 0.15 * _create_wave(time, y, 5.3, 11),
    "Slow bands, period 20 frames": lambda time, y: 1 + 0.12 * _create_wave(time, y, 20, 2.6),
}


def load_sample(name: str) -> Tensor:
    """Return one of the example workflows' images in [0, 1], shape (1, 3, H, W)."""
    image = Image.open(Path(__file__).parents[1] / f"example_workflows/samples/moirekit-{name}.jpg").convert("RGB")
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 255


def render_clip(background: Tensor, figure: Tensor, size: tuple[int, int], frame_count: int, motion: str) -> Tensor:
    """Film a still background with two walking figures in front of it.

    Args:
        background: The scene in [0, 1], shape (1, 3, H, W).
        figure: The texture of the figures, shape (1, 3, H, W).
        size: The frames' height and width.
        frame_count: The number of frames.
        motion: "tripod", "handheld" (shake, roll and zoom) or "pan" (a diagonal pan with the same shake).

    Returns:
        Frames in [0.05, 0.8] with sensor noise, shape (frame_count, 3, height, width).
    """
    time = torch.arange(frame_count, dtype=torch.float32)
    shake = 0 if motion == "tripod" else 1
    drift = (time - frame_count / 2) * (0.012 if motion == "pan" else 0)
    angle, zoom = shake * 0.015 * (time / 4).sin(), 0.6 + shake * 0.01 * (time / 7).sin()
    shift_x = drift + shake * (0.02 * (time / 3).sin() + 0.004 * (time * 1.7).sin())
    shift_y = drift / 3 + shake * (0.02 * (time / 5).cos() + 0.004 * (time * 2.1).sin())
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    affines = torch.stack([cos, -sin, shift_x, sin, cos, shift_y], 1).view(-1, 2, 3)
    grid = F.affine_grid(affines, [frame_count, 3, *size], align_corners=False)

    def sample_texture(texture: Tensor, coordinates: Tensor) -> Tensor:
        texture = F.interpolate(texture, [round(length / 0.6) for length in size], mode="bilinear", antialias=True)
        return F.grid_sample(texture.expand(frame_count, -1, -1, -1), coordinates, "bilinear", "reflection", False)

    frames = sample_texture(background, grid)
    for start, speed in (-0.4, 0.014), (0.45, -0.009):
        position = torch.stack([start + speed * time, 0.2 + 0.015 * (time / 2 + start).sin()], 1)
        local = grid - position[:, None, None]
        body = (local / torch.tensor([0.11, 0.42])).square().sum(3)
        head = ((local - torch.tensor([0, -0.5])) / torch.tensor([0.055, 0.12])).square().sum(3)
        frames = frames.lerp(sample_texture(figure, local + start), (10 - 10 * body.minimum(head)).clamp(0, 1)[:, None])
    noise = torch.randn(frames.shape, generator=torch.Generator().manual_seed(0))
    return (0.05 + 0.75 * frames + noise / 255).clamp(0.05, 0.8)


def apply_flicker(frames: Tensor, compute_gain: GainFunction) -> Tensor:
    """Return `frames`, shape (N, 3, H, W), multiplied by the gains."""
    time = torch.arange(len(frames), dtype=torch.float32).view(-1, 1, 1, 1)
    return frames * compute_gain(time, torch.linspace(0, 1, frames.shape[2])[:, None])


def measure_remaining_flicker(clean: Tensor, degraded: Tensor, result: Tensor) -> Tensor:
    """Return each result frame's RMS error as a fraction of the degraded clip's, both on means of 8×8 blocks.

    The block means exclude compression noise. The denominator is that of the whole clip, because single frames of
    whole-frame flicker have no error at all.
    """
    before, after = (
        F.avg_pool2d(frames - clean, _BLOCK_SIZE).square().mean((1, 2, 3)) for frames in (degraded, result)
    )
    return (after / before.mean()).sqrt()
