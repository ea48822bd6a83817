"""The simulator of the subject `screen`: photos of screens, aligned with their moiré-free targets."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ....core.image_ops.color import match_color
from .bands import generate_bands, generate_soft_bands
from .camera import apply_camera_postprocessing
from .grids import (
    generate_dash_artifacts,
    generate_grain,
    generate_irregular_grid,
    generate_lattice,
    generate_maze_artifacts,
    generate_stripes,
    generate_subpixel_pattern,
)
from .refresh import generate_refresh_bands, generate_refresh_only_artifact
from .rings import generate_led_rings, generate_rings, generate_rings_with_grid
from .rng import BatchRNG
from .weights import ScreenWeights


class MoireType(NamedTuple):
    """One type of moiré. `ScreenWeights.moire_types` gives its frequency."""

    generate_artifact: Callable[[BatchRNG, Tensor], Tensor]
    """Maps clean images to degraded minus clean."""
    zoom_range: tuple[float, float]
    """The content's zoom. Screen pixels that are larger than the camera's make the content soft."""


MOIRE_TYPES = {
    "bands": MoireType(generate_bands, (0.4, 4)),
    "soft bands": MoireType(generate_soft_bands, (0.5, 4)),
    "ragged grid": MoireType(generate_irregular_grid, (0.9, 5.5)),
    "maze": MoireType(generate_maze_artifacts, (1.1, 5.5)),
    "dashes": MoireType(generate_dash_artifacts, (0.6, 5.5)),
    "lattice": MoireType(generate_lattice, (1.1, 6)),
    "close-up": MoireType(generate_subpixel_pattern, (1.5, 6)),
    "stripes": MoireType(generate_stripes, (2, 6)),
    "refresh": MoireType(generate_refresh_only_artifact, (0.7, 4)),
    "grain": MoireType(generate_grain, (1.3, 6)),
    "rings": MoireType(generate_rings_with_grid, (0.4, 3)),
    "LED rings": MoireType(generate_led_rings, (0.5, 3)),
}
DEFAULT_WEIGHTS = ScreenWeights()


def sample_moire_type(rng: BatchRNG, weights: ScreenWeights = DEFAULT_WEIGHTS) -> MoireType:
    """Sample one of `MOIRE_TYPES` for the whole batch, by `weights.moire_types`."""
    return rng.shared.choices(list(MOIRE_TYPES.values()), [weights.moire_types[name] for name in MOIRE_TYPES])[0]


def generate_moire_artifact(
    rng: BatchRNG, images: Tensor, moire_type: MoireType, weights: ScreenWeights = DEFAULT_WEIGHTS
) -> Tensor:
    """Generate a screen's artifact, before the camera's noise and compression.

    Args:
        rng: The source of random values.
        images: Clean images in [0, 1], shape (B, 3, H, W).
        moire_type: The main artifact, to which rings and refresh bands may be added.
        weights: The simulator's mixture weights.

    Returns:
        The artifact (degraded minus clean), shape (B, 3, H, W).
    """
    artifact = moire_type.generate_artifact(rng, images)
    if rng.shared.random() < weights.ring_overlay:
        artifact = artifact + generate_rings(rng, images)
    return artifact + generate_refresh_bands(rng, images + artifact) * rng.bernoulli(weights.refresh_overlay)


def simulate_screen_pair(
    images: Tensor, seed: int, moire_type: MoireType = MOIRE_TYPES["bands"], weights: ScreenWeights = DEFAULT_WEIGHTS
) -> tuple[Tensor, Tensor]:
    """Simulate photos of random screens by random cameras. A batch shares one resize factor.

    Args:
        images: Clean images in [0, 1], shape (B, 3, H, W), where H and W are multiples of 16.
        seed: The random seed.
        moire_type: The main artifact.
        weights: The simulator's mixture weights.

    Returns:
        Float32 degraded images and targets of the same shape. A target has its degraded image's color and exposure.
    """
    rng = BatchRNG(len(images), seed, images.device)
    degraded = apply_camera_postprocessing(rng, images, generate_moire_artifact(rng, images, moire_type, weights))
    # Gamma and clipping darken a modulated image. Match the target, or the remover learns to change exposure.
    targets = match_color(images, degraded).clamp_(0, 1)
    screen_mask = sample_screen_mask(rng, *images.shape[2:]).clamp(min=1 - rng.bernoulli(weights.partial_screen))
    surroundings = images.roll(1, 0)  # What lies beside a screen is unrelated to what it shows.
    return surroundings.lerp(degraded, screen_mask), surroundings.lerp(targets, screen_mask)


def sample_screen_mask(rng: BatchRNG, height: int, width: int) -> Tensor:
    """Sample the mask of a slightly rotated rectangle whose edges may be in the image.

    Args:
        rng: The source of random values.
        height: The output's height in pixels.
        width: The output's width in pixels.

    Returns:
        A mask that is 1 inside and 0 outside, shape (B, 1, height, width).
    """
    x, y = rng.create_pixel_grid(height, width)
    angle, half_size = rng.normal(0.12), rng.uniform(0.2, 0.65, 2) * width
    distance_x = (x + angle * y - rng.uniform(-0.35, 0.35) * width).abs()
    distance_y = (y - angle * x - rng.uniform(-0.35, 0.35) * height).abs()
    return (torch.minimum(half_size[:, :1] - distance_x, half_size[:, 1:] - distance_y) / 2).clamp(0, 1)
