"""Camera effects and looping animations."""

import pytest
import torch

from moirekit import MoirekitError, add, sample_pattern
from moirekit.core.synthesis.parameters import CAMERA_EFFECT_SPECS
from moirekit.core.synthesis.physical.presets import CAMERA_EFFECT_PRESETS


def create_page_image(level=0.9):
    image = torch.full((1, 3, 120, 192), level)
    image[..., 50:70, 80:110] = 1 - level
    return image


@pytest.mark.parametrize("spec", CAMERA_EFFECT_SPECS, ids=lambda spec: spec.name)
def test_each_effect_changes_output_and_requires_capture_route(spec):
    value = {spec.name: "room" if spec.choices else 0.8}
    assert (add(create_page_image(), **value) - add(create_page_image())).abs().max() > 0.03
    with pytest.raises(MoirekitError, match=f"{spec.name} has no effect while route is paper"):
        add(create_page_image(), route="paper", **value)


@pytest.mark.parametrize("preset", CAMERA_EFFECT_PRESETS)
def test_keep_exposure_keeps_pair_aligned(preset):
    clean = torch.rand(1, 1, 30, 48, generator=torch.Generator().manual_seed(0)).repeat_interleave(4, 2)
    clean = clean.repeat_interleave(4, 3).expand(-1, 3, -1, -1)
    degraded = add(clean, preset=preset, keep_exposure=True)
    errors = {(y, x): (degraded - clean.roll((y, x), (2, 3))).square().mean() for y in (-1, 0, 1) for x in (-1, 0, 1)}
    assert min(errors, key=errors.__getitem__) == (0, 0)
    with pytest.raises(MoirekitError, match="must stay aligned"):
        add(clean, preset=preset, keep_exposure=True, perspective=0.2)


def test_handheld_preset_has_low_saturation_and_raised_black_level():
    handheld, classic = (add(create_page_image(), preset=name, surround="none") for name in ("handheld", "classic"))
    assert (handheld[:, 0] - handheld[:, 1]).std() < 0.5 * (classic[:, 0] - classic[:, 1]).std()
    assert add(create_page_image(0.0), preset="handheld", surround="none").median() > 0.1


def test_strength_scales_effects_but_not_framing():
    zero_strength, half_strength, full_strength = (
        add(create_page_image(), preset="tv", strength=strength) for strength in (0, 0.5, 1)
    )
    assert zero_strength[..., :4, :4].max() < 0.5
    torch.testing.assert_close(half_strength, (zero_strength + full_strength) / 2)


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (300, 3), (33, 47)])
@pytest.mark.parametrize("preset", CAMERA_EFFECT_PRESETS)
def test_any_size_is_supported(preset, size):
    degraded = add(torch.full((1, 2, *size), 0.5), preset=preset)
    assert degraded.shape[2:] == size and 0 <= degraded.min() <= degraded.max() <= 1


def test_refresh_bands_move_between_frames():
    row_means = add(torch.full((6, 3, 90, 16), 0.6), refresh=1, batch="drifting", drift=2).mean((1, 3))
    assert row_means[0].max() / row_means[0].min() > 1.3 and (row_means[0] - row_means[5]).abs().max() > 0.1


@pytest.mark.parametrize(
    "render_frames",
    [
        lambda **parameters: sample_pattern(96, 64, count=24, preset="crt", **parameters),
        lambda **parameters: sample_pattern(
            200, 200, count=24, engine="gratings", preset="two-stones", pitch=3, **parameters
        ),
        lambda **parameters: add(create_page_image().expand(24, -1, -1, -1), preset="tv", **parameters),
    ],
    ids=["physical", "gratings", "camera_effects"],
)
def test_loop_is_periodic_and_continuous(render_frames):
    loop = render_frames(batch="looping")
    frame_differences = (loop - loop.roll(1, 0)).abs().mean((1, 2, 3))
    assert frame_differences.min() > 0 and frame_differences[0] < 1.3 * max(frame_differences[1], frame_differences[-1])
    shifted_loop = render_frames(batch="looping", first_frame=30, loop_frames=24)
    assert (shifted_loop - loop.roll(-6, 0)).abs().mean() < 1e-3
