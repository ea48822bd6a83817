"""`moirekit scan`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...core.pages.parameters import ENHANCE_SPEC, parse_corners
from ...core.parameters import REMOVE_SPECS
from ..options import (
    DeviceOption,
    OverwriteOption,
    RecursiveOption,
    add_parameter_options,
    create_model_option,
)


@add_parameter_options(ENHANCE_SPEC, *REMOVE_SPECS)
def run_scan_command(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", description="Photos or directories.", readable=False)
    ],
    *,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE.pdf|FILE|DIR", description="Where to write. By default, next to each input."
        ),
    ] = None,
    corners: Annotated[
        str | None,
        typer.Option(
            metavar="X,Y,X,Y,X,Y,X,Y",
            description="The page's corners in pixels, clockwise from its top left, in place of detection.",
        ),
    ] = None,
    controls: dict[str, Any],
    model: Annotated[str | None, create_model_option("The remover.")] = None,
    finder: Annotated[str | None, create_model_option("The screen detector.")] = None,
    format: Annotated[
        str | None, typer.Option(metavar="NAME", description="jpg, png, tif, webp or avif. By default, each input's.")
    ] = None,
    recursive: RecursiveOption = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = None,
) -> None:
    """Turn photos of screens and slides into pages: remove moiré, straighten, crop and even out the light.

    photo.jpg gives photo-scan.jpg, or DIR/photo.jpg with -o DIR. With -o FILE.pdf, all pages go into one PDF in the
    order in which the photos were taken. A photo is never replaced.
    """
    from ...core.io.images.formats import PDF_SUFFIX
    from ..batch.jobs import BatchOptions
    from ..batch.runner import ProcessorFactory, run_batch

    corner_points = None if corners is None else parse_corners(corners, "--corners")
    options = BatchOptions(
        inputs, output, "scan", format=format, recursive=recursive, overwrite=overwrite, photos_only=True
    )

    def load_processor() -> ProcessorFactory:
        from ..batch.scan import load_scan_processor

        return load_scan_processor(controls, corner_points, model, finder, device)

    if output and output.lower().endswith(PDF_SUFFIX):
        from ..batch.document import run_document_batch

        run_document_batch(options, "Scanning", load_processor)
    else:
        run_batch(
            options, "Scanning", controls | {"corners": corners, "model": model, "finder": finder}, load_processor
        )
