"""Encoding a video track with the color tags, HDR metadata, timestamps and orientation of its source."""

import os
import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.filter import Graph
from av.video.frame import PictureType
from PIL import Image

from ...errors import MoirekitError
from .encoding import Encoding, is_size_supported, select_encoding
from .formats import ContainerFormat
from .frames import (
    BT709,
    COLOR_TAGS,
    FULL_RANGE,
    LIMITED_RANGE,
    UNSPECIFIED,
    DecodedFrame,
    Orientation,
    convert_frame,
    get_display_matrix,
    is_full_range,
    is_rgb,
)
from .inventory import list_camera_sei
from .reader import VideoSource

# ITU-T H.273 code points.
_HDR_TRANSFERS = (16, 18)  # PQ and HLG.
_SRGB_TRANSFER = 13
_BT2020_MATRICES = (9, 10)

_LIMITED_RANGE_CODECS = ("prores", "dnxhr", "v210")  # Their decoders assume it.
_MIN_DNXHR_SIZE = (256, 120)
_PALETTE_SIZE = 256


class VideoEncoder:
    """The video stream of `output`, configured from `source` and its `first_frame`.

    `quality` and `codec` are as in `select_encoding`.
    """

    def __init__(
        self,
        output: Any,
        container: ContainerFormat,
        source: VideoSource,
        first_frame: av.VideoFrame,
        quality: int,
        codec: str | None = None,
    ) -> None:
        if container.is_animation and first_frame.color_trc in _HDR_TRANSFERS:
            raise MoirekitError(f"a {container.name} cannot store HDR; write a video")
        self.encoding = encoding = select_encoding(container, source, first_frame, quality, codec)
        self.start_seconds = self.end_seconds = first_frame.time or 0.0
        self.size = first_frame.width, first_frame.height
        self._is_animation = container.is_animation
        self._orientation = Orientation.from_frame(first_frame)
        self._display_matrix = get_display_matrix(first_frame)
        self._sample_aspect_ratio = source.sample_aspect_ratio
        self._is_full_range = av.VideoFormat(encoding.pixel_format).is_rgb or (
            is_full_range(first_frame)
            and not is_rgb(first_frame.format)
            and encoding.codec not in _LIMITED_RANGE_CODECS
        )
        # DNxHR can declare only BT.709 and BT.2020.
        is_unsupported_matrix = encoding.codec == "dnxhr" and first_frame.colorspace not in _BT2020_MATRICES
        self._matrix = BT709 if is_unsupported_matrix else None
        self._durations: dict[int, int] = {}
        self._palette_graph: Any = None

        os.environ.setdefault("SVT_LOG", "1")  # Otherwise SVT-AV1 prints its configuration.
        options = _get_encoder_options(encoding, quality, first_frame)
        self.stream = output.add_stream(encoding.encoder_name, source.frame_rate, options)
        encoder = self.stream.codec_context
        encoder.pix_fmt = "pal8" if encoding.codec == "gif" else encoding.pixel_format
        self.stream.time_base = encoder.time_base = first_frame.time_base
        encoder.thread_type, encoder.bit_rate = "AUTO", 0
        if not self._is_animation:
            self._set_color_tags(first_frame)
        if encoding.codec == "hevc" and container.is_bmff:
            encoder.codec_tag = "hvc1"  # Apple's players reject the default tag, hev1.

    def conform_frame(self, frame: av.VideoFrame) -> DecodedFrame:
        """Convert `frame` to the planar format in which it is transformed."""
        return DecodedFrame(
            convert_frame(frame, self.encoding.planar_format, full_range=self._is_full_range, matrix=self._matrix),
            self._orientation,
        )

    def encode_frame(self, image: DecodedFrame | None) -> Iterator[av.Packet]:
        """Encode a conformed frame and yield the packets that are ready. None flushes the encoder."""
        frame = None
        if image is not None:
            frame = self._convert_for_animation(image) if self._is_animation else image.frame
            self._durations[frame.pts or 0] = frame.duration
            self.end_seconds = (frame.time or 0) + float(frame.duration * frame.time_base)
            frame.pict_type = PictureType.NONE  # Otherwise the encoder reuses the source's frame types.
            if not self.stream.codec_context.is_open:
                self._set_geometry(frame, image.orientation)
        for packet in self.stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            yield packet

    def _set_color_tags(self, first_frame: av.VideoFrame) -> None:
        conformed = self.conform_frame(first_frame).frame
        tags = {name: getattr(first_frame, name) for name in COLOR_TAGS}
        if conformed.format.is_rgb or is_rgb(first_frame.format) or self._matrix:
            tags["colorspace"] = self._matrix or conformed.colorspace
        if is_rgb(first_frame.format) and not conformed.format.is_rgb and first_frame.color_trc == UNSPECIFIED:
            tags |= {"color_primaries": BT709, "color_trc": _SRGB_TRANSFER}
        if self._is_full_range or is_full_range(first_frame):
            tags["color_range"] = FULL_RANGE if self._is_full_range else LIMITED_RANGE
        for name, value in (tags | {"chroma_sample_location": first_frame.chroma_location}).items():
            setattr(self.stream.codec_context, name, value)

    def _set_geometry(self, frame: av.VideoFrame, orientation: Orientation) -> None:
        """Take the size and orientation from the first output frame, since an operation may have changed them."""
        encoder = self.stream.codec_context
        encoder.width, encoder.height = self.size = frame.width, frame.height
        if not is_size_supported(self.encoding.codec, encoder.format, frame):
            encoder.pix_fmt = f"yuv444{encoder.pix_fmt[6:]}"
        min_width, min_height = _MIN_DNXHR_SIZE
        if self.encoding.codec == "dnxhr" and (frame.width < min_width or frame.height < min_height):
            raise MoirekitError(f"DNxHR needs at least {min_width}×{min_height}, not {frame.width}×{frame.height}")
        if self._is_animation:
            return
        is_stored_upright = orientation != self._orientation
        if self._display_matrix and not is_stored_upright:
            self.stream.set_display_matrix(self._display_matrix)
        if ratio := self._sample_aspect_ratio:
            encoder.sample_aspect_ratio = 1 / ratio if is_stored_upright and self._orientation.is_transposed else ratio

    def _convert_for_animation(self, image: DecodedFrame) -> av.VideoFrame:
        """Apply the orientation and the sample aspect ratio, for which animations have no tags."""
        frame = image.frame
        width = round(frame.width * (self._sample_aspect_ratio or 1))
        pixels = image.orientation.orient_array(frame.to_ndarray(format="bgra", width=width))
        pixels = np.ascontiguousarray(pixels, np.uint8)
        result = av.VideoFrame.from_ndarray(pixels, "bgra")
        result.pts, result.time_base = frame.pts, frame.time_base
        if self.encoding.codec == "gif":
            result = _create_exact_palette_frame(pixels) or self._quantize_frame(result)
        result.pts, result.time_base, result.duration = frame.pts, frame.time_base, frame.duration
        return result

    def _quantize_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        self._palette_graph = self._palette_graph or _create_palette_graph(frame)
        self._palette_graph.push(frame)
        return self._palette_graph.pull()


def _get_encoder_options(encoding: Encoding, quality: int, first_frame: av.VideoFrame) -> dict[str, str]:
    loss = 100 - quality
    hdr_parameters = _format_hdr10_parameters(first_frame, encoding.codec)
    x26x_crf = str(12 + 0.3 * loss)
    match encoding.codec:
        case "h264":
            rate_control = {"qp": "0"} if encoding.is_lossless else {"crf": x26x_crf}
            # Cameras store the date, exposure and location as unregistered SEI. x265 would replace its UUID.
            forwards_sei = str(int(bool(list_camera_sei(first_frame))))
            return rate_control | {"preset": "faster", "udu_sei": forwards_sei, "x264-params": ":".join(hdr_parameters)}
        case "hevc":
            parameters = ["log-level=none", f"lossless={int(encoding.is_lossless)}", *hdr_parameters]
            return {"crf": x26x_crf, "preset": "veryfast", "x265-params": ":".join(parameters)}
        case "vp9":
            rate_control = {"lossless": "1"} if encoding.is_lossless else {"crf": str(round(10 + 0.5 * loss))}
            return rate_control | {"cpu-used": "5", "row-mt": "1"}
        case "av1":
            return {"crf": str(round(12 + 0.5 * loss)), "preset": "9", "svtav1-params": ":".join(hdr_parameters)}
        case "webp":
            return {"quality": str(quality), "lossless": str(int(encoding.is_lossless))}
        case "prores":
            return {"profile": str(encoding.profile)}
        case "dnxhr":
            return {"profile": f"dnxhr_{encoding.profile}"}
        case _:
            return {}


def _format_hdr10_parameters(frame: av.VideoFrame, codec: str) -> list[str]:
    """Return the mastering display and content light levels of `frame`, in the syntax of the encoder of `codec`."""
    display_key, light_key = {"hevc": ("master-display", "max-cll"), "h264": ("mastering-display", "cll")}.get(
        codec, ("mastering-display", "content-light")
    )
    parameters = []
    if display := frame.side_data.get("MASTERING_DISPLAY_METADATA"):
        numbers = struct.unpack_from("=20i", bytes(display))
        values = [Fraction(numbers[index], numbers[index + 1] or 1) for index in range(0, len(numbers), 2)]
        scales = [50_000] * 8 + [10_000] * 2  # x264 and x265 take integer multiples of these units.
        texts = [
            f"{float(value):.6f}" if codec == "av1" else str(round(value * scale))
            for value, scale in zip(values, scales, strict=True)
        ]
        parameters.append(f"{display_key}=" + "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*texts))
    if levels := frame.side_data.get("CONTENT_LIGHT_LEVEL"):
        parameters.append(f"{light_key}=" + "{},{}".format(*struct.unpack_from("=2I", bytes(levels))))
    return parameters


def _create_exact_palette_frame(pixels: np.ndarray) -> av.VideoFrame | None:
    """Return BGRA `pixels` as a paletted frame, or None if that would change a color."""
    counts: Any = Image.fromarray(pixels).getcolors(_PALETTE_SIZE)
    if not counts or any(0 < color[3] < 255 for _, color in counts):
        return None
    colors = np.where(pixels[..., 3] > 0, pixels.view("<u4")[..., 0], 0)
    used_colors = np.unique([int.from_bytes(color, "little") if color[3] else 0 for _, color in counts])
    palette = np.zeros(_PALETTE_SIZE, ">u4")  # Unused entries are transparent, which lets GIF skip unchanged pixels.
    palette[: len(used_colors)] = used_colors
    indices = np.searchsorted(used_colors, colors).astype(np.uint8)
    return av.VideoFrame.from_ndarray((indices, palette.view(np.uint8).reshape(-1, 4)), "pal8")


def _create_palette_graph(frame: av.VideoFrame) -> Any:
    """Build a filter graph that computes one palette per frame. A global palette would buffer the whole clip."""
    graph = Graph()
    split, palette_generator = graph.add("split"), graph.add("palettegen", "stats_mode=single")
    palette_mapper = graph.add("paletteuse", "new=1:dither=bayer:bayer_scale=5")
    graph.link_nodes(graph.add_buffer(frame), split, palette_mapper, graph.add("buffersink"))
    split.link_to(palette_generator, 1)
    palette_generator.link_to(palette_mapper, 0, 1)
    graph.configure()
    return graph
