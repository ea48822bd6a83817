"""`moirekit experiment`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from ...core.errors import MoirekitError
from ...training.data.specs import SOURCE_SPECS, Mixture
from ...training.tasks.remover.recipes import EXPERIMENT_RECIPE
from ..console import print_text
from ..options import format_choices
from .train.options import TrainingOptions, add_training_options, create_option
from .train.remover import SOURCE_SPEC, RecipeOptions


@add_training_options
def run_experiment_command(
    *,
    test: Annotated[
        Path | None,
        create_option("Real pairs to score on. Without them, it only trains.", exists=True, file_okay=False),
    ] = None,
    source: Annotated[
        list[str] | None,
        create_option(f"{format_choices(SOURCE_SPEC)} Repeat it for several.", metavar="NAME"),
    ] = None,
    recipe_options: RecipeOptions,
    options: TrainingOptions,
) -> None:
    """Train the same remover for the same number of images on each source of moiré, and score them on real pairs.

    Each source gets a subdirectory of --output. Finished runs are not repeated.
    """
    if options.minutes or options.epochs:
        raise MoirekitError("--minutes and --epochs are not comparable across sources; give --images")
    base_recipe = recipe_options.apply(EXPERIMENT_RECIPE, options)
    recipes = {}
    for name in source or [name for name in SOURCE_SPECS if Mixture({name: 1}).get_subjects() <= {"screen"}]:
        mixture = replace(base_recipe.mixture, weights={SOURCE_SPEC.validate_value(name): 1})
        used_options = {
            key: value for key, value in mixture.options.items() if key not in mixture.find_unused_options()
        }
        recipes[name] = replace(base_recipe, mixture=replace(mixture, options=used_options))
        recipes[name].mixture.validate_options()

    from ...training.evaluation.experiment import run_experiment

    print_text(run_experiment(recipes, options.output, test, recipe_options.pairs))
