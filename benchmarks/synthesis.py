"""Moiré synthesis compared with removal, on the CPU."""

from collections.abc import Iterator
from functools import partial

import torch

import moirekit

from .harness import format_duration, format_table, generate_photo_tensor, measure_interleaved, measure_median_seconds
from .removal import create_esdnet_forward


def generate_tables() -> Iterator[str]:
    image = generate_photo_tensor(3840, 2160)
    functions = {
        "`remove`": partial(moirekit.remove, image, device="cpu"),
        "`sample_pattern`": partial(moirekit.sample_pattern, 3840, 2160, device="cpu"),
        "`add`": partial(moirekit.add, image, device="cpu"),
        "`add`, with the camera effects of `tv`": partial(moirekit.add, image, preset="tv", device="cpu"),
        "Three gratings": partial(
            moirekit.sample_pattern, 3840, 2160, engine="gratings", preset="rosette", device="cpu"
        ),
        "`refine_tone`": partial(moirekit.refine_tone, image, device="cpu"),
        '`add(route="paper")`': partial(moirekit.add, image, route="paper", device="cpu"),
    }
    times = measure_interleaved(functions, repeats=3)
    rows = [
        [name, "3840×2160", format_duration(seconds), f"{seconds / times['`remove`']:.2f}× `remove`"]
        for name, seconds in times.items()
    ]

    sample_diffusion = partial(moirekit.sample_pattern, engine="diffusion", device="cpu")
    sample_diffusion(64, 64)
    esdnet_seconds, diffusion_seconds = (
        measure_median_seconds(create_esdnet_forward(generate_photo_tensor(1920, 1080), torch.float32)),
        measure_median_seconds(partial(sample_diffusion, 768, 768)),
    )
    rows.append(["ESDNet, float32", "1920×1080", format_duration(esdnet_seconds), "1.00× ESDNet"])
    rows.append(
        [
            '`sample_pattern(engine="diffusion")`',
            "768×768",
            format_duration(diffusion_seconds),
            f"{diffusion_seconds / esdnet_seconds:.2f}× ESDNet",
        ]
    )
    yield format_table(
        "Making moiré on the CPU",
        ["", "Size", "Time", "Relative time"],
        rows,
        "At 3840×2160, medians of 3 interleaved runs after a warm-up. The last two rows are one run each.",
    )
