"""Reading a video file's packets, and detecting a truncated file."""

import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from ...errors import MoirekitError
from .containers import bmff, matroska
from .containers.common import TRUNCATION_ERROR

# FFmpeg selects the demuxer by content, and other demuxers, such as those for playlists, would open further files.
_DEMUXER_OPTIONS = {"format_whitelist": "mov,matroska,webm,avi,mpegts,mxf"}
# Bounds how far apart a file stores packets of the same time, and the keyframe distance in a transport stream.
_INTERLEAVING_SECONDS = 10
_TRANSPORT_PACKET_SIZES = (188, 192, 204)


def open_container(path: Path) -> Any:
    """Open `path` as a PyAV input container."""
    return av.open(str(path.absolute()), options=_DEMUXER_OPTIONS)


def get_demuxer_name(file: Any) -> str:
    """Return "mov", "matroska", "avi", "mpegts" or "mxf"."""
    return file.format.name.partition(",")[0]


def get_packet_seconds(packet: av.Packet) -> Fraction:
    """Return the presentation time of `packet`, or its decoding time in containers that store only that."""
    is_avi = packet.stream is not None and get_demuxer_name(packet.stream.container) == "avi"
    return ((packet.dts or 0) if packet.pts is None or is_avi else packet.pts) * packet.time_base


def check_complete(path: Path, file: Any) -> None:
    """Raise a MoirekitError if the structure of `path`, which is open as `file`, extends beyond its end."""
    file_size = path.stat().st_size
    is_complete = True
    match get_demuxer_name(file):
        case "matroska":
            matroska.check_complete(path)
        case "mov":
            bmff.check_complete(path)
            last_entries = (stream.index_entries[-1] for stream in file.streams if len(stream.index_entries))
            is_complete = all(entry.pos + entry.size <= file_size for entry in last_entries)
        case "mpegts":
            is_complete = any(file_size % size == 0 for size in _TRANSPORT_PACKET_SIZES)
        case "avi":
            with path.open("rb") as stream:
                while (header := stream.read(8)).startswith(b"RIFF"):  # A file over 1 GiB has several RIFF chunks.
                    is_complete = stream.seek(int.from_bytes(header[4:], "little"), 1) <= file_size
        case _:
            is_complete = _has_mxf_footer(path, file_size)
    if not is_complete:
        raise MoirekitError(TRUNCATION_ERROR)


def seek_before(file: Any, stream: Any, seconds: float | Fraction) -> None:
    """Seek to a keyframe of `stream` early enough that no packet at or after the timestamp `seconds` is skipped."""
    target = seconds - _INTERLEAVING_SECONDS
    if target > (file.start_time or 0) / av.time_base:
        file.seek(math.floor(target / Fraction(stream.time_base)), stream=stream)


def demux_packets(file: Any, end_seconds: float, *streams: Any) -> Iterator[av.Packet]:
    """Yield the packets of `streams`, by default all, until none before the timestamp `end_seconds` can follow."""
    unfinished = {stream.index for stream in streams or file.streams}
    for packet in file.demux(*streams):
        if packet.is_corrupt:
            raise MoirekitError("it is damaged or cut short")
        if not packet.size:
            continue
        yield packet
        decoding_seconds = (packet.dts or 0) * packet.time_base
        if decoding_seconds > end_seconds:
            unfinished.discard(packet.stream_index)
        if not unfinished or decoding_seconds > end_seconds + _INTERLEAVING_SECONDS:
            return


def _has_mxf_footer(path: Path, file_size: int) -> bool:
    """Return False if the header partition points to a footer partition that the file does not reach."""
    with path.open("rb") as file:
        header = file.read(64)
    length_size = 1 + (header[16] & 0x7F if header[16] & 0x80 else 0)  # The 16-byte key is followed by a BER length.
    footer_field = 16 + length_size + 24
    return int.from_bytes(header[footer_field : footer_field + 8]) < file_size
