"""Generates the README's image and the samples that the example workflows open: python docs/draw_before_after.py

All are simulated, on scikit-image's public-domain and CC0 photographs or on drawings of our own. The slide
is an input of this script: a chart that `moirekit.add` turned into a photo of a monitor.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from skimage.data import astronaut, coffee
from torch import Tensor

import moirekit
from moirekit.core.io.images import DecodedImage
from moirekit.core.io.videos.writer import create_video_source, write_video

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))
from benchmarks.subjects import simulate_demosaicing, simulate_halftone  # noqa: E402

SAMPLES_DIRECTORY = ROOT / "example_workflows/samples"
WIDTH = 768
HEIGHT = 480
PANEL_SIZE = 240
PAGE_PANEL_WIDTH = 360
CROP_BOX = (230, 40, 230 + PANEL_SIZE, 40 + PANEL_SIZE)
GAP = 4


def crop_and_resize(pixels: np.ndarray) -> np.ndarray:
    box = 0, 0, pixels.shape[1], pixels.shape[1] * HEIGHT / WIDTH
    return np.asarray(Image.fromarray(pixels).resize((WIDTH, HEIGHT), Image.Resampling.LANCZOS, box)) / 255


def generate_fabric() -> np.ndarray:
    """Generate fine gray stripes on a draped surface, with occasional red stripes that must survive removal."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    folds = np.sin(x / 47 + y / 130) + 0.6 * np.sin(x / 83 - y / 71)
    stripe_position = x + 4.5 * folds + 0.05 * y
    weave = (0.5 + 0.09 * np.cos(x / 47 + y / 130)) * (1 + 0.4 * np.cos(stripe_position * 2.55))
    return weave[..., None] * np.where((stripe_position % 110 < 7)[..., None], [1.2, 0.4, 0.4], [0.95, 1, 1.08])


def convert_to_tensor(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(pixels).float().permute(2, 0, 1)[None]


def convert_to_pil(image: Tensor) -> Image.Image:
    return Image.fromarray(DecodedImage.from_tensor(image).pixels)


def create_comparison_sheet(panels: dict[str, list[Image.Image]]) -> Image.Image:
    """Arrange one labeled column per job, with its input above its result. Each panel is `PANEL_SIZE` pixels high."""
    width = sum(degraded.width + GAP for degraded, _ in panels.values()) - GAP
    sheet = Image.new("RGB", (width, 2 * PANEL_SIZE + GAP), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(22)
    left = 0
    for name, pair in panels.items():
        for top, panel, label in zip((0, PANEL_SIZE + GAP), pair, (name.capitalize(), "After"), strict=True):
            sheet.paste(panel, (left, top))
            draw.text((left + 10, top + PANEL_SIZE - 34), label, "white", font, stroke_width=3, stroke_fill="black")
        left += pair[0].width + GAP
    return sheet


def main() -> None:
    astronaut_image, coffee_pixels = convert_to_tensor(crop_and_resize(astronaut())), crop_and_resize(coffee())
    clip = moirekit.add(
        convert_to_tensor(coffee_pixels).expand(24, -1, -1, -1), batch="drifting", seed=3, ragged=0.5, refresh=0.5
    )
    degraded_images = {
        "screen": moirekit.add(astronaut_image, seed=2, ragged=0.5),
        "print": convert_to_tensor(simulate_halftone(coffee_pixels, 4.5, "CMYK, round")),
        "fabric": convert_to_tensor(simulate_demosaicing(generate_fabric(), "malvar")),
    }
    SAMPLES_DIRECTORY.mkdir(exist_ok=True)
    for name, image in (degraded_images | {"picture": astronaut_image}).items():
        convert_to_pil(image).save(SAMPLES_DIRECTORY / f"moirekit-{name}.jpg", quality=92, subsampling=0)
    write_video(
        SAMPLES_DIRECTORY / "moirekit-clip.mp4",
        create_video_source((np.array(convert_to_pil(degraded)) for degraded in clip), 24),
        quality=70,
    )

    pairs = {
        name: (degraded, moirekit.remove(degraded, subject=name.replace("screen", "auto")))
        for name, degraded in degraded_images.items()
    }
    pairs["video"] = clip[-1:], moirekit.remove(clip, video=True)[-1:]
    panels = {name: [convert_to_pil(image).crop(CROP_BOX) for image in pair] for name, pair in pairs.items()}
    with Image.open(SAMPLES_DIRECTORY / "moirekit-slide.jpg") as slide:
        (page,) = moirekit.scan(convert_to_tensor(np.asarray(slide) / 255))
        panels["page"] = [
            ImageOps.pad(image, (PAGE_PANEL_WIDTH, PANEL_SIZE), color="gray")
            for image in (slide, convert_to_pil(page[None]))
        ]
    sheet = create_comparison_sheet({name: panels[name] for name in ("screen", "page", "video", "print", "fabric")})
    sheet.save(ROOT / "docs/images/before-after.jpg", quality=92, subsampling=0)


if __name__ == "__main__":
    main()
