"""The filters in real GIMP 3 and 2.10, and the preview. Needs what tests/hosts/gimp/setup.sh needs."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import moirekit
from moirekit.gimp_plugin.filters import compute_compatibility_hash, describe_filters
from moirekit.gimp_plugin.host.client import Worker
from tests.hosts.gimp.host import FilterCase, Gimp

from .harness import (
    DIRECTORY_IMAGE_COUNT,
    DIRECTORY_IMAGE_SIZE,
    DIRECTORY_LABEL,
    SIZES,
    format_duration,
    format_table,
    generate_photo_array,
    generate_photo_tensor,
    measure_interleaved,
    measure_median_seconds,
    write_photos,
)

_FILTERS = {description["name"]: description for description in describe_filters()}
_COMPARISON_SIZE_NAME = "12 MP"
_PREVIEW_SIZE = (640, 480)


def generate_tables() -> Iterator[str]:
    rows, comparison_rows = [], []
    for version in ("3", "2.10"):
        with TemporaryDirectory() as temporary_directory:
            gimp = Gimp(version, Path(temporary_directory))
            layers_by_case = {name: [generate_photo_array(*size)] for name, size in SIZES.items()}
            if version == "3":
                layers_by_case[DIRECTORY_LABEL] = [
                    generate_photo_array(*DIRECTORY_IMAGE_SIZE, seed) for seed in range(DIRECTORY_IMAGE_COUNT)
                ]
            for name, layers in layers_by_case.items():
                seconds = _time_filters(
                    gimp, {filter_name: FilterCase(filter_name, layers) for filter_name in _FILTERS}
                )
                rows.append([version, name, *map(format_duration, seconds)])
            comparison_rows.append([version, *_compare_with_cli(gimp, Path(temporary_directory))])
    yield format_table(
        "GIMP, batch mode",
        ["GIMP", "Layers", *(description["title"] for description in _FILTERS.values())],
        rows,
        "One call of the procedure with its defaults on 8-bit RGB, timed inside GIMP. Each call starts a worker and "
        "imports torch, which is nearly all of the 256×256 row. The 200 are layers of one image, in one call; "
        "GIMP 2.10 takes one layer a call.",
    )
    yield format_table(
        f"GIMP against the command line, {_COMPARISON_SIZE_NAME}",
        ["GIMP", "Remove Moiré", "`moirekit remove`", "Ratio"],
        comparison_rows,
        "Medians of 3 runs each. The command reads and writes JPEG. The target is a ratio of 1.5 or less.",
    )
    yield _measure_previews()


def _time_filters(gimp: Gimp, cases: dict[str, FilterCase]) -> list[float]:
    outcomes = gimp.run(cases).values()
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        raise RuntimeError(f"{errors}\n{gimp.log}")
    return [outcome.seconds for outcome in outcomes]


def _compare_with_cli(gimp: Gimp, temporary_directory: Path) -> list[str]:
    (path,) = write_photos(temporary_directory / "in", *SIZES[_COMPARISON_SIZE_NAME])
    command = [sys.executable, "-m", "moirekit", "remove", path, "-o", temporary_directory / "out.jpg", "--overwrite"]
    case, gimp_seconds, cli_seconds = (
        FilterCase("remove", [generate_photo_array(*SIZES[_COMPARISON_SIZE_NAME])]),
        [],
        [],
    )
    for _ in range(3):
        gimp_seconds += _time_filters(gimp, {"remove": case})
        cli_seconds.append(
            measure_median_seconds(
                partial(subprocess.run, command, check=True, capture_output=True, cwd=temporary_directory)
            )
        )
    return [
        format_duration(median(gimp_seconds)),
        format_duration(median(cli_seconds)),
        f"{median(gimp_seconds) / median(cli_seconds):.2f}×",
    ]


def _measure_previews() -> str:
    (width, height), rows = SIZES[_COMPARISON_SIZE_NAME], []
    preview_image, run_counter = generate_photo_tensor(*_PREVIEW_SIZE), count(1)
    cases: list[tuple[str, dict[str, str], Callable[[], object]]] = [
        ("remove", {}, partial(moirekit.remove, preview_image)),
        ("add", {}, partial(moirekit.add, preview_image)),
        ("add", {"route": "paper"}, partial(moirekit.add, preview_image, route="paper")),
        ("pattern", {}, partial(moirekit.sample_pattern, *_PREVIEW_SIZE)),
    ]
    with Worker(
        {"python": sys.executable, "environment": {}, "compatibility_hash": compute_compatibility_hash()}
    ) as worker:
        worker.start()
        layer = {"width": width, "height": height, "format": "R'G'B' u8", "active_channels": [True] * 3}
        worker.open_layer(layer, [generate_photo_array(width, height).tobytes()])

        def render_preview(name: str, overrides: dict[str, str], is_fit_view: bool, change: str) -> None:
            run_index = next(run_counter)
            values: dict[str, Any] = {spec["name"]: spec["default"] for spec in _FILTERS[name]["parameters"]}
            values |= overrides | {"strength": {"strength": 1 / (1 + run_index)}, "seed": {"seed": run_index}}.get(
                change, {}
            )
            left = 1000 + run_index if change == "drag" else 1000
            area = [0, 0, width, height] if is_fit_view else [left, 1000, *_PREVIEW_SIZE]
            worker.wait_for_result(worker.request_render(name, values, area, list(_PREVIEW_SIZE)), lambda _: None)

        for name, overrides, core_call in cases:
            for is_fit_view in (False, True):
                changes = ["strength"] if name == "remove" else ["strength", "seed"]
                if not is_fit_view:
                    changes.append("drag")
                row = {}
                for change in changes:
                    times = measure_interleaved(
                        {"preview": partial(render_preview, name, overrides, is_fit_view, change), "core": core_call}, 5
                    )
                    row[change] = f"{format_duration(times['preview'])} ({times['preview'] / times['core']:.1f}×)"
                cells = [row.get(change, "") for change in ("strength", "seed", "drag")]
                rows.append(
                    [
                        ", ".join([_FILTERS[name]["title"], *overrides.values()]),
                        "Fit" if is_fit_view else "100%",
                        *cells,
                    ]
                )
    return format_table(
        f"GIMP 3's preview of a {_COMPARISON_SIZE_NAME} layer",
        ["Filter", "View", "Strength", "Another parameter", "A drag"],
        rows,
        "From a change to its 640×480 pixels, through the dialog's client and worker, excluding drawing; medians of 5. "
        "In brackets, the ratio to the core's call on 640×480 pixels. The target is 2 or less.",
    )
