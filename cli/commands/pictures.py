"""`moirekit pictures`."""

from pathlib import Path
from typing import Annotated

import typer

from ...core.io.atomic import check_overwrite
from ..console import print_message, show_progress_bar


def run_pictures_command(
    output: Annotated[
        Path, typer.Option("--output", "-o", description="A new directory for the images and their licenses.")
    ],
    pack: Annotated[
        Path | None, typer.Option(description="Also write them as one new .zip file of under 25 MB.")
    ] = None,
    source_directory: Annotated[
        Path | None,
        typer.Option("--from", description="Use your own directory of images instead of Debian's packages."),
    ] = None,
    licence: Annotated[str, typer.Option(description="The license to record for your own images.")] = "not stated",
    github: Annotated[
        bool, typer.Option("--github", description="Add five public sets from GitHub. Needs git.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", description="Replace the pack if it exists.")] = False,
) -> None:
    """Collect clean training images, and record the source and license of each."""
    from ...training.data.content.download import build_collection, write_pack

    if pack:
        check_overwrite(pack, overwrite=overwrite)
    with show_progress_bar("Gathering") as progress:
        counts = build_collection(
            output, source_directory=source_directory, license_name=licence, github=github, progress=progress
        )
    print_message(f"{output}: " + ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    if pack:
        with show_progress_bar("Packing") as progress:
            packed_count = write_pack(output, pack, progress=progress)
        print_message(f"{pack}: {packed_count} of {counts['kept']} images in {pack.stat().st_size / 1e6:.1f} MB")
