"""The batch runner. Files are decoded and encoded in background threads while the main thread computes."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from itertools import accumulate
from typing import Any, Self

import typer

from ...core.errors import FileError, MoirekitError, is_out_of_memory
from ...core.io.atomic import check_overwrite, remove_stale_temp_files
from ...core.io.media import SaveCallback
from ..console import print_error, print_message, report_interrupted_write, show_progress_bar
from .jobs import BatchOptions, Job, assign_output_paths, check_input_is_kept, create_jobs, find_inputs
from .journal import Journal
from .masks import MaskFile
from .pairs import assign_pair_paths
from .processors import FileProcessor, JobContext

type ProcessorFactory = Callable[[JobContext], FileProcessor]

_STALE_TEMP_FILE_SECONDS = 600
# Bounded because each pending write holds a decoded image in memory.
_WRITER_THREAD_COUNT = max(1, min(4, (os.cpu_count() or 1) // 2))


class ErrorReporter:
    """Prints each error when it is called. As a context manager, exits with status 1 if there was any."""

    def __init__(self) -> None:
        self.error_count = 0

    def __call__(self, error: object) -> None:
        print_error(error)
        self.error_count += 1

    @contextmanager
    def catch_errors(self, name: object) -> Iterator[None]:
        """Report a MoirekitError or an out-of-memory error in the block as a failure of `name`, and suppress it."""
        try:
            yield
        except MoirekitError as error:
            self(error if isinstance(error, FileError) else f"{name}: {error}")
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            self(f"{name}: out of memory; close other programs, or use another device")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if self.error_count and not exception_type:
            raise typer.Exit(1)


@contextmanager
def open_background_writer(errors: ErrorReporter) -> Iterator[Callable[[SaveCallback, str], None]]:
    """Yield a function that runs a save callback in a background thread, and prints a message when it succeeds.

    A submitted callback completes even after Ctrl-C, so a training pair is never left incomplete.
    """
    pending: deque[Future[None]] = deque()

    def run_save(save: SaveCallback, message: str) -> None:
        with errors.catch_errors(message):
            warning = save()
            print_message(message)
            if warning:
                print_error(warning)

    def submit_save(save: SaveCallback, message: str) -> None:
        if len(pending) == _WRITER_THREAD_COUNT:
            pending.popleft().result()
        pending.append(executor.submit(run_save, save, message))

    with ThreadPoolExecutor(_WRITER_THREAD_COUNT) as executor:
        yield submit_save
    for future in pending:
        future.result()


def run_batch(
    options: BatchOptions, label: str, settings: dict[str, Any], load_processor: Callable[[], ProcessorFactory]
) -> None:
    """Process every input of a command. A failed input is reported, and the others continue.

    Args:
        options: The input and output options.
        label: The progress bar's text.
        settings: The other values that affect the outputs, by which the journal recognizes a repeated run.
        load_processor: Imports torch, loads the models and returns the factory of processors. It is called at most
            once, when the first input has been decoded, so that an invalid file fails quickly.

    Raises:
        typer.Exit: With status 1, if any input failed.
    """
    mask_file = MaskFile(options.mask)
    file_settings = {"mask": options.mask, "format": options.format, "quality": options.quality}
    if options.codec:
        file_settings["codec"] = options.codec
    journal = Journal(settings | file_settings, enabled=bool(options.output) and not options.pairs)
    with ErrorReporter() as errors:
        jobs = _plan_jobs(options, journal, errors)
        for directory in {job.outputs[0].parent for job in jobs}:
            remove_stale_temp_files(directory, _STALE_TEMP_FILE_SECONDS)
        load_processor = cache(load_processor)
        offsets = [0, *accumulate(job.source.image_count for job in jobs)]

        def report_progress(index: int, completed: int, total: int) -> None:
            update_bar(offsets[index] + jobs[index].source.image_count * completed / total, offsets[-1])

        def save_and_record(job: Job, save: SaveCallback) -> str | None:
            warning = save()
            journal.record_job(job)
            return warning

        with (
            show_progress_bar(label, show_frame_count=any(job.source.is_video for job in jobs)) as update_bar,
            open_background_writer(errors) as submit_save,
        ):
            for index, job in prefetch_jobs(jobs, errors):
                # An error here applies to every input, so it ends the command.
                processor = load_processor()(JobContext(job, options, mask_file, partial(report_progress, index)))
                with errors.catch_errors(job.source.path):
                    with report_interrupted_write(job.outputs[0]) if job.source.is_video else nullcontext():
                        save = processor.process_file()
                    message = f"{job.source.path} -> {', '.join(map(str, job.outputs))}"
                    submit_save(partial(save_and_record, job, save), message)
                    del save  # Frees the result as soon as it is written.
        if not errors.error_count:
            journal.remove_entries()


def _plan_jobs(options: BatchOptions, journal: Journal, errors: ErrorReporter) -> list[Job]:
    """Return the pending jobs whose outputs may be written."""
    inputs = find_inputs(options, errors)
    jobs = journal.filter_pending_jobs(create_jobs(inputs, options, errors))
    jobs = assign_pair_paths(jobs, options, errors) if options.pairs else assign_output_paths(jobs, inputs, options)
    writable_jobs = []
    for job in jobs:
        try:
            if options.photos_only:
                check_input_is_kept(job.source.path, job.outputs[0])
            check_overwrite(*job.outputs, overwrite=options.overwrite)
            writable_jobs.append(job)
        except MoirekitError as error:
            errors(error)
    return writable_jobs


def prefetch_jobs(jobs: list[Job], errors: ErrorReporter) -> Iterator[tuple[int, Job]]:
    """Yield each job that decodes, with its index, while a background thread prefetches the next."""
    with ThreadPoolExecutor(1) as executor:
        prefetches = deque(executor.submit(job.source.prefetch) for job in jobs[:1])
        for index, job in enumerate(jobs):
            if index + 1 < len(jobs):
                prefetches.append(executor.submit(jobs[index + 1].source.prefetch))
            with errors.catch_errors(job.source.path):
                prefetches.popleft().result()
                yield index, job
