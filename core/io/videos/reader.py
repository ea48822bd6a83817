"""Opening and sequentially decoding a video or an animation."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.error import FFmpegError
from av.stream import Disposition
from PIL import Image, ImageSequence

from ...errors import MoirekitError, wrap_file_errors
from .containers import animations
from .demuxing import check_complete, demux_packets, get_demuxer_name, get_packet_seconds, open_container, seek_before
from .formats import WHOLE_VIDEO, TimeRange, get_container_format
from .frames import Orientation
from .timing import deinterlace_frames, normalize_timestamps

MAX_FRAME_PIXELS = 8192 * 8192
# Browsers replace an animation's frame delay of up to 10 ms by 100 ms.
_MAX_IGNORED_DELAY_MS = 10
_DEFAULT_DELAY_MS = 100
_DEFAULT_FRAME_RATE = Fraction(25)
_TIME_TOLERANCE_SECONDS = 0.001  # Matroska rounds timestamps to milliseconds.
_CODEC_NAMES = {"dnxhd": "dnxhr"}  # Where FFmpeg's name differs from the key of `VIDEO_CODECS`.

type FrameOrPacket = av.VideoFrame | av.Packet
"""A decoded frame, or a packet of another track."""


@dataclass
class VideoSource:
    """The input of `write_video`: a file's video track, an animation or generated frames.

    Attributes:
        items: Progressive frames with increasing timestamps, interleaved with the packets of other tracks.
        size: The displayed width and height.
        frame_rate: The nominal rate of the frames in `items`.
        codec: The name of the source's codec, or "" for generated frames.
        has_alpha: Whether the frames have an alpha channel, which may be opaque.
        loop_count: How many times an animation plays. 0 means forever.
        path: The file, or None for generated frames.
        sample_aspect_ratio: The width of a stored pixel divided by its height, if it is declared.
        stream: The PyAV video stream, which gives access to the file's other tracks and metadata.
        is_transposed: Whether the stored rows are displayed as columns.
        is_interlaced: Whether the file is interlaced, so that `items` has one frame per field.
        is_trimmed: Whether a time range excludes some of the file's frames.
        start_seconds: The file's timestamp that becomes 0 in the output. It is already subtracted from the frames.
        end_seconds: The file's timestamp at which the time range ends.
        skipped_seconds: The time from the file's first frame to the first frame of the time range.
        side_data_indices: For each type of frame side data decoded so far, the index of its first frame.
        count_frames: Counts the frames in `items`, which may require demuxing the whole file.
    """

    items: Iterator[FrameOrPacket]
    size: tuple[int, int]
    frame_rate: Fraction
    codec: str = ""
    has_alpha: bool = False
    loop_count: int = 0
    path: Path | None = None
    sample_aspect_ratio: Fraction | None = None
    stream: Any = None
    is_transposed: bool = False
    is_interlaced: bool = False
    is_trimmed: bool = False
    start_seconds: Fraction = Fraction(0)
    end_seconds: float = math.inf
    skipped_seconds: Fraction = Fraction(0)
    side_data_indices: dict[str, int] = field(default_factory=dict)
    count_frames: Callable[[], int] = lambda: 0
    close: Callable[[], None] = lambda: None

    def has_transparency(self) -> bool:
        """Return whether any pixel is not opaque. The first call decodes the file until it finds one."""
        return self.has_alpha and self._has_transparent_frame

    @cached_property
    def is_lossless(self) -> bool:
        """Whether the file is encoded without loss."""
        if not self.path:
            return False
        with _wrap_read_errors(self.path):
            return _is_lossless_track(self.path) if self.stream else animations.is_lossless_webp(self.path)

    @cached_property
    def _has_transparent_frame(self) -> bool:
        if not self.path:
            return True
        with open_video(self.path) as video:
            frames = (item for item in video.items if isinstance(item, av.VideoFrame))
            return any(frame.to_ndarray(format="rgba")[..., 3].min() < 255 for frame in frames)


@contextmanager
def open_video(path: Path, time_range: TimeRange = WHOLE_VIDEO) -> Iterator[VideoSource]:
    """Open a video or an animation for one sequential pass.

    Args:
        path: The file.
        time_range: Selects the frames that start within it.

    Raises:
        FileError: If the file is invalid, or the range has no frames. Iterating `items` raises it for damaged frames.
    """
    container = get_container_format(path)
    with _wrap_read_errors(path):
        source = (_open_animation if container and container.is_animation else _open_video_track)(path, time_range)
    source.items = _validate_frames(path, source.items, source.side_data_indices)
    try:
        yield source
    finally:
        source.close()


def find_video_stream(file: Any) -> Any:
    """Return the first video stream of a PyAV container that is not cover art."""
    stream = next((stream for stream in file.streams.video if not stream.disposition & Disposition.attached_pic), None)
    if not stream or not stream.codec_context:
        raise MoirekitError("it has no video track that can be decoded")
    return stream


def _open_video_track(path: Path, time_range: TimeRange) -> VideoSource:
    file = open_container(path)
    try:
        check_complete(path, file)
        stream = find_video_stream(file)
        decoder = stream.codec_context
        check_frame_size(decoder.width, decoder.height)
        if "1" in (stream.metadata.get("alpha_mode"), stream.metadata.get("ALPHA_MODE")):
            raise MoirekitError("its WebM transparency would be lost; export it as ProRes 4444")
        with closing(_decode_frames(path)) as frames:
            first_frame = next(frames, None)
        if not first_frame:
            raise MoirekitError("it has no frames")
        size = first_frame.width, first_frame.height
        is_transposed = Orientation.from_frame(first_frame).is_transposed
        frames_per_packet = 2 if first_frame.interlaced_frame else 1
        codec: str = decoder.codec.canonical_name
        source = VideoSource(
            iter(()),
            (size[1], size[0]) if is_transposed else size,
            _get_frame_rate(stream, first_frame) * frames_per_packet,
            _CODEC_NAMES.get(codec, codec),
            has_alpha=first_frame.format.has_palette
            or any(component.is_alpha for component in first_frame.format.components),
            path=path,
            sample_aspect_ratio=Fraction(stream.sample_aspect_ratio or 0) or None,
            is_transposed=is_transposed,
            stream=stream,
            is_interlaced=first_frame.interlaced_frame,
            count_frames=lambda: frames_per_packet * _scan_time_range(path, time_range).frame_count,
            close=file.close,
        )
        if file.format.name == "mpegts":  # Its timestamps start at an arbitrary clock value.
            source.start_seconds = Fraction(file.start_time or 0, av.time_base)
        if time_range != WHOLE_VIDEO and (scan := _scan_time_range(path, time_range)).is_trimmed:
            source.is_trimmed = True
            source.start_seconds, source.end_seconds = scan.start_seconds, scan.end_seconds
            source.skipped_seconds = scan.start_seconds - (stream.start_time or 0) * stream.time_base
            seek_before(file, stream, scan.start_seconds)
        decoder.thread_type = "AUTO"
        # By default, FFmpeg conceals errors. H.264 flags such frames, and "explode" rejects a start in an open GOP.
        decoder.options = {} if codec == "h264" else {"err_detect": "explode"}
        items = deinterlace_frames(normalize_timestamps(_decode_track(file, source, first_frame)))
        source.items = _select_frames(items, source)
    except BaseException:
        file.close()
        raise
    return source


def _get_frame_rate(stream: Any, first_frame: av.VideoFrame) -> Fraction:
    rate = Fraction(stream.guessed_rate or _DEFAULT_FRAME_RATE)
    if first_frame.interlaced_frame and stream.codec_rate:  # FFmpeg may guess the field rate.
        return min(rate, Fraction(stream.codec_rate))
    return rate


@dataclass(frozen=True)
class _RangeScan:
    """The frames of a time range: their count, the first one's timestamp and that of the frame after the last."""

    frame_count: int
    start_seconds: Fraction
    end_seconds: float
    is_trimmed: bool


def _scan_time_range(path: Path, time_range: TimeRange) -> _RangeScan:
    """Locate `time_range` by demuxing, without decoding."""
    with _wrap_read_errors(path), open_container(path) as file:
        stream = find_video_stream(file)
        origin = (file.start_time or 0) / av.time_base - _TIME_TOLERANCE_SECONDS
        start, end = origin + time_range.start, origin + time_range.end
        seek_before(file, stream, start)
        times = [get_packet_seconds(packet) for packet in demux_packets(file, end, stream) if not packet.is_discard]
        selected = [time for time in times if start <= time < end]
        _check_frames_selected(len(selected), time_range)
        end_seconds = min((time for time in times if time >= end), default=math.inf)
        return _RangeScan(len(selected), min(selected), float(end_seconds), len(selected) < len(times))


def _check_frames_selected(frame_count: int, time_range: TimeRange) -> None:
    if not frame_count:
        end = "its end" if time_range.duration is None else f"{time_range.end:g} s"
        raise MoirekitError(f"it has no frames from {time_range.start:g} s to {end}")


def _decode_frames(path: Path, **decoder_options: str) -> Generator[av.VideoFrame]:
    with open_container(path) as file:
        stream = find_video_stream(file)
        stream.codec_context.options = decoder_options
        yield from file.decode(stream)


def _decode_track(file: Any, source: VideoSource, first_frame: av.VideoFrame) -> Iterator[FrameOrPacket]:
    """Yield the frames from the last keyframe before the time range, and the packets of the other tracks."""
    is_avi = get_demuxer_name(file) == "avi"
    decoder_delay = (first_frame.dts or 0) - (source.stream.start_time or 0)

    def decode_packet(packet: av.Packet | None) -> Iterator[av.VideoFrame]:
        for frame in source.stream.decode(packet):
            frame.time_base = source.stream.time_base
            if is_avi:  # It stores only decoding times, from which FFmpeg guesses wrongly for B-frames.
                frame.pts = None if frame.dts is None else frame.dts - decoder_delay
            elif frame.pts is None:
                frame.pts = frame.best_effort_timestamp
            yield frame

    pending: deque[av.Packet] = deque()
    for packet in demux_packets(file, source.end_seconds):
        if packet.stream is not source.stream:
            yield packet
            continue
        is_before_range = source.is_trimmed and get_packet_seconds(packet) < source.start_seconds
        if is_before_range and packet.is_keyframe:
            pending.clear()
        pending.append(packet)
        while pending and not is_before_range:
            yield from decode_packet(pending.popleft())
    for packet in [*pending, None]:  # None flushes the decoder.
        yield from decode_packet(packet)


def _select_frames(items: Iterator[FrameOrPacket], source: VideoSource) -> Iterator[FrameOrPacket]:
    """Drop the frames outside the time range, and subtract its start from the timestamps of the others."""
    for item in items:
        if isinstance(item, av.VideoFrame):
            seconds = (item.pts or 0) * item.time_base
            if source.is_trimmed and not (source.start_seconds <= seconds and float(seconds) < source.end_seconds):
                continue
            item.pts = (item.pts or 0) - round(source.start_seconds / item.time_base)
        yield item


def _is_lossless_track(path: Path) -> bool:
    with open_container(path) as file:
        decoder = find_video_stream(file).codec_context
        codec, profile, extradata = decoder.codec, decoder.profile, decoder.extradata or b""
    if not (codec.lossy and codec.lossless) and codec.canonical_name not in ("hevc", "vp9"):
        return codec.lossless
    with closing(_decode_frames(path, export_side_data="venc_params")) as frames:
        if codec.canonical_name == "hevc":  # FFmpeg does not export the mode, but x265 records its options.
            return any(b" lossless " in bytes(data) for data in (extradata, *next(frames).side_data[:]))
        if codec.canonical_name == "vp9" or profile == "High 4:4:4 Predictive":
            parameters = (frame.side_data.get("VIDEO_ENC_PARAMS") for frame in frames)
            return all(frame_parameters is not None and frame_parameters.qp <= 0 for frame_parameters in parameters)
    return False


def _open_animation(path: Path, time_range: TimeRange) -> VideoSource:
    """Decode with Pillow, which composites frames as browsers do."""
    animations.list_content(path)  # Rejects a truncated file.
    image: Any = Image.open(path, formats=["GIF", "WEBP"])
    check_frame_size(*image.size)

    def iterate_frames() -> Iterator[tuple[int, int]]:
        """Seek `image` to each selected frame, and yield its start and duration in milliseconds."""
        start = 0
        for page in ImageSequence.Iterator(image):
            if start >= 1000 * time_range.end:
                return
            page.load()
            delay = page.info.get("duration") or 0
            duration = round(delay) if delay > _MAX_IGNORED_DELAY_MS else _DEFAULT_DELAY_MS
            if start >= 1000 * time_range.start:
                yield start, duration
            start += duration

    def decode_frames() -> Iterator[FrameOrPacket]:
        for start, duration in iterate_frames():
            frame = av.VideoFrame.from_ndarray(np.array(image.convert("RGBA")), "rgba")
            frame.pts, frame.duration, frame.time_base = start - first_start, duration, Fraction(1, 1000)
            yield frame

    has_alpha, loop_count, frame_count = image.has_transparency_data, image.info.get("loop"), image.n_frames
    # GIF stores the number of repetitions, and WebP the number of plays.
    loop_count = 1 if loop_count is None else loop_count + (loop_count > 0 and image.format == "GIF")
    first_start = 0
    if time_range != WHOLE_VIDEO:
        starts = [start for start, _ in iterate_frames()]
        _check_frames_selected(len(starts), time_range)
        first_start, frame_count = starts[0], len(starts)
    return VideoSource(
        decode_frames(),
        image.size,
        _DEFAULT_FRAME_RATE,
        image.format.lower(),
        has_alpha,
        loop_count,
        path,
        is_trimmed=frame_count < image.n_frames,
        skipped_seconds=Fraction(first_start, 1000),
        count_frames=lambda: frame_count,
        close=image.close,
    )


def _validate_frames(
    path: Path, items: Iterator[FrameOrPacket], side_data_indices: dict[str, int]
) -> Iterator[FrameOrPacket]:
    size, frame_count = None, 0
    with _wrap_read_errors(path):
        for item in items:
            if isinstance(item, av.VideoFrame):
                if item.is_corrupt or item.decode_error_flags:
                    raise MoirekitError("it is damaged")
                if size not in (None, size := (item.width, item.height)):
                    raise MoirekitError("its frames change size; cut it where they do")
                for side_data_type in item.side_data:
                    side_data_indices.setdefault(side_data_type.name, frame_count)
                frame_count += 1
            yield item
        if not frame_count:
            raise MoirekitError("it has no frames")


def check_frame_size(width: int, height: int) -> None:
    """Raise a MoirekitError if a frame exceeds `MAX_FRAME_PIXELS`."""
    if width * height > MAX_FRAME_PIXELS:
        raise MoirekitError(f"{width}×{height} is more than a video's limit of {MAX_FRAME_PIXELS // 10**6} megapixels")


def _format_read_error(error: Exception) -> str:
    cause = getattr(error, "strerror", None) or str(error)
    return cause if isinstance(error, OSError) and (error.errno or 0) > 0 else f"it is damaged or not a video ({cause})"


_wrap_read_errors = partial(
    wrap_file_errors,
    library_errors=(FFmpegError, OSError, EOFError, IndexError, Image.DecompressionBombError),
    format_error=_format_read_error,
)
