"""Images of periodic textures, which a remover must distinguish from moiré and preserve.

Moiré overlays all content. A real texture belongs to an object, so here it ends at an outline, takes the object's color
and illumination, and occludes the background.
"""

from collections.abc import Sequence
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from .materials import MATERIALS, Material
from .photos import resize_to_cover
from .random_utils import create_numpy_rng, sample_color, sample_log_uniform, sample_smooth_noise
from .surfaces import Surface


def render_texture(rng: Random, size: int, photos: Sequence[Image.Image]) -> Image.Image:
    """Render a photograph in which one or two objects have a periodic material, or a close-up of a material.

    Args:
        rng: The source of random values.
        size: The output's height and width in pixels.
        photos: The RGB source images.

    Returns:
        An RGB image of `size`×`size` pixels.
    """
    scene = resize_to_cover(rng, (size, size), photos)
    if rng.random() < 0.15:
        return render_material(rng, scene, rng.choice(list(MATERIALS.values())))
    for _ in range(rng.randint(1, 2)):
        dyed = rng.random() < 0.65
        mask = _sample_object_mask(rng, scene) if dyed else _sample_quadrilateral_mask(rng, size)
        box = mask.getbbox()
        if box and min(box[2] - box[0], box[3] - box[1]) > 1:
            painted = render_material(rng, scene.crop(box), rng.choice(list(MATERIALS.values())), dyed=dyed)
            scene.paste(painted, box, mask.crop(box))
    return scene


def render_material(
    rng: Random, scene: Image.Image, material: Material, *, period: float | None = None, dyed: bool = False
) -> Image.Image:
    """Cover a whole image with a material.

    Args:
        rng: The source of random values.
        scene: The RGB background.
        material: One of `MATERIALS`.
        period: The period in pixels; random by default.
        dyed: Take the colors from `scene`. Use this for single objects only: a whole image under a fine grid resembles
            a photo of a screen.

    Returns:
        An RGB image of the size of `scene`.
    """
    period = period or sample_log_uniform(rng, *material.period_range)
    surface = Surface(
        rng, scene.size, period, rng.uniform(*material.aspect_range), draped=rng.random() < material.drape_probability
    )
    relief = material.render(surface)
    grain = sample_smooth_noise(rng, scene.size, (scene.width // 2 + 1, scene.height // rng.choice([2, 2, 8]) + 1))
    illumination = surface.illumination + rng.uniform(0, 0.06) * grain
    bright = np.array(sample_color(rng, (0, 0.8), (0.45, 1)), np.float32)
    if rng.random() < material.transparency_probability and period > 6:
        bright *= rng.choice([0.15, 1])
        gaps = [np.asarray(band) for band in scene.split()]
        return _merge_channels(
            [gap + relief * (level * illumination - gap) for gap, level in zip(gaps, bright, strict=True)]
        )
    # Most materials have two shades of one color; some have two colors.
    depth = rng.uniform(0.2, 0.95)
    dark = (
        bright * (1 - depth) if rng.random() < 0.65 else np.array(sample_color(rng, (0.2, 1), (0.1, 0.6)), np.float32)
    )
    dyes = [np.float32(1)] * 3
    if dyed and rng.random() < 0.8:
        blurred = scene.resize((scene.width // 16 + 1, scene.height // 16 + 1), Image.Resampling.BILINEAR)
        blurred = blurred.resize(scene.size, Image.Resampling.BILINEAR)
        dyes = [
            (np.asarray(band, np.float32) + 25) / level
            for band, level in zip(blurred.split(), bright + 25, strict=True)
        ]
    return _merge_channels(
        [(low + (high - low) * relief) * illumination * dye for low, high, dye in zip(dark, bright, dyes, strict=True)]
    )


def render_dead_leaves(rng: Random, size: int, photos: Sequence[Image.Image]) -> Image.Image:
    """Render a dead-leaves image: overlapping shapes of every size in a photograph's colors.

    Args:
        rng: The source of random values.
        size: The output's height and width in pixels.
        photos: The RGB source images.

    Returns:
        An RGB image of `size`×`size` pixels.
    """
    numpy_rng, count, supersampled_size = create_numpy_rng(rng), size * size // 64, 2 * size
    palette = np.asarray(resize_to_cover(rng, (24, 24), photos)).reshape(-1, 3)
    colors = palette[numpy_rng.integers(len(palette), size=count)] * numpy_rng.uniform(0.6, 1.4, (count, 1))
    radii = (rng.uniform(3, 8) / np.sqrt(numpy_rng.uniform(1e-4, 1, count))).clip(max=supersampled_size / 6)
    corners = numpy_rng.uniform(0, supersampled_size, (count, 1, 2))
    angles = np.linspace(0, 2 * np.pi, rng.choice([3, 4, 12]), endpoint=False)
    ring = np.cos(angles) + 1j * np.sin(angles) * rng.choice([0.12, 0.4, 1, 1])
    ring = ring * (radii * np.exp(1j * numpy_rng.normal(rng.uniform(0, 3), rng.choice([0.2, 3]), count)))[:, None]
    shapes = (corners + np.stack([ring.real, ring.imag], -1)).reshape(count, -1)
    image = resize_to_cover(rng, (size, size), photos).resize(
        (supersampled_size, supersampled_size), Image.Resampling.NEAREST
    )
    draw = ImageDraw.Draw(image)
    for shape, fill in zip(shapes.tolist(), colors.clip(0, 255).astype(int).tolist(), strict=True):
        draw.polygon(shape, tuple(fill))
    return image.reduce(2)


def _sample_object_mask(rng: Random, scene: Image.Image) -> Image.Image:
    """Return a mask of the pixels whose color is near that of a random point, so that its edges follow real objects."""
    small = np.asarray(scene.reduce(4).filter(ImageFilter.GaussianBlur(1.5)), np.float32)
    color_distance = np.linalg.norm(small - small[rng.randrange(len(small)), rng.randrange(len(small))], axis=-1)
    margin = Image.fromarray(np.quantile(color_distance, rng.uniform(0.2, 0.6)).astype(np.float32) - color_distance)
    margin = np.asarray(margin.resize(scene.size, Image.Resampling.BILINEAR))
    return Image.fromarray((128 + 96 * margin).clip(0, 255).astype(np.uint8))


def _sample_quadrilateral_mask(rng: Random, size: int) -> Image.Image:
    """Return a mask with straight edges, like a wall or a window in perspective."""
    numpy_rng, mask = create_numpy_rng(rng), Image.new("L", (2 * size, 2 * size))
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * numpy_rng.uniform(0.15, 0.5, 2) + numpy_rng.normal(
        0, 0.05, (4, 2)
    )
    ImageDraw.Draw(mask).polygon(((corners + numpy_rng.uniform(0.1, 0.9, 2)) * 2 * size).ravel().tolist(), 255)
    return mask.reduce(2)


def _merge_channels(bands: list[np.ndarray]) -> Image.Image:
    return Image.merge("RGB", [Image.fromarray((band + 0.5).clip(0, 255).astype(np.uint8)) for band in bands])
