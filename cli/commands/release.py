"""`moirekit import` and `moirekit push`."""

from pathlib import Path
from typing import Annotated

import typer

from ..console import print_message
from ..options import OverwriteOption


def run_import_command(
    checkpoint: Annotated[Path, typer.Argument(description="A .pth, .tar or .ckpt file from ESDNet or UniDemoiré.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", description="The model directory to write.")],
    overwrite: OverwriteOption = False,
) -> None:
    """Convert a published checkpoint to a model directory, without executing pickled code."""
    from ...training.release.converters import checkpoints

    imported = checkpoints.import_checkpoint(checkpoint, output, overwrite=overwrite)
    print_message(f"Wrote {output}: {imported.summary}.")


def run_push_command(
    model: Annotated[
        str, typer.Argument(metavar="DIR", description="A model directory, or the name of a bundled model.")
    ],
    repository: Annotated[str, typer.Argument(metavar="OWNER/REPO", description="The repository; created if missing.")],
    scores: Annotated[
        Path | None, typer.Option(description="Add this JSON from `moirekit evaluate` to the card.")
    ] = None,
    onnx: Annotated[bool, typer.Option("--onnx", description="Include a remover's export as model.onnx.")] = False,
    public: Annotated[
        bool, typer.Option("--public", description="Make a new repository public instead of private.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", description="Show the files and the card; upload nothing.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", description="Replace a different model in the repository.")
    ] = False,
) -> None:
    """Upload a model and its card to the Hugging Face Hub, using the token of `hf auth login` or HF_TOKEN."""
    from ...training.release.upload import prepare_release, upload_release

    release = prepare_release(model, repository, scores, include_onnx=onnx)
    if dry_run:
        print_message(f"Would upload to {repository} ({'public' if public else 'private'}):")
        for name, content in release.files.items():
            print_message(f"  {name}, {content.stat().st_size if isinstance(content, Path) else len(content):,} bytes")
        for line in ["", *release.card.splitlines()]:
            print_message(line)
        return
    commit, is_public = upload_release(release, public=public, overwrite=overwrite)
    print_message(
        f"Uploaded to {repository} ({'public' if is_public else 'private'}). This version is {repository}@{commit}"
    )
    if public and not is_public:
        print_message("The repository was already private, and remains so until you change its settings on the Hub.")
