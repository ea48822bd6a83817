"""Training logs: a progress bar or plain lines on stderr, and TensorBoard scalars and images."""

import math
import time
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from ...core.errors import MoirekitError
from .schedule import TrainingState

_MAX_IMAGES_PER_ROW = 6
_MAX_NON_FINITE_STEPS = 100


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Silence the console instead of exiting, so that training continues."""
        self.quiet = True


class TrainingReporter:
    """Accumulates step metrics on the device, and synchronizes only once per reporting interval."""

    def __init__(self, run_directory: Path, state: TrainingState) -> None:
        self.name = run_directory.name
        # purge_step discards events that a killed run logged after its last checkpoint.
        self.writer = SummaryWriter(run_directory / "tensorboard", purge_step=state.images + 1)
        console = _Console(stderr=True)
        columns = BarColumn(20), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
        self.bar = Progress(*columns, console=console, disable=not console.is_terminal)
        self.task_id = self.bar.add_task("starting", total=1)
        self.interval_seconds = 1 if console.is_terminal else 10
        self.last_time, self.last_image_count = time.monotonic(), state.images
        self.totals: Tensor | None = None
        self.step_count = 0
        self.non_finite_count = 0

    def __enter__(self) -> "TrainingReporter":
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()
        self.writer.close()

    def print_message(self, line: str) -> None:
        self.bar.console.out(f"{self.name}: {line}", highlight=False)

    def accumulate_step(self, values: Tensor) -> None:
        """Add a step's metric vector to the totals, whose extra last element counts the finite steps."""
        finite_values = torch.nn.functional.pad(values, (0, 1), value=1).where(values.isfinite().all(), 0)
        self.totals = finite_values if self.totals is None else self.totals + finite_values
        self.step_count += 1

    def is_report_due(self) -> bool:
        return time.monotonic() - self.last_time >= self.interval_seconds

    def log_progress(
        self, names: list[str], state: TrainingState, progress_fraction: float, learning_rate: float
    ) -> None:
        """Log the mean metrics since the previous call.

        Args:
            names: The name of each element of the accumulated vectors.
            state: The run's counters.
            progress_fraction: The fraction of the budget used, in [0, 1].
            learning_rate: The latest step's learning rate.

        Raises:
            MoirekitError: If too many consecutive steps were not finite.
        """
        if self.totals is None:
            return
        *totals, finite_count = self.totals.tolist()
        now = time.monotonic()
        images_per_second = (state.images - self.last_image_count) / max(now - self.last_time, 1e-9)
        skipped_count = self.step_count - round(finite_count)
        self.non_finite_count = 0 if finite_count else self.non_finite_count + skipped_count
        self.totals = None
        self.step_count = 0
        self.last_time = now
        self.last_image_count = state.images

        means = {
            name: total / finite_count if finite_count else math.nan for name, total in zip(names, totals, strict=True)
        }
        scalars = means | {
            "run/learning rate": learning_rate,
            "run/images per second": images_per_second,
            "run/skipped steps": skipped_count,
        }
        for name, value in scalars.items():
            self.writer.add_scalar(name, value, state.images)
        parts = [f"step {state.steps}", f"{state.images:,} images", f"{images_per_second:.1f}/s"]
        parts += [f"{name} {mean:.4g}" for name, mean in means.items() if "/" not in name]
        if skipped_count:
            parts.append(f"{skipped_count} steps not finite")
        line = ", ".join(parts)
        self.bar.update(self.task_id, completed=progress_fraction, description=line)
        if self.bar.disable:
            self.print_message(f"{progress_fraction:4.0%}, {state.seconds:.0f} s, {line}")
        if self.non_finite_count >= _MAX_NON_FINITE_STEPS:
            raise MoirekitError(
                f"the last {self.non_finite_count} steps were not finite; "
                "try a lower --learning-rate or --precision float32"
            )

    def log_metrics(self, metrics: dict[str, float], state: TrainingState) -> None:
        """Log validation metrics at the image count of `state`."""
        for name, value in metrics.items():
            self.writer.add_scalar(f"held out/{name}", value, state.images)
        if metrics:
            self.print_message("held out: " + ", ".join(f"{name} {value:.3g}" for name, value in metrics.items()))

    def log_images(self, rows: list[Tensor], state: TrainingState) -> None:
        """Log `rows`, each of shape (B, 3, H, W) in [0, 1], as one image grid padded to the widest row."""
        if rows:
            strips = [torch.cat(list(row[:_MAX_IMAGES_PER_ROW].float()), dim=2) for row in rows]
            width = max(strip.shape[2] for strip in strips)
            grid = torch.cat([torch.nn.functional.pad(strip, (0, width - strip.shape[2])) for strip in strips], dim=1)
            self.writer.add_image("pictures", grid.nan_to_num().clamp(0, 1).cpu(), state.images)
        self.writer.flush()
