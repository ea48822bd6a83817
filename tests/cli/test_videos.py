"""Videos and animations through `remove`, `add` and `pattern`."""

import errno
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import moirekit
from moirekit.core.io.videos import encoders

from . import video_helpers

SCREEN_OPTIONS = ("--subject", "screen")
HLG_TAGS = {"colorspace": 9, "color_primaries": 9, "color_trc": 18, "color_range": 1}
ODD_SIZED_FRAMES = video_helpers.generate_frames(65, 47)
CAMERA_CLIPS = {
    "phone.mp4": {
        "audio_codecs": ("aac", "aac"),
        "rotation": -90,
        "colorspace": 1,
        "color_primaries": 1,
        "color_trc": 1,
    },
    "full.mp4": {"format": "yuvj420p", "color_range": 2, "rotation": 180},
    "hlg.MOV": {"codec": "libx265", "format": "yuv420p10le", "audio_codecs": ("aac",), "rotation": 90, **HLG_TAGS},
    "pq.mkv": {"codec": "libx265", "format": "yuv420p10le", "audio_codecs": ("flac",), **HLG_TAGS, "color_trc": 16},
    "prores.mov": {"codec": "prores_ks", "format": "yuv422p10le", "audio_codecs": ("pcm_s24le",), **HLG_TAGS},
    "odd.webm": {"codec": "libvpx-vp9", "frames": ODD_SIZED_FRAMES, "audio_codecs": ("libopus",), "color_range": 1},
    "odd.mp4": {"format": "yuv444p", "frames": ODD_SIZED_FRAMES},
}


def measure_grid_amplitude(pixels):
    return np.abs(np.diff(pixels, 2, axis=-2)).mean()


@pytest.mark.parametrize("name", CAMERA_CLIPS)
def test_output_preserves_stream_properties_and_removes_moire(run_cli, name):
    video_helpers.write_clip(name, **CAMERA_CLIPS[name])
    assert not run_cli("remove", name, *SCREEN_OPTIONS, "-o", "out/").err
    before, after = video_helpers.read_clip(name), video_helpers.read_clip(f"out/{name}")
    assert after.properties == before.properties and before.properties["times"][4] - before.properties["times"][
        0
    ] == pytest.approx(0.17)
    assert measure_grid_amplitude(after.pixels) < 0.5 * measure_grid_amplitude(before.pixels)
    assert abs(after.pixels.mean((1, 2)) - before.pixels.mean((1, 2))).max() < 2.5


@pytest.mark.parametrize(("name", "subtitles"), [("a.mkv", "subrip"), ("a.mp4", "mov_text")])
def test_subtitles_chapters_and_tags_are_copied(run_cli, name, subtitles):
    def add_extra_tracks(file):
        file.metadata["title"] = "Café"
        spans = {"One": (0, 100), "Two": (100, 200)}
        chapter = {"time_base": Fraction(1, 1000)}
        file.set_chapters(
            [chapter | {"id": a + 1, "start": a, "end": b, "metadata": {"title": t}} for t, (a, b) in spans.items()]
        )
        packet = av.Packet(b"\0\5Hello" if subtitles == "mov_text" else b"Hello")
        packet.stream, packet.time_base = file.add_mux_stream(subtitles), Fraction(1, 1000)
        packet.pts, packet.dts, packet.duration = 0, 0, 100
        return [packet]

    video_helpers.write_clip(name, add_extra_tracks=add_extra_tracks)
    assert not run_cli("add", name, "-o", "out/").err
    properties = video_helpers.read_clip(f"out/{name}").properties
    assert (
        properties == video_helpers.read_clip(name).properties
        and len(properties["chapters"]) == 2
        and len(properties["other_packets"]) == 1
    )


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_non_utf8_title_is_preserved(run_cli, name):
    video_helpers.write_clip(name, add_extra_tracks=lambda file: file.metadata.update(title="Cafe noir") or [])
    Path(name).write_bytes(Path(name).read_bytes().replace(b"Cafe noir", b"Caf\xe9 noir"))
    assert not run_cli("add", name, "-o", "out/").err
    assert video_helpers.read_clip(f"out/{name}").properties == video_helpers.read_clip(name).properties
    assert b"Caf\xe9 noir" in Path("out", name).read_bytes()


def test_hdr10_mastering_display_is_preserved(run_cli):
    display = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50):max-cll=1000,400"
    video_helpers.write_clip(
        "a.mp4", "libx265", "yuv420p10le", options={"x265-params": f"log-level=none:{display}"}, **HLG_TAGS
    )
    run_cli("add", "a.mp4")
    before, after = (video_helpers.read_clip(name).first_frame.side_data for name in ("a.mp4", "a-moire.mp4"))
    for kind in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"):
        assert bytes(after[kind]) == bytes(before[kind])
    assert struct.unpack("=2I", bytes(after["CONTENT_LIGHT_LEVEL"])) == (1000, 400)


def test_mask_is_applied_upright_and_unmasked_samples_are_unchanged(run_cli):
    video_helpers.write_clip("a.mkv", "ffv1", "yuv444p10le", rotation=90)
    mask = Image.new("L", (48, 64))
    mask.paste(255, (0, 0, 48, 32))
    mask.save("top.png")
    run_cli("add", "a.mkv", "--mask", "top.png")
    changed = np.rot90(
        (video_helpers.read_clip("a-moire.mkv").pixels != video_helpers.read_clip("a.mkv").pixels).any((0, 3))
    )
    assert changed[:32].mean() > 0.9 and not changed[32:].any()


def test_default_quality_is_visually_lossless_and_lower_quality_is_smaller(run_cli):
    noise = np.random.default_rng(0).normal(0, 2, (6, 48, 64, 1))
    video_helpers.write_clip(
        "a.mp4", frames=list((np.stack(video_helpers.generate_frames()) + noise).astype(np.uint8)), options={"crf": "5"}
    )
    for quality in 90, 30:
        run_cli("add", "a.mp4", "--strength", 0, "--quality", quality, "-o", f"{quality}.mp4")
    assert np.abs(video_helpers.read_clip("90.mp4").pixels - video_helpers.read_clip("a.mp4").pixels).mean() < 2
    assert Path("30.mp4").stat().st_size < 0.85 * Path("90.mp4").stat().st_size


def test_clip_without_screen_is_copied(run_cli):
    video_helpers.write_clip("a.mp4", frames=[np.full((48, 64, 3), 90, np.uint8)] * 3)
    (line,) = run_cli("remove", "a.mp4").err
    assert "no screen was found" in line and Path("a-clean.mp4").read_bytes() == Path("a.mp4").read_bytes()


@pytest.mark.parametrize("suffix", ["gif", "webp"])
def test_animation_preserves_timing_loop_count_and_alpha(run_cli, suffix):
    frames = [Image.fromarray(pixels).convert("RGBA") for pixels in video_helpers.generate_frames(count=3)]
    for index, frame in enumerate(frames):
        frame.paste((0, 0, 0, 0), (20 * index, 0, 20 * index + 10, 10))
    options = {"duration": [50, 120, 300], "loop": 3, "disposal": 2, "lossless": True}
    frames[0].save(f"a.{suffix}", save_all=True, append_images=frames[1:], **options)
    run_cli("remove", f"a.{suffix}", *SCREEN_OPTIONS)
    with Image.open(f"a-clean.{suffix}") as result:
        assert result.info["loop"] == 3
        actual = [(np.array(frame.convert("RGBA")), frame.info["duration"]) for frame in ImageSequence.Iterator(result)]
    assert [duration for _, duration in actual] == [50, 120, 300]
    for (pixels, _), frame in zip(actual, map(np.array, frames), strict=True):
        assert np.array_equal(pixels[..., 3], frame[..., 3])
        assert np.abs(pixels[16:].mean((0, 1)) - frame[16:].mean((0, 1))).max() < 3
        assert measure_grid_amplitude(pixels[16:].astype(float)) < 0.7 * measure_grid_amplitude(
            frame[16:].astype(float)
        )


def test_alpha_is_preserved_in_prores_and_rejected_in_mp4(run_cli, run_cli_expecting_error):
    video_helpers.write_clip(
        "a.mov",
        "prores_ks",
        "yuva444p10le",
        [np.dstack([frame, frame[..., 0]]) for frame in video_helpers.generate_frames()],
    )
    run_cli("add", "a.mov")
    before, after = (
        video_helpers.read_clip(name).first_frame.to_ndarray(format="rgba")[..., 3] for name in ("a.mov", "a-moire.mov")
    )
    assert np.abs(after.astype(int) - before).max() <= 1 < before.std()
    assert "transparency" in run_cli_expecting_error("add", "a.mov", "-o", "a.mp4")


@pytest.mark.parametrize("suffix", ["mov", "mkv", "webm", "gif", "webp"])
def test_container_conversion_preserves_frames_and_orientation(run_cli, suffix):
    video_helpers.write_clip("a.mp4", rotation=90)
    run_cli("add", "a.mp4", "--strength", 0, "--format", suffix)
    if suffix in ("gif", "webp"):
        first_frame = np.array(Image.open(f"a-moire.{suffix}").convert("RGB"))
    else:
        result = video_helpers.read_clip(f"a-moire.{suffix}")
        first_frame = np.rot90(result.pixels[0], result.first_frame.rotation // 90)
    assert np.abs(first_frame - np.rot90(video_helpers.read_clip("a.mp4").pixels[0])).mean() < 4


def test_dropped_track_is_reported_and_blocks_in_place_output(run_cli, run_cli_expecting_error):
    video_helpers.write_clip("a.mp4", audio_codecs=("aac",))
    (line,) = run_cli("add", "a.mp4", "-o", "a.webm").err
    assert "lacks the original's sound track 1 (aac)" in line
    Path("a.mp4").replace("a.webm")
    assert "not replaced, as the result would lack its sound track" in run_cli_expecting_error(
        "add", "a.webm", "-o", ".", "--overwrite"
    )


def test_format_option_applies_only_to_matching_media_type(run_cli, run_cli_expecting_error, save_images, list_files):
    save_images("in/a.jpg")
    video_helpers.write_clip("in/a.mov")
    run_cli("remove", "in", *SCREEN_OPTIONS, "--format", "png", "--compare", "-o", "out")
    assert list_files("out") == {"a.mov", "a-compare.mp4", "a.png", "a-compare.jpg"}
    assert "is a video" in run_cli_expecting_error("remove", "in/a.mov", "-o", "b.png")
    assert "is an image" in run_cli_expecting_error("remove", "in/a.jpg", "-o", "b.mp4")
    assert "--pairs needs an image" in run_cli_expecting_error("add", "in/a.mov", "--pairs", "-o", "set")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.gif"])
@pytest.mark.parametrize("damage", ["cut", "empty", "text"])
def test_damaged_video_is_rejected_without_output(run_cli_expecting_error, name, damage):
    frames = list(np.random.default_rng(0).integers(0, 255, (60, 16, 16, 3), np.uint8))
    video_helpers.write_clip(name, *("gif", "rgb8") if name == "a.gif" else (), frames=frames)
    data = Path(name).read_bytes()
    Path(name).write_bytes({"cut": data[: len(data) // 3], "empty": b"", "text": b"ffconcat version 1.0\n"}[damage])
    assert run_cli_expecting_error("add", name).startswith(f"moirekit: {name}: ")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_interrupted_encoding_leaves_no_output(run_cli, list_files, monkeypatch, failure):
    video_helpers.write_clip("a.mp4")
    encode_frame = encoders.VideoEncoder.encode_frame

    def encode_until_failure(encoder, frame):
        if frame and frame.seconds > 0.05:
            raise failure
        return encode_frame(encoder, frame)

    monkeypatch.setattr(encoders.VideoEncoder, "encode_frame", encode_until_failure)
    is_disk_full = isinstance(failure, OSError)
    lines = run_cli("add", "a.mp4", status=1 if is_disk_full else 130).err
    assert list_files() == {"a.mp4"} and [
        ("No space left" if is_disk_full else "interrupted") in line for line in lines
    ] == [True]


@pytest.mark.parametrize("batch", ["auto", "drifting", "looping"])
def test_add_on_video_matches_python_api(run_cli, batch):
    video_helpers.write_clip("a.mkv", "ffv1", "yuv444p10le")
    run_cli("add", "a.mkv", "--batch", batch, "--drift", 5)
    source = torch.from_numpy(video_helpers.read_clip("a.mkv").pixels).float().permute(0, 3, 1, 2) / 255
    expected = moirekit.add(source, batch=batch.replace("auto", "still"), drift=5).permute(0, 2, 3, 1).numpy() * 255
    assert np.abs(video_helpers.read_clip("a-moire.mkv").pixels - expected).mean((1, 2, 3)).max() < 1


@pytest.mark.parametrize("suffix", ["mp4", "webm", "gif", "webp"])
def test_pattern_animation_matches_python_api(run_cli, suffix):
    run_cli("pattern", "-o", f"a.{suffix}", "--size", "96x64", "--count", 5, "--batch", "looping", "--drift", 10)
    expected = moirekit.sample_pattern(96, 64, count=5, batch="looping", drift=10).permute(0, 2, 3, 1).numpy() * 255
    if suffix == "webp":
        actual = np.stack([np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(Image.open("a.webp"))])
    else:
        actual = video_helpers.read_clip(f"a.{suffix}").pixels
    assert actual.shape == expected.shape and np.abs(actual - expected).mean() < 6


def test_mixed_batch_on_cpu_uses_small_remover_for_the_video_only(run_cli):
    video_helpers.write_clip("clip.mp4")
    Image.fromarray(ODD_SIZED_FRAMES[0]).save("still.png")
    for directory, options in {"default": (), "small": ("--model", "unet")}.items():
        run_cli("remove", "clip.mp4", "still.png", *SCREEN_OPTIONS, "--device", "cpu", *options, "-o", f"{directory}/")
    assert np.array_equal(*(video_helpers.read_clip(f"{name}/clip.mp4").pixels for name in ("default", "small")))
    assert not np.array_equal(*(Image.open(f"{name}/still.png") for name in ("default", "small")))
