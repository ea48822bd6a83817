"""The supported containers and codecs, and the options that select among them. This module does not import PyAV."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...errors import MoirekitError
from ...parameters import ParameterSpec

DEFAULT_QUALITY = 90
QUALITY_SPEC = ParameterSpec(
    "quality",
    "Quality",
    DEFAULT_QUALITY,
    "Video quality: 90 is visually lossless, and lower values give smaller files.",
    0,
    100,
    1,
)


@dataclass(frozen=True)
class VideoCodec:
    """A codec that can be written.

    Attributes:
        encoder: FFmpeg's name for the encoder.
        lossless: Whether it is lossless.
        supports_alpha: Whether its alpha channel is widely decoded.
        profiles: The pixel formats of each profile, by the suffix that selects it, as in "prores-hq".
    """

    encoder: str
    lossless: Literal["never", "optional", "always"] = "never"
    supports_alpha: bool = False
    profiles: dict[str, tuple[str, ...]] | None = None


_PRORES_444 = ("yuv444p10le", "yuva444p10le")
VIDEO_CODECS = {
    "h264": VideoCodec("libx264", "optional"),
    "hevc": VideoCodec("libx265", "optional"),
    "vp9": VideoCodec("libvpx-vp9", "optional"),
    "av1": VideoCodec("libsvtav1"),
    # The first profile that supports a pixel format is its default.
    "prores": VideoCodec(
        "prores_ks",
        supports_alpha=True,
        profiles={
            **dict.fromkeys(("hq", "standard", "lt", "proxy"), ("yuv422p10le",)),
            **dict.fromkeys(("4444", "4444xq"), _PRORES_444),
        },
    ),
    "dnxhr": VideoCodec(
        "dnxhd",
        profiles=dict.fromkeys(("hq", "sq", "lb"), ("yuv422p",)) | {"hqx": ("yuv422p10le",), "444": ("yuv444p10le",)},
    ),
    "ffv1": VideoCodec("ffv1", "always", supports_alpha=True),
    "v210": VideoCodec("v210", "always"),
    "png": VideoCodec("png", "always", supports_alpha=True),
    "qtrle": VideoCodec("qtrle", "always", supports_alpha=True),
    "gif": VideoCodec("gif", supports_alpha=True),
    "webp": VideoCodec("libwebp_anim", "optional", supports_alpha=True),
}
CODEC_CHOICES = tuple(
    choice
    for name, codec in VIDEO_CODECS.items()
    if name not in ("gif", "webp")
    for choice in (name, *(f"{name}-{profile}" for profile in codec.profiles or ()))
)


@dataclass(frozen=True)
class ContainerFormat:
    """A container that can be written.

    Attributes:
        muxer: FFmpeg's name for it.
        codecs: Keys of `VIDEO_CODECS`, in order of preference.
    """

    name: str
    suffixes: tuple[str, ...]
    muxer: str
    codecs: tuple[str, ...]

    @property
    def is_animation(self) -> bool:
        return self.muxer in ("gif", "webp")

    @property
    def is_bmff(self) -> bool:
        """Whether it is based on the ISO base media file format."""
        return self.muxer in ("mp4", "mov")

    def supports_codec(self, codec: str | None) -> bool:
        """Return whether it can store `codec`, which is one of `CODEC_CHOICES`, or None for any."""
        return codec is None or codec.partition("-")[0] in self.codecs


CONTAINER_FORMATS = {
    "mp4": ContainerFormat("MP4", (".mp4", ".m4v"), "mp4", ("h264", "hevc", "vp9", "av1")),
    "mov": ContainerFormat("MOV", (".mov", ".qt"), "mov", ("h264", "hevc", "prores", "dnxhr", "v210", "png", "qtrle")),
    "mkv": ContainerFormat("MKV", (".mkv",), "matroska", ("h264", "hevc", "vp9", "av1", "prores", "ffv1")),
    "webm": ContainerFormat("WebM", (".webm",), "webm", ("vp9", "av1")),
    "gif": ContainerFormat("GIF", (".gif",), "gif", ("gif",)),
    "webp": ContainerFormat("WebP", (".webp",), "webp", ("webp",)),
}
READ_ONLY_CONTAINERS = {
    **dict.fromkeys((".avi", ".mxf"), ("mov", "mkv")),
    **dict.fromkeys((".mts", ".m2ts", ".m2t", ".3gp", ".3g2"), ("mp4", "mov", "mkv")),
}
"""The suffixes that are read but not written, each with its output containers in order of preference."""
UNSUPPORTED_VIDEO_SUFFIXES = (".asf", ".braw", ".dv", ".flv", ".mpeg", ".mpg", ".ogv", ".r3d", ".vob", ".wmv")
"""Recognized in a directory only to be reported."""


@dataclass(frozen=True)
class TimeRange:
    """A part of a video, in seconds from its beginning. A `duration` of None extends to its end."""

    start: float = 0
    duration: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.start < math.inf:
            raise MoirekitError(f"--start must be 0 or more seconds, not {self.start:g}")
        if self.duration is not None and not 0 < self.duration < math.inf:
            raise MoirekitError(f"--duration must be more than 0 seconds, not {self.duration:g}")

    @property
    def end(self) -> float:
        return math.inf if self.duration is None else self.start + self.duration


WHOLE_VIDEO = TimeRange()


def get_container_format(path: Path) -> ContainerFormat | None:
    """Return the writable container that the suffix of `path` selects, or None."""
    suffix = path.suffix.lower()
    return next((container for container in CONTAINER_FORMATS.values() if suffix in container.suffixes), None)


def check_codec(codec: str | None, container: ContainerFormat | None = None) -> None:
    """Raise a MoirekitError unless `codec` is None, or is one of `CODEC_CHOICES` that `container` can store."""
    if codec is not None and codec not in CODEC_CHOICES:
        raise MoirekitError(f"--codec must be one of {', '.join(CODEC_CHOICES)}, not {codec}")
    if container and not container.supports_codec(codec):
        names = [candidate.name for candidate in CONTAINER_FORMATS.values() if candidate.supports_codec(codec)]
        raise MoirekitError(f"{container.name} cannot store --codec {codec}; write {' or '.join(names)}")


def is_video(path: Path) -> bool:
    """Return whether `path` has a video suffix, or is a GIF or WebP with several frames."""
    container = get_container_format(path)
    if not container or not container.is_animation:
        return bool(container) or path.suffix.lower() in READ_ONLY_CONTAINERS
    from PIL import Image

    try:
        with Image.open(path, formats=["GIF", "WEBP"]) as image:
            return getattr(image, "is_animated", False)
    except (OSError, ValueError, EOFError, IndexError, Image.DecompressionBombError):
        return False  # The image reader reports the error.
