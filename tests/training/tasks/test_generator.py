"""The generator's patch sampling, training stages and metrics."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from moirekit.core.models.loader import load_model, resolve_model_directory
from moirekit.training.tasks.generator import recipes
from moirekit.training.tasks.generator.grain import estimate_grain_kernel
from moirekit.training.tasks.generator.patches import (
    PatchSampler,
    compute_banding,
    compute_colorfulness,
    compute_octave_spectra,
    compute_sharpness,
    double_contrast,
    sample_window,
)
from moirekit.training.tasks.generator.photo_sources import SourcePhoto
from moirekit.training.tasks.generator.tasks import AdversarialAutoencoderTask, AutoencoderTask, UnetTask
from moirekit.training.tasks.losses import VggLoss

CPU = torch.device("cpu")
PAPER_RECIPE = recipes.GENERATOR_PRESETS["paper"]
TRAIN_COMMAND = "train generator -o run --batch 2 --pool 4 --precision float32 --vgg-weights @vgg.safetensors"


@pytest.fixture
def small_preset(monkeypatch):
    """Shrinks the network of the preset `small`."""
    preset = recipes.GENERATOR_PRESETS["small"]
    network = preset.network | {"side": 32, "autoencoder_widths": [8, 8], "unet_widths": [8, 8], "steps": 2}
    monkeypatch.setitem(
        recipes.GENERATOR_PRESETS,
        "small",
        replace(preset, network=network, crop=24, banding=0.05, discriminator_width=4),
    )


@pytest.fixture
def spectral_preset(monkeypatch):
    """Shrinks the default preset's network."""
    preset = recipes.GENERATOR_PRESETS["spectral"]
    network = preset.network | {"side": 64, "autoencoder_widths": [8, 8], "unet_widths": [8, 12], "steps": 2}
    monkeypatch.setitem(recipes.GENERATOR_PRESETS, "spectral", replace(preset, network=network, crop=24))


def create_stripes(blue=200):
    """Return a (48, 64, 3) image that passes the sharpness and colorfulness filters at every scale."""
    wave = np.arange(64) // 4 % 2 * 120
    return np.broadcast_to(np.stack([80 + wave, 120 + wave // 2, np.full(64, blue)], 1), (48, 64, 3)).astype(np.uint8)


def write_video(path, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=64, height=48, bit_rate=10**6)
        for frame in [*(av.VideoFrame.from_ndarray(pixels, "rgb24") for pixels in frames), None]:
            container.mux(stream.encode(frame))


def test_white_patch_has_zero_sharpness():
    assert compute_sharpness(torch.ones(1, 3, 16, 16)) == 0


def test_sharpness_is_the_clipped_laplacian():
    patch = torch.full((1, 3, 4, 4), 100 / 255)
    patch[..., 1, 1] = 110 / 255
    assert compute_sharpness(patch).item() == pytest.approx(torch.tensor([80.0, 0, 0, 0]).std().item(), abs=1e-3)


@pytest.mark.requires("kornia")
def test_colorfulness_is_in_lab_units():
    white_and_red = torch.tensor([[1.0, 1], [1, 0], [1, 0]]).view(1, 3, 1, 2).repeat(1, 1, 500, 1)
    assert compute_colorfulness(white_and_red).item() == pytest.approx(104.55 / 2, abs=0.1)


def test_contrast_doubles_about_the_mean_luma():
    patch = torch.tensor([0.5, 0.7, 0.9]).expand(1, 3, 1, 3)
    torch.testing.assert_close(double_contrast(patch), torch.tensor([0.3, 0.7, 1]).expand(1, 3, 1, 3))


def test_scale_probabilities_match_paper():
    rng = Random(0)
    counts = Counter(sample_window(SourcePhoto(3840, 2160, None), 768, rng)[2:] for _ in range(3000))
    expected = {(3840, 2160): 1500, (2560, 1440): 500, (1920, 1080): 500, (768, 768): 500}
    assert counts == pytest.approx(expected, rel=0.1)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(width=st.integers(1, 5000), height=st.integers(1, 5000), size=st.integers(8, 768), seed=st.integers(0, 99))
def test_window_is_inside_resized_photo(width, height, size, seed):
    window = sample_window(SourcePhoto(width, height, None), size, Random(seed))
    assert 0 <= window.left <= window.frame_width - size
    assert 0 <= window.top <= window.frame_height - size


@pytest.mark.requires("kornia")
def test_patches_cover_images_and_all_frames_but_skip_blanks(tmp_path):
    Image.fromarray(create_stripes(blue=250)).save(tmp_path / "photo.png")
    Image.new("RGB", (64, 48), "white").save(tmp_path / "blank.png")
    write_video(tmp_path / "clip.MP4", [create_stripes(blue) for blue in (50, 100, 150)])
    patches = PatchSampler(tmp_path, 16, PAPER_RECIPE, CPU)
    samples = patches.sample_patches(48, seed=0)
    assert set((samples[:, 2].mean((1, 2)) * 255 / 50).round().tolist()) == {1, 2, 3, 5}
    assert compute_sharpness(samples).min() >= 15
    assert compute_colorfulness(samples).min() >= 2
    assert torch.equal(samples, patches.sample_patches(48, seed=0))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("notes.txt", "no images or videos"),
        ("clip.mp4", "clip.mp4 is not a video"),
        pytest.param("blank.png", "--sharpness", marks=pytest.mark.requires("kornia")),
    ],
)
def test_directory_without_usable_photos_is_rejected(run_command_line, spectral_preset, name, message):
    Path("photos").mkdir()
    Path("photos", name).write_text("Not an image.")
    if name == "blank.png":
        Image.new("RGB", (40, 40), "white").save("photos/blank.png")
    assert message in run_command_line(f"{TRAIN_COMMAND} photos --images 2", status=1)


@pytest.mark.requires("kornia")
def test_autoencoder_is_frozen_after_first_stage(run_command_line, small_preset):
    output = run_command_line(f"{TRAIN_COMMAND} --preset small --images 12")
    assert all(term in output for term in ("l1", "perceptual", "discriminator", "kl", "unet"))
    first, before = (load_model(directory).network for directory in ("run/autoencoder/model", "run/model"))
    run_command_line(f"{TRAIN_COMMAND} --images 24")
    after = load_model("run/model").network
    torch.testing.assert_close(after.autoencoder.state_dict(), first.autoencoder.state_dict(), atol=0, rtol=0)
    assert after.latent_scale == before.latent_scale != 1
    assert not torch.equal(after.unet.conv_out.weight, before.unet.conv_out.weight)
    assert "simulated" in Path("run/model/README.md").read_text()
    assert "another --output" in run_command_line(f"{TRAIN_COMMAND} --stage autoencoder", status=1)

    assert "| Colorfulness " in run_command_line("measure generator -o card --model run/model --count 2")
    assert {Image.open(path).format for path in Path("card").iterdir()} == {"JPEG", "PNG"}
    assert "--overwrite" in run_command_line("measure generator -o card --model run/model --count 2", status=1)


@pytest.mark.requires("kornia")
def test_default_preset_trains_without_vgg_and_reproduces_its_weights(run_command_line, spectral_preset, monkeypatch):
    monkeypatch.delattr("moirekit.training.tasks.generator.stages.VggLoss")
    for name in "first", "second":
        run_command_line(f"train generator -o {name} --batch 2 --pool 2 --images 10")
    first, second = (load_model(f"{name}/model").network for name in ("first", "second"))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    assert first.grain_kernel.any()
    assert first.unet.output.weight.any()
    assert first.sample(torch.Generator()).isfinite().all()


@pytest.mark.requires("kornia")
def test_interrupted_autoencoder_resumes_with_its_own_preset(run_command_line, small_preset):
    run_command_line(f"{TRAIN_COMMAND} --preset small --stage autoencoder --images 2")
    assert "resuming at step 1" in run_command_line(f"{TRAIN_COMMAND} --stage autoencoder --images 4")


@pytest.mark.requires("kornia")
def test_unet_stage_resumes_after_its_initial_model_is_replaced(run_command_line, fixture_directory):
    command = f"{TRAIN_COMMAND} --stage unet --init initial --sharpness 0 --colourfulness 0 --banding 0"
    shutil.copytree(fixture_directory / "generator", "initial")
    run_command_line(f"{command} --images 2")
    shutil.copytree(resolve_model_directory("generator"), "initial", dirs_exist_ok=True)
    assert "resuming at step 1" in run_command_line(f"{command} --images 4")
    actual, expected = (load_model(path).network.autoencoder for path in ("run/model", fixture_directory / "generator"))
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(("output_range", "expected"), [([0, 1], [102, 153]), ([-0.8, 1.2], [76, 179])])
def test_patch_contrast_matches_generator_output_range(fixture_directory, output_range, expected):
    network = load_model(fixture_directory / "generator").config.arguments | {"output_range": output_range}
    recipe = replace(PAPER_RECIPE, network=network)
    task = AutoencoderTask(recipe, PatchSampler(None, 16, recipe, CPU), CPU)
    patch = task.preprocess_patches(torch.tensor([0.4, 0.6]).expand(1, 3, 1, 2))
    assert patch[0, 0, 0].tolist() == pytest.approx(expected, abs=1)


@pytest.mark.requires("kornia")
def test_replay_buffer_grows_by_all_orientations_of_each_refill(fixture_directory):
    network = load_model(fixture_directory / "generator").config.arguments
    recipe = replace(recipes.GENERATOR_PRESETS["spectral"], network=network, crop=None, refill_count=1, pool=3, reuse=1)
    task = AutoencoderTask(recipe, PatchSampler(None, 16, recipe, CPU), CPU)
    for seed in range(16):
        task.batch(2, seed, 0)
    samples = task.replay_buffer.samples.flatten(1)
    assert len(samples.unique(dim=0)) == 24
    assert len(samples.sort().values.unique(dim=0)) == 3


def test_grain_kernel_reproduces_noise_covariance_and_ignores_bands():
    def compute_covariances(images):
        return torch.cat([images[..., :-1], images[..., 1:]], 1).transpose(0, 1).flatten(1).cov()

    noise = torch.randn(9, 4, 121, 121, generator=torch.Generator().manual_seed(0))
    grain = noise[:, :1, 1:, 1:] + F.avg_pool2d(noise[:, 1:], 2, 1)
    kernel = estimate_grain_kernel(grain + 10 * torch.arange(120).sin(), 15)
    actual = compute_covariances(F.conv2d(noise[:, :3], kernel))
    torch.testing.assert_close(actual, compute_covariances(grain), atol=0.04, rtol=0)


@pytest.mark.requires("kornia")
def test_unet_stage_requires_autoencoder(run_command_line):
    line = f"{TRAIN_COMMAND} --preset paper --stage unet --images 2 --sharpness 0"
    assert "--init" in run_command_line(line, status=1)
    run_command_line(f"{line} --init @generator")
    assert load_model("run/model").network.side == 16


@pytest.mark.requires("kornia")
@pytest.mark.parametrize("schedule", ["noise", "velocity"])
def test_unet_target_matches_sampler_parameterization(fixture_directory, schedule):
    """An oracle that inverts the sampler's equations for the true latents must have zero training loss."""
    initial_model = load_model(fixture_directory / "generator")
    initial_model = replace(
        initial_model,
        config=replace(initial_model.config, arguments=initial_model.config.arguments | {"schedule": schedule}),
    )
    recipe = replace(PAPER_RECIPE, pool=1, sharpness=0, colourfulness=0)
    task = UnetTask(recipe, PatchSampler(None, 16, recipe, CPU), initial_model, 0, CPU)
    sampler, latents = (
        task.generator.create_scheduler(),
        torch.randn(8, 2, 8, 8, generator=torch.Generator().manual_seed(0)),
    )
    sampler.set_timesteps(2)

    def solve_model_output(noisy, clean, timestep):
        at_zero, at_one = (
            sampler.step(torch.full_like(noisy, value), timestep, noisy).pred_original_sample for value in (0, 1)
        )
        return (clean - at_zero) / (at_one - at_zero)

    def run_oracle(noisy, timesteps):
        cases = zip(noisy, latents * task.generator.latent_scale, timesteps.tolist(), strict=True)
        return SimpleNamespace(sample=torch.stack([solve_model_output(*case) for case in cases]))

    task.generator.unet.forward = run_oracle
    assert task.losses((latents,), torch.zeros(()))["unet"] < 0.01


@pytest.mark.parametrize("progress_fraction", [0.0, 1.0])
def test_autoencoder_gradient_matches_equation_14(fixture_directory, progress_fraction):
    recipe, vgg = (
        replace(PAPER_RECIPE, network=load_model(fixture_directory / "generator").config.arguments, kl=0.1),
        fixture_directory / "vgg.safetensors",
    )
    task = AdversarialAutoencoderTask(recipe, PatchSampler(None, 16, recipe, CPU), VggLoss(weights=vgg, size=None), CPU)
    patches, generator = torch.rand(2, 3, 32, 32), task.generator
    first, last = generator.autoencoder.encoder.conv_in.weight, generator.autoencoder.decoder.conv_out.weight
    torch.manual_seed(0)
    losses = task.losses((patches,), torch.tensor(progress_fraction))

    torch.manual_seed(0)
    posterior = generator.encode(patches)
    reconstruction = generator.decode(posterior.sample())
    reconstruction_loss, adversarial_loss = (
        (reconstruction - patches).abs().mean() + task.vgg(reconstruction, patches),
        -task.discriminator(reconstruction).mean(),
    )
    reconstruction_norm, adversarial_norm = (
        torch.autograd.grad(term, last, retain_graph=True)[0].norm() for term in (reconstruction_loss, adversarial_loss)
    )
    total = (
        reconstruction_loss
        + progress_fraction * 0.5 * reconstruction_norm / (adversarial_norm + 1e-4) * adversarial_loss
        + 0.1 * posterior.kl().mean() / patches[0].numel()
    )
    actual, expected = (torch.autograd.grad(loss, [first, last]) for loss in (losses["autoencoder"], total))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)
    real, fake = task.discriminator(patches), task.discriminator(reconstruction)
    torch.testing.assert_close(losses["discriminator"], ((1 - real).relu().mean() + (1 + fake).relu().mean()) / 2)


def test_sinusoid_power_falls_in_its_octave():
    levels = compute_octave_spectra(0.5 + 0.1 * torch.cos(torch.arange(96) * torch.pi / 6).expand(1, 3, 96, 96))
    assert levels["brightness"].argmax() == 2
    assert levels["brightness"][2].item() == pytest.approx(10 * np.log10(0.1**2 / 2), abs=0.1)
    assert levels["color"].max() < -100


def test_banding_measures_broad_unidirectional_bands():
    def create_wave(cycles):
        return torch.cos(torch.arange(64) * cycles * torch.pi / 32).expand(1, 3, 64, 64)

    scores = compute_banding(
        torch.cat(
            [create_wave(6), create_wave(6).mT, create_wave(20), create_wave(6) + create_wave(6).mT, create_wave(0)]
        )
    )
    torch.testing.assert_close(scores, torch.tensor([1.0, 1, 0, 0, 0]), atol=0.05, rtol=0)
