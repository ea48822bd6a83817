"""Random crops of photographs, with random scale and color."""

from collections.abc import Sequence
from random import Random

import numpy as np
from PIL import Image

from ....core.image_ops.color import LUMA_WEIGHTS
from .random_utils import create_numpy_rng, sample_log_uniform


def render_photo(rng: Random, size: int, photos: Sequence[Image.Image]) -> Image.Image:
    """Render a square of one photograph at a random scale. Others fill what it does not cover.

    Args:
        rng: The source of random values.
        size: The output's height and width in pixels.
        photos: The RGB source images.

    Returns:
        An RGB image of `size`×`size` pixels.
    """
    canvas = Image.new("RGB", (size, size))
    empty_boxes = [(0, 0, size, size)]
    while empty_boxes:
        left, top, width, height = empty_boxes.pop()
        photo = rng.choice(photos)
        (scale,) = rng.choices([1, sample_log_uniform(rng, 0.5, 1), sample_log_uniform(rng, 1, 2)], [4, 3, 3])
        scale = max(scale, size / 4 / min(photo.size))  # Limits the crop count to 16.
        crop = _sample_scaled_crop(rng, photo, (width, height), scale)
        canvas.paste(crop, (left, top))
        if crop.width < width:
            empty_boxes.append((left + crop.width, top, width - crop.width, crop.height))
        if crop.height < height:
            empty_boxes.append((left, top + crop.height, width, height - crop.height))
    if rng.random() < 0.3:
        canvas = canvas.transpose(rng.choice(list(Image.Transpose)))
    return canvas


def resize_to_cover(rng: Random, size: tuple[int, int], photos: Sequence[Image.Image]) -> Image.Image:
    """Scale and crop a random photograph to fill an image.

    Args:
        rng: The source of random values.
        size: The output's (width, height).
        photos: The RGB source images.

    Returns:
        An RGB image.
    """
    photo = rng.choice(photos)
    return _sample_scaled_crop(
        rng, photo, size, max(size[0] / photo.width, size[1] / photo.height) * rng.uniform(1.001, 1.3)
    )


def _sample_scaled_crop(rng: Random, photo: Image.Image, size: tuple[int, int], scale: float) -> Image.Image:
    """Return a random crop of the scaled `photo`, of at most `size`, usually with jittered colors."""
    scaled_size = max(1, int(photo.width * scale)), max(1, int(photo.height * scale))
    width, height = min(size[0], scaled_size[0]), min(size[1], scaled_size[1])
    left, top = rng.randint(0, scaled_size[0] - width), rng.randint(0, scaled_size[1] - height)
    step_x, step_y = photo.width / scaled_size[0], photo.height / scaled_size[1]
    box = (
        left * step_x,
        top * step_y,
        min(photo.width, (left + width) * step_x),
        min(photo.height, (top + height) * step_y),
    )
    crop = photo.resize((width, height), Image.Resampling.LANCZOS, box)
    if rng.random() < 0.5:
        crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return _jitter_colors(rng, crop) if rng.random() < 0.6 else crop


def _jitter_colors(rng: Random, photo: Image.Image) -> Image.Image:
    """Randomize saturation, white balance, tone and sometimes hue, so that no color is evidence against moiré."""
    saturation = 0 if rng.random() < 0.04 else sample_log_uniform(rng, 0.7, 2)
    color_matrix = saturation * np.eye(3) + (1 - saturation) * np.array(LUMA_WEIGHTS, np.float32)
    if rng.random() < 0.25:
        color_matrix = color_matrix[rng.sample(range(3), 3)]
    color_matrix *= create_numpy_rng(rng).uniform(0.93, 1.07, (3, 1)) * rng.uniform(0.85, 1.15)
    curve = np.rint(255 * np.linspace(0, 1, 256) ** sample_log_uniform(rng, 0.65, 1.3)).astype(int).tolist()
    return photo.convert("RGB", tuple(np.pad(color_matrix, ((0, 0), (0, 1))).ravel().tolist())).point(curve * 3)
