"""`moirekit train finder`."""

from pathlib import Path
from typing import Annotated

import typer

from ....training.tasks.detector.recipes import DETECTOR_TRAINING_CONFIG, DetectorRecipe
from .options import TrainingOptions, add_training_options


@add_training_options
def run_train_detector_command(
    *,
    pictures: Annotated[
        Path, typer.Option(description="Clean images: a directory, or a pack from `moirekit pictures`.", exists=True)
    ],
    crop: Annotated[int, typer.Option(description="The training crop size in pixels.", ge=32)] = DetectorRecipe.crop,
    bank_size: Annotated[
        int, typer.Option(description="The number of clean images to keep on the device.", ge=1)
    ] = DetectorRecipe.bank_size,
    teacher: Annotated[
        str | None, typer.Option(description="A detector whose logits to keep, on everything except cloth.")
    ] = None,
    options: TrainingOptions,
) -> None:
    """Train the screen detector."""
    from ....training.tasks.detector.task import train_detector

    recipe = DetectorRecipe(pictures, options.apply(DETECTOR_TRAINING_CONFIG), crop, bank_size, teacher=teacher)
    train_detector(recipe, options.output)
