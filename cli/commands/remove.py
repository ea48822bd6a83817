"""`moirekit remove`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ...core.errors import MoirekitError
from ...core.io.videos.formats import QUALITY_SPEC, TimeRange
from ...core.parameters import PITCH_SPEC, REMOVE_SPECS
from ..options import (
    CodecOption,
    DeviceOption,
    FormatOption,
    InputsArgument,
    MaskOption,
    OutputOption,
    OverwriteOption,
    RecursiveOption,
    add_parameter_options,
    create_model_option,
)


@add_parameter_options(*REMOVE_SPECS, PITCH_SPEC, QUALITY_SPEC)
def run_remove_command(
    inputs: InputsArgument,
    *,
    output: OutputOption = None,
    controls: dict[str, Any],
    mask: MaskOption = None,
    save_mask: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", description="Also write the detected screens as a mask: an image, or a video for a video."
        ),
    ] = None,
    model: Annotated[str | None, create_model_option("The remover.")] = None,
    finder: Annotated[str | None, create_model_option("The screen detector.")] = None,
    format: FormatOption = None,
    codec: CodecOption = None,
    start: Annotated[float, typer.Option(metavar="SECONDS", description="Process a video from this time on.")] = 0,
    duration: Annotated[
        float | None, typer.Option(metavar="SECONDS", description="Process only this much of a video.")
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", description="Also write before and after, side by side.")
    ] = False,
    recursive: RecursiveOption = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = None,
) -> None:
    """Remove moiré from photos and videos of screens, from scans and from fabric.

    photo.jpg gives photo-clean.jpg, or DIR/photo.jpg with -o DIR. By default, a file with no screen is copied.
    """
    from ...core.io.media import open_media
    from ..batch.jobs import BatchOptions
    from ..batch.runner import ProcessorFactory, run_batch

    if save_mask and (mask or controls["subject"] != "auto"):
        raise MoirekitError("--save-mask writes what the detector finds, so it needs --subject auto and no --mask")
    options = BatchOptions(
        inputs,
        output,
        "clean",
        mask,
        format,
        controls.pop(QUALITY_SPEC.name),
        recursive,
        overwrite,
        compare=compare,
        codec=codec,
        saved_mask=save_mask,
        open_input=partial(open_media, time_range=TimeRange(start, duration)),
    )

    def load_processor() -> ProcessorFactory:
        from ..batch.removal import load_removal_processor

        return load_removal_processor(controls, model, finder, device)

    run_batch(options, "Removing moiré", controls | {"model": model, "finder": finder}, load_processor)
