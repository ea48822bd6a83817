"""Video removal on the CPU: time relative to its components, memory against length, stability and deflickering."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import moirekit
from moirekit.cli.main import run_cli
from moirekit.core.io.videos.reader import open_video
from moirekit.core.io.videos.writer import write_video
from moirekit.core.removal.deflicker import Deflicker
from moirekit.core.removal.subjects import SUBJECTS

from .flicker import FLICKER_TYPES, apply_flicker, load_sample, measure_remaining_flicker, render_clip
from .harness import (
    format_duration,
    format_table,
    generate_photo_tensor,
    measure_median_seconds,
    write_clip,
)

_FRAME_COUNT = 24
# Single frames use the remover of the clip that they are compared with.
_VIDEO_MODEL = SUBJECTS["screen"].cpu_video_model


def generate_tables() -> Iterator[str]:
    with TemporaryDirectory() as temporary_directory:
        yield _measure_time(Path(temporary_directory))
        yield _measure_memory(Path(temporary_directory))
    yield _measure_temporal_stability()
    yield _measure_remaining_flicker()
    yield _measure_flicker_time()


def _measure_time(directory: Path) -> str:
    clip, frame = write_clip(directory / "hd.mp4", 1920, 1080, _FRAME_COUNT, 24), generate_photo_tensor(1920, 1080)

    def transcode() -> None:
        with open_video(clip) as source:
            write_video(directory / "copy.mp4", source, quality=90)

    moirekit.remove(frame, model=_VIDEO_MODEL, device="cpu")
    removal_seconds, codec_seconds = (
        _FRAME_COUNT * measure_median_seconds(lambda: moirekit.remove(frame, model=_VIDEO_MODEL, device="cpu"), 5),
        measure_median_seconds(transcode),
    )
    total_seconds = measure_median_seconds(lambda: run_cli(["remove", str(clip), "--device", "cpu"]))
    return format_table(
        f"A clip of {_FRAME_COUNT} frames of 1920×1080",
        ["`moirekit remove`", "Its frames in `moirekit.remove`", "H.264 alone", "Against those two"],
        [
            [
                format_duration(total_seconds),
                format_duration(removal_seconds),
                format_duration(codec_seconds),
                f"{total_seconds / (removal_seconds + codec_seconds):.2f}×",
            ]
        ],
        "One run in a process that has imported torch.",
    )


def _measure_memory(directory: Path) -> str:
    rows = []
    for seconds in (10, 100):
        clip = write_clip(directory / f"{seconds}.mp4", 320, 180, 12 * seconds, 12)
        command = [sys.executable, "-m", f"{__package__}.time_breakdown", "remove", str(clip), "--subject", "screen"]
        rows.append(
            [f"{seconds} s", f"{json.loads(subprocess.check_output(command).splitlines()[-1])['peak'] / 1e6:.0f} MB"]
        )
    return format_table(
        "Memory against a clip's length", ["Length", "Peak memory"], rows, "320×180 at 12 frames a second."
    )


def _measure_temporal_stability() -> str:
    offsets = [(round(9 + 8 * (index / 3) % 7), round(index * 1.3)) for index in range(16)]
    scene = generate_photo_tensor(640, 420, has_moire=False)
    clean = torch.cat([scene[..., y : y + 360, x : x + 576] for y, x in offsets])
    rows = []
    for name, effects in {
        "Drifting bands": {},
        "With a grid and refresh bands": {"ragged": 0.5, "refresh": 0.5},
    }.items():
        degraded = moirekit.add(clean, batch="drifting", drift=3, **effects)
        results = (
            degraded,
            *(moirekit.remove(degraded, subject="screen", model=_VIDEO_MODEL, video=video) for video in (False, True)),
        )
        stabilized = (
            torch.stack([frame.roll(offset, (1, 2)) for frame, offset in zip(frames, offsets, strict=True)])
            for frames in results
        )
        rows.append([name, *(f"{255 * frames[..., 24:, 24:].diff(dim=0).std():.2f}" for frames in stabilized)])
    return format_table(
        "Change from frame to frame",
        ["", "The clip", "Frames cleaned one by one", "Cleaned as a video"],
        rows,
        "The root mean square in 8-bit levels of a simulated clip of a still image, with its motion undone.",
    )


def _measure_remaining_flicker() -> str:
    motions = ("tripod", "handheld", "pan")
    clips = [render_clip(load_sample("picture"), load_sample("fabric"), (288, 512), 40, motion) for motion in motions]

    def format_worst_frame(clean: torch.Tensor, degraded: torch.Tensor) -> str:
        return f"{measure_remaining_flicker(clean, degraded, moirekit.remove(degraded, subject='flicker')).max():.0%}"

    rows = [
        [name, *(format_worst_frame(clip, apply_flicker(clip, compute_gain)) for clip in clips)]
        for name, compute_gain in FLICKER_TYPES.items()
    ]
    errors = [(moirekit.remove(clip, subject="flicker") - clip).square().mean((1, 2, 3)).max() for clip in clips]
    rows.append(["No flicker: PSNR", *(f"{-10 * error.log10():.0f} dB" if error else "unchanged" for error in errors)])
    return format_table(
        "Flicker that remains in the worst frame",
        ["Flicker", *motions],
        rows,
        "40 frames of 512×288 with two walking figures, by the subject `flicker`.",
    )


def _measure_flicker_time() -> str:
    clip = render_clip(load_sample("picture"), load_sample("fabric"), (270, 480), _FRAME_COUNT, "handheld")
    clip = apply_flicker(clip, FLICKER_TYPES["Fast, hard-edged bands"]).contiguous(memory_format=torch.channels_last)
    frames = torch.nn.functional.interpolate(clip, scale_factor=4, mode="bilinear")
    stage = Deflicker(removes_flicker=True, smooths_residue=True)
    cases = {
        "Subject `screen`": lambda: moirekit.remove(frames, subject="screen", video=True, device="cpu"),
        "Subject `flicker`": lambda: moirekit.remove(frames, subject="flicker", device="cpu"),
        "The temporal stage of `screen`": lambda: list(stage.filter_frames((frame, None) for frame in frames.split(1))),
    }
    rows = []
    for name, run_case in cases.items():
        start = time.process_time()
        run_case()
        rows.append([name, format_duration((time.process_time() - start) / _FRAME_COUNT)])
    return format_table(
        "Deflickering at 1920×1080", ["", "CPU time per frame"], rows, f"One run of {_FRAME_COUNT} frames."
    )
