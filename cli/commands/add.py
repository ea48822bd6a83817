"""`moirekit add`."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from ...core.errors import MoirekitError
from ...core.io.videos.formats import QUALITY_SPEC
from ...core.parameters import ParameterSpec
from ...core.removal.subjects import SUBJECTS
from ...core.synthesis.parameters import ADD_BATCH_SPECS, ADD_SPECS, CAMERA_EFFECT_SPECS, COUNT_SPEC, DRIFT_SPEC
from ..options import (
    CodecOption,
    DeviceOption,
    FormatOption,
    FpsOption,
    InputsArgument,
    MaskOption,
    OutputOption,
    OverwriteOption,
    RecursiveOption,
    add_parameter_options,
    create_model_option,
    format_choices,
)

AUTO_BATCH_SPEC = replace(
    ADD_BATCH_SPECS[0],
    default="auto",
    help=f"{ADD_BATCH_SPECS[0].help} Auto is varied for images, still for videos, and drifting for a new clip.",
    choices=("auto", *ADD_BATCH_SPECS[0].choices),
)
_ENGINE_SPECS = (*ADD_SPECS, *CAMERA_EFFECT_SPECS, AUTO_BATCH_SPEC, DRIFT_SPEC)
_SIMULATOR_SPEC = ParameterSpec(
    "simulator",
    "Simulator",
    "screen",
    "With --pairs, write random crops from the simulator that trains the shipped removers.",
    choices=tuple(dict.fromkeys(subject.simulator for subject in SUBJECTS.values() if subject.simulator)),
)
_CROP_SPEC = ParameterSpec(
    "crop", "Crop", 512, "The width and height of a simulator's pairs.", minimum=64, maximum=1024
)


@add_parameter_options(*_ENGINE_SPECS, QUALITY_SPEC)
def run_add_command(
    inputs: InputsArgument,
    *,
    output: OutputOption = None,
    controls: dict[str, Any],
    mask: MaskOption = None,
    generator: Annotated[str | None, create_model_option("The generator, for the diffusion engine.")] = None,
    tone_model: Annotated[str | None, create_model_option("The tone refiner, for the paper's route.")] = None,
    format: FormatOption = None,
    codec: CodecOption = None,
    pairs: Annotated[
        bool,
        typer.Option(
            "--pairs", description="Write a data set in UHDM's layout: NNNN_gt.jpg, NNNN_moire.jpg and NNNN.json."
        ),
    ] = False,
    simulator: Annotated[str | None, typer.Option(metavar="NAME", description=format_choices(_SIMULATOR_SPEC))] = None,
    crop_size: Annotated[
        int | None,
        typer.Option("--crop", metavar="N", description=f"{_CROP_SPEC.help} By default, {_CROP_SPEC.default}."),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(
            metavar="N", description="Turn each still into a clip of N frames or, with --pairs, into N pairs."
        ),
    ] = None,
    fps: FpsOption = None,
    recursive: RecursiveOption = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = None,
) -> None:
    """Add moiré to images and videos, as if they were photographed from a screen.

    photo.jpg gives photo-moire.jpg, or DIR/photo.jpg with -o DIR. Each further file uses the next seed.
    A still becomes a clip with -o clip.mp4, --count or --fps.
    """
    from ..batch.clips import configure_still_clips
    from ..batch.jobs import BatchOptions
    from ..batch.runner import ProcessorFactory, run_batch

    options = BatchOptions(
        inputs,
        output,
        "moire",
        mask,
        format,
        controls.pop(QUALITY_SPEC.name),
        recursive,
        overwrite,
        codec=codec,
        pairs=pairs,
    )
    settings = controls | {"generator": generator, "tone_model": tone_model}
    if crop_size is not None and simulator is None:
        raise MoirekitError("--crop requires --simulator")
    if simulator is not None and not pairs:
        raise MoirekitError("--simulator requires --pairs")
    if not pairs:
        options = configure_still_clips(options, count, fps)
    elif fps is not None:
        raise MoirekitError("--fps has no effect with --pairs; omit one of them")
    else:
        options = replace(options, pairs_per_input=COUNT_SPEC.validate_value(1 if count is None else count))
        if simulator is None:
            settings["keep_exposure"] = True
        else:
            settings = _resolve_simulator_settings(simulator, crop_size, settings | {"mask": mask})
            # The simulators include compression. A second pass would erase the traces of demosaicing.
            options = replace(options, format=format or "png")

    def load_processor() -> ProcessorFactory:
        from ..batch.synthesis import load_synthesis_processor

        return load_synthesis_processor(settings, device)

    run_batch(options, "Adding moiré", settings, load_processor)


def _resolve_simulator_settings(simulator: str, crop_size: int | None, settings: dict[str, Any]) -> dict[str, Any]:
    """Validate a simulator's options, and reject those of `settings` that it would ignore."""
    defaults = {spec.name: spec.default for spec in _ENGINE_SPECS}
    for name, value in settings.items():
        if name != "seed" and value != defaults.get(name):
            raise MoirekitError(f"--{name.replace('_', '-')} has no effect with --simulator; omit one of them")
    return {
        "simulator": _SIMULATOR_SPEC.validate_value(simulator),
        "crop": _CROP_SPEC.validate_value(_CROP_SPEC.default if crop_size is None else crop_size),
        "seed": settings["seed"],
    }
