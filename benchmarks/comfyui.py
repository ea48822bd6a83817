"""The nodes in a real ComfyUI server on the CPU: their overhead over the Python calls, and their time at each size."""

import itertools
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tests.hosts.comfyui.server import Server, copy_checkout, start_server

from .harness import (
    DIRECTORY_IMAGE_COUNT,
    MAX_REPEATED_PIXELS,
    SIZE_CASES,
    format_duration,
    format_table,
    generate_photo_array,
)

_NODES = {
    "remove": "MoirekitDemoire",
    "add": "MoirekitScreenPhoto",
    "sample_pattern": "MoirekitPatternSampler",
    "blend": "MoirekitBlender",
    "refine_tone": "MoirekitToneRefiner",
}
_OTHER_NODES = ("MoirekitScan", "MoirekitGratings", "MoirekitBlender", "MoirekitToneRefiner")
_OVERHEAD_CASES = {"1920×1080": ((1920, 1080), 1), "64 of 256×256": ((256, 256), 64)}
_MIN_RUN_COUNT = 3
_MAX_RUN_COUNT = 50
_TIME_BUDGET_SECONDS = 2
_RUN_COUNTER = itertools.count()


def generate_tables() -> Iterator[str]:
    with TemporaryDirectory() as temporary_directory:
        custom_nodes_directory = copy_checkout(Path(temporary_directory, "custom_nodes", "moirekit")).parent
        shutil.copy(Path(__file__).with_name("comfyui_timer.py"), custom_nodes_directory)
        with start_server(Path(temporary_directory)) as server:
            warm_up_inputs = _write_input_images(server, (256, 256), 1)
            for function in _NODES:
                _time_node(server, function, warm_up_inputs)
            yield _measure_overhead(server)
            yield _measure_sizes(server)
            yield _measure_other_nodes(server)


def _measure_overhead(server: Server) -> str:
    rows = []
    for case, (size, count) in _OVERHEAD_CASES.items():
        inputs = _write_input_images(server, size, count)
        for function, node in _NODES.items():
            timings: list[list[float]] = []
            while len(timings) < _MIN_RUN_COUNT or (
                len(timings) < _MAX_RUN_COUNT and sum(timing[0] for timing in timings) < _TIME_BUDGET_SECONDS
            ):
                timings.append(_time_call(server, function, inputs) + _time_node(server, function, inputs))
            call_seconds, dispatched_seconds, node_seconds = map(median, zip(*timings, strict=True))
            overheads = (
                f"{format_duration(seconds)} ({seconds / call_seconds - 1:+.1%})"
                for seconds in (node_seconds, dispatched_seconds)
            )
            rows.append([f"`{node}`", case, format_duration(call_seconds), *overheads])
    return format_table(
        "What a ComfyUI node adds",
        ["Node", "Images", "Python call", "The node", "With ComfyUI's dispatch"],
        rows,
        "Both run in the server's process, interleaved; medians of 3 to 50 runs. The last column runs from the end of "
        "the node before to the start of the node after, so it includes what ComfyUI does for any node.",
    )


def _measure_sizes(server: Server) -> str:
    functions, rows = ["remove", "add", "sample_pattern"], []
    for case, (size, count) in SIZE_CASES.items():
        inputs, repeats = (
            _write_input_images(server, size, count),
            3 if size[0] * size[1] * count < MAX_REPEATED_PIXELS else 1,
        )
        times = (median(_time_node(server, name, inputs)[0] for _ in range(repeats)) for name in functions)
        rows.append([case, *map(format_duration, times)])
    return format_table(
        "ComfyUI",
        ["Images", *(f"`{_NODES[function]}`" for function in functions)],
        rows,
        f"The node's time with dispatch, without loading and saving. "
        f"The {DIRECTORY_IMAGE_COUNT} images are one batch. "
        "Up to 1920×1080, medians of 3 runs; otherwise one run.",
    )


def _measure_other_nodes(server: Server) -> str:
    rows = []
    for case in "256×256", "1920×1080", "12 MP":
        inputs, stop = _write_input_images(server, *SIZE_CASES[case]), ("StopwatchStop", {"image": ["node", 0]})
        rows.append([case])
        for node in _OTHER_NODES:
            run_node = partial(_run_timed_workflow, server, inputs, node=(node, {"image": ["start", 0]}), stop=stop)
            rows[-1].append(format_duration(median(run_node()[0] for _ in range(3))))
    return format_table(
        "Other ComfyUI nodes", ["Image", *(f"`{node}`" for node in _OTHER_NODES)], rows, "Medians of 3 runs."
    )


def _write_input_images(server: Server, size: tuple[int, int], count: int) -> dict[str, Any]:
    path = server.base_directory / f"{size[0]}x{size[1]}.npy"
    np.save(path, generate_photo_array(*size))
    return {"path": str(path), "count": count}


def _time_node(server: Server, function: str, inputs: dict[str, Any]) -> list[float]:
    """Return the node's seconds with and without ComfyUI's dispatch."""
    extra_inputs = {"sample_pattern": {"count": inputs["count"]}, "blend": {"pattern": ["start", 1]}}.get(function, {})
    node = _NODES[function], {"image": ["start", 0], **extra_inputs}
    return _run_timed_workflow(server, inputs, node=node, stop=("StopwatchStop", {"image": ["node", 0]}))


def _time_call(server: Server, function: str, inputs: dict[str, Any]) -> list[float]:
    return _run_timed_workflow(server, inputs, call=("StopwatchCall", {"image": ["start", 0], "function": function}))


def _run_timed_workflow(server: Server, inputs: dict[str, Any], **nodes: tuple[str, dict[str, Any]]) -> list[float]:
    outcome = server.run({"start": ("StopwatchStart", inputs | {"run_index": next(_RUN_COUNTER)}), **nodes})
    if outcome.status != "execution_success":
        raise RuntimeError(outcome.details)
    return outcome.filter_messages("executed")[-1]["output"]["seconds"]
