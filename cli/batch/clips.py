"""Generated animations: their length and frame rate, and a still image as the source of a clip."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import FileError, MoirekitError, wrap_file_errors
from ...core.io.images import IMAGE_FORMATS, read_image
from ...core.io.media import FrameSource, MediaSource, open_media
from ...core.io.videos.formats import get_container_format
from ...core.synthesis.parameters import COUNT_SPEC, DEFAULT_FRAME_RATE, FRAME_RATE_SPEC
from .jobs import BatchOptions, get_format_suffix

if TYPE_CHECKING:
    from ...core.io.videos.reader import VideoSource

_DEFAULT_DURATION_SECONDS = 4
_DEFAULT_FORMAT = "mp4"
_MAX_RATE_DENOMINATOR = 1001
_NTSC_RATES = {"23.976": 24, "23.98": 24, "29.97": 30, "47.952": 48, "59.94": 60, "119.88": 120}
# Browsers show a frame whose delay is 10 ms or less for 100 ms. GIF stores delays in units of 10 ms, and WebP of 1 ms.
_MAX_ANIMATION_RATES = {"GIF": 50, "WebP": 90}


@dataclass(frozen=True)
class ClipTiming:
    """The length of a generated clip, and its rate in frames per second."""

    frame_count: int
    frame_rate: Fraction


def resolve_clip_timing(frame_count: int | None, fps: str | None, output_path: Path) -> ClipTiming:
    """Validate `--count` and `--fps` for the container of `output_path`, and fill in their defaults."""
    frame_rate = parse_frame_rate(fps)
    container = get_container_format(output_path)
    if container and frame_rate > (max_rate := _MAX_ANIMATION_RATES.get(container.name, frame_rate)):
        raise MoirekitError(f"--fps must be at most {max_rate} for a {container.name}, got {fps}; write a video")
    if frame_count is None:
        frame_count = max(1, round(_DEFAULT_DURATION_SECONDS * frame_rate))
    return ClipTiming(COUNT_SPEC.validate_value(frame_count), frame_rate)


def parse_frame_rate(fps: str | None) -> Fraction:
    """Parse `--fps`. The decimal names of the NTSC rates, such as 29.97, stand for their exact values."""
    if fps is None:
        return Fraction(DEFAULT_FRAME_RATE)
    if fps in _NTSC_RATES:
        return Fraction(1000 * _NTSC_RATES[fps], 1001)
    numerator, _, denominator = fps.partition("/")
    try:
        frame_rate = float(numerator) / float(denominator or 1)
        FRAME_RATE_SPEC.validate_value(frame_rate)
    except (ValueError, ZeroDivisionError) as error:
        raise MoirekitError(
            f"--fps must be from {FRAME_RATE_SPEC.minimum:g} to {FRAME_RATE_SPEC.maximum:g}, "
            f"such as 25, 29.97 or 30000/1001, got {fps}"
        ) from error
    return Fraction(frame_rate).limit_denominator(_MAX_RATE_DENOMINATOR)


class StillClipSource(FrameSource):
    """A still image that is repeated as the frames of a clip, in 8-bit sRGB."""

    def __init__(self, still: MediaSource, timing: ClipTiming) -> None:
        from ...core.io.videos.reader import check_frame_size

        if still.image_count > 1:
            raise FileError(f"{still.path}: a clip needs one page, got {still.image_count}")
        with wrap_file_errors(still.path, (), str):
            check_frame_size(still.header.width, still.header.height)
        super().__init__(still.path, still.header, timing.frame_count)
        self.frame_rate = timing.frame_rate

    @contextmanager
    def open_frames(self) -> Iterator[VideoSource]:
        from ...core.io.videos.writer import create_video_source

        pixels = read_image(self.path).to_srgb8()
        yield create_video_source(repeat(pixels, self.image_count), self.frame_rate)


def configure_still_clips(options: BatchOptions, frame_count: int | None, fps: str | None) -> BatchOptions:
    """Turn still inputs into clips if `--count` or `--fps` is given, or if `-o` names a video or a GIF.

    Args:
        options: The command's file options.
        frame_count: The value of `--count`.
        fps: The value of `--fps`.

    Returns:
        `options`, with the function that opens the inputs and the default container set accordingly.
    """
    has_timing = frame_count is not None or fps is not None
    output_path = Path(options.output or "")
    container = None if output_path.is_dir() else get_container_format(output_path)
    if not has_timing and (container is None or container.name == "WebP"):
        return options
    if container is None:
        suffix = get_format_suffix(options.format) or output_path.suffix.lower()
        if suffix != ".webp" and any(suffix in image_format.suffixes for image_format in IMAGE_FORMATS.values()):
            raise MoirekitError(f"with --count or --fps, the output must be a video format, got {suffix}")
        options = replace(options, format=options.format or _DEFAULT_FORMAT)
        output_path = Path(f"clip{get_format_suffix(options.format)}")
    timing = resolve_clip_timing(frame_count, fps, output_path)
    return replace(options, open_input=partial(_open_as_clip, timing=timing, rejects_videos=has_timing))


def _open_as_clip(path: Path, timing: ClipTiming, rejects_videos: bool) -> MediaSource:
    source = open_media(path)
    if not source.is_video:
        return StillClipSource(source, timing)
    if rejects_videos:
        raise FileError(f"{path}: --count and --fps apply to still images, but this is a video")
    return source
