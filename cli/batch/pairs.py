"""Training pairs in UHDM's layout, each with a JSON record that reproduces it."""

import json
from copy import copy
from pathlib import Path
from typing import Any

from ... import __version__
from ...core.errors import MoirekitError
from ...core.io.atomic import write_text
from ...core.io.images import DecodedImage, get_image_format, write_image
from ...core.io.media import PageSource
from .jobs import BatchOptions, ErrorHandler, Job, get_format_suffix


def assign_pair_paths(jobs: list[Job], options: BatchOptions, on_error: ErrorHandler) -> list[Job]:
    """Return `options.pairs_per_input` jobs for each still, with the paths of the target, degraded image and record.

    Videos and multi-page files are reported to `on_error`.
    """
    if not options.output:
        raise MoirekitError("--pairs needs an output directory; add -o DIR")
    directory = Path(options.output)
    input_paths = (options.mask, *(job.source.path for job in jobs))
    if any(path and path.resolve().parent == directory.resolve() for path in input_paths):
        raise MoirekitError(f"{options.output} contains inputs; choose another directory for --pairs")
    valid_jobs = []
    for job in jobs:
        if job.source.is_video:
            on_error(MoirekitError(f"{job.source.path}: --pairs needs an image, not a video"))
        elif not isinstance(job.source, PageSource):
            on_error(MoirekitError(f"{job.source.path}: --pairs needs an image, not a PDF"))
        elif job.source.image_count > 1:
            on_error(MoirekitError(f"{job.source.path}: --pairs needs one page, not {job.source.image_count}"))
        else:
            valid_jobs.append(job)
    suffix = get_format_suffix(options.format) or ".jpg"
    get_image_format(directory / f"0000_gt{suffix}")  # Rejects a video format.
    endings = (f"_gt{suffix}", f"_moire{suffix}", ".json")
    count = options.pairs_per_input
    return [
        # Each job has its own source, because the runner prefetches the next while this one is read.
        Job(index, job.input_count * count, copy(job.source), tuple(directory / f"{index:04}{end}" for end in endings))
        for job in valid_jobs
        for index in range(job.index * count, (job.index + 1) * count)
    ]


def write_pair(
    job: Job, target: DecodedImage, degraded: DecodedImage, settings: dict[str, Any], mask: Path | None
) -> None:
    """Write a pair and its record to `job.outputs`.

    Args:
        job: A job from `assign_pair_paths`.
        target: The clean image.
        degraded: The image with moiré.
        settings: The keyword arguments of `moirekit.add` that produce `degraded` from `target`, or the values of
            `--simulator`, `--crop` and `--seed` that produce both from the source.
        mask: The mask file. The record stores file names without directories, because data sets are shared.
    """
    record = {"source": job.source.path.name, "mask": mask and mask.name, "moirekit": __version__, "settings": settings}
    write_image(job.outputs[0], target, job.source.path)
    write_image(job.outputs[1], degraded, job.source.path)
    write_text(job.outputs[2], json.dumps(record, indent=2) + "\n")
