"""What `moirekit remove` does with and without a screen."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from .video_helpers import generate_frames, read_clip, write_clip


@pytest.fixture
def screenless_image():
    noise = np.random.default_rng(0).normal(0, 4, (256, 256, 3))
    return Image.fromarray((np.asarray(Image.radial_gradient("L"))[..., None] * 0.6 + 50 + noise).astype(np.uint8))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "tif"])
def test_image_without_screen_is_copied_with_hint(run_cli, screenless_image, suffix):
    screenless_image.save(f"a.{suffix}")
    (line,) = run_cli("remove", f"a.{suffix}").err
    assert f"a.{suffix}: no screen was found" in line and "--subject screen" in line and "--mask" in line
    assert Path(f"a-clean.{suffix}").read_bytes() == Path(f"a.{suffix}").read_bytes()


def test_image_without_screen_is_converted_losslessly(run_cli, screenless_image):
    screenless_image.save("a.tif", "PNG")
    run_cli("remove", "a.tif")
    assert Image.open("a-clean.tif").format == "TIFF"
    assert Image.open("a-clean.tif").tobytes() == screenless_image.tobytes()


@pytest.mark.parametrize("option", [("--subject", "screen"), ("--mask", "white.png")])
def test_subject_or_mask_bypasses_detector(run_cli, screenless_image, option):
    screenless_image.save("a.png")
    Image.new("L", (8, 8), 255).save("white.png")
    assert not run_cli("remove", "a.png", *option).err
    before, after = (np.diff(np.asarray(Image.open(name), float), axis=0).std() for name in ("a.png", "a-clean.png"))
    assert after < 0.7 * before


def test_detected_screen_is_restored_without_warning(run_cli, screen_photo):
    Image.fromarray(screen_photo).save("a.png")
    assert not run_cli("remove", "a.png", "--finder", "finder").err
    assert np.asarray(Image.open("a-clean.png"), float).std(0).mean() < 2


def test_invalid_subject_or_detector_is_rejected(run_cli_expecting_error, screenless_image):
    screenless_image.save("a.png")
    assert "one of auto, screen" in run_cli_expecting_error("remove", "a.png", "--subject", "tv")
    assert "needs a finder model" in run_cli_expecting_error("remove", "a.png", "--finder", "tone")


@pytest.mark.parametrize(("name", "options"), [("a.tif", {"compression": "group4"}), ("a.png", {})])
def test_one_bit_scan_becomes_grayscale_with_same_resolution(run_cli, name, options):
    Image.new("L", (96, 96), 90).convert("1").save(name, dpi=(300, 300), **options)
    run_cli("remove", name, "--subject", "print", "-o", "out/")
    result = Image.open(f"out/{name}")
    assert result.mode == "L" and round(result.info["dpi"][0]) == 300
    assert np.abs(np.asarray(result, float)[8:-8, 8:-8] - 90).mean() < 8


def test_flicker_subject_steadies_clip_from_first_frame(run_cli):
    scene = generate_frames(count=1)[0] * 0.8
    write_clip(
        "a.mkv",
        "ffv1",
        "yuv444p",
        [(scene * (1 + 0.15 * np.sin(2 * index + 1))).astype(np.uint8) for index in range(20)],
    )
    run_cli("remove", "a.mkv", "--subject", "flicker")
    original, result = read_clip("a.mkv"), read_clip("a-clean.mkv")
    before, after = (clip.pixels.mean((1, 2, 3)) - original.pixels.mean() for clip in (original, result))
    assert abs(after).max() < 0.25 * before.std() and result.properties == original.properties


def test_flicker_subject_rejects_still_image(run_cli_expecting_error, screenless_image):
    screenless_image.save("a.png")
    assert "subject flicker needs a video" in run_cli_expecting_error("remove", "a.png", "--subject", "flicker")
