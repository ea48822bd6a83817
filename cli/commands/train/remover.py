"""`moirekit train remover`."""

import re
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from ....core.errors import MoirekitError
from ....core.parameters import ParameterSpec
from ....training.data.layouts import LayoutName
from ....training.data.specs import SOURCE_SPECS, BlendName, Mixture
from ....training.tasks.remover.recipes import DEFAULT_RECIPE, REMOVER_RECIPES, LossName, RemoverRecipe
from ...options import format_choices
from .options import TrainingOptions, ValidationOption, VggWeightsOption, add_training_options, create_option

_MIN_SOURCE_WEIGHT = 0.001
PRESET_SPEC = ParameterSpec("preset", "Preset", DEFAULT_RECIPE, "The recipe.", choices=tuple(REMOVER_RECIPES))
SOURCE_SPEC = ParameterSpec("source", "Source", "simulated", "The source of the pairs.", choices=tuple(SOURCE_SPECS))


@dataclass(frozen=True)
class RecipeOptions:
    """Each field overrides the field of the same name in `RemoverRecipe` or in the source specs."""

    pictures: Annotated[
        Path | None, create_option("Clean images: a directory, or a pack from `moirekit pictures`.", exists=True)
    ] = None
    pairs: Annotated[Path | None, create_option("Real pairs: the directory of a training split.", exists=True)] = None
    held_out: ValidationOption = None
    layout: Annotated[LayoutName | None, create_option("The layout of the pairs. By default, detected.")] = None
    with_real: Annotated[
        bool | None, create_option("Train on each real pair together with a synthetic one.", "--with-real")
    ] = None
    network: Annotated[
        str | None,
        create_option("A network preset, such as fc3dnet-fast, fc3dnet, esdnet or mbcnn, or a model directory."),
    ] = None
    connection: Annotated[Literal["full", "skip"] | None, create_option("FC3DNet's connections between levels.")] = None
    fusion: Annotated[Literal["mfmaf", "cbam", "cbam-residual"] | None, create_option("FC3DNet's fusion module.")] = (
        None
    )
    smoothing: Annotated[
        bool | None, create_option("Add smoothing gates, which flatten a grid after little training.", "--smoothing")
    ] = None
    loss: Annotated[LossName | None, create_option("The loss at the three output scales.")] = None
    detail_weight: Annotated[float | None, create_option("The weight of the detail-preserving loss.", ge=0)] = None
    teacher: Annotated[str | None, create_option("A remover to distill, on simulated pairs.")] = None
    vgg_weights: VggWeightsOption = None
    crop: Annotated[int | None, create_option("The crop size in pixels, for the whole run.", ge=16)] = None
    final_crop: Annotated[int | None, create_option("The crop size after three cycles of epochs.", ge=16)] = None
    bank_size: Annotated[int | None, create_option("The number of clean images to keep on the device.", ge=1)] = None
    bank_side: Annotated[int | None, create_option("Their size in pixels. Default: 1.5 × --crop.", ge=32)] = None
    patterns: Annotated[
        Path | None,
        create_option("A directory of patterns to blend, instead of the source's.", exists=True, file_okay=False),
    ] = None
    pattern_count: Annotated[int | None, create_option("The number of patterns to precompute.", ge=1)] = None
    blend: Annotated[BlendName | None, create_option("How to blend patterns, instead of the source's mode.")] = None
    generator: Annotated[
        str | None, create_option("The model that generates patterns. By default, the bundled one.")
    ] = None
    tone_model: Annotated[str | None, create_option("The tone refiner. By default, the bundled one.")] = None
    reuse: Annotated[int | None, create_option("The number of uses of each synthetic pair.", ge=1)] = None

    def apply(self, preset: RemoverRecipe, options: TrainingOptions) -> RemoverRecipe:
        """Return `preset` with these options and `options` applied."""
        overrides = {name: value for name, value in asdict(self).items() if value is not None}
        recipe_overrides = {
            field.name: overrides.pop(field.name) for field in fields(RemoverRecipe) if field.name in overrides
        }
        if self.crop:
            recipe_overrides.setdefault("final_crop", None)
        if options.init:
            recipe_overrides.setdefault("network", None)
        with_real = overrides.pop("with_real", preset.mixture.with_real)
        mixture = Mixture(preset.mixture.weights, {**preset.mixture.options, **overrides}, with_real)
        return replace(preset, settings=options.apply(preset.settings), mixture=mixture, **recipe_overrides)


@add_training_options
def run_train_remover_command(
    *,
    preset: Annotated[str, typer.Option(metavar="NAME", description=format_choices(PRESET_SPEC))] = DEFAULT_RECIPE,
    source: Annotated[
        list[str] | None,
        create_option(f"{format_choices(SOURCE_SPEC)} Repeat it for a mixture.", metavar="NAME[=WEIGHT]"),
    ] = None,
    recipe_options: RecipeOptions,
    options: TrainingOptions,
) -> None:
    """Train a network that removes moiré. Options that are omitted take the preset's values."""
    recipe = recipe_options.apply(REMOVER_RECIPES[PRESET_SPEC.validate_value(preset)], options)
    if source:
        recipe = replace(recipe, mixture=replace(recipe.mixture, weights=dict(map(_parse_weighted_source, source))))
    recipe.mixture.validate_options()

    from ....training.tasks.remover.task import train_remover

    train_remover(recipe, options.output)


def _parse_weighted_source(source: str) -> tuple[str, float]:
    match = re.fullmatch(r"([^=]*)(?:=(\d{1,6}\.?\d*|\.\d+))?", source)
    if not match or float(match[2] or 1) < _MIN_SOURCE_WEIGHT:
        raise MoirekitError(f"--source must be a name, or a name and a weight such as real=0.25, got {source}")
    return SOURCE_SPEC.validate_value(match[1]), float(match[2] or 1)
