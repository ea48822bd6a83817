"""The features that `interfaces` omits, through Python and the command line, on a small and a large input."""

import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageFilter

import moirekit

from .harness import (
    format_duration,
    format_table,
    generate_photo_array,
    generate_photo_tensor,
    measure_interleaved,
    measure_median_seconds,
    write_clip,
)

_IMAGE_SIZES = {"640×480": (640, 480), "12 MP": (4000, 3000)}
_CLIP_SIZES = {"640×360": (640, 360), "1920×1080": (1920, 1080)}
_FRAME_COUNT = 24
_IMAGE_COMMANDS = (
    "remove halftone.jpg --subject print",
    "remove halftone.pdf --subject print",
    "remove photo.jpg --subject fabric",
    "scan slide.jpg",
    "scan slide.jpg -o page.pdf",
    "add photo.jpg --preset tv",
    "add photo.jpg --route paper",
    "add photo.jpg --pairs --simulator screen -o pairs",
    "blend photo.jpg --engine gratings",
    "blend photo.jpg --pattern halftone.jpg",
    "pattern --size {size} --engine gratings -o art.png",
    "pattern --size {size} --engine gratings -o art.svg",
    "pattern --size {size} --engine diffusion -o pattern.jpg",
)
_CLIP_COMMANDS = (
    "remove clip.mp4",
    "remove clip.mp4 --subject flicker",
    "add clip.mp4 --batch drifting",
    "blend clip.mp4 --engine gratings",
    f"add photo.jpg --batch drifting --count {_FRAME_COUNT} -o still.mp4",
    f"pattern --size {{size}} --batch looping --count {_FRAME_COUNT} -o loop.mp4",
)


def generate_tables() -> Iterator[str]:
    columns = [_measure_python_calls(*size) for size in _IMAGE_SIZES.values()]
    yield _format_columns("Other Python calls", list(_IMAGE_SIZES), columns, "One run each after a warm-up.")
    for title, sizes, commands, write_inputs in (
        ("Other commands", _IMAGE_SIZES, _IMAGE_COMMANDS, _write_images),
        (f"Commands on clips of {_FRAME_COUNT} frames", _CLIP_SIZES, _CLIP_COMMANDS, _write_clip_inputs),
    ):
        columns = [_measure_commands(commands, write_inputs, *size) for size in sizes.values()]
        yield _format_columns(title, list(sizes), columns, "One run each, in a new process.")


def _format_columns(title: str, names: list[str], columns: list[dict[str, float]], method: str) -> str:
    rows = [[f"`{label}`", *(format_duration(column[label]) for column in columns)] for label in columns[0]]
    return format_table(title, ["", *names], rows, method)


def _generate_halftone(width: int, height: int) -> np.ndarray:
    y, x = np.ogrid[:height, :width]
    thresholds = 128 + 60 * (np.cos(0.74 * (x + y)) + np.cos(0.74 * (x - y)))  # A pitch of 6 pixels at 45°.
    dots = generate_photo_array(width, height, has_moire=False)[..., 1] > thresholds
    return np.array(Image.fromarray(dots).convert("RGB").filter(ImageFilter.GaussianBlur(0.6)))


def _generate_slide(width: int, height: int) -> Image.Image:
    screen = Image.fromarray(generate_photo_array(width, height) // 2 + 110)
    return screen.transform(screen.size, Image.Transform.AFFINE, (1.3, 0.05, -0.17 * width, -0.05, 1.3, -0.12 * height))


def _measure_python_calls(width: int, height: int) -> dict[str, float]:
    photo, array = generate_photo_tensor(width, height), generate_photo_array(width, height)
    slide, sample_pattern = _generate_slide(width, height), partial(moirekit.sample_pattern, width, height)
    functions = {
        "remove(tensor)": partial(moirekit.remove, photo),
        "remove(array)": partial(moirekit.remove, array),
        "remove(pil_image)": partial(moirekit.remove, Image.fromarray(array)),
        'remove(subject="print")': partial(moirekit.remove, _generate_halftone(width, height), subject="print"),
        'remove(subject="fabric")': partial(moirekit.remove, photo, subject="fabric"),
        "find_screens": partial(moirekit.find_screens, photo),
        "find_pages": partial(moirekit.find_pages, slide),
        "scan": partial(moirekit.scan, slide),
        "blend": partial(moirekit.blend, photo, photo),
        "refine_tone": partial(moirekit.refine_tone, photo),
        'sample_pattern(engine="gratings")': partial(sample_pattern, engine="gratings"),
        'sample_pattern(engine="diffusion")': partial(sample_pattern, engine="diffusion"),
    }
    with warnings.catch_warnings(action="error", category=moirekit.PageWarning):
        return measure_interleaved(functions, repeats=1)


def _write_images(directory: Path, width: int, height: int) -> None:
    Image.fromarray(generate_photo_array(width, height)).save(directory / "photo.jpg", quality=92)
    _generate_slide(width, height).save(directory / "slide.jpg", quality=92)
    halftone = Image.fromarray(_generate_halftone(width, height))
    for suffix in "jpg", "pdf":
        halftone.save(directory / f"halftone.{suffix}", quality=92)


def _write_clip_inputs(directory: Path, width: int, height: int) -> None:
    Image.fromarray(generate_photo_array(width, height)).save(directory / "photo.jpg", quality=92)
    write_clip(directory / "clip.mp4", width, height, _FRAME_COUNT, 24)


def _measure_commands(
    commands: tuple[str, ...], write_inputs: Callable[[Path, int, int], None], width: int, height: int
) -> dict[str, float]:
    with TemporaryDirectory() as directory:
        write_inputs(Path(directory), width, height)

        def run_command(command: str) -> None:
            arguments = [*command.format(size=f"{width}x{height}").split(), "--overwrite"]
            subprocess.run(
                [sys.executable, "-m", "moirekit", *arguments], check=True, cwd=directory, stdout=subprocess.DEVNULL
            )

        return {
            command.replace(" --size {size}", ""): measure_median_seconds(partial(run_command, command))
            for command in commands
        }
