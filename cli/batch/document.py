"""Running a command whose results all go into one PDF."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from ...core.errors import MoirekitError
from ...core.io.atomic import check_overwrite
from ...core.io.media import PageSource
from ...core.io.pdf_writer import PdfPage, encode_pdf_page, write_pdf
from ..console import print_error, print_message, report_interrupted_write, show_progress_bar
from .jobs import BatchOptions, check_input_is_kept, create_jobs, find_inputs
from .masks import MaskFile
from .processors import JobContext
from .runner import ErrorReporter, ProcessorFactory, prefetch_jobs


def run_document_batch(options: BatchOptions, label: str, load_processor: Callable[[], ProcessorFactory]) -> None:
    """Process every input, and write the results to the PDF `options.output` in the order in which they were taken.

    The arguments are those of `run_batch`. A failed input is reported and left out.

    Raises:
        typer.Exit: With status 1, if any input failed.
    """
    output_path = Path(options.output or "")
    if options.format not in (None, "pdf"):
        raise MoirekitError(f"{output_path} is a PDF, not {options.format}; omit --format, or change the name")
    if output_path.is_dir():
        raise MoirekitError(f"{output_path} is a directory; end its name with / to write images into it")
    for path in options.inputs:
        check_input_is_kept(path, output_path)
    check_overwrite(output_path, overwrite=options.overwrite)
    load_processor = cache(load_processor)
    pages: list[PdfPage] = []
    source_paths: list[Path] = []
    with ErrorReporter() as errors, report_interrupted_write(output_path):
        jobs = create_jobs(_find_inputs_in_natural_order(options, errors), options, errors)
        with show_progress_bar(label) as update_bar:

            def report_progress(index: int, completed: int, total: int) -> None:
                update_bar(index + completed / total, len(jobs))

            for index, job in prefetch_jobs(jobs, errors):
                processor = load_processor()(JobContext(job, options, MaskFile(None), partial(report_progress, index)))
                with errors.catch_errors(job.source.path):
                    assert isinstance(job.source, PageSource)
                    pages += list(map(encode_pdf_page, processor.create_operation().apply(job.source.read_pages())))
                    source_paths.append(job.source.path)
                    if report := processor.get_report():
                        print_error(f"{job.source.path}: {report}")
        if pages:
            # The PDF gets no permission that its most private photo lacks.
            private_path = min(source_paths, key=lambda path: (path.stat().st_mode & 0o066).bit_count())
            write_pdf(output_path, _sort_by_capture_time(pages), private_path)
            print_message(f"{len(pages)} {'page' if len(pages) == 1 else 'pages'} -> {output_path}")


def _find_inputs_in_natural_order(options: BatchOptions, errors: ErrorReporter) -> dict[Path, Path]:
    """Return `find_inputs` in the order of the arguments. In a directory, 9.jpg comes before 10.jpg."""
    # Without an output path, the pages that an earlier run wrote next to the photos are excluded.
    inputs = find_inputs(replace(options, output=None), errors)

    def get_sort_key(path: Path) -> tuple[int, list[str | int]]:
        argument_index = next(index for index, argument in enumerate(options.inputs) if path.is_relative_to(argument))
        parts = re.split(r"(\d+)", str(path).casefold())
        return argument_index, [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return {path: inputs[path] for path in sorted(inputs, key=get_sort_key)}


def _sort_by_capture_time(pages: list[PdfPage]) -> list[PdfPage]:
    """Sort the pages that have a capture time among themselves. The others keep their index."""
    dated_pages = iter(sorted((page for page in pages if page.capture_time), key=lambda page: page.capture_time))
    return [next(dated_pages) if page.capture_time else page for page in pages]
