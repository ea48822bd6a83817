"""Finding what an output lacks, by listing the content of both files and comparing the lists.

FFmpeg lists the tracks, tags, chapters and side data of any container. The parsers in `containers` add what it does not
export. They list everything that is not known to be structural, so an unknown item is reported, never silently lost.
"""

import re
from collections import Counter
from collections.abc import Collection
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import av

from .containers import animations, bmff, matroska
from .containers.common import Inventory
from .demuxing import get_demuxer_name, open_container
from .formats import ContainerFormat
from .frames import UNSPECIFIED, get_subsampling
from .reader import VideoSource, find_video_stream
from .tracks import STALE_TAG_PREFIXES, get_current_tags, is_cover_art, is_regenerated

# Frame side data has uppercase names, and stream side data lowercase ones.
_SIDE_DATA_NAMES = {
    **dict.fromkeys(("DOVI_RPU_BUFFER", "DOVI_METADATA", "dovi_conf"), "Dolby Vision data"),
    **dict.fromkeys(("MASTERING_DISPLAY_METADATA", "mastering_display_metadata"), "HDR10 mastering display"),
    **dict.fromkeys(("CONTENT_LIGHT_LEVEL", "content_light_level"), "HDR10 light levels"),
    **dict.fromkeys(("STEREO3D", "stereo_3d"), "stereo 3D metadata"),
    **dict.fromkeys(("SPHERICAL", "spherical"), "360° projection"),
    **dict.fromkeys(("ICC_PROFILE", "icc_profile"), "ICC profile"),
    "THREE_D_REFERENCE_DISPLAYS": "second view",
    "DYNAMIC_HDR_PLUS": "HDR10+ data",
    "A53_CC": "closed captions",
    "S12M_TIMECODE": "per-frame timecode",
}
# Side data that describes the encoding, or that the decoder or the encoder has applied.
_IGNORED_SIDE_DATA = {
    *("DISPLAYMATRIX", "display_matrix", "PANSCAN", "GOP_TIMECODE", "FILM_GRAIN_PARAMS", "VIEW_ID", "cpb_properties"),
    "SEI_UNREGISTERED",  # Compared by UUID instead.
}
# The signatures of x264, x265 and FFmpeg, which follow the UUID, and the UUID of Apple's encoder.
_ENCODER_SEI_PATTERN = re.compile(rb"(?s).{16}(x26[45]|Lavc)|GVJ\xdc\\LC\?")
_UUID_BYTES = 16
# Every muxer writes its own values of these track tags.
_GENERATED_TRACK_TAGS = ("handler_name", "vendor_id", "creation_time", "filename", "mimetype")
_DEFAULT_CHROMA_LOCATIONS = (0, 1)  # Unspecified, and left.
_MAX_LISTED_TAGS = 6


def find_dropped_content(
    source: VideoSource, path: Path, container: ContainerFormat, dropped_tracks: Collection[int]
) -> list[str]:
    """Compare a finished output with its source.

    Args:
        source: The input, after all its frames were read. If it is trimmed, chapters are not compared.
        path: The output file.
        container: The output's format.
        dropped_tracks: The indices of the source's tracks that are already reported.

    Returns:
        The distinct names of the items of `source` that `path` lacks.
    """
    if not source.path:
        return []
    frame_count = 1 + max(source.side_data_indices.values(), default=0)
    actual = animations.list_content(path) if container.is_animation else _list_video_content(path, frame_count)
    if source.stream:
        expected = _list_video_content(source.path, 1, container, dropped_tracks)
        expected |= _list_side_data(source.side_data_indices)
    else:
        expected = animations.list_content(source.path)
    names = dict.fromkeys(
        name
        for key, name in expected.items()
        if key not in actual and not (source.is_trimmed and name.endswith("chapters"))
    )
    tag_names = [name.removeprefix("tag ") for name in names if name.startswith("tag ")]
    if len(tag_names) > _MAX_LISTED_TAGS:
        tag_names[_MAX_LISTED_TAGS:] = [f"{len(tag_names) - _MAX_LISTED_TAGS} more"]
    tag_list = [f"tags ({', '.join(tag_names)})"] if tag_names else []
    return [name for name in names if not name.startswith("tag ")] + tag_list


def find_missing_tags(source_file: Any, path: Path) -> dict[str, str]:
    """Return the tags of the PyAV container `source_file` and of its video track whose names the file `path` lacks."""
    source_tags = _get_tags(source_file, [find_video_stream(source_file), *source_file.streams.audio])
    with open_container(path) as file:
        names = {_normalize_tag_name(name) for owner in (file, *file.streams) for name in owner.metadata}
    return {name: value for name, value in source_tags if _normalize_tag_name(name) not in names}


def list_camera_sei(frame: av.VideoFrame) -> list[bytes]:
    """Return the UUIDs of the unregistered SEI messages of `frame`, except an encoder's signature."""
    messages = (bytes(data) for data in frame.side_data[:] if data.type.name == "SEI_UNREGISTERED")
    return [message[:_UUID_BYTES] for message in messages if not _ENCODER_SEI_PATTERN.match(message)]


def _list_video_content(
    path: Path, frame_count: int, target: ContainerFormat | None = None, skipped_tracks: Collection[int] = ()
) -> Inventory:
    """List a video's content, with the side data of `frame_count` frames. A source is listed for a `target` format."""
    with open_container(path) as file:
        video = find_video_stream(file)
        tracks = [track for track in file.streams if track.index not in skipped_tracks]
        inventory = (
            _list_tracks(tracks) | _list_tags(file, tracks) | _list_side_data(video.codec_context.coded_side_data)
        )
        for chapter in file.chapters():
            start_seconds = round(float(chapter["start"] * chapter["time_base"]), 2)
            inventory["chapter", start_seconds, chapter.get("metadata", {}).get("title") or ""] = "chapters"

        def decode_frames() -> Any:
            for packet in file.demux():
                if packet.stream is video:
                    yield from packet.decode()
                elif packet.size and is_cover_art(packet.stream):
                    inventory[sha256(packet).digest()] = "cover art"

        for frame in islice(decode_frames(), frame_count):
            inventory |= _list_side_data([side_data_type.name for side_data_type in frame.side_data])
            inventory |= dict.fromkeys(list_camera_sei(frame), "camera data in the video stream")
            if not (target and target.is_animation):
                inventory |= _list_frame_properties(frame)

        demuxer = get_demuxer_name(file)
        if demuxer == "mov":
            tags = {name: value for owner in (file, *file.streams) for name, value in owner.metadata.items()}
            inventory |= bmff.list_content(path, tags if target and not target.is_bmff else None)
        elif demuxer == "matroska" and (not target or target.muxer in ("matroska", "webm")):
            inventory |= matroska.list_content(path, STALE_TAG_PREFIXES)
    return inventory


def _list_tracks(tracks: list[Any]) -> Inventory:
    inventory: Inventory = {}
    counts = Counter[str]()
    for track in tracks:
        if track.type == "attachment":
            inventory[sha256(track.data).digest()] = f"attachment {track.metadata.get('filename', track.index)}"
        elif not (is_cover_art(track) or is_regenerated(track)):
            counts[track.type] += 1
            inventory[track.type, counts[track.type]] = f"{track.type} track {track.index}"
    return inventory


def _get_tags(file: Any, tracks: list[Any]) -> list[tuple[str, str]]:
    """Return tags regardless of their owner, since containers differ in which tags belong to a track."""
    tags = list(get_current_tags(file.metadata).items())
    for track in tracks:
        tags += (tag for tag in get_current_tags(track.metadata).items() if tag[0].lower() not in _GENERATED_TRACK_TAGS)
    return tags


def _list_tags(file: Any, tracks: list[Any]) -> Inventory:
    inventory: Inventory = {}
    for name, value in _get_tags(file, tracks):
        key = _normalize_tag_name(name)
        if key == "creation_time":
            value = value.partition(".")[0]  # MP4 stores whole seconds.
        if value and (key, value) != ("language", "und"):
            inventory["tag", key, "" if key == "timecode" else value] = f"tag {name}"
    return inventory


def _normalize_tag_name(name: str) -> str:
    """Matroska converts names to uppercase, and FFmpeg appends a language to a duplicate of the same tag."""
    key = re.sub(r"-[a-z]{3}$", "", name).lower().replace(" ", "_")
    return "title" if key == "name" else key


def _list_side_data(type_names: Collection[str]) -> Inventory:
    names = (
        _SIDE_DATA_NAMES.get(name, name.lower().replace("_", " "))
        for name in type_names
        if name not in _IGNORED_SIDE_DATA
    )
    return {name: name for name in names}


def _list_frame_properties(frame: av.VideoFrame) -> Inventory:
    tags = {"primaries": frame.color_primaries, "transfer function": frame.color_trc}
    inventory: Inventory = {(name, value): f"color {name}" for name, value in tags.items() if value != UNSPECIFIED}
    if get_subsampling(frame.format) == [2, 2] and frame.chroma_location not in _DEFAULT_CHROMA_LOCATIONS:
        inventory["chroma siting", frame.chroma_location] = "chroma siting"
    return inventory
