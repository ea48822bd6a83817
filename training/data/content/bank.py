"""The bank of clean squares that training crops from, rendered in parallel."""

import mmap
import multiprocessing
import os
import sys
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from random import Random

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..degradations.weights import CONTENT_WEIGHTS
from .collection import ImageCollection, open_collection
from .photos import render_photo
from .screens import render_screen
from .textures import render_dead_leaves, render_texture

# A job decodes a few images once and renders several squares from them, which bounds memory use.
SQUARES_PER_JOB = 16
IMAGES_PER_JOB = 6


def load_bank(
    source: Path,
    *,
    size: int,
    count: int,
    seed: int,
    device: torch.device | str,
    weights: Mapping[str, float] = CONTENT_WEIGHTS,
) -> Tensor:
    """Render a bank of photographs, screen content and textures. It depends on the seed, not on the worker count.

    Args:
        source: A pack or a directory of images.
        size: The output's height and width in pixels.
        count: The number of squares.
        seed: The random seed.
        device: The device of the result.
        weights: The relative frequencies of `photo`, `screen`, `texture` and `leaves`.

    Returns:
        Uint8 squares, shape (count, 3, size, size).
    """
    renderer = _BankRenderer(open_collection(source), size, count, seed, weights)
    starts = range(0, count, SQUARES_PER_JOB)
    worker_count = min(len(starts), len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)
    if sys.platform == "linux" and worker_count > 1:
        # Rendering holds the GIL, so use processes. Forked workers share the output buffer.
        executor, render_job = (
            ProcessPoolExecutor(worker_count, multiprocessing.get_context("fork"), _initialize_worker, (renderer,)),
            _render_worker_job,
        )
    else:
        executor, render_job = ThreadPoolExecutor(worker_count), renderer.render_job
    try:
        list(executor.map(render_job, starts))
    finally:
        executor.shutdown(cancel_futures=True)
    return torch.from_numpy(renderer.squares).to(device)


def render_validation_bank(size: int, count: int, device: torch.device) -> Tensor:
    """Render a fixed bank without photographs, which no run trains on.

    Args:
        size: The output's height and width in pixels.
        count: The number of squares.
        device: The device of the result.

    Returns:
        Uint8 squares, shape (count, 3, size, size).
    """
    rng = Random("held out")
    colors = [Image.frombytes("RGB", (4, 4), rng.randbytes(48)).resize((size, size)) for _ in range(IMAGES_PER_JOB)]
    leaves = [render_dead_leaves(rng, size, colors) for _ in range(2)] + colors
    renderers = cycle([partial(render_screen, fonts={}), render_photo, render_texture])
    squares = np.stack([np.asarray(render(rng, size, leaves)) for render in islice(renderers, count)])
    return torch.from_numpy(squares).permute(0, 3, 1, 2).to(device)


class _BankRenderer:
    def __init__(
        self, collection: ImageCollection, size: int, count: int, seed: int, weights: Mapping[str, float]
    ) -> None:
        self.collection, self.size, self.seed, self.weights = collection, size, seed, weights
        self.shuffled_names = Random(seed).sample(collection.names, len(collection.names))
        self.squares = np.frombuffer(mmap.mmap(-1, count * 3 * size * size), np.uint8).reshape(count, 3, size, size)

    def render_job(self, start: int) -> None:
        rng, first = Random(f"{self.seed} {start}"), start // SQUARES_PER_JOB * IMAGES_PER_JOB
        names = dict.fromkeys(
            self.shuffled_names[(first + offset) % len(self.shuffled_names)] for offset in range(IMAGES_PER_JOB)
        )
        photos = [self.collection.read(name, max(self.size, 768)) for name in names]
        for square in self.squares[start : start + SQUARES_PER_JOB]:
            for plane, band in zip(square, self._render_square(rng, photos).split(), strict=True):
                plane[:] = np.asarray(band)

    def _render_square(self, rng: Random, photos: list[Image.Image]) -> Image.Image:
        (content_type,) = rng.choices(list(self.weights), list(self.weights.values()))
        if content_type == "screen":
            return render_screen(rng, self.size, photos, self.collection.fonts)
        return {"photo": render_photo, "texture": render_texture, "leaves": render_dead_leaves}[content_type](
            rng, self.size, photos
        )


_worker_renderer: _BankRenderer


def _initialize_worker(renderer: _BankRenderer) -> None:
    """Store the renderer in a forked worker. As a job argument it would be pickled, and its buffer no longer shared."""
    global _worker_renderer
    _worker_renderer = renderer


def _render_worker_job(start: int) -> None:
    _worker_renderer.render_job(start)
