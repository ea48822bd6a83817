"""`moirekit blend`, and clips that are generated from a still or from nothing."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import pyvips
from PIL import Image

import moirekit

from .video_helpers import read_clip, write_clip


@pytest.mark.parametrize(
    ("suffix", "fps", "expected_rate"),
    [
        ("mp4", "29.97", Fraction(30000, 1001)),
        ("mov", "24000/1001", Fraction(24000, 1001)),
        ("mkv", "12.5", Fraction(25, 2)),
        ("webm", "120", 120),
        ("mp4", "0.5", Fraction(1, 2)),
        ("gif", "20", 20),
    ],
)
def test_still_becomes_clip_at_frame_rate(run_cli, save_images, suffix, fps, expected_rate):
    save_images("a.png")
    run_cli("add", "a.png", "-o", f"clip.{suffix}", "--batch", "drifting", "--count", 4, "--fps", fps)
    times = read_clip(f"clip.{suffix}").properties["times"]
    assert times == pytest.approx([float(index / expected_rate) for index in range(4)], abs=0.001)


def test_clip_frames_match_python_api(run_cli, save_images, pixels):
    save_images("a.png")
    run_cli("add", "a.png", "-o", "clip.webp", "--count", 3, "--fps", 2, "--quality", 100)
    expected = moirekit.add([pixels] * 3, batch="drifting", frame_rate=2)
    with Image.open("clip.webp") as clip:
        clip.seek(2)
        assert np.abs(np.asarray(clip.convert("RGB"), int) - expected[2]).max() <= 1
    assert np.abs(expected[2].astype(int) - expected[0]).max() > 10


def test_drift_per_second_is_independent_of_frame_rate():
    at_24_fps = moirekit.sample_pattern(32, 24, batch="drifting", first_frame=24)
    at_60_fps = moirekit.sample_pattern(32, 24, batch="drifting", first_frame=60, frame_rate=60)
    assert (at_24_fps - at_60_fps).abs().max() < 1e-4


def test_clip_defaults_to_four_seconds_of_mp4(run_cli, save_images):
    save_images("a.jpg")
    run_cli("add", "a.jpg", "--fps", 2)
    run_cli("pattern", "-o", "p.mp4", "--size", "32x24", "--fps", 2)
    for name in ("a-moire.mp4", "p.mp4"):
        with av.open(name) as clip:
            assert (clip.streams.video[0].frames, clip.duration) == (8, 4 * av.time_base)


def test_clip_from_odd_sized_opaque_p3_screenshot_keeps_its_color(run_cli):
    color = (200, 60, 40)
    image = (pyvips.Image.black(33, 21) + color).cast("uchar").copy(interpretation="srgb")
    image.icc_transform("p3", input_profile="srgb").bandjoin(255).write_to_file("a.png")
    run_cli("add", "a.png", "-o", "clip.mp4", "--count", 2, "--strength", 0)
    frames = read_clip("clip.mp4").pixels
    assert frames.shape == (2, 21, 33, 3) and np.abs(frames - color).max() < 4


def test_blend_with_own_pattern_matches_python_api(run_cli, save_images, pixels, list_files):
    save_images("in/a.png")
    pattern = np.dstack([pixels[::-2, ::2], pixels[::2, ::2, 0]])
    Image.fromarray(pattern).save("in/pattern.png")
    run_cli("blend", "in", "--pattern", "in/pattern.png", "--mode", "multiply", "--multiply-opacity", 0.5)
    assert list_files("in") == {"a.png", "a-blend.png", "pattern.png"}
    expected = moirekit.blend(pixels, pattern, mode="multiply", multiply_opacity=0.5)
    assert np.abs(np.asarray(Image.open("in/a-blend.png"), int) - expected).max() <= 1


@pytest.mark.parametrize("bend", [0, 1])
def test_blend_with_gratings_matches_python_api(run_cli, save_images, pixels, bend):
    save_images("a.png")
    run_cli("blend", "a.png", "--engine", "gratings", "--preset", "eclipse", "--pitch", 8, "--bend", bend)
    pattern = moirekit.sample_pattern(56, 40, engine="gratings", preset="eclipse", pitch=8, picture=pixels, bend=bend)
    assert np.abs(np.asarray(Image.open("a-blend.png"), int) - moirekit.blend(pixels, pattern)).max() <= 1


@pytest.mark.parametrize("batch", ["auto", "drifting"])
def test_blend_over_video_keeps_timing_and_audio(run_cli, batch):
    write_clip("a.mp4", frames=[np.full((48, 64, 3), 200, np.uint8)] * 6, audio_codecs=["aac"])
    run_cli("blend", "a.mp4", "--engine", "gratings", "--pitch", 8, "--batch", batch, "--drift", 10)
    original, result = read_clip("a.mp4"), read_clip("a-blend.mp4")
    assert all(result.properties[name] == original.properties[name] for name in ("times", "other_packets"))
    assert result.pixels[0].std() > 20
    assert (np.abs(result.pixels[-1] - result.pixels[0]).mean() > 3) == (batch == "drifting")


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("add a.png -o c.mp4 --fps 0", "--fps must be from 0.1 to 1000"),
        ("add a.png -o c.mp4 --fps 1/0", "--fps must be from 0.1 to 1000"),
        ("add a.png -o c.mp4 --fps nan", "--fps must be from 0.1 to 1000"),
        ("add a.png -o c.gif --fps 60", "at most 50 for a GIF"),
        ("add a.png -o c.mp4 --count 0", "count must be"),
        ("add a.png -o c.png --count 3", "must be a video format"),
        ("add a.png --format png --count 3", "must be a video format"),
        ("add v.mp4 --fps 30", "apply to still images"),
        ("pattern -o p.mp4 --size 9000x9000", "limit of 67 megapixels"),
        ("pattern -o p.gif --size 9000x9000", "limit of 67 megapixels"),
        ("pattern -o p.svg --size 4000x2 --engine gratings", "at most 4,000 lines"),
        ("blend a.png --pattern b.png --preset rings", "--preset has no effect with --pattern"),
        ("blend a.png --pattern b.png -o b.png --overwrite", "b.png is the pattern"),
        ("blend a.png --pattern missing.png", "missing.png: No such file"),
        ("blend a.png --pattern v.mp4", "must be a still image"),
        ("blend a.png b.png --preset eclipse", "set engine to gratings"),
    ],
)
def test_invalid_option_reports_one_error(run_cli_expecting_error, save_images, command, expected_message):
    save_images("a.png", "b.png")
    write_clip(Path("v.mp4"))
    assert expected_message in run_cli_expecting_error(*command.split())
