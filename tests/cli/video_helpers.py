"""Writing and reading small, camera-like test videos with PyAV only."""

from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np

TIMESTAMPS_MS = [0, 30, 70, 100, 170, 200]  # A variable frame rate.
SAMPLE_RATE = 48000


def generate_frames(width=64, height=48, count=6):
    y, x = np.mgrid[:height, :width]
    grid = 12 * np.sin(2.3 * x)[..., None]
    return [(np.dstack([60 + x + 5 * i, 60 + 2 * y, 190 - x]) + grid).astype(np.uint8) for i in range(count)]


def write_clip(
    path,
    codec="libx264",
    format="yuv420p",
    frames=None,
    audio_codecs=(),
    rotation=0,
    options=None,
    add_extra_tracks=None,
    **tags,
):
    frames = generate_frames() if frames is None else frames
    with av.open(str(path), "w") as file:
        default_options = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        video = file.add_stream(codec, 30, default_options | (options or {}))
        video.codec_context.height, video.codec_context.width = frames[0].shape[:2]
        video.codec_context.pix_fmt, video.time_base = format, Fraction(1, 1000)
        video.codec_context.time_base = video.time_base
        for name, value in tags.items():
            setattr(video.codec_context, name, value)
        if rotation:
            video.set_display_rotation(rotation)
        tracks = [file.add_stream(name, 48000, layout="mono") for name in audio_codecs]
        for track, language in zip(tracks, ("eng", "fra"), strict=False):
            track.metadata["language"] = language
        extra_packets = add_extra_tracks(file) if add_extra_tracks else []
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgba" if pixels.shape[2] == 4 else "rgb24")
            frame = frame.reformat(format=format, dst_color_range=tags.get("color_range"))
            frame.pts, frame.time_base = TIMESTAMPS_MS[index % 6] + index // 6 * 240, video.codec_context.time_base
            file.mux(video.encode(frame))
        file.mux(video.encode())
        for number, track in enumerate(tracks, 1):
            tone = np.sin(np.arange(9600, dtype=np.float32) * number / 20)[None] / 2
            audio_frame = av.AudioFrame.from_ndarray(tone, "flt", "mono")
            audio_frame.sample_rate, audio_frame.pts = 48000, 0
            file.mux(track.encode(audio_frame) + track.encode())
        file.mux(extra_packets)


def write_frames(path, frames, codec="libx264", format="yuv420p", rate=25, audio=None, options=None, **properties):
    """Write PyAV `frames` or RGB arrays at a constant `rate`, with a stereo chirp in the codec `audio`."""
    with av.open(
        str(path), "w", properties.pop("muxer", None), container_options=properties.pop("muxing", None)
    ) as file:
        file.metadata.update(properties.pop("metadata", {}))
        video = file.add_stream(
            codec, rate, ({"x265-params": "log-level=none"} if codec == "libx265" else {}) | (options or {})
        )
        frames = [
            av.VideoFrame.from_ndarray(frame, "rgb24") if isinstance(frame, np.ndarray) else frame for frame in frames
        ]
        for name, value in (
            {"width": frames[0].width, "height": frames[0].height, "pix_fmt": format} | properties
        ).items():
            setattr(video.codec_context, name, value)
        track = audio and file.add_stream(audio, SAMPLE_RATE, layout="stereo")
        samples = generate_chirp(len(frames) / rate)
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = index, Fraction(1, rate)
            file.mux(video.encode(frame))
            if track:
                start = index * SAMPLE_RATE // rate
                block = np.tile(samples[start : (index + 1) * SAMPLE_RATE // rate], (2, 1))
                audio_frame = av.AudioFrame.from_ndarray(block, "fltp", "stereo")
                audio_frame.sample_rate, audio_frame.pts = SAMPLE_RATE, start
                file.mux(track.encode(audio_frame))
        file.mux(video.encode() + (track.encode() if track else []))


def generate_chirp(seconds):
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    return (np.sin(2 * np.pi * (200 * time + 20 * time**2)) / 2).astype(np.float32)


def read_audio(path):
    """Return the first audio channel as a player outputs it, and its start relative to the first frame in seconds."""
    with av.open(str(path)) as file:
        frames = list(file.decode(audio=0))
    resampler = av.AudioResampler("fltp")
    samples = [converted.to_ndarray()[0] for frame in frames for converted in resampler.resample(frame)]
    return np.concatenate(samples), frames[0].time - read_frames(path)[0].time


def read_frames(path):
    with av.open(str(path)) as file:
        return list(file.decode(video=0))


def read_clip(path):
    with av.open(str(path)) as file:
        video, frames, other_packets = file.streams.video[0], [], {}
        for packet in file.demux():
            if packet.stream is video:
                frames += packet.decode()
            elif packet.size and packet.stream.type in ("audio", "subtitle"):
                time = round(float(packet.pts * packet.time_base), 3)
                other_packets.setdefault((packet.stream.type, packet.stream.language), []).append((time, bytes(packet)))
        first_frame = frames[0]
        properties = {
            "codec": video.codec_context.codec.canonical_name,
            "times": [round(frame.time, 3) for frame in frames],
            "geometry": (first_frame.width, first_frame.height, first_frame.format.name, first_frame.rotation),
            "color": (
                first_frame.colorspace,
                first_frame.color_range,
                first_frame.color_primaries,
                first_frame.color_trc,
            ),
            "other_packets": other_packets,
            "chapters": [
                (float(chapter["start"] * chapter["time_base"]), chapter["metadata"]) for chapter in file.chapters()
            ],
            "title": file.metadata.get("title"),
        }
        pixels = np.stack([frame.to_ndarray(format="rgb24") for frame in frames]).astype(float)
        return SimpleNamespace(properties=properties, pixels=pixels, first_frame=first_frame)
