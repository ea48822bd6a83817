"""`moirekit evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from ...core.errors import MoirekitError
from ...core.io.atomic import check_overwrite
from ...training.data.layouts import LayoutName
from ..console import print_message, print_text, show_progress_bar
from ..options import DeviceOption, OverwriteOption, create_model_option


def run_evaluate_command(
    data: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[DIR]...", description="Paired datasets: each a published split, or photo/ next to target/."
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", description="Where to write the scores and HTML reports.")
    ] = Path("evaluation"),
    model: Annotated[
        list[str] | None, create_model_option("The remover to score; repeat it to compare several.")
    ] = None,
    boxes: Annotated[
        Path | None,
        typer.Option(metavar="CSV", description="Flat regions of photos: a file with the columns file, left and top."),
    ] = None,
    clean: Annotated[
        Path | None, typer.Option(metavar="DIR", description="Images without a screen, which should be unchanged.")
    ] = None,
    layout: Annotated[LayoutName, typer.Option(description="The dataset layout, which selects the protocol.")] = "auto",
    reduce: Annotated[
        bool, typer.Option("--reduce", description="Score a photo at the size of a smaller target.")
    ] = False,
    sliders: Annotated[int, typer.Option(ge=0, description="The number of pairs that a report displays.")] = 12,
    device: DeviceOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Score removers on paired datasets, on photos without ground truth, and on images without moiré."""
    data, sources = data or [], list(dict.fromkeys(model or [""]))
    if not (data or boxes or clean):
        raise MoirekitError("there is nothing to score on; give a directory of pairs, --boxes or --clean")
    is_single_run = len(sources) == len(data) == 1
    score_directories = [
        [
            output if is_single_run else output / f"model-{model_number}" / f"set-{dataset_number}"
            for dataset_number in range(1, len(data) + 1)
        ]
        for model_number in range(1, len(sources) + 1)
    ]
    report_paths = [
        (output if is_single_run else output / f"set-{dataset_number}") / "index.html"
        for dataset_number in range(1, len(data) + 1)
    ]
    output_paths = [directory / "scores.json" for directories in score_directories for directory in directories]
    output_paths += [*report_paths, *(report_path.with_name("pictures") for report_path in report_paths)]
    check_overwrite(*output_paths, summary_path := output / "summary.json", overwrite=overwrite)

    from ...core.image_ops.progress import split_progress
    from ...core.models import load_model
    from ...training.data.content.collection import list_image_files
    from ...training.data.datasets import find_pairs
    from ...training.evaluation.suite import EvaluationSuite, write_summary
    from ...training.evaluation.unpaired import read_boxes

    datasets = [find_pairs(directory, layout, reduce) for directory in data]
    suite = EvaluationSuite(
        datasets, read_boxes(boxes) if boxes else [], list_image_files(clean) if clean else [], device
    )
    models, metrics, model_scores = [load_model(source, "remover") for source in sources], {}, []
    with show_progress_bar("Scoring") as progress:
        for index, (remover, directories) in enumerate(zip(models, score_directories, strict=True)):
            metrics[remover.name], scores = suite.run(
                remover, directories, split_progress(progress, index, len(models))
            )
            model_scores.append(scores)
            for dataset_path, directory, dataset_scores in zip(data, directories, scores, strict=True):
                print_text(dataset_scores.to_markdown() + "\n\n")
                print_message(f"Wrote {directory / 'scores.json'}, for {remover.name} on {dataset_path}")
                print_message("")
        suite.write_reports(models, model_scores, report_paths, sliders)
    for report_path in report_paths:
        print_message(f"Wrote {report_path}")
    print_text(write_summary(metrics, summary_path))
