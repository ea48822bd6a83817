"""What `remove` and `scan` preserve: small text, as Tesseract reads it, and repeating textures in clean images.

python -m benchmarks.legibility [--model MODEL] [--samples 8] [--photos DIR]
"""

import csv
import os
import shutil
import subprocess
import warnings
from difflib import SequenceMatcher
from io import BytesIO
from pathlib import Path
from random import Random
from statistics import fmean, median

import numpy as np
import torch
import typer
from PIL import Image, ImageOps
from torch import Tensor

from moirekit.core.io.images import find_image_files, read_rgb
from moirekit.core.pages.geometry import UNIT_SQUARE, compute_homography
from moirekit.core.pages.pipeline import PageWarning, scan
from moirekit.core.removal.pipeline import NoScreenWarning, remove
from moirekit.training.data.content.materials import MATERIALS
from moirekit.training.data.content.text import render_page
from moirekit.training.data.content.textures import render_material
from moirekit.training.data.degradations.screen import simulate_screen_pair
from moirekit.training.evaluation.metrics import compute_psnr

from .harness import format_table

FONT_SIZES = (8, 10, 12, 16)
PAGE_SIZE = (512, 256)
TEXTURES = ("stripes", "blinds", "bricks", "weave")
PERIODS = (3, 5, 8, 16, 32)
SWATCH_SIZE = (384, 384)
SCENE_SIZE = (768, 512)
MAX_ROLL_DEGREES = 8
MAX_CORNER_SHIFT = 25
MIN_CONFIDENCE = 80
OCR_PHOTO_SIZE = 2000


def main(model: str | None = None, samples: int = 8, photos: Path | None = None) -> None:
    """Print Markdown tables, from SAMPLES pages of each font size and swatches of each texture and period.

    With PHOTOS, a directory of real photos of text, also count the words read in each before and after `scan`.
    """
    if not shutil.which("tesseract"):
        raise SystemExit("this benchmark requires Tesseract: apt-get install tesseract-ocr")
    warnings.simplefilter("ignore", NoScreenWarning)
    warnings.simplefilter("ignore", PageWarning)
    rows = []
    for size in FONT_SIZES:
        accuracies = zip(*(measure_ocr_accuracy(size, seed, model) for seed in range(samples)), strict=True)
        rows.append([f"{size} px", *(f"{fmean(column):.1%}" for column in accuracies)])
    columns = "Font size", "Page", "Page after remove", "Simulated photo", "Photo after remove"
    print(
        format_table("Words that Tesseract reads correctly", columns, rows, f"Means over {samples} pages."), flush=True
    )

    rows = []
    for size in FONT_SIZES:
        accuracies = zip(*(measure_scan_accuracy(size, seed, model) for seed in range(samples)), strict=True)
        rows.append([f"{size} px", *(f"{fmean(column):.1%}" for column in accuracies)])
    columns = "Font size", "Simulated photo", "After remove", "After scan"
    method = f"Means over {samples} pages, seen obliquely and in uneven light."
    print(format_table("Words that Tesseract reads correctly in a scene", columns, rows, method), flush=True)

    if photos:
        rows = [[path.name, *map(str, count_photo_words(path, model))] for path in find_image_files(photos)]
        method = f"Words of at least three letters, with a confidence of at least {MIN_CONFIDENCE}."
        print(format_table("Words read in real photos", ("File", "Photo", "After scan"), rows, method), flush=True)

    def format_cell(name: str, period: int) -> str:
        psnr, contrast = zip(
            *(measure_texture_preservation(name, period, seed, model) for seed in range(samples)), strict=True
        )
        return f"{median(psnr):.1f} ({min(psnr):.1f}) dB, {median(contrast):.0%} ({min(contrast):.0%})"

    rows = [[f"{period} px", *(format_cell(name, period) for name in TEXTURES)] for period in PERIODS]
    method = f"PSNR of a swatch against its own result, and the contrast left: median (worst) of {samples}."
    print(format_table("Clean textures that survive", ("Period", *TEXTURES), rows, method))


def measure_ocr_accuracy(font_size: int, seed: int, model: str | None) -> list[float]:
    """Return the word accuracy on a page and on a simulated photo of it, each before and after removal."""
    image, text = render_page(PAGE_SIZE, font_size=font_size, seed=seed)
    page = _convert_to_tensor(image)
    photo, _ = simulate_screen_pair(page * 0.8 + 0.08, seed)  # A camera reduces the screen's dynamic range.
    images = page, remove(page, model=model), photo, remove(photo, model=model)
    return [_compute_word_accuracy(candidate, text.split()) for candidate in images]


def measure_scan_accuracy(font_size: int, seed: int, model: str | None) -> list[float]:
    """Return the word accuracy on a simulated oblique photo of a page, after `remove`, and after `scan`."""
    image, text = render_page(PAGE_SIZE, font_size=font_size, seed=seed)
    image, rng = ImageOps.expand(image, 16, image.getpixel((0, 0))), np.random.default_rng(seed)
    roll = np.radians(rng.uniform(-MAX_ROLL_DEGREES, MAX_ROLL_DEGREES))
    corners = (UNIT_SQUARE - 0.5) * image.size @ [[np.cos(roll), np.sin(roll)], [-np.sin(roll), np.cos(roll)]]
    corners += np.divide(SCENE_SIZE, 2) + rng.uniform(-MAX_CORNER_SHIFT, MAX_CORNER_SHIFT, (4, 2))
    to_page = np.diag([*image.size, 1]) @ np.linalg.inv(compute_homography(corners))
    coefficients = tuple((to_page / to_page[2, 2]).flat[:8])
    scene = image.transform(SCENE_SIZE, Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BICUBIC)
    light = torch.linspace(0.75, 0.45, SCENE_SIZE[0])
    photo, _ = simulate_screen_pair(_convert_to_tensor(scene) * light + 0.08, seed)
    images = photo, remove(photo, model=model), scan(photo, model=model)[0][None]
    return [_compute_word_accuracy(candidate, text.split()) for candidate in images]


def count_photo_words(path: Path, model: str | None) -> list[int]:
    """Return how many words Tesseract reads confidently in a real photo and in its page, both scaled alike."""
    photo = read_rgb(path)[None] / 255
    scale = OCR_PHOTO_SIZE / max(photo.shape[2:])
    return [_count_confident_words(image, scale) for image in (photo, scan(photo, model=model)[0][None])]


def measure_texture_preservation(material: str, period: float, seed: int, model: str | None) -> tuple[float, float]:
    """Return the PSNR between a clean swatch and its result, and the gain on its pixel-to-pixel contrast."""
    rng = Random(f"{material} {period} {seed}")
    swatch = _convert_to_tensor(render_material(rng, Image.new("RGB", SWATCH_SIZE), MATERIALS[material], period=period))
    result = remove(swatch, model=model)
    input_gradients, output_gradients = (
        torch.cat([image.diff(dim=dim).flatten() for dim in (2, 3)]) for image in (swatch, result)
    )
    return compute_psnr(result, swatch), float(input_gradients @ output_gradients / (input_gradients @ input_gradients))


def _compute_word_accuracy(tensor: Tensor, words: list[str]) -> float:
    # Tesseract expects scans, whose letters are about 30 pixels high.
    recognized = _run_tesseract(tensor, 3, "--psm", "6")
    matches = SequenceMatcher(None, words, recognized.split(), autojunk=False).get_matching_blocks()
    return sum(match.size for match in matches) / len(words)


def _count_confident_words(tensor: Tensor, scale: float) -> int:
    rows = csv.DictReader(_run_tesseract(tensor, scale, "tsv").splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    return sum(float(row["conf"]) >= MIN_CONFIDENCE and sum(map(str.isalpha, row["text"] or "")) >= 3 for row in rows)


def _run_tesseract(tensor: Tensor, scale: float, *options: str) -> str:
    image, png_buffer = Image.fromarray(tensor[0].mul(255).round().byte().permute(1, 2, 0).numpy()), BytesIO()
    size = round(scale * image.width), round(scale * image.height)
    image.resize(size, Image.Resampling.LANCZOS).save(png_buffer, "PNG", compress_level=1)
    command, environment = ["tesseract", "-", "-", *options], os.environ | {"OMP_THREAD_LIMIT": "1"}
    process = subprocess.run(command, input=png_buffer.getvalue(), capture_output=True, check=True, env=environment)
    return process.stdout.decode()


def _convert_to_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 255


if __name__ == "__main__":
    typer.run(main)
