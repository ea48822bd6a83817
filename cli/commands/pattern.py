"""`moirekit pattern`."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ...core.errors import MoirekitError
from ...core.io.videos.formats import QUALITY_SPEC, get_container_format
from ...core.synthesis.parameters import BATCH_SPEC, COUNT_SPEC, DRIFT_SPEC, GRATING_SPECS, PATTERN_SPECS
from ..options import DeviceOption, FpsOption, OverwriteOption, add_parameter_options, create_model_option

_AUTO_BATCH_SPEC = replace(
    BATCH_SPEC,
    default="auto",
    help=f"{BATCH_SPEC.help} Auto is drifting in an animation, and otherwise varied.",
    choices=("auto", *BATCH_SPEC.choices),
)


@add_parameter_options(*PATTERN_SPECS, *GRATING_SPECS, _AUTO_BATCH_SPEC, DRIFT_SPEC, QUALITY_SPEC)
def run_pattern_command(
    *,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", description="An image, a video, a GIF or, for gratings, an SVG."
        ),
    ],
    size: Annotated[str, typer.Option(metavar="WxH", description="Width and height in pixels.")] = "1920x1080",
    frame_count: Annotated[
        int | None,
        typer.Option(
            "--count",
            metavar="N",
            description="The number of frames: by default 1, or 4 seconds in an animation. "
            "Several images are numbered: FILE-0000.png, ...",
        ),
    ] = None,
    fps: FpsOption = None,
    controls: dict[str, Any],
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE", description="An image that displaces the top grating.")
    ] = None,
    model: Annotated[str | None, create_model_option("The generator, for the diffusion engine.")] = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = None,
) -> None:
    """Generate a moiré pattern: a photo of a white screen, or gratings.

    A .webp is an animation if --batch is drifting or looping, and otherwise a still image.
    """
    from ...core.io.atomic import check_overwrite, write_text
    from ...core.io.images import DecodedImage, get_image_format, read_image, write_image
    from ..batch.clips import ClipTiming, parse_frame_rate, resolve_clip_timing
    from ..batch.runner import ErrorReporter, open_background_writer
    from ..console import print_message, report_interrupted_write, show_progress_bar

    width, height = _parse_size(size)
    quality = controls.pop(QUALITY_SPEC.name)
    is_svg = output.suffix.lower() == ".svg"
    container = get_container_format(output)
    is_animated = container is not None and (container.name != "WebP" or controls["batch"] in ("drifting", "looping"))
    if is_animated:
        from ...core.io.videos.reader import check_frame_size

        check_frame_size(width, height)
        timing = resolve_clip_timing(frame_count, fps, output)
    else:
        timing = ClipTiming(COUNT_SPEC.validate_value(1 if frame_count is None else frame_count), parse_frame_rate(fps))
    count = timing.frame_count
    if controls["batch"] == _AUTO_BATCH_SPEC.default:
        controls["batch"] = "drifting" if is_animated else "varied"
    if not (is_animated or is_svg):
        get_image_format(output)
    digit_count = max(4, len(str(count - 1)))
    numbered_paths = (output.with_stem(f"{output.stem}-{index:0{digit_count}}") for index in range(count))
    paths = [output] if is_animated or count == 1 else list(numbered_paths)
    check_overwrite(*paths, overwrite=overwrite)
    controls |= {
        "loop_frames": count,
        "frame_rate": float(timing.frame_rate),
        "picture": picture and read_image(picture).to_rgb8(),
    }

    from ...core.image_ops.progress import split_progress
    from ...core.synthesis.frame_renderer import check_generator
    from ...core.synthesis.patterns import pattern_as_svg, sample_pattern

    def render_frame(index: int) -> DecodedImage:
        progress = split_progress(
            lambda completed, total: update_progress(count * completed / total, count), index, count
        )
        arguments = {"first_frame": index, "model": model, "device": device, "progress": progress}
        return DecodedImage.from_tensor(sample_pattern(width, height, **arguments, **controls))

    with (
        ErrorReporter() as report_error,
        show_progress_bar("Drawing moiré", show_frame_count=is_animated) as update_progress,
        open_background_writer(report_error) as submit_write,
    ):
        if is_animated:
            from ...core.io.videos.writer import create_video_source, write_video

            frames = create_video_source((render_frame(index).pixels for index in range(count)), timing.frame_rate)
            with report_interrupted_write(output):
                write_video(output, frames, quality=quality)
            print_message(str(output))
            return
        for index, path in enumerate(paths):
            if is_svg:
                check_generator(model, controls)
                text = pattern_as_svg(width, height, first_frame=index, **controls)
                path.parent.mkdir(parents=True, exist_ok=True)
                submit_write(partial(write_text, path, text), str(path))
            else:
                submit_write(partial(write_image, path, render_frame(index)), str(path))


def _parse_size(size: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d{0,8})[xX×]([1-9]\d{0,8})", size)):
        raise MoirekitError(f"--size must be a width and a height of 1 or more, such as 1920x1080, got {size}")
    return int(match[1]), int(match[2])
