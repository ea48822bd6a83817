"""A synthetic test image, and conversions between tensors and Pillow images."""

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont


def render_slide(width, height):
    """A title slide over hills at sunrise, 1×3×H×W."""
    y, x = np.mgrid[0 : 1 : 2j * height, 0 : 1 : 2j * width]
    sky = np.stack(
        [np.interp(y, [0, 0.4, 0.7], stops) for stops in ([120, 215, 255], [175, 220, 205], [235, 235, 160])]
    )
    sky[:, np.hypot((x - 0.72) * width / height, y - 0.55) < 0.11] = [[255], [244], [214]]
    for index, color in enumerate([(150, 160, 195), (100, 130, 165), (60, 105, 120)]):
        ridge = 0.6 + 0.12 * index + sum(0.05 / k * np.sin(5 * k * x + 2.4 * index * k + 1) for k in (1, 2.3, 5.1))
        sky[:, y > ridge] = np.array(color)[:, None]
    image = Image.fromarray(sky.transpose(1, 2, 0).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    for text, size, top in (("Morning in the hills", 0.2, 0.25), ("A slide, shown on a screen", 0.1, 0.52)):
        draw.text((0.14 * width, top * height), text, (30, 45, 80), ImageFont.load_default(size * min(width, height)))
    return convert_from_pillow(image.reduce(2))


def convert_from_pillow(image):
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)[None] / 255


def convert_to_pillow(image):
    return Image.fromarray(image[0].mul(255).round().byte().permute(1, 2, 0).numpy())
