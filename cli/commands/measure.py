"""`moirekit measure`: the metrics and plots for the cards of tone refiners and generators."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...core.io.atomic import check_overwrite, write_atomically
from ...training.data.layouts import LayoutName
from ...training.tasks.generator.recipes import GeneratorPresetName, infer_preset, select_recipe
from ..console import print_message
from ..options import OverwriteOption

app = typer.Typer(no_args_is_help=True, description="Measure a tone refiner or a generator.")

ModelOption = Annotated[
    str | None, typer.Option(description="A name, a directory or owner/repo. By default, the bundled one.")
]
_VALIDATION_SEED = 2**32  # Above any seed of a training step.


@app.command("tone")
def run_measure_tone_command(
    pairs: Annotated[
        Path, typer.Argument(description="Real pairs it was not trained on.", exists=True, file_okay=False)
    ],
    model: ModelOption = None,
    layout: Annotated[LayoutName, typer.Option(description="The dataset layout.")] = "auto",
    preset: Annotated[
        str | None, typer.Option(description="The patterns' preset. By default, random for the physical engine.")
    ] = None,
    engine: Annotated[str, typer.Option(description="The patterns' engine: physical or diffusion.")] = "physical",
    draws: Annotated[int, typer.Option(description="Patterns for each pair.", ge=1)] = 4,
) -> None:
    """Compare blends with real photos of the same images, before and after the tone refiner."""
    from ...core.synthesis.patterns import sample_pattern
    from ...training.data.datasets import find_pairs
    from ...training.evaluation.tone import measure_tone

    dataset = find_pairs(pairs, layout)
    parameters: dict[str, Any] = {"engine": engine}
    if preset or engine == "physical":
        parameters["preset"] = preset or "random"
    scores = measure_tone(dataset, lambda *size, seed: sample_pattern(*size, seed=seed, **parameters), draws, model)
    reduction = 1 - scores.refined_distance / scores.blend_distance
    print_message(f"{len(dataset.pairs)} pairs, each with {draws} patterns")
    print_message(
        f"histogram distance: blend {scores.blend_distance:.3f}, refined {scores.refined_distance:.3f}, "
        f"cut {reduction:.1%}"
    )
    print_message(f"mean absolute difference: blend {scores.blend_error:.3f}, refined {scores.refined_error:.3f}")
    print_message(f"pattern kept: brightness {scores.brightness_kept:.0%}, color {scores.color_kept:.0%}")


@app.command("generator")
def run_measure_generator_command(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", file_okay=False, description="The directory for samples.jpg and spectra.png."),
    ],
    photos: Annotated[
        Path | None,
        typer.Argument(
            description="Photos or videos it was not trained on. By default, simulated ones.",
            exists=True,
            file_okay=False,
        ),
    ] = None,
    model: ModelOption = None,
    preset: Annotated[
        GeneratorPresetName | None,
        typer.Option(description="The preset whose filters select the held-out patches. By default, the model's."),
    ] = None,
    count: Annotated[int, typer.Option(description="The number of samples and of references.", ge=1, le=1024)] = 96,
    overwrite: OverwriteOption = False,
) -> None:
    """Compare a generator's samples with held-out patterns: print metrics, and render a contact sheet and spectra."""
    sheet_path, chart_path = output / "samples.jpg", output / "spectra.png"
    check_overwrite(sheet_path, chart_path, overwrite=overwrite)

    import torch

    from ...core.models.loader import load_model
    from ...core.synthesis.diffusion.sampler import sample_diffusion
    from ...training.evaluation.generator import format_comparison_tables, render_contact_sheet, render_spectrum_chart
    from ...training.tasks.generator.patches import PatchSampler

    generator = load_model(model, "generator")
    patch_size = generator.network.side
    recipe = select_recipe(preset or infer_preset(generator.config.arguments), simulated=not photos)
    references = PatchSampler(photos, patch_size, recipe, torch.device("cpu")).sample_patches(count, _VALIDATION_SEED)
    samples = sample_diffusion(patch_size, patch_size, seed=0, count=count, model=generator)
    output.mkdir(parents=True, exist_ok=True)
    with write_atomically(sheet_path) as temp_path:
        render_contact_sheet(samples, references).save(temp_path, "JPEG", quality=85, subsampling=0)
    with write_atomically(chart_path) as temp_path:
        render_spectrum_chart(samples, references).save(temp_path, "PNG")
    for line in format_comparison_tables(samples, references):
        print_message(line)
