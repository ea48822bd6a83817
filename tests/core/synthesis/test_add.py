from functools import partial

import pytest
import torch
import torch.nn.functional as F

from moirekit import MoirekitError, add, blend, refine_tone, sample_pattern
from moirekit.core.models.descriptor import Model, ModelConfig
from moirekit.core.synthesis.physical.presets import MOIRE_PRESETS
from moirekit.core.synthesis.pipeline import CONTEXT_MARGIN


def create_image(height=96, width=128, channels=3):
    noise = torch.rand(1, channels, height // 4, width // 4, generator=torch.Generator().manual_seed(0))
    return F.interpolate(noise, (height, width), mode="bilinear")


@pytest.mark.parametrize("preset", [*MOIRE_PRESETS, "random"])
def test_capture_is_pixel_aligned(preset):
    clean = create_image()
    degraded = add(clean, preset=preset, window=(900, 500, 1920, 1080))
    errors = {(y, x): (degraded - clean.roll((y, x), (2, 3))).square().mean() for y in (-1, 0, 1) for x in (-1, 0, 1)}
    assert min(errors, key=errors.__getitem__) == (0, 0)
    assert errors[0, 0] > 0.01**2


def test_capture_bands_match_pattern_and_scale_with_channel_intensity():
    red = torch.tensor([0.7, 0, 0]).view(1, 3, 1, 1).expand(1, 3, 96, 128)
    residual, pattern = add(red, camera=0) - red, sample_pattern(128, 96, camera=0)
    assert torch.stack([residual[0, 0].flatten(), pattern[0, 0].flatten()]).corrcoef()[0, 1] > 0.99
    assert residual[0, 0].std() > 10 * residual[0, 2].std()
    assert add(red * 0, camera=0).max() == 0


def test_window_matches_crop_of_full_image_across_tiles():
    clean = create_image(600, 1100)
    full_image = add(clean, preset="crt")[..., 150:450, 333:700]
    crop = add(clean[..., 150:450, 333:700], preset="crt", window=(333, 150, 1100, 600))
    assert (crop - full_image)[
        ..., CONTEXT_MARGIN:-CONTEXT_MARGIN, CONTEXT_MARGIN:-CONTEXT_MARGIN
    ].abs().max() < 0.25 / 255


def test_strength_and_mask_scale_residual():
    clean = create_image()
    assert torch.equal(add(clean, strength=0), clean)
    torch.testing.assert_close(add(clean, strength=0.3), clean.lerp(add(clean), 0.3))
    torch.testing.assert_close(add(clean, mask=torch.full((2, 2), 0.3)), add(clean, strength=0.3))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("size", [(1, 1), (2, 300), (33, 47)])
def test_output_preserves_shape_dtype_and_alpha(channels, size):
    clean = F.interpolate(create_image(channels=channels), size).half().contiguous(memory_format=torch.channels_last)
    original = clean.clone()
    degraded = add(clean)
    assert (degraded.shape, degraded.dtype) == (clean.shape, clean.dtype)
    assert torch.equal(clean, original)
    assert torch.equal(degraded[:, -1], clean[:, -1]) == (channels % 2 == 0)


def test_batch_uses_one_seed_unless_varied():
    frames = create_image().expand(3, -1, -1, -1)
    assert torch.equal(add(frames, seed=4)[2:], add(frames[:1], seed=4))
    assert torch.equal(add(frames, seed=4, batch="varied")[2:], add(frames[:1], seed=6))


def test_progress_is_reported_per_tile_and_can_cancel():
    fractions = []

    def cancel_at_midpoint(completed, total):
        fractions.append(completed / total)
        if completed > total / 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        add(create_image(700, 700), progress=cancel_at_midpoint)
    assert fractions == pytest.approx([tile / 9 for tile in range(1, 6)], abs=0.001)


@pytest.mark.usefixtures("readable_meta_tensors")
def test_all_tensors_stay_on_compute_device():
    assert add(torch.empty(1, 3, 1080, 1920, device="meta"), device="meta").is_meta


@pytest.fixture(scope="module")
def untrained_models():
    """A tone refiner and a tiny generator."""
    torch.manual_seed(0)
    generator_arguments = {
        "side": 16,
        "latent_channels": 2,
        "autoencoder_widths": [8, 8],
        "unet_widths": [8, 8],
        "groups": 4,
    }
    configs = (
        ModelConfig("trn", {"formula": "min-max"}),
        ModelConfig("generator", generator_arguments | {"heads": 2, "steps": 2}),
    )
    return [Model("untrained", config, config.build().eval()) for config in configs]


@pytest.mark.parametrize("engine", ["physical", "diffusion"])
def test_paper_route_composes_pattern_blend_and_tone(engine, untrained_models):
    tone_model, generator = untrained_models[0], untrained_models[1] if engine == "diffusion" else None
    clean, pattern = create_image(), sample_pattern(128, 96, seed=3, engine=engine, model=generator)
    low_weight_result, high_weight_result = (
        refine_tone(blend(clean, pattern, weight=weight), model=tone_model) for weight in (0.65, 0.75)
    )
    degraded = add(
        clean.expand(2, -1, -1, -1), seed=3, route="paper", engine=engine, tone_model=tone_model, generator=generator
    )
    assert torch.equal(degraded[0], degraded[1])
    assert (
        max((degraded[:1] - bound).abs().mean() for bound in (low_weight_result, high_weight_result))
        < 1.01 * (high_weight_result - low_weight_result).abs().mean()
    )


def test_diffusion_patterns_support_window_colorfulness_and_strength(untrained_models):
    sample = partial(sample_pattern, engine="diffusion", model=untrained_models[1])
    assert torch.equal(sample(10, 8, window=(5, 2, 40, 30)), sample(40, 30)[..., 2:10, 5:15])
    assert sample(40, 30, colourfulness=0).std(1).max() < 1e-6 < sample(40, 30).std(1).max()
    assert sample(40, 30, strength=0).std() < 1e-6


def test_capture_route_rejects_diffusion_engine():
    with pytest.raises(MoirekitError, match="set route to paper"):
        add(create_image(), engine="diffusion")
