from itertools import combinations

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from moirekit import MoirekitError, sample_pattern
from moirekit.core.optics.panels import PANEL_LAYOUTS
from moirekit.core.synthesis.parameters import PATTERN_SPECS, PRESET_SPEC
from moirekit.core.synthesis.patterns import FrameWindow, generate_random_patterns
from moirekit.core.synthesis.physical.presets import MOIRE_PRESETS, SCREEN_TYPES

FLOAT_SPECS = [spec for spec in PATTERN_SPECS if isinstance(spec.default, float)]
PARAMETER_STRATEGY = st.fixed_dictionaries(
    {spec.name: st.floats(spec.minimum, spec.maximum) for spec in FLOAT_SPECS}
    | {
        "preset": st.sampled_from(PRESET_SPEC.choices),
        "screen": st.sampled_from(["preset", *SCREEN_TYPES]),
        "seed": st.integers(0, 2**31 - 1),
    }
)


def sample_small_pattern(**parameters):
    return sample_pattern(160, 96, **parameters)


def compute_rms_distance(first, second):
    return (first - second).square().mean().sqrt().item()


def compute_total_variation(pattern):
    return pattern.diff(dim=2).abs().mean() + pattern.diff(dim=3).abs().mean()


def test_screen_types_match_panel_layouts():
    assert set(SCREEN_TYPES) == set(PANEL_LAYOUTS)


@pytest.mark.parametrize(("name", "choices"), [("preset", MOIRE_PRESETS), ("screen", SCREEN_TYPES), ("seed", range(5))])
def test_choices_give_distinct_patterns(name, choices):
    patterns = [sample_small_pattern(**{name: choice}, camera=0) for choice in choices]
    assert min(compute_rms_distance(*pair) for pair in combinations(patterns, 2)) > 0.015


def test_seed_is_independent_of_global_rng_and_autocast():
    expected = sample_small_pattern(preset="random", seed=5)
    torch.manual_seed(1)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(sample_small_pattern(preset="random", seed=5), expected)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(PARAMETER_STRATEGY, st.integers(1, 9000), st.integers(1, 9000), st.floats(0, 1), st.floats(0, 1))
def test_window_matches_crop_of_larger_window(parameters, frame_width, frame_height, x_fraction, y_fraction):
    width, height = min(frame_width, 40), min(frame_height, 30)
    left, top = int(x_fraction * (frame_width - width)), int(y_fraction * (frame_height - height))
    larger = sample_pattern(width, height, window=FrameWindow(left, top, frame_width, frame_height), **parameters)
    assert larger.shape == (1, 3, height, width)
    assert 0 <= larger.min() <= larger.max() <= 1
    x, y = width // 3, height // 3
    crop = sample_pattern(width - x, height - y, window=(left + x, top + y, frame_width, frame_height), **parameters)
    assert (crop - larger[..., y:, x:]).abs().max() < 1 / 255


@pytest.mark.parametrize("preset", MOIRE_PRESETS)
def test_preview_matches_downscaled_full_size(preset):
    full = F.interpolate(sample_pattern(960, 576, preset=preset), (192, 320), mode="bicubic", antialias=True)
    preview, other_seed = (sample_pattern(320, 192, preset=preset, seed=seed) for seed in (0, 1))
    assert compute_rms_distance(preview, full) < 0.2 * compute_rms_distance(other_seed, full)


def test_48_megapixel_frame_matches_preview():
    crop = sample_pattern(640, 480, window=FrameWindow(4000, 3200, 8000, 6000), grid=0)
    preview = sample_pattern(80, 60, window=FrameWindow(500, 400, 1000, 750), grid=0)
    assert compute_rms_distance(F.avg_pool2d(crop, 8), preview) < 0.2 * preview.std((2, 3)).mean()


@pytest.mark.parametrize("preset", ["classic", "led-wall"])
@pytest.mark.parametrize("spec", FLOAT_SPECS, ids=lambda spec: spec.name)
def test_output_is_continuous_in_each_parameter(spec, preset):
    def sample_at_fraction(fraction):
        value = spec.default + fraction * (spec.maximum - spec.default)
        return sample_pattern(96, 96, window=(900, 500, 1920, 1080), preset=preset, **{spec.name: value})

    baseline = sample_at_fraction(0)
    assert (
        0
        < compute_rms_distance(sample_at_fraction(0.001), baseline)
        < 0.15 * compute_rms_distance(sample_at_fraction(1), baseline)
    )


def test_parameters_have_documented_effects():
    bands_only = {"camera": 0, "grid": 0}
    rotated, unrotated = (sample_pattern(96, 96, angle=angle, **bands_only) for angle in (90, 0))
    torch.testing.assert_close(rotated, unrotated.rot90(1, (2, 3)), atol=1e-3, rtol=0)
    assert sample_small_pattern(colourfulness=0, camera=0).std(1).max() < 1e-6
    assert sample_small_pattern(strength=0, camera=0).std() < 1e-6
    assert (
        compute_total_variation(sample_small_pattern(focus=-1))
        < compute_total_variation(sample_small_pattern())
        < compute_total_variation(sample_small_pattern(focus=1))
    )
    wide, narrow = (sample_pattern(480, 288, preset="plaid", band_size=size, **bands_only) for size in (2, 1))
    assert compute_total_variation(narrow) / compute_total_variation(wide) == pytest.approx(2, rel=0.15)


def test_varied_batch_increments_seed_and_still_batch_repeats():
    assert torch.equal(sample_small_pattern(seed=7, count=3)[2:], sample_small_pattern(seed=9))
    assert torch.equal(sample_small_pattern(seed=2**31 - 1, count=2)[1:], sample_small_pattern(seed=0))
    assert torch.equal(sample_small_pattern(seed=7, count=3, batch="still")[2:], sample_small_pattern(seed=7))


@pytest.mark.parametrize("preset", ["classic", "crt", "random"])
def test_drifting_batch_moves_smoothly(preset):
    frames = sample_small_pattern(preset=preset, count=25, batch="drifting")
    assert torch.equal(frames[:1], sample_small_pattern(preset=preset))
    assert torch.equal(frames[20:22], sample_small_pattern(preset=preset, count=2, first_frame=20, batch="drifting"))
    steps = [compute_rms_distance(*frames[index : index + 2]) for index in range(24)]
    assert 0 < min(steps) <= max(steps) < 0.35 * compute_rms_distance(frames[0], frames[24])


def test_training_patterns_are_seeded_varied_and_stay_on_device():
    patterns = generate_random_patterns(12, 64, 48, seed=3)
    assert torch.equal(patterns, generate_random_patterns(12, 64, 48, seed=3))
    assert min(compute_rms_distance(*pair) for pair in combinations(patterns, 2)) > 0.01
    # Reading a value back from this device would raise.
    assert generate_random_patterns(2, 900, 900, seed=3, device="meta").is_meta


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"band_size": 5}, "band_size must be from 0.25 to 4, not 5"),
        ({"tilt": float("nan")}, "tilt must be from -1 to 1"),
        ({"seed": -1}, "from 0 to 18446744073709551615"),
        ({"preset": "plad"}, "one of classic, rings"),
        ({"bandsize": 2}, "no control named bandsize"),
        ({"width": 0}, "width must be a whole number from 1 to"),
        ({"width": 60000, "height": 60000}, "limit of 250 megapixels"),
        ({"count": 0}, "count must be a whole number from 1 to"),
        ({"window": (10, 0, 12, 8)}, "image inside its frame"),
        ({"engine": "diffusion", "batch": "drifting"}, "batch must be varied or still for the diffusion engine"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(MoirekitError, match=message):
        sample_pattern(**{"width": 8, "height": 8} | arguments)
