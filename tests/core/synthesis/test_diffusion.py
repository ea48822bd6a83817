"""The diffusion engine."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import moirekit
from moirekit.core.errors import MoirekitError
from moirekit.core.image_ops.color import extract_chroma
from moirekit.core.models.descriptor import Model, ModelConfig
from moirekit.core.networks.ddim import apply_ddim_step
from moirekit.core.networks.generator import Generator
from moirekit.core.synthesis.diffusion.sampler import sample_diffusion
from moirekit.training.tasks.generator.patches import compute_banding, compute_colorfulness

TINY_ARGUMENTS = {
    "side": 16,
    "latent_channels": 2,
    "autoencoder_widths": [8, 8],
    "unet_widths": [8, 8],
    "heads": 2,
    "groups": 4,
}


@pytest.fixture(scope="module", params=["noise", "velocity"])
def model(request):
    torch.manual_seed(0)
    config = ModelConfig("generator", TINY_ARGUMENTS | {"steps": 3, "schedule": request.param})
    return Model("tiny", config, config.build().eval())


def test_default_arguments_match_published_generator():
    with torch.device("meta"):
        network = Generator()
    counts = [
        sum(parameter.numel() for parameter in module.parameters()) for module in (network.autoencoder, network.unet)
    ]
    assert counts == [23_598_979, 193_084_864]
    assert network.latent_shape == (64, 24, 24)
    assert {layer.heads for layer in network.unet.modules() if hasattr(layer, "heads")} == {8}
    scheduler = network.create_scheduler()
    scheduler.set_timesteps(network.steps)
    assert scheduler.timesteps.tolist() == list(range(996, 0, -5))
    torch.testing.assert_close(scheduler.betas.sqrt(), torch.linspace(0.0015**0.5, 0.0155**0.5, 1000))


def test_pattern_depends_only_on_seed(model):
    rng_state = torch.get_rng_state()
    first, second = sample_diffusion(20, 12, seed=4, count=2, model=model)
    assert torch.equal(second, sample_diffusion(20, 12, seed=5, model=model)[0])
    assert not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize(("width", "height"), [(1, 1), (1, 500), (333, 7)])
def test_any_size_is_supported(model, width, height):
    pattern = moirekit.sample_pattern(width, height, engine="diffusion", model=model)
    assert pattern.shape == (1, 3, height, width)
    assert 0 <= pattern.min() <= pattern.max() <= 1


def test_small_pattern_matches_downscaled_large_pattern(model):
    small, large = (sample_diffusion(8 * scale, 4 * scale, seed=1, model=model) for scale in (1, 16))
    assert (
        F.interpolate(large, (4, 8), mode="bilinear", antialias=True) - small
    ).abs().max() < 0.2 * small.std() + 0.02


def test_guidance_changes_sample_without_modifying_network(model, monkeypatch):
    unguided = sample_diffusion(16, 16, seed=0, model=model)
    with monkeypatch.context() as patch:
        patch.setattr(model.network, "guidance", 1.0)
        assert not torch.equal(sample_diffusion(16, 16, seed=0, model=model), unguided)
    assert torch.equal(sample_diffusion(16, 16, seed=0, model=model), unguided)


@pytest.mark.parametrize("eta", [0.0, 1.0])
def test_sampler_matches_diffusers_ddim(model, monkeypatch, eta):
    network, rng = model.network, torch.Generator().manual_seed(0)
    monkeypatch.setattr(network, "steps", 5)
    monkeypatch.setattr(network, "eta", eta)
    scheduler = network.create_scheduler()
    scheduler.set_timesteps(5)
    with torch.no_grad():
        latents = torch.randn(1, *network.latent_shape, generator=rng)
        for timestep in scheduler.timesteps:
            prediction, noise = network.unet(latents, timestep).sample, torch.randn(latents.shape, generator=rng)
            latents = scheduler.step(prediction, timestep, latents, eta, variance_noise=noise).prev_sample
        expected = (network.decode(latents) / 2 + 0.5).clamp(0, 1)
    torch.testing.assert_close(sample_diffusion(16, 16, seed=0, model=model), expected, atol=1e-3, rtol=0)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(alpha=st.floats(1e-6, 0.9), ratio=st.floats(0, 1), eta=st.floats(0, 4))
def test_ddim_step_preserves_the_noise_level_at_any_eta(alpha, ratio, eta):
    current_noise, noise = torch.randn(2, 1, 1, 200, 200, generator=torch.Generator().manual_seed(0))
    alpha, next_alpha = torch.tensor([alpha, alpha + ratio * (1 - alpha)])
    latents = alpha.sqrt() + (1 - alpha).sqrt() * current_noise
    result = apply_ddim_step(latents, torch.ones_like(latents), noise, alpha, next_alpha, eta)
    torch.testing.assert_close(torch.var_mean(result), (1 - next_alpha, next_alpha.sqrt()), atol=0.02, rtol=0)


def test_progress_is_reported_per_step(model):
    reports = []
    sample_diffusion(8, 8, seed=0, count=2, model=model, progress=lambda *report: reports.append(report))
    assert reports == [(step, 6) for step in range(1, 7)]


def test_wrong_model_kind_is_rejected():
    with pytest.raises(MoirekitError, match="needs a generator"):
        sample_diffusion(8, 8, seed=0, model="tone")


@pytest.mark.requires("kornia")
def test_shipped_generator_produces_colorful_bands():
    patterns = sample_diffusion(256, 256, seed=0, count=2)
    assert compute_banding(patterns).mean() > 0.4
    assert compute_colorfulness(patterns).min() > 2


def test_shipped_generator_retries_a_blank_sample():
    reports = []
    patterns = sample_diffusion(256, 256, seed=4, progress=lambda *report: reports.append(report))
    assert F.avg_pool2d(extract_chroma(patterns), 8).std((2, 3)).mean() > 0.01
    assert reports == [(step, 28) for step in range(1, 29)] + [(28, 28)] * 28
