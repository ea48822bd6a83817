"""Random sampling functions that the renderers share."""

import colorsys
import math
from random import Random

import numpy as np
from PIL import Image

Color = tuple[int, int, int]


def sample_log_uniform(rng: Random, low: float, high: float) -> float:
    """Sample log-uniformly from [`low`, `high`]."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def create_numpy_rng(rng: Random) -> np.random.Generator:
    """Create a NumPy generator that is seeded from `rng`."""
    return np.random.default_rng(rng.getrandbits(64))


def sample_color(
    rng: Random, saturation: tuple[float, float] = (0.5, 1.2), value: tuple[float, float] = (0.6, 1.1)
) -> Color:
    """Sample a color of any hue. Ranges are clamped to 1, so a bound above 1 makes pure and bright colors common.

    Args:
        rng: The source of random values.
        saturation: The range of the HSV saturation.
        value: The range of the HSV value.

    Returns:
        An 8-bit RGB color.
    """
    rgb = colorsys.hsv_to_rgb(rng.random(), min(1, rng.uniform(*saturation)), min(1, rng.uniform(*value)))
    red, green, blue = (round(255 * level) for level in rgb)
    return red, green, blue


def sample_smooth_noise(rng: Random, size: tuple[int, int], cells: tuple[int, int]) -> np.ndarray:
    """Interpolate a coarse grid of standard normal values.

    Args:
        rng: The source of random values.
        size: The output's (width, height).
        cells: The grid's (columns, rows).

    Returns:
        Float32 noise with a standard deviation of about 1, shape (height, width).
    """
    coarse = create_numpy_rng(rng).standard_normal(cells[::-1], np.float32)
    return np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))
