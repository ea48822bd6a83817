"""Muxing a video's other content: audio, subtitles, attachments, cover art, chapters and tags."""

import io
import math
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import av
from av.error import FFmpegError
from av.stream import Disposition

from .demuxing import get_demuxer_name, get_packet_seconds
from .formats import ContainerFormat
from .reader import VideoSource

STALE_TAG_PREFIXES = (
    *("encoder", "duration", "bps", "number_of_", "_statistics"),
    *("major_brand", "minor_version", "compatible_brands"),
)
"""Tags in which an encoder or a muxer describes the input, and which would be wrong for the output."""

# Compressed audio needs the packets just before its start to prime the decoder. The container marks them as hidden.
_AUDIO_PREROLL_SECONDS = Fraction(8, 100)
_MAX_BUFFERED_VIDEO_PACKETS = 64


class TrackMuxer:
    """Adds the other tracks of `source` to `output`, whose only stream so far is the video, and muxes all packets.

    Attributes:
        dropped_tracks: The name of each track that the container cannot store, by its index in the source.
        source_track_ids: For each output stream, the id of the source's track.
    """

    def __init__(self, output: Any, container: ContainerFormat, source: VideoSource, first_packets: list[Any]) -> None:
        self.dropped_tracks: dict[int, str] = {}
        self.source_track_ids: list[int] = []
        self._output = output
        self._source = source
        self._streams: dict[int, Any] = {}
        self._last_dts: dict[int, int] = {}
        self._pcm_indices: set[int] = set()
        self._unstarted_audio: set[int] = set()
        self._buffer: list[av.Packet] | None = []
        if source.stream:
            self._add_tracks(container, first_packets)

    def mux_packets(self, video_packets: list[av.Packet], source_packets: Iterable[av.Packet]) -> None:
        """Mux encoded `video_packets`, and those of `source_packets` that are copied and within the time range."""
        packets = [copy for packet in source_packets for copy in self._convert_packet(packet)] + video_packets
        if self._buffer is None:
            self._output.mux(packets)
            return
        # The header declares each audio track's pre-roll, which is known only from its first packet.
        self._buffer += packets
        video_count = sum(packet.stream_index == 0 for packet in self._buffer)
        if not self._unstarted_audio or video_count > _MAX_BUFFERED_VIDEO_PACKETS:
            self.flush()

    def flush(self) -> None:
        """Write the header and the buffered packets."""
        packets, self._buffer = self._buffer or [], None
        self._output.mux(packets)

    def _add_tracks(self, container: ContainerFormat, first_packets: list[Any]) -> None:
        video, output = self._source.stream, self._output
        file = video.container
        self.source_track_ids.append(video.id)
        covers = [track for track in file.streams if is_cover_art(track)]
        for track in file.streams:
            if track is video or track in covers or is_regenerated(track):
                continue
            if can_store_track(container, track):
                stream = output.add_stream_from_template(track, opaque=True)
            elif _can_repack_pcm(container, track):
                stream = _add_pcm_stream(output, track)
                self._pcm_indices.add(track.index)
            else:
                codec = f" ({track.codec_context.name})" if track.codec_context else ""
                type_name = "sound" if track.type == "audio" else track.type
                self.dropped_tracks[track.index] = f"{type_name} track {track.index}{codec}"
                continue
            _copy_tags(track, stream)
            self._streams[track.index] = stream
            self.source_track_ids.append(track.id)
            if track.type == "audio" and track.index not in self._pcm_indices:
                self._unstarted_audio.add(track.index)
        if container.is_animation:
            return
        for packet in first_packets:
            if packet.stream in covers:
                self._add_cover_art(container, packet)
        _copy_tags(video, output.streams.video[0])
        output.streams.video[0].disposition &= ~Disposition.multilayer
        output.metadata.update(get_current_tags(file.metadata))
        for tags in (output.metadata, output.streams.video[0].metadata):
            for name in (name for name in list(tags) if name.lower() == "timecode"):
                tags[name] = _adjust_timecode(tags[name], self._source)
        output.set_chapters(self._trim_chapters(file.chapters()))

    def _add_cover_art(self, container: ContainerFormat, packet: Any) -> None:
        track = packet.stream
        has_box_to_copy = get_demuxer_name(track.container) == "mov"
        if container.muxer == "matroska":
            suffix, mime_type = ("png", "image/png") if track.name == "png" else ("jpg", "image/jpeg")
            name, mime_type = (
                track.metadata.get("filename", f"cover.{suffix}"),
                track.metadata.get("mimetype", mime_type),
            )
            self._output.add_attachment(name, mime_type, bytes(packet)).metadata.update(track.metadata)
        elif container.muxer == "mp4" and track.name in ("png", "mjpeg", "bmp") and not has_box_to_copy:
            self._streams[track.index] = self._output.add_stream_from_template(track, opaque=True)
            self._streams[track.index].disposition = track.disposition

    def _trim_chapters(self, chapters: list[Any]) -> list[Any]:
        trimmed = []
        for chapter in chapters:
            time_base = Fraction(chapter["time_base"])
            offset = round(self._source.start_seconds / time_base)
            start, end = max(chapter["start"], offset), round(min(chapter["end"], self._source.end_seconds / time_base))
            if start < end or not self._source.is_trimmed:
                trimmed.append(chapter | {"start": start - offset, "end": end - offset})
        return trimmed

    def _convert_packet(self, packet: Any) -> list[av.Packet]:
        """Return the output packets for a packet of the source."""
        index, track = packet.stream_index, packet.stream
        stream = self._streams.get(index)
        if stream is None:
            return []
        if is_cover_art(track):
            packet.stream, packet.pts, packet.dts = stream, 0, 0
            return [packet]
        if not self._trim_packet(packet):
            return []
        if index in self._pcm_indices:
            return _encode_pcm(packet, stream)
        if index in self._unstarted_audio:
            self._unstarted_audio.remove(index)
            if (
                self._buffer is not None
                and (packet.pts < 0 or self._source.is_trimmed)
                and not _is_rounded_padding(packet)
            ):
                context = stream.codec_context
                context.initial_padding = round(max(0, -get_packet_seconds(packet)) * context.sample_rate)
        if packet.dts is not None:  # Muxers reject a repeated timestamp.
            delay = max(0, self._last_dts.get(index, -math.inf) + 1 - packet.dts) if track.type == "audio" else 0
            packet.pts, packet.dts = packet.pts + delay, packet.dts + delay
            self._last_dts[index] = packet.dts
        packet.stream = stream
        return [packet]

    def _trim_packet(self, packet: Any) -> bool:
        """Shift `packet` to the output's timeline. Return False if the time range or an edit list excludes it."""
        source, time_base = self._source, Fraction(packet.time_base)
        seconds = get_packet_seconds(packet)
        start, end = seconds - source.start_seconds, seconds - source.start_seconds + (packet.duration or 0) * time_base
        preroll = _AUDIO_PREROLL_SECONDS if packet.stream.type == "audio" and not is_pcm(packet.stream) else 0
        is_hidden = packet.is_discard and start >= 0
        if is_hidden or (start < 0 and end <= -preroll) or float(seconds) >= source.end_seconds:
            return False
        offset = round(source.start_seconds / time_base)
        packet.pts = round(seconds / time_base) - offset
        packet.dts = packet.pts if packet.dts is None else packet.dts - offset
        if packet.stream.type == "subtitle" and source.is_trimmed:
            packet.pts = packet.dts = max(0, packet.pts)
            packet.duration = round(min(end, source.end_seconds - source.start_seconds) / time_base) - packet.pts
        return True


def is_cover_art(track: Any) -> bool:
    return bool(track.disposition & Disposition.attached_pic)


def is_regenerated(track: Any) -> bool:
    """Return whether `track` is a timecode or chapter track, which a muxer derives from the tags and chapters."""
    return track.type == "data" and (
        "timecode" in track.metadata or (track.name == "bin_data" and bool(track.container.chapters()))
    )


def is_pcm(track: Any) -> bool:
    """Return whether `track` is uncompressed integer audio, which can change its packing without loss."""
    return track.type == "audio" and bool(re.fullmatch(r"pcm_([su]\d.*|bluray|dvd)|s302m", track.name or ""))


def can_store_track(container: ContainerFormat, track: Any) -> bool:
    """Return whether `container` can store a copy of `track`. Muxers reject some only when they write the header."""
    if container.is_animation or track.type == "data":
        return False
    try:
        with av.open(io.BytesIO(), "w", container.muxer) as test_output:
            _copy_tags(track, test_output.add_stream_from_template(track, opaque=True))
            test_output.add_mux_stream("h264" if container.muxer == "mov" else "vp9", width=16, height=16)
            test_output.start_encoding()
    except (FFmpegError, ValueError):
        return False
    return True


def can_store_audio(container: ContainerFormat, source: VideoSource) -> bool:
    """Return whether `container` can store every audio track of `source`, as a copy or as repacked PCM."""
    tracks = source.stream.container.streams.audio if source.stream else ()
    return all(_can_repack_pcm(container, track) or can_store_track(container, track) for track in tracks)


def _can_repack_pcm(container: ContainerFormat, track: Any) -> bool:
    return is_pcm(track) and (container.is_bmff or container.muxer == "matroska")


def get_current_tags(tags: dict[str, str]) -> dict[str, str]:
    """Return the `tags` that are still true after re-encoding."""
    current_tags = {name: value for name, value in tags.items() if not name.lower().startswith(STALE_TAG_PREFIXES)}
    if "creation_time" in current_tags:  # FFmpeg joins the values if a file stores it twice, and then cannot parse it.
        current_tags["creation_time"] = current_tags["creation_time"].partition(";")[0]
    return current_tags


def _copy_tags(track: Any, stream: Any) -> None:
    stream.metadata.update(get_current_tags(track.metadata))
    stream.disposition = track.disposition


def _is_rounded_padding(packet: Any) -> bool:
    """Return whether `packet` starts at its track's declared pre-roll, to the precision of its timestamp."""
    context = packet.stream.codec_context
    return abs(get_packet_seconds(packet) + Fraction(context.initial_padding, context.sample_rate)) <= packet.time_base


def _add_pcm_stream(output: Any, track: Any) -> Any:
    decoder = track.codec_context
    bits = 16 if decoder.format.bits <= 16 else 32 if "32" in track.name else 24
    return output.add_stream(f"pcm_s{bits}le", decoder.sample_rate, layout=decoder.layout)


def _encode_pcm(packet: Any, stream: Any) -> list[av.Packet]:
    return [encoded for frame in packet.decode() for encoded in stream.encode(frame)]


def _adjust_timecode(timecode: str, source: VideoSource) -> str:
    """Advance a SMPTE `timecode` to the start of the time range, and count it in fields if `source` is interlaced."""
    match = re.fullmatch(r"(\d+):(\d+):(\d+)([:;])(\d+)", timecode)
    if not match or not (source.is_trimmed or source.is_interlaced):
        return timecode
    hours, minutes, seconds, frames = map(int, match.group(1, 2, 3, 5))
    rate = max(1, round(source.frame_rate))
    # Drop-frame timecode skips this many numbers in each minute, except in every tenth.
    skipped = rate // 15 if match[4] == ";" else 0
    minutes += 60 * hours
    index = (60 * minutes + seconds) * rate + frames * (2 if source.is_interlaced else 1)
    index += round(source.skipped_seconds * source.frame_rate) - skipped * (minutes - minutes // 10)
    tens, remainder = divmod(index, 600 * rate - 9 * skipped)
    index += skipped * (9 * tens + max(0, remainder - skipped) // (60 * rate - skipped))
    seconds, frames = divmod(index, rate)
    return f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{match[4]}{frames:02}"
