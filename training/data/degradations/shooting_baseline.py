"""The Shooting baseline (Niu, Guo and Wang, 2021) as UniDemoiré runs it: a supersampled screen and camera.

It does not compensate for the two thirds of the light that its subpixel stripes remove, so its images are very dark.
"""

import math
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

_CROP_FRACTION = 0.7


def simulate_shooting_pair(images: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Simulate photos of a screen by the Shooting method.

    Args:
        images: Clean images in [0, 1], shape (B, 3, H, W).
        seed: The random seed.

    Returns:
        Degraded images and the equally warped targets in [0, 1], each of shape (B, 3, H, W).
    """
    rng = Random(seed)
    zoom = rng.randint(1, 4)
    # Process one image at a time, because the screen has up to 144 times its pixel count.
    degraded, targets = zip(*(_simulate_single_pair(image[None], zoom, rng) for image in images), strict=True)
    return _crop_center(torch.cat(degraded)), _crop_center(torch.cat(targets))


def _simulate_single_pair(image: Tensor, zoom: int, rng: Random) -> tuple[Tensor, Tensor]:
    enlarged = F.interpolate(image, scale_factor=zoom, mode="bilinear")
    screen = F.interpolate(enlarged, scale_factor=3)
    for column in range(3):
        screen[:, :column, :, column::3] = screen[:, column + 1 :, :, column::3] = 0
    angles = [math.radians(rng.randint(-20, 19)) for _ in range(3)]
    degraded = _simulate_bilinear_sensor(_warp_perspective(screen, *angles)).add_(20 / 255).clamp_(0, 1)
    return F.interpolate(degraded, image.shape[2:], mode="bilinear"), _warp_perspective(image, *angles)


def _create_rotation_matrix(axis: int, angle: float) -> Tensor:
    cos, sin = math.cos(angle), math.sin(angle)
    return torch.tensor([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]).roll((axis, axis), (0, 1))


def _warp_perspective(image: Tensor, theta: float, phi: float, gamma: float) -> Tensor:
    """Rotate the image plane about its center, and project it from a distance of one focal length."""
    height, width = image.shape[2:]
    focal_length = math.hypot(width, height) / (2 * math.sin(gamma) if gamma else 1)
    projection = _create_rotation_matrix(0, theta) @ _create_rotation_matrix(1, phi) @ _create_rotation_matrix(2, gamma)
    projection[2] /= focal_length
    projection[:, 2] = torch.tensor([0, 0, 1])
    half_size = torch.tensor([width / 2, height / 2, 1])
    inverse = (projection.inverse() * half_size / half_size[:, None]).tolist()
    x, y = (torch.linspace(1 / length - 1, 1 - 1 / length, length, device=image.device) for length in (width, height))
    u, v, depth = (factor_x * x + (factor_y * y + offset)[:, None] for factor_x, factor_y, offset in inverse)
    return F.grid_sample(image, torch.stack([u.div_(depth), v.div_(depth)], -1)[None], align_corners=False)


def _simulate_bilinear_sensor(image: Tensor) -> Tensor:
    """Sample an RGGB mosaic, add noise, and demosaic bilinearly."""
    sites = torch.zeros_like(image)
    for channel, row, column in (0, 0, 0), (1, 0, 1), (1, 1, 0), (2, 1, 1):
        sampled = image[:, channel, row::2, column::2]
        sites[:, channel, row::2, column::2] = sampled.add(torch.randn_like(sampled), alpha=1 / 256)
    padded = F.pad(sites, (1, 1, 1, 1), mode="reflect")
    rows = (padded[..., :-2] + padded[..., 2:]).mul_(0.5).add_(padded[..., 1:-1])
    result = (rows[:, :, :-2] + rows[:, :, 2:]).mul_(0.5).add_(rows[:, :, 1:-1])
    green = padded[:, 1]
    result[:, 1] = (
        sites[:, 1] + (green[:, :-2, 1:-1] + green[:, 2:, 1:-1] + green[:, 1:-1, :-2] + green[:, 1:-1, 2:]) / 4
    )
    return result


def _crop_center(images: Tensor) -> Tensor:
    height, width = images.shape[2:]
    top, left = (round(length * (1 - _CROP_FRACTION) / 2) for length in (height, width))
    return F.interpolate(images[..., top : height - top, left : width - left], (height, width), mode="bilinear")
