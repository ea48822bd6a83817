"""`moirekit train tone`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ....core.errors import MoirekitError
from ....training.data.layouts import LayoutName
from ....training.tasks.tone.recipes import TONE_PRESETS, AblationComponent, ToneDataConfig, TonePresetName
from .options import TrainingOptions, ValidationOption, VggWeightsOption, add_training_options

_REFINER_SIZE_MULTIPLE = 128


@add_training_options
def run_train_tone_command(
    *,
    pairs: Annotated[
        Path, typer.Argument(description="One split of a dataset of real pairs.", exists=True, file_okay=False)
    ],
    preset: Annotated[
        TonePresetName, typer.Option(description="`small-data` is the bundled recipe, `paper` UniDemoiré's.")
    ] = "small-data",
    layout: Annotated[LayoutName, typer.Option(description="The dataset layout.")] = "auto",
    without: Annotated[
        list[AblationComponent] | None, typer.Option(description="Disable a loss or the fusion. Repeatable.")
    ] = None,
    crop: Annotated[
        int | None, typer.Option(description="The crop size in pixels (256 for TIP2018).", ge=16, le=1024)
    ] = None,
    patterns: Annotated[
        Path | None, typer.Option(description="Blend with this directory's patterns.", exists=True, file_okay=False)
    ] = None,
    generator: Annotated[
        str | None, typer.Option(description="Blend with this generator's patterns. By default, the physical engine's.")
    ] = None,
    pattern_count: Annotated[
        int | None, typer.Option(description="The number of patterns to precompute.", ge=1)
    ] = None,
    held_out: ValidationOption = None,
    vgg_weights: VggWeightsOption = None,
    options: TrainingOptions,
) -> None:
    """Train the tone refiner on real photos of screens and the images that they show."""
    from ....training.loop import train
    from ....training.tasks.tone.task import ToneTask

    if patterns and generator:
        raise MoirekitError("give --patterns or --generator, not both")
    recipe = TONE_PRESETS[preset]
    recipe = replace(
        recipe,
        settings=options.apply(recipe.settings),
        crop=crop or recipe.crop,
        pattern_count=pattern_count or recipe.pattern_count,
        **dict.fromkeys(without or [], 0),
    )
    if recipe.crop < recipe.network["side"] and recipe.crop % _REFINER_SIZE_MULTIPLE == 0:
        # Run the network at the crop size instead of upscaling the crops.
        recipe = replace(recipe, network=recipe.network | {"side": recipe.crop})
    data = ToneDataConfig(pairs, layout, held_out, patterns, generator, vgg_weights)
    train(lambda device: ToneTask(recipe, data, device), recipe.settings, options.output)
