"""Selecting the codec and pixel format that preserve the most of a source."""

import re
from dataclasses import dataclass

import av

from ...errors import MoirekitError
from .formats import DEFAULT_QUALITY, VIDEO_CODECS, ContainerFormat, get_container_format
from .frames import get_subsampling, is_rgb
from .reader import VideoSource

# The integer formats that have an exact planar equivalent.
_PIXEL_FORMAT_PATTERN = re.compile(
    r"(yuva?4\d\dp|gbra?p|gray)(\d\d?le)?|gray16be|rgb24|bgra|argb|rgba|bgr0|rgba?(48|64)be"
)
_LOSSLESS_ENCODING = "lossless encoding"
_H264_RGB_FORMAT = "rgb24"  # Of the separate encoder libx264rgb.
_PROFILE_NAMES = {"xq": "4444xq"}  # Where FFmpeg's decoder and encoder differ.


@dataclass(frozen=True)
class Encoding:
    """How a video is encoded.

    Attributes:
        codec: A key of `VIDEO_CODECS`.
        pixel_format: The encoder's input format.
        profile: A key of the codec's `profiles`, or None if it has none.
        is_lossless: Whether every sample is preserved.
        dropped: The names of the source's properties that are not preserved.
    """

    codec: str
    pixel_format: str
    profile: str | None
    is_lossless: bool
    dropped: tuple[str, ...]

    @property
    def encoder_name(self) -> str:
        is_h264_rgb = (self.codec, self.pixel_format) == ("h264", _H264_RGB_FORMAT)
        return "libx264rgb" if is_h264_rgb else VIDEO_CODECS[self.codec].encoder

    @property
    def planar_format(self) -> str:
        """The planar equivalent of `pixel_format`, in which frames are transformed."""
        format = av.VideoFormat(self.pixel_format)
        if format.name.startswith("yuv"):
            return format.name
        family = ("gbrap" if _has_alpha(format) else "gbrp") if format.is_rgb else "gray"
        return family if _get_bit_depth(format) == 8 else f"{family}{_get_bit_depth(format)}le"


def select_encoding(
    container: ContainerFormat, source: VideoSource, frame: av.VideoFrame, quality: int, requested_codec: str | None
) -> Encoding:
    """Select the first codec of `container` that preserves `source`, or else the one that drops the least.

    Args:
        container: The output container.
        source: The input, whose own codec is preferred.
        frame: Its first frame.
        quality: From 0 to 100. Below the default, a lossless source may become lossy.
        requested_codec: One of `CODEC_CHOICES`, or None to select one.

    Raises:
        MoirekitError: If `source` has transparency that no candidate can store.
    """
    codec_name, _, profile = (requested_codec or "").partition("-")
    # A conversion to MP4 or WebM is for playback, so only a source in that same container stays lossless there.
    prefers_lossless = container.muxer not in ("mp4", "webm") or container is (
        source.path and get_container_format(source.path)
    )
    keeps_lossless = source.is_lossless and prefers_lossless and quality >= DEFAULT_QUALITY and not requested_codec
    codec_names = [codec_name] if codec_name else _order_codecs(container, source, frame, keeps_lossless)
    encodings = [
        _select_pixel_format(name, profile, source, frame, keeps_lossless or (name == "webp" and quality == 100))
        for name in codec_names
    ]

    def get_cost(encoding: Encoding) -> tuple[bool, bool, int]:
        is_own_editing_codec = encoding.codec == source.codec and encoding.profile is not None
        # 8 bits would cause banding in HDR and log footage.
        is_too_shallow = _get_bit_depth(av.VideoFormat(encoding.pixel_format)) == 8 < _get_bit_depth(frame.format)
        dropped = [name for name in encoding.dropped if keeps_lossless or name != _LOSSLESS_ENCODING]
        return not is_own_editing_codec, is_too_shallow, len(dropped)

    def stores_alpha(encoding: Encoding) -> bool:
        return _has_alpha(av.VideoFormat(encoding.pixel_format))

    # `has_transparency` may decode the whole file, so it is called only if the answer matters.
    candidates = sorted(encodings, key=get_cost)
    if not stores_alpha(candidates[0]) and source.has_transparency():
        candidates = list(filter(stores_alpha, candidates))
    if not candidates:
        hint = "use prores-4444 or ffv1" if requested_codec else "write MOV, MKV, WebP or GIF"
        raise MoirekitError(f"{requested_codec or container.name} cannot store its transparency; {hint}")
    return candidates[0]


def _order_codecs(
    container: ContainerFormat, source: VideoSource, frame: av.VideoFrame, keeps_lossless: bool
) -> list[str]:
    def get_rank(name: str) -> tuple[bool, ...]:
        return (
            name != source.codec,
            (VIDEO_CODECS[name].lossless == "always") != keeps_lossless,
            name == "h264" and _get_bit_depth(frame.format) > 8,  # Few players decode it.
        )

    return sorted(container.codecs, key=get_rank)


def _select_pixel_format(
    codec_name: str, profile: str, source: VideoSource, frame: av.VideoFrame, requests_lossless: bool
) -> Encoding:
    """Select the smallest format of a codec that preserves `frame`, or else the closest one."""
    codec = VIDEO_CODECS[codec_name]
    is_lossless = codec.lossless == "always" or (codec.lossless == "optional" and requests_lossless)
    needs_alpha = source.has_alpha and codec.supports_alpha
    is_gray = len(frame.format.components) < 3 and not frame.format.has_palette
    bit_depth = _get_bit_depth(frame.format)
    # Generated frames, animations and grayscale default to 4:2:0, which every player supports.
    uses_default_subsampling = is_gray or not (is_lossless or source.stream or codec.profiles)
    subsampling = [2, 2] if uses_default_subsampling else get_subsampling(frame.format)

    def list_dropped(format: av.VideoFormat) -> list[str]:
        has_same_layout = is_gray or (format.is_rgb, get_subsampling(format)) == (is_rgb(frame.format), subsampling)
        conditions = {
            f"{bit_depth}-bit depth": _get_bit_depth(format) < bit_depth,
            "chroma resolution": any(a > b for a, b in zip(get_subsampling(format), subsampling, strict=True)),
            _LOSSLESS_ENCODING: source.is_lossless and not (is_lossless and has_same_layout),
        }
        return [name for name, is_dropped in conditions.items() if is_dropped]

    def get_cost(format: av.VideoFormat) -> tuple[int, ...]:
        return (
            _has_alpha(format) != needs_alpha,
            len(list_dropped(format)),
            is_gray and is_lossless and len(format.components) > 1,
            format.is_rgb != (is_lossless and (is_gray or is_rgb(frame.format))),
            abs(_get_bit_depth(format) - bit_depth),
            sum(abs(a - b) for a, b in zip(get_subsampling(format), subsampling, strict=True)),
        )

    profiles = {profile: codec.profiles[profile]} if codec.profiles and profile else codec.profiles or {}
    formats = [
        format
        for format in map(av.VideoFormat, _list_pixel_formats(codec_name, profiles))
        if (len(format.components) > 1 or (is_gray and is_lossless)) and is_size_supported(codec_name, format, frame)
    ]
    format = min(formats, key=get_cost)
    profile_names = [name for name, names in profiles.items() if format.name in names]
    source_profile = _get_source_profile(source) if profiles and source.codec == codec_name else None
    selected_profile = source_profile if source_profile in profile_names else next(iter(profile_names), None)
    return Encoding(codec_name, format.name, selected_profile, is_lossless, tuple(list_dropped(format)))


def is_size_supported(codec_name: str, format: av.VideoFormat, frame: av.VideoFrame) -> bool:
    """Return whether the codec can encode the size of `frame` in `format`. H.264 and HEVC need whole chroma samples."""
    vertical, horizontal = get_subsampling(format)
    return codec_name not in ("h264", "hevc") or not (frame.height % vertical or frame.width % horizontal)


def _list_pixel_formats(codec_name: str, profiles: dict[str, tuple[str, ...]]) -> list[str]:
    if profiles:
        return [name for names in profiles.values() for name in names]
    if codec_name in ("gif", "webp"):
        return ["bgra"]
    names = [format.name for format in av.Codec(VIDEO_CODECS[codec_name].encoder, "w").video_formats or ()]
    return [*filter(_PIXEL_FORMAT_PATTERN.fullmatch, names), *([_H264_RGB_FORMAT] if codec_name == "h264" else [])]


def _get_source_profile(source: VideoSource) -> str:
    name = (source.stream.profile or "").lower().removeprefix("dnxhr ")
    return _PROFILE_NAMES.get(name, name)


def _get_bit_depth(format: av.VideoFormat) -> int:
    return max(8, format.components[0].bits)


def _has_alpha(format: av.VideoFormat) -> bool:
    return any(component.is_alpha for component in format.components)
