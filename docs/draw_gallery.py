"""Generates the images in making-moire.md and GIMP's preset thumbnails: python docs/draw_gallery.py [DIRECTORY]"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from moirekit import add, sample_pattern
from moirekit.core.image_ops.filters import resize_images
from moirekit.core.io.images import DecodedImage
from moirekit.core.synthesis.parameters import DESIGN_SPEC, PRESET_SPEC
from moirekit.core.synthesis.physical.presets import CAMERA_EFFECT_PRESETS, MOIRE_PRESETS

ROOT = Path(__file__).parents[1]
WIDTH = 400
HEIGHT = 225
GAP = 4
THUMBNAIL_SIZE = 96, 60
PARAMETER_SWEEPS = {
    "band_size": (0.5, 2),
    "tilt": (-0.5, 0.5),
    "curvature": (-0.5, 0.5),
    "focus": (-1, 1),
    "colourfulness": (0, 2),
}


def create_test_card(width: int, height: int, is_dark: bool = False) -> Tensor:
    """Draw color bars, a line of text and a gray ramp, shape (1, 3, height, width)."""
    card = Image.linear_gradient("L").rotate(90).resize((width, height)).convert("RGB")
    draw, (background_color, text_color) = ImageDraw.Draw(card), ("black", "white") if is_dark else ("white", "black")
    for index, color in enumerate(["silver", "gold", "turquoise", "limegreen", "orchid", "crimson", "royalblue"]):
        draw.rectangle((index * width / 7, 0, width, height * 0.45), color)
    draw.rectangle((0, height * 0.45, width, height * 0.8), background_color)
    draw.text((width / 2, height * 0.625), "Photo of a screen", text_color, ImageFont.load_default(height / 6), "mm")
    return DecodedImage(np.array(card)).to_tensor()


def convert_to_pil(image: Tensor) -> Image.Image:
    return Image.fromarray(DecodedImage.from_tensor(image).pixels)


def create_contact_sheet(tiles: dict[str, Tensor]) -> Image.Image:
    """Arrange labeled tiles of shape (1, 3, HEIGHT, WIDTH), three per row."""
    sheet = Image.new("RGB", (3 * (WIDTH + GAP) - GAP, -(-len(tiles) // 3) * (HEIGHT + GAP) - GAP), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for index, (label, tile) in enumerate(tiles.items()):
        left, top = index % 3 * (WIDTH + GAP), index // 3 * (HEIGHT + GAP)
        sheet.paste(convert_to_pil(tile), (left, top))
        draw.rectangle((left, top, left + font.getlength(label) + 12, top + 24), "black")
        draw.text((left + 6, top + 3), label, "white", font)
    return sheet


def render_gratings(name: str, width: int, height: int, pitch: float) -> Tensor:
    text_image = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(text_image).text(
        (width / 2, height / 2), "moire", "black", ImageFont.load_default(height / 2), "mm", stroke_width=height // 60
    )
    image = DecodedImage(np.array(text_image)).to_tensor() if name == "hidden-picture" else None
    return sample_pattern(width, height, engine="gratings", preset=name, pitch=pitch, picture=image)


def render_gallery_tiles() -> dict[str, dict[str, Tensor]]:
    presets = {name: sample_pattern(WIDTH, HEIGHT, preset=name) for name in [*MOIRE_PRESETS, "random"]}
    sweeps = {}
    for name, (low, high) in PARAMETER_SWEEPS.items():
        sweeps[f"{name} {low}"] = sample_pattern(WIDTH, HEIGHT, **{name: low})
        sweeps[f"{name} as preset"] = presets["classic"]
        sweeps[f"{name} {high}"] = sample_pattern(WIDTH, HEIGHT, **{name: high})
    test_card = create_test_card(WIDTH, HEIGHT)
    captures = {"clean": test_card} | {name: add(test_card, preset=name) for name in ("classic", "rings")}
    crop = create_test_card(1920, 1080)[..., 400 : 400 + HEIGHT, 950 : 950 + WIDTH]
    for name in ("close-up", "crt", "led-wall"):
        captures[f"{name}, a part of 1920x1080"] = add(crop, preset=name, window=(950, 400, 1920, 1080))
    camera_effects = {}
    for name in CAMERA_EFFECT_PRESETS:
        light, is_dark = (add(create_test_card(1280, 720, bool(seed)), preset=name, seed=seed) for seed in (0, 1))
        camera_effects[name], camera_effects[f"{name}, seed 1"] = (
            resize_images(light, HEIGHT, WIDTH),
            resize_images(is_dark, HEIGHT, WIDTH),
        )
        camera_effects[f"{name}, a part of 1280x720"] = light[..., 260 : 260 + HEIGHT, 500 : 500 + WIDTH]
    designs = {name: render_gratings(name, WIDTH, HEIGHT, 2) for name in DESIGN_SPEC.choices}
    return {"presets": presets, "controls": sweeps, "captures": captures, "shots": camera_effects, "gratings": designs}


def render_thumbnails() -> dict[str, list[Tensor]]:
    """Render one thumbnail per preset for each GIMP filter."""
    width, height = THUMBNAIL_SIZE
    card = create_test_card(4 * width, 4 * height)
    return {
        "add": [resize_images(add(card, preset=name), height, width) for name in PRESET_SPEC.choices],
        "pattern": [
            resize_images(sample_pattern(4 * width, 4 * height, preset=name), height, width)
            for name in PRESET_SPEC.choices
        ],
        "gratings": [render_gratings(name, width, height, 5) for name in DESIGN_SPEC.choices],
    }


def main(output_directory: Path | None) -> None:
    gallery_directory, thumbnail_directory = (
        (output_directory, output_directory) if output_directory else (ROOT / "docs/images", ROOT / "gimp_plugin/host")
    )
    gallery_directory.mkdir(parents=True, exist_ok=True)
    for name, tiles in render_gallery_tiles().items():
        create_contact_sheet(tiles).save(gallery_directory / f"{name}.jpg", quality=85, subsampling=0)
    for name, strip in render_thumbnails().items():
        convert_to_pil(torch.cat(strip, 3)).save(thumbnail_directory / f"{name}-presets.jpg", quality=88, subsampling=0)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
