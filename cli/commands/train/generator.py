"""`moirekit train generator`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ....training.tasks.generator.recipes import GeneratorPresetName, Stage, select_recipe
from .options import TrainingOptions, VggWeightsOption, add_training_options


@add_training_options
def run_train_generator_command(
    *,
    photos: Annotated[
        Path | None,
        typer.Argument(
            description="A directory of photos or videos of a white screen. By default, simulated ones.",
            exists=True,
            file_okay=False,
        ),
    ] = None,
    preset: Annotated[
        GeneratorPresetName | None,
        typer.Option(
            description="`spectral` is the bundled model's, `small` draws wide bands only, and `paper` is "
            "UniDemoiré's. By default, `spectral`, unless the resumed run or --init has another network."
        ),
    ] = None,
    stage: Annotated[Stage, typer.Option(description="What to train. `both` divides --minutes and --images.")] = "both",
    sharpness: Annotated[
        float | None, typer.Option(description="Minimum sharpness of a patch (the paper's is 15).", ge=0, le=128)
    ] = None,
    colourfulness: Annotated[
        float | None, typer.Option(description="Minimum colorfulness of a patch (the paper's is 2).", ge=0, le=128)
    ] = None,
    banding: Annotated[
        float | None,
        typer.Option(description="Minimum fraction of a patch in broad bands (the paper's is 0).", ge=0, le=1),
    ] = None,
    pool: Annotated[
        int | None, typer.Option(description="The replay buffer's size in patches; smaller starts sooner.", ge=1)
    ] = None,
    reuse: Annotated[
        int | None, typer.Option(description="Mean uses of a buffered sample; lower needs more patches.", ge=1)
    ] = None,
    vgg_weights: VggWeightsOption = None,
    options: TrainingOptions,
) -> None:
    """Train the diffusion engine's generator: an autoencoder, then a UNet on its latents."""
    from ....training.tasks.generator.stages import scale_budget, select_default_preset, train_generator

    recipe = select_recipe(preset or select_default_preset(options.output, options.init), simulated=not photos)
    autoencoder, unet = options.apply(recipe.autoencoder), options.apply(recipe.unet)
    if stage == "both" and (options.minutes or options.images):
        fraction = recipe.autoencoder_share
        autoencoder, unet = scale_budget(autoencoder, fraction), scale_budget(unet, 1 - fraction)
    values = {"sharpness": sharpness, "colourfulness": colourfulness, "banding": banding, "pool": pool, "reuse": reuse}
    overrides = {name: value for name, value in values.items() if value is not None}
    recipe = replace(recipe, autoencoder=autoencoder, unet=unet, **overrides)
    train_generator(recipe, stage, photos, vgg_weights, options.output)
