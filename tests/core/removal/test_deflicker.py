"""The subject `flicker`, on synthetic clips with a moving camera and walking figures."""

import runpy
import weakref
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import moirekit
from moirekit.core.removal.deflicker import LOOKAHEAD_FRAMES
from moirekit.core.removal.pipeline import RemovalPipeline
from moirekit.core.removal.scene_cuts import SceneCutDetector
from moirekit.training.data.content.text import render_page

benchmark = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/flicker.py")))
deflicker = partial(moirekit.remove, subject="flicker")
FRAME_COUNT = 28
TIME = torch.arange(FRAME_COUNT, dtype=torch.float32).view(-1, 1, 1, 1)
FAST_BANDS = benchmark.FLICKER_TYPES["Fast, hard-edged bands"]
WHOLE_FRAME = benchmark.FLICKER_TYPES["Whole frame, period 3 frames"]


@cache
def render_clip(motion="handheld", background="picture"):
    images = benchmark.load_sample(background), benchmark.load_sample("fabric")
    return benchmark.render_clip(*images, (144, 256), FRAME_COUNT, motion)


def compute_min_psnr(frames, expected):
    return -10 * ((frames - expected).square().mean((1, 2, 3)).max() + 1e-12).log10()


def measure_worst_frame(clean, degraded, **options):
    return benchmark.measure_remaining_flicker(clean, degraded, deflicker(degraded, **options)).max()


@pytest.mark.parametrize("motion", ["handheld", "pan"])
@pytest.mark.parametrize("name", benchmark.FLICKER_TYPES)
def test_at_most_quarter_of_flicker_remains_in_every_frame(name, motion):
    clean = render_clip(motion)
    assert measure_worst_frame(clean, benchmark.apply_flicker(clean, benchmark.FLICKER_TYPES[name])) <= 0.25


def test_vertical_bands_of_rotated_clip_are_removed():
    assert measure_worst_frame(render_clip().mT, benchmark.apply_flicker(render_clip(), FAST_BANDS).mT) <= 0.25


def test_bands_that_change_hue_are_removed():
    channel_delays = torch.tensor([0, 1.2, 2.4]).view(3, 1, 1)
    degraded = benchmark.apply_flicker(render_clip(), lambda time, y: FAST_BANDS(time + channel_delays, y))
    assert measure_worst_frame(render_clip(), degraded) <= 0.25


def create_event_clip(event):
    frames = render_clip().clone()
    match event:
        case "fade out":
            frames *= ((24 - TIME) / 14).clamp(0, 1)
        case "dip to black":
            frames *= ((TIME - 14).abs() / 6).clamp(max=1)
        case "exposure step":
            frames[15:] *= 0.7
        case "flash":
            frames[12] = frames[12] * 1.6 + 0.1
        case "two flashes":
            frames[[8, 18]] *= 1.5
        case "partial flash":
            frames[12, :, 70:] *= 1.6
        case "cut":
            frames[13:] = frames[13:].flip(2, 3) * 0.8
        case "dissolve":
            frames.lerp_(frames.flip(2, 3), ((TIME - 6) / 16).clamp(0, 1))
    return frames.clamp(0, 1)


@pytest.mark.parametrize(
    "event",
    ["none", "fade out", "dip to black", "exposure step", "flash", "two flashes", "partial flash", "cut", "dissolve"],
)
def test_clip_without_flicker_stays_within_45_db(event):
    frames = create_event_clip(event)
    assert compute_min_psnr(deflicker(frames), frames) > 45


@pytest.mark.parametrize("compute_gain", [FAST_BANDS, WHOLE_FRAME], ids=["bands", "whole frame"])
@pytest.mark.parametrize("event", ["fade out", "exposure step", "flash", "cut"])
def test_event_survives_while_flicker_is_removed(event, compute_gain):
    clean = create_event_clip(event)
    degraded = benchmark.apply_flicker(clean, compute_gain).clamp(0, 1)
    result = deflicker(degraded)
    remaining = benchmark.measure_remaining_flicker(clean, degraded, result)
    assert remaining.mean() <= 0.25
    if event == "flash":  # The flash frame's own flicker cannot be separated from the flash.
        assert result[12].mean() > 1.4 * result[10].mean()
        remaining[12] = 0
    assert remaining.max() <= 0.5


def create_graphic_clip(content):
    """Return a clip of axis-aligned graphics, whose motion changes whole rows or columns as bands do."""
    y, x = torch.arange(144.0)[:, None], torch.arange(256.0)
    match content:
        case "plain wall":
            frames = 0.5 + x / 2000 + 0 * (y + TIME)
        case "moving edge":
            frames = 0.4 + 0.3 * (x - 60 - 3.3 * TIME + 0 * y).sigmoid()
        case "scrolling banner":
            frames = 0.75 - 0.3 * (14 - (y - 110 + 2.5 * TIME + 0 * x).abs()).sigmoid()
        case _:
            page = (
                torch.from_numpy(np.array(render_page((256, 300), font_size=12, seed=0)[0])).mean(
                    2, dtype=torch.float32
                )
                / 320
            )
            frames = torch.stack([page[3 * index : 3 * index + 144] for index in range(FRAME_COUNT)])[:, None]
            frames[..., :30, :] = 0.3  # A fixed toolbar.
    return (frames + torch.randn(FRAME_COUNT, 3, 144, 256, generator=torch.Generator().manual_seed(0)) / 255).clamp(
        0, 1
    )


@pytest.mark.parametrize("content", ["plain wall", "moving edge", "scrolling banner", "scrolling text"])
def test_graphics_without_flicker_stay_within_45_db(content):
    frames = create_graphic_clip(content)
    assert compute_min_psnr(deflicker(frames), frames) > 45


@pytest.mark.parametrize(("content", "max_remaining"), [("plain wall", 0.25), ("scrolling text", 0.4)])
def test_bands_on_graphics_are_reduced(content, max_remaining):
    """Scrolling leaves more: rows that enter the frame or pass under the toolbar are tracked only briefly."""
    clean = create_graphic_clip(content)
    assert measure_worst_frame(clean, benchmark.apply_flicker(clean, FAST_BANDS)) <= max_remaining


def test_steadily_lit_area_does_not_start_to_flicker():
    clean = render_clip("tripod")
    degraded = benchmark.apply_flicker(clean, FAST_BANDS)
    degraded[..., :64] = clean[..., :64]
    result = deflicker(degraded)
    assert compute_min_psnr(result[..., :44], clean[..., :44]) > 45
    assert benchmark.measure_remaining_flicker(clean, degraded, result).max() <= 0.25


def test_mask_limits_measurement_and_correction_and_strength_scales_it():
    clean, mask = render_clip("tripod"), (torch.arange(256) < 80).expand(144, -1)
    degraded = benchmark.apply_flicker(clean, FAST_BANDS).where(mask, clean)
    result = deflicker(degraded, mask=mask)
    assert torch.equal(result[..., 80:], degraded[..., 80:])
    assert benchmark.measure_remaining_flicker(clean, degraded, result).max() <= 0.25
    torch.testing.assert_close(deflicker(degraded, mask=mask, strength=0.5), (degraded + result) / 2)


def test_stream_has_fixed_lookahead_and_releases_frames():
    frames = benchmark.apply_flicker(render_clip(), FAST_BANDS)
    read_count, references = 0, []

    def read_frames():
        nonlocal read_count
        for frame in frames.split(1):
            read_count += 1
            yield frame, None, None

    expected = deflicker(frames)
    for index, result in enumerate(RemovalPipeline(subject="flicker", video=True).process_stream(read_frames())):
        assert read_count == min(index + 1 + LOOKAHEAD_FRAMES, FRAME_COUNT)
        assert torch.equal(result.images[0], expected[index])
        references.append(weakref.ref(result.images))
        assert sum(reference() is not None for reference in references) <= 2 or read_count == FRAME_COUNT


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.tuples(st.integers(2, 9), st.integers(1, 4), st.integers(1, 48), st.integers(1, 48)),
    st.sampled_from([torch.float16, torch.float32, torch.float64]),
    st.sampled_from([0, 0.02, 1]),
)
def test_any_clip_keeps_shape_dtype_range_and_alpha(shape, dtype, contrast):
    texture = 0.5 + contrast * (torch.rand(shape[1:], generator=torch.Generator().manual_seed(0)) - 0.5)
    frames = (texture * (0.9 + 0.1 * (2 * TIME[: shape[0]]).sin())).to(dtype)
    original, result = frames.clone(), deflicker(frames)
    color_count = 3 if shape[1] > 2 else 1
    assert (result.shape, result.dtype) == (frames.shape, dtype) and 0 <= result.min() <= result.max() <= 1
    assert torch.equal(result[:, color_count:], frames[:, color_count:]) and torch.equal(frames, original)


@pytest.mark.parametrize(
    ("frame_count", "options", "message"),
    [(1, {}, "needs a video"), (1, {"video": True}, "needs a video"), (4, {"model": "print"}, "takes no model")],
)
def test_invalid_use_is_rejected(frame_count, options, message):
    with pytest.raises(moirekit.MoirekitError, match=message):
        deflicker(torch.zeros(frame_count, 3, 8, 8), **options)


def test_strong_bands_are_not_scene_cuts():
    low_contrast = 0.4 + 0.2 * render_clip()
    frames = benchmark.apply_flicker(low_contrast, lambda time, y: FAST_BANDS(time, y) ** 2)
    frames[20:] = frames[20:].flip(2, 3)
    detector = SceneCutDetector()
    assert [index for index, frame in enumerate(frames.split(1)) if detector.detect_cut(frame)] == [0, 20]


def test_screen_subject_removes_bands_from_first_frame():
    clean = render_clip()[:12]
    degraded = benchmark.apply_flicker(clean, FAST_BANDS)
    expected, result = (moirekit.remove(frames, subject="screen", video=True) for frames in (clean, degraded))
    assert benchmark.measure_remaining_flicker(expected, degraded, result).max() <= 0.25
