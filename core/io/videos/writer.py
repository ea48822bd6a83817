"""Writing a video atomically, with decoding and encoding in background threads."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import av
import numpy as np
from av.error import FFmpegError

from ...errors import wrap_file_errors
from ..atomic import (
    DiscardWrite,
    check_dropped_metadata,
    copy_file,
    format_write_error,
    is_same_file,
    write_atomically,
)
from ..operations import ImageOperation
from .containers import animations, bmff
from .demuxing import get_demuxer_name
from .encoders import VideoEncoder
from .formats import QUALITY_SPEC, ContainerFormat, check_codec, get_container_format
from .frames import DecodedFrame
from .inventory import find_dropped_content, find_missing_tags
from .reader import FrameOrPacket, VideoSource
from .tracks import TrackMuxer

if TYPE_CHECKING:
    from ..media import FrameSource

_QUEUE_FRAME_COUNT = 3  # On each side of the operation.
_DEMUXER_NAMES = {"mp4": "mov", "webm": "matroska"}  # By muxer, where they differ.

type _FrameGroup = tuple[list[av.Packet], av.VideoFrame | None]
"""A frame, and the packets of other tracks that precede it. The last group has no frame."""


def write_video(
    path: Path,
    source: VideoSource,
    operation: ImageOperation | None = None,
    *,
    quality: int,
    codec: str | None = None,
    source_path: Path | None = None,
    can_copy_source: Callable[[], bool] = lambda: False,
) -> str | None:
    """Encode a video, and copy its other tracks and its metadata.

    Args:
        path: The output file. Its suffix selects the container.
        source: The frames and packets.
        operation: Applied to the frames before encoding.
        quality: From 0 to 100.
        codec: One of `CODEC_CHOICES`. By default, the codec that preserves the most of `source`.
        source_path: The input file. It is not replaced by an output that omits some of its content.
        can_copy_source: Called after the last frame. If it returns True, `source_path` is copied instead.

    Returns:
        A warning that names what the output omits, or None.
    """
    container = get_container_format(path)
    assert container
    check_codec(codec, container)
    quality = QUALITY_SPEC.validate_value(quality)
    groups = _group_by_frame(source.items)
    first_packets, first_frame = next(groups)
    assert first_frame
    with _write_video_atomically(path, source_path) as temp_path:
        with _open_output(temp_path, container, source.loop_count) as output:
            encoder = VideoEncoder(output, container, source, first_frame, quality, codec)
            muxer = TrackMuxer(output, container, source, first_packets)
            dropped = [*muxer.dropped_tracks.values(), *encoder.encoding.dropped]
            dropped += _list_source_changes(source, container, is_same_file(path, source_path))
            check_dropped_metadata(path, source_path, dropped)  # Fails before the frames are processed.
            _transcode(chain([(first_packets, first_frame)], groups), operation, encoder, muxer)
        can_copy = source_path and not (source.is_trimmed or codec) and can_copy_source()
        if not can_copy:
            _finalize_file(temp_path, container, source, encoder, muxer.source_track_ids)
            dropped += find_dropped_content(source, temp_path, container, muxer.dropped_tracks)
        source.close()  # Windows cannot replace an open file.
        if source_path and can_copy:
            copy_file(source_path, path)
            raise DiscardWrite
        return check_dropped_metadata(path, source_path, dict.fromkeys(dropped))
    return None


@contextmanager
def open_frame_writer(path: Path, clip: "FrameSource", quality: int) -> Iterator[Callable[[av.VideoFrame], None]]:
    """Write a video without other tracks, one frame at a time. The file appears when the block succeeds.

    Args:
        path: The output file. Its suffix selects the container.
        clip: The input, which provides the frame rate and the upright pixel shape, and restricts the permissions.
        quality: From 0 to 100.

    Yields:
        A function that encodes an upright frame with a timestamp. It must be called at least once.
    """
    container = get_container_format(path)
    assert container
    source = VideoSource(iter(()), (0, 0), clip.frame_rate, sample_aspect_ratio=clip.sample_aspect_ratio)
    encoder: VideoEncoder | None = None

    def write_frame(frame: av.VideoFrame | None) -> None:
        nonlocal encoder
        with _wrap_write_errors(path):
            encoder = encoder or (frame and VideoEncoder(output, container, source, frame, quality))
            assert encoder
            output.mux(list(encoder.encode_frame(frame and encoder.conform_frame(frame))))

    with _write_video_atomically(path, clip.path) as temp_path:
        with _open_output(temp_path, container, 0) as output:
            yield write_frame
            write_frame(None)
        assert encoder
        _finalize_file(temp_path, container, source, encoder, [])


def create_video_source(images: Iterator[np.ndarray], frame_rate: int | Fraction) -> VideoSource:
    """Wrap generated frames as a source, which loops forever in an animation format.

    Args:
        images: uint8 arrays of one shape, (H, W, 3) or (H, W, 4).
        frame_rate: In frames per second.
    """
    first_image = next(images)
    height, width, channel_count = first_image.shape
    has_alpha = channel_count == 4

    def generate_frames() -> Iterator[FrameOrPacket]:
        for index, pixels in enumerate(chain([first_image], images)):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgba" if has_alpha else "rgb24")
            frame.pts, frame.duration, frame.time_base = index, 1, 1 / Fraction(frame_rate)
            yield frame

    return VideoSource(generate_frames(), (width, height), Fraction(frame_rate), has_alpha=has_alpha)


def _list_source_changes(source: VideoSource, container: ContainerFormat, is_in_place: bool) -> list[str]:
    """Name the differences that the user did not ask for, and in place also those that would destroy the source."""
    names = ["interlacing (each field becomes a frame)"] if source.is_interlaced else []
    if is_in_place and source.is_trimmed:
        names.append("frames outside the time range")
    if is_in_place and source.stream:
        demuxer = get_demuxer_name(source.stream.container)
        if demuxer != _DEMUXER_NAMES.get(container.muxer, container.muxer):  # The suffix is wrong.
            names.append(f"{demuxer} container")
    return names


def _finalize_file(
    path: Path,
    container: ContainerFormat,
    source: VideoSource,
    encoder: VideoEncoder,
    source_track_ids: list[int],
) -> None:
    """Add to the muxed file `path` what FFmpeg does not write."""
    if container.muxer == "webp":
        animations.set_webp_duration(path, round(1000 * (encoder.end_seconds - encoder.start_seconds)))
    if container.is_animation and source.path and not source.stream:
        animations.copy_metadata(source.path, path, encoder.size)
    if container.is_bmff:
        file = source.stream and source.stream.container
        if file and get_demuxer_name(file) == "mov":
            bmff.finalize_movie(path, source.path, source_track_ids, {}, is_trimmed=source.is_trimmed)
        else:
            bmff.finalize_movie(path, None, [], find_missing_tags(file, path) if file else {})


def _transcode(
    groups: Iterator[_FrameGroup], operation: ImageOperation | None, encoder: VideoEncoder, muxer: TrackMuxer
) -> None:
    """Run `operation` in this thread, between a decoding thread and an encoding thread."""
    pending_packets: list[av.Packet] = []

    def decode_group() -> tuple[list[av.Packet], DecodedFrame | None]:
        packets, frame = next(groups, ([], None))
        return packets, frame and encoder.conform_frame(frame)

    def read_frames() -> Iterator[DecodedFrame]:
        reads = deque(reader.submit(decode_group) for _ in range(_QUEUE_FRAME_COUNT))
        while True:
            packets, frame = reads.popleft().result()
            pending_packets.extend(packets)
            if not frame:
                return
            reads.append(reader.submit(decode_group))
            yield frame

    def encode_group(packets: list[av.Packet], frame: DecodedFrame | None) -> None:
        muxer.mux_packets(list(encoder.encode_frame(frame)), packets)

    with _open_worker_thread() as reader, _open_worker_thread() as writer:
        writes: deque[Future[None]] = deque()
        for frame in chain(operation.apply(read_frames()) if operation else read_frames(), [None]):
            writes.append(writer.submit(encode_group, pending_packets.copy(), frame))
            pending_packets.clear()
            while len(writes) > (_QUEUE_FRAME_COUNT if frame else 0):
                writes.popleft().result()
    muxer.flush()


def _group_by_frame(items: Iterator[FrameOrPacket]) -> Iterator[_FrameGroup]:
    packets = []
    for item in items:
        if isinstance(item, av.VideoFrame):
            yield packets, item
            packets = []
        else:
            packets.append(item)
    yield packets, None


@contextmanager
def _open_worker_thread() -> Iterator[ThreadPoolExecutor]:
    executor = ThreadPoolExecutor(1)
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


def _wrap_write_errors(path: Path) -> Any:
    return wrap_file_errors(path, (FFmpegError, OSError), format_write_error)


@contextmanager
def _write_video_atomically(path: Path, source_path: Path | None) -> Iterator[Path]:
    with _wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path, source_path) as temp_path:
            yield temp_path


@contextmanager
def _open_output(path: Path, container: ContainerFormat, loop_count: int) -> Iterator[Any]:
    # GIF stores the number of repetitions, where FFmpeg's -1 means none.
    loop_options = {"gif": {0: 0, 1: -1}.get(loop_count, loop_count - 1), "webp": loop_count}
    options = {"loop": str(loop_options[container.muxer])} if container.is_animation else None
    output = av.open(str(path.absolute()), "w", container.muxer, container_options=options)
    try:
        yield output
    except BaseException:
        with suppress(FFmpegError):  # Do not mask the original error.
            output.close()
        raise
    output.close()
