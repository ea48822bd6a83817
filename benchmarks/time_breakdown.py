"""A time profile. As a program, it runs one `moirekit` command and prints its metrics as JSON.

Time is counted on every thread, except while the main one waits for another. The networks, the engine and the
codecs are the functions that `record_time_breakdown` patches; everything else is overhead.
"""

import json
import re
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch


@dataclass
class TimeBreakdown:
    """Seconds, as lists because threads append to them."""

    compute: list[float] = field(default_factory=list)
    workers: list[float] = field(default_factory=list)
    waiting: list[float] = field(default_factory=list)

    def compute_busy_seconds(self, seconds: float) -> float:
        """Return the total time of all threads in a run whose main thread took `seconds`."""
        return seconds - sum(self.waiting) + sum(self.workers)


@contextmanager
def record_time_breakdown() -> Iterator[TimeBreakdown]:
    import pyvips

    from moirekit.core.networks.detector import ScreenDetector
    from moirekit.core.networks.fc3dnet import Core, FC3DNet
    from moirekit.core.synthesis import frame_renderer

    breakdown, original_submit = TimeBreakdown(), ThreadPoolExecutor.submit
    compute_targets = [
        (FC3DNet, "encode"),
        (Core, "forward"),
        (FC3DNet, "decode"),
        (frame_renderer, "render_screen_photo"),
    ]
    compute_targets += [(ScreenDetector, name) for name in ("encode", "encode_bands", "compute_logits")]
    compute_targets += [
        (pyvips.Operation, "call"),
        (pyvips.Image, "write_to_memory"),
    ]  # libvips decodes lazily, on output.
    wait_targets = [(Future, "result"), (ThreadPoolExecutor, "shutdown")]

    def submit_timed(pool: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        return original_submit(pool, _add_timing(function, breakdown.workers), *arguments)

    with ExitStack() as stack:
        for targets, durations in ((compute_targets, breakdown.compute), (wait_targets, breakdown.waiting)):
            for owner, name in targets:
                stack.enter_context(patch.object(owner, name, _add_timing(getattr(owner, name), durations)))
        stack.enter_context(patch.object(ThreadPoolExecutor, "submit", submit_timed))
        yield breakdown


def _add_timing(function: Callable[..., Any], durations: list[float]) -> Callable[..., Any]:
    def call_timed(*arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        try:
            return function(*arguments, **options)
        finally:
            durations.append(time.perf_counter() - start)

    return call_timed


def _get_peak_memory_bytes() -> int:
    status_path = Path("/proc/self/status")  # On Linux, getrusage would report the parent's peak if that is higher.
    match = re.search(r"VmHWM:\s*(\d+)", status_path.read_text()) if status_path.exists() else None
    return int(match[1]) * 1024 if match else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _main() -> None:
    from moirekit.cli.main import configure_torch_environment, reduce_gc_frequency, run_cli

    configure_torch_environment()
    with reduce_gc_frequency(), record_time_breakdown() as breakdown:
        # Imports are start-up, including those that typer and the commands defer. Loading the model is not.
        run_cli(["--version"])
        for module in ("cli.batch.runner", "core.removal.pipeline", "core.synthesis.pipeline"):
            import_module(f"moirekit.{module}")
        start = time.perf_counter()
        exit_code = run_cli(sys.argv[1:])
        seconds = time.perf_counter() - start
    busy_seconds = breakdown.compute_busy_seconds(seconds)
    print(
        json.dumps(
            {
                "seconds": seconds,
                "compute": sum(breakdown.compute),
                "busy": busy_seconds,
                "peak": _get_peak_memory_bytes(),
            }
        )
    )
    sys.exit(exit_code)


if __name__ == "__main__":
    _main()
