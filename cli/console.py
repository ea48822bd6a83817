"""Console output: plain-text lines and a progress bar."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

# Control characters in a file name could inject terminal escape sequences, and surrogates cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def print_message(line: str) -> None:
    """Print one line to stdout, with control characters escaped."""
    _write_line(line, sys.stdout)


def print_error(error: object) -> None:
    """Print `error` to stderr as one line, prefixed with the program name."""
    _write_line(f"moirekit: {error}", sys.stderr)


def print_text(text: str) -> None:
    """Print multi-line `text` to stdout."""
    for line in text.splitlines():
        print_message(line)


@contextmanager
def report_interrupted_write(path: Path) -> Iterator[None]:
    """Report that `path` was not written if the context is left by KeyboardInterrupt."""
    try:
        yield
    except KeyboardInterrupt:
        print_error(f"interrupted, so {path} was not written")
        raise


def _write_line(line: str, stream: TextIO | None) -> None:
    """Write `line`, ignoring a closed stream so that processing continues after `| head -1`."""
    if stream is None:
        return
    try:
        # A single write keeps lines from different threads from interleaving.
        stream.write(_UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line) + "\n")
        stream.flush()
    except OSError:
        with Path(os.devnull).open("w") as null_file:  # Otherwise flushing the remaining buffer fails at exit.
            os.dup2(null_file.fileno(), stream.fileno())


@contextmanager
def show_progress_bar(label: str, show_frame_count: bool = False) -> Iterator[Callable[[float, float], None]]:
    """Display a transient progress bar if stderr is a terminal.

    Args:
        label: The text before the bar.
        show_frame_count: Also display the rate in frames per second.

    Yields:
        A callback that takes the completed and total work.
    """
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda completed, total: None
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    console = Console(stderr=True, soft_wrap=True, markup=False, highlight=False)
    columns = [*Progress.get_default_columns(), TextColumn("{task.fields[rate]}")]
    is_stdout_terminal = bool(sys.stdout and sys.stdout.isatty())
    with Progress(*columns, console=console, transient=True, redirect_stdout=is_stdout_terminal) as bar:
        task = bar.add_task(label, total=None, rate="")

        def update_progress(completed: float, total: float) -> None:
            frames_per_second = show_frame_count and bar.tasks[0].speed
            bar.update(
                task,
                completed=completed,
                total=total,
                rate=f"left, {frames_per_second:.1f} frames/s" if frames_per_second else "",
            )

        yield update_progress
