"""Data generation time relative to a training step of fc3dnet-fast, and memory against the size of a data set."""

import multiprocessing
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory

import psutil
import torch
from accelerate import Accelerator

from moirekit.training.data.datasets import find_pairs
from moirekit.training.data.real_pairs import open_real_pairs
from moirekit.training.data.specs import SOURCE_SPECS, Mixture
from moirekit.training.engine.step import TrainingStep
from moirekit.training.task import Batch
from moirekit.training.tasks.remover.recipes import DEFAULT_RECIPE, REMOVER_RECIPES
from moirekit.training.tasks.remover.task import RemoverTask

from .harness import SIZES, format_duration, format_table, measure_interleaved, measure_median_seconds, write_photos

CROP_SIZE = 256
BANK_SIZE = 32
PATTERN_COUNT = 2
RESIDENT_PAIR_COUNT = 8
STREAMED_PAIR_COUNTS = (100, 1000, 10000)
BATCH_COUNT = 96
"""A multiple of every source's reuse count, so that the mean includes the right fraction of newly generated batches."""


def generate_tables() -> Iterator[str]:
    with TemporaryDirectory() as temporary_directory:
        files = write_photos(Path(temporary_directory), *SIZES["1920×1080"], count=2)
        directories = {
            pair_count: _link_pairs(files, pair_count) for pair_count in (RESIDENT_PAIR_COUNT, *STREAMED_PAIR_COUNTS)
        }
        yield _measure_data_overhead(directories[RESIDENT_PAIR_COUNT], directories[STREAMED_PAIR_COUNTS[0]])
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            rows = [
                (f"{pair_count:,}", f"{pool.apply(_measure_peak_memory_bytes, [directories[pair_count]]) / 1e6:.0f} MB")
                for pair_count in STREAMED_PAIR_COUNTS
            ]
    method = "The peak resident memory of a fresh process after any of 50 batches of 4 crops."
    yield format_table("Memory against the size of a data set", ["Pairs of 1920×1080", "Memory"], rows, method)


def _measure_data_overhead(resident_directory: Path, streamed_directory: Path) -> str:
    accelerator = Accelerator()
    device, batch_size = accelerator.device, 32 if accelerator.device.type == "cuda" else 4
    recipe = replace(REMOVER_RECIPES[DEFAULT_RECIPE], crop=CROP_SIZE)

    def open_task(source: str, directory: Path) -> RemoverTask:
        options = {
            "pairs" if source == "real" else "pictures": directory,
            "bank_size": BANK_SIZE,
            "pattern_count": PATTERN_COUNT,
        }
        return RemoverTask(replace(recipe, mixture=Mixture({source: 1}, options)), device)

    def generate_batches(source: str, directory: Path) -> Iterator[Batch]:
        task = open_task(source, directory)
        for index in count():
            yield task.batch(batch_size, Random(index).getrandbits(31), index * batch_size)

    task = open_task("real", resident_directory)
    step, pairs = TrainingStep(task, recipe.settings, accelerator), task.batch(batch_size, 0, 0)
    step_seconds = measure_interleaved({"step": lambda: step(pairs, 1e-4, 0)}, repeats=7, warm_up=3)["step"]

    def measure_source(name: str, stream: Iterator[Batch]) -> list[str]:
        startup_seconds = measure_median_seconds(lambda: [next(stream)[0].shape for _ in range(32)])
        batch_seconds = (
            measure_median_seconds(lambda: [next(stream)[0].shape for _ in range(BATCH_COUNT)]) / BATCH_COUNT
        )
        return [
            f"`{name}`",
            format_duration(startup_seconds),
            format_duration(batch_seconds),
            f"{batch_seconds / step_seconds:.1%}",
        ]

    rows = [measure_source(source, generate_batches(source, resident_directory)) for source in SOURCE_SPECS]
    stream, wait_seconds = generate_batches("real", streamed_directory), []
    for _ in range(16):
        wait_seconds.append(measure_median_seconds(lambda: next(stream)))
        measure_median_seconds(lambda: step(pairs, 1e-4, 0))
    mean_wait_seconds = fmean(wait_seconds[4:])
    rows.append(
        [
            "`real`, prefetched from disk",
            format_duration(sum(wait_seconds[:4])),
            format_duration(mean_wait_seconds),
            f"{mean_wait_seconds / step_seconds:.1%}",
        ]
    )
    method = (
        f"A step of `fc3dnet-fast` on {batch_size} crops of {CROP_SIZE} pixels "
        f"takes {format_duration(step_seconds)} on {device}. "
        f"The start includes a bank of {BANK_SIZE} images, {PATTERN_COUNT} patterns and the first batches. "
        "The last row is the wait, between steps, for threads that decode 1920×1080 JPEG files."
    )
    return format_table("Making training data", ["Source", "Start", "Mean per batch", "Of a step"], rows, method)


def _link_pairs(files: list[Path], pair_count: int) -> Path:
    directory = files[0].parent / str(pair_count)
    directory.mkdir()
    for index in range(pair_count):
        for path, role in zip(files, ("moire", "gt"), strict=True):
            (directory / f"{index:05}_{role}.jpg").hardlink_to(path)
    return directory


def _measure_peak_memory_bytes(directory: Path) -> int:
    sample_pairs, peak_bytes = open_real_pairs(find_pairs(directory), CROP_SIZE, torch.device("cpu"), 0), 0
    for start in range(0, 200, 4):
        sample_pairs(4, start)
        peak_bytes = max(peak_bytes, psutil.Process().memory_info().rss)
    return peak_bytes
