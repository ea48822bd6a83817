"""Removing, adding and sampling through Python and the command line, on the CPU, at every size."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import moirekit

from .harness import (
    MAX_REPEATED_PIXELS,
    SIZE_CASES,
    format_duration,
    format_table,
    generate_photo_tensor,
    measure_median_seconds,
    write_photos,
)
from .time_breakdown import record_time_breakdown


def generate_tables() -> Iterator[str]:
    yield from _measure_python_api()
    yield _measure_cli()


def _measure_python_api() -> Iterator[str]:
    rows, seconds_per_pixel = [], {}
    for case, ((width, height), count) in SIZE_CASES.items():
        image = generate_photo_tensor(width, height)
        functions: dict[str, Callable[..., object]] = {
            "remove": lambda seed, image=image: moirekit.remove(image, device="cpu"),
            "add": partial(moirekit.add, image, device="cpu"),
            "sample_pattern": partial(moirekit.sample_pattern, width, height, device="cpu"),
        }
        repeats = 5 if width * height * count < MAX_REPEATED_PIXELS else 1
        rows.append([case])
        for name, function in functions.items():
            if repeats > 1:
                function(seed=0)
            with record_time_breakdown() as breakdown:
                times = [measure_median_seconds(partial(_call_with_each_seed, function, count)) for _ in range(repeats)]
            rows[-1].append(f"{format_duration(median(times))} ({sum(breakdown.compute) / sum(times):.0%})")
            seconds_per_pixel[name, case] = median(times) / (width * height * count)
    names = list(dict.fromkeys(name for name, _ in seconds_per_pixel))
    growth = [f"{seconds_per_pixel[name, '48 MP'] / seconds_per_pixel[name, '1920×1080']:.2f}×" for name in names]
    yield format_table(
        "Python",
        ["Images", *(f"`{name}`" for name in names)],
        [*rows, ["Time per pixel, 48 MP against 1920×1080", *growth]],
        "In brackets, the fraction of the time that is in the network or the engine. Up to 1920×1080, medians of "
        "5 runs after a warm-up; otherwise one run.",
    )


def _call_with_each_seed(function: Callable[..., object], count: int) -> None:
    for seed in range(count):
        function(seed=seed)


def _measure_cli() -> str:
    rows = []
    for case, ((width, height), count) in SIZE_CASES.items():
        with TemporaryDirectory() as temporary_directory:
            write_photos(Path(temporary_directory, "in"), width, height, count)
            for arguments in (
                ["remove", f"{temporary_directory}/in", "-o", f"{temporary_directory}/clean"],
                ["add", f"{temporary_directory}/in", "-o", f"{temporary_directory}/moire"],
                [
                    "pattern",
                    "--size",
                    f"{width}x{height}",
                    "--count",
                    str(count),
                    "-o",
                    f"{temporary_directory}/pattern.jpg",
                ],
            ):
                rows.append([f"`{arguments[0]}`", case, *_measure_command([*arguments, "--device", "cpu"])])
    return format_table(
        "Command line",
        [
            "Command",
            "Images",
            "Time",
            "Of that, start-up",
            "Fraction after start-up",
            "Fraction of total",
            "Peak memory",
        ],
        sorted(rows, key=lambda row: ("`remove`", "`add`", "`pattern`").index(row[0])),
        "JPEG in and out; one run each, in a new process. Start-up is Python's, the imports (chiefly torch) and the "
        "exit. A fraction is the time in networks, engine and codecs over that of all threads, excluding waits; "
        "loading the model counts against it.",
    )


def _measure_command(arguments: list[str]) -> list[str]:
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-m", f"{__package__}.time_breakdown", *arguments])
    seconds = time.perf_counter() - start
    metrics = json.loads(output.splitlines()[-1])
    startup_seconds = seconds - metrics["seconds"]
    fractions = (metrics["compute"] / metrics["busy"], metrics["compute"] / (metrics["busy"] + startup_seconds))
    return [
        format_duration(seconds),
        format_duration(startup_seconds),
        *(f"{fraction:.0%}" for fraction in fractions),
        f"{metrics['peak'] / 1e9:.2f} GB",
    ]
