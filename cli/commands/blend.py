"""`moirekit blend`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ...core.errors import MoirekitError
from ...core.io.videos.formats import QUALITY_SPEC
from ...core.synthesis.parameters import BLEND_SPECS, DRIFT_SPEC, GRATING_SPECS, PATTERN_SPECS
from ..options import (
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
)
from .add import AUTO_BATCH_SPEC

_GENERATOR_SPECS = (
    *PATTERN_SPECS,
    *(
        replace(spec, default=0.0, help="How far each input displaces the top grating.")
        if spec.name == "bend"
        else spec
        for spec in GRATING_SPECS
    ),
    AUTO_BATCH_SPEC,
    DRIFT_SPEC,
)


@add_parameter_options(*BLEND_SPECS, *_GENERATOR_SPECS, QUALITY_SPEC)
def run_blend_command(
    inputs: InputsArgument,
    *,
    output: OutputOption = None,
    pattern: Annotated[
        Path | None,
        typer.Option(metavar="FILE", description="An image to use as the pattern. It is stretched over each input."),
    ] = None,
    controls: dict[str, Any],
    mask: MaskOption = None,
    model: Annotated[str | None, create_model_option("The generator, for the diffusion engine.")] = None,
    format: FormatOption = None,
    frame_count: Annotated[
        int | None, typer.Option("--count", metavar="N", description="Turn each still into a clip of N frames.")
    ] = None,
    fps: FpsOption = None,
    recursive: RecursiveOption = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = None,
) -> None:
    """Blend gratings, a generated moiré pattern or your own pattern over images and videos.

    photo.jpg gives photo-blend.jpg, or DIR/photo.jpg with -o DIR. Without --pattern, the options of `moirekit pattern`
    generate one at the size of each input.
    """
    from ..batch.clips import configure_still_clips
    from ..batch.jobs import BatchOptions
    from ..batch.runner import ProcessorFactory, run_batch

    options = BatchOptions(
        inputs, output, "blend", mask, format, controls.pop(QUALITY_SPEC.name), recursive, overwrite, pattern=pattern
    )
    options = configure_still_clips(options, frame_count, fps)
    blend_settings = {spec.name: controls.pop(spec.name) for spec in BLEND_SPECS}
    pattern_settings = controls | {"model": model}
    if pattern:
        defaults = {spec.name: spec.default for spec in _GENERATOR_SPECS} | {"model": None}
        if name := next((name for name, default in defaults.items() if pattern_settings[name] != default), None):
            raise MoirekitError(f"--{name.replace('_', '-')} has no effect with --pattern; omit one of them")

    def load_processor() -> ProcessorFactory:
        from ..batch.blending import load_blend_processor

        return load_blend_processor(pattern, pattern_settings, blend_settings, device)

    run_batch(options, "Blending", blend_settings | pattern_settings | {"pattern": pattern}, load_processor)
