"""Shared benchmark utilities: sizes, test images, timing and tables."""

import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from moirekit.training.evaluation.scores import format_markdown_table

SIZES = {"256×256": (256, 256), "1920×1080": (1920, 1080), "12 MP": (4000, 3000), "48 MP": (8000, 6000)}
"""Width and height, by name."""

DIRECTORY_IMAGE_COUNT = 200
DIRECTORY_IMAGE_SIZE = (1024, 768)
DIRECTORY_LABEL = f"{DIRECTORY_IMAGE_COUNT} of {DIRECTORY_IMAGE_SIZE[0]}×{DIRECTORY_IMAGE_SIZE[1]}"

SIZE_CASES = {name: (size, 1) for name, size in SIZES.items()} | {
    DIRECTORY_LABEL: (DIRECTORY_IMAGE_SIZE, DIRECTORY_IMAGE_COUNT)
}
"""Image size and image count, by name."""

MAX_REPEATED_PIXELS = 5_000_000
"""Cases with fewer pixels are timed several times, and larger ones once."""

_SCENE_SIZE = (2000, 1500)


def generate_photo_array(width: int, height: int, seed: int = 0, has_moire: bool = True) -> np.ndarray:
    """Generate a uint8 image, shape (H, W, 3), that compresses like a photo: shading, edges, texture and grain."""
    left, top = 37 * seed % _SCENE_SIZE[0], 91 * seed % _SCENE_SIZE[1]
    crop = np.roll(_generate_scene(has_moire), (-top, -left), (0, 1))[:height, :width]
    return np.pad(crop, ((0, height - crop.shape[0]), (0, width - crop.shape[1]), (0, 0)), mode="symmetric")


def generate_photo_tensor(width: int, height: int, seed: int = 0, has_moire: bool = True) -> Tensor:
    """Return `generate_photo_array` as float32 in [0, 1], shape (1, 3, H, W), channels-last like a decoded file."""
    return (
        torch.from_numpy(generate_photo_array(width, height, seed, has_moire))[None]
        .permute(0, 3, 1, 2)
        .float()
        .div_(255)
    )


def write_photos(directory: Path, width: int, height: int, count: int = 1, suffix: str = ".jpg") -> list[Path]:
    """Write `count` different photos into `directory`, and return their paths."""
    from moirekit.core.io.images import DecodedImage, write_image  # Deferred: other benchmarks run without pyvips.

    paths = [directory / f"{seed:03}{suffix}" for seed in range(count)]
    for seed, path in enumerate(paths):
        write_image(path, DecodedImage(generate_photo_array(width, height, seed)))
    return paths


def write_clip(path: Path, width: int, height: int, frame_count: int, frame_rate: int) -> Path:
    """Write a diagonal pan over a generated photo to `path`, and return `path`."""
    from moirekit.core.io.videos.writer import create_video_source, write_video  # Deferred, as in `write_photos`.

    scene = generate_photo_array(width + 64, height + 64)
    frames = (scene[index % 64 :, index % 64 :][:height, :width] for index in range(frame_count))
    write_video(path, create_video_source(frames, frame_rate), quality=90)
    return path


@cache
def _generate_scene(has_moire: bool) -> np.ndarray:
    generator, (width, height) = torch.Generator().manual_seed(0), _SCENE_SIZE

    def sample_noise(cell_size: int, channel_count: int) -> Tensor:
        values = torch.randn(1, channel_count, height // cell_size, width // cell_size, generator=generator)
        return F.interpolate(values, (height, width), mode="bilinear")[0]

    shapes = (sample_noise(250, 3) + 0.2 * sample_noise(40, 1)).sign()
    phase = 6 * sample_noise(500, 1) + torch.arange(width) / 5 + torch.tensor([0, 2.1, 4.2])[:, None, None]
    scene = (
        128
        + 25 * sample_noise(300, 3)
        + 30 * shapes
        + 8 * sample_noise(20, 1)
        + 6 * sample_noise(4, 1)
        + 3 * sample_noise(1, 1)
    )
    if has_moire:
        scene = scene + 10 * phase.sin()
    return scene.clamp(0, 255).byte().permute(1, 2, 0).contiguous().numpy()


def measure_median_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the median wall time of `function`, in seconds, without a warm-up."""
    return measure_interleaved({"function": function}, repeats, warm_up=0)["function"]


def measure_interleaved(
    functions: Mapping[str, Callable[[], object]], repeats: int, warm_up: int = 1
) -> dict[str, float]:
    """Return each function's median seconds. Runs are interleaved, so that background load affects all equally."""
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(warm_up + repeats):
        for name, function in functions.items():
            start = time.perf_counter()
            function()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - start)
    return {name: median(durations[warm_up:]) for name, durations in times.items()}


def format_duration(seconds: float) -> str:
    """Format with three significant figures, in milliseconds below one second."""
    return f"{seconds:#.3g}".rstrip(".") + " s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def format_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]], method: str = "") -> str:
    """Format a heading, a table and its measurement method as Markdown."""
    body = format_markdown_table([columns, *rows])
    return f"### {title}\n\n{body}\n" + (f"\n{method}\n" if method else "")


def describe_hardware() -> str:
    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", cpu_info.read_text()) if cpu_info.exists() else None
    processor = match[1] if match else platform.processor() or platform.machine()
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return (
        f"{processor} ({os.cpu_count()} cores, {torch.get_num_threads()} threads used){gpu}; "
        f"{platform.system()}, Python {platform.python_version()}, torch {torch.__version__}"
    )
