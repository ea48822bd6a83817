"""Training and measuring the tone refiner."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from moirekit.training.tasks.losses import (
    compute_histogram_distance,
    compute_total_variation,
    compute_uv_histogram,
)
from moirekit.training.tasks.tone.recipes import TONE_PRESETS, ToneDataConfig
from moirekit.training.tasks.tone.task import ToneTask

TRAIN_COMMAND = "train tone @pairs -o run --crop 32 --batch 1 --pattern-count 2 --precision float32"


def create_noise(seed):
    return torch.rand((1, 3, 5, 6), generator=torch.Generator().manual_seed(seed))


def test_histogram_matches_paper():
    pixels, centers = create_noise(0)[0].flatten(1).double(), torch.linspace(-3, 3, 64).double()
    planes = []
    for channel, *others in (0, 1, 2), (1, 0, 2), (2, 0, 1):
        u, v = (((pixels[channel] + 1e-6) / (pixels[other] + 1e-6)).log() for other in others)
        u, v = (1 / (1 + ((ratio - centers[:, None]) / 0.02) ** 2) for ratio in (u, v))
        planes.append(torch.einsum("up,vp,p->uv", u, v, pixels.norm(dim=0)))
    expected = torch.stack(planes)
    torch.testing.assert_close(
        compute_uv_histogram(create_noise(0))[0].double(), expected / expected.sum(), atol=0, rtol=1e-3
    )


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 999), exposure=st.floats(0.3, 1))
def test_histogram_distance_is_invariant_to_position_and_exposure(seed, exposure):
    image = create_noise(seed) * 0.9 + 0.1
    assert compute_histogram_distance(image, exposure * image.flip(3)) < 1e-3
    assert 0.1 < compute_histogram_distance(image, create_noise(seed + 1)) <= 1


@pytest.mark.parametrize("level", [0.0, 0.5])
def test_equal_images_have_finite_gradient(level):
    image = torch.full((1, 3, 4, 4), level, requires_grad=True)
    assert torch.autograd.grad(compute_histogram_distance(image, image.detach()).sum(), image)[0].isfinite().all()


def test_total_variation_is_per_element():
    assert compute_total_variation(torch.tensor([[0.0, 1], [0.5, 1]]).expand(2, 3, 2, 2)) == 0.5


def test_refiner_starts_as_identity_and_improves_with_training(run_command_line):
    def measure_reduction(model):
        return float(re.search(r"cut (\S+)%", run_command_line(f"measure tone @pairs --draws 1 --model {model}"))[1])

    assert measure_reduction("@trn") == 0
    output = run_command_line(
        f"{TRAIN_COMMAND} --images 6 --learning-rate 2e-4 --without perceptual --without fusion --held-out @test"
    )
    before, after = map(float, re.findall(r"histogram distance cut % (\S+)", output))
    assert after > before
    assert measure_reduction("run/model") > 0
    assert "perceptual 0, color 1," in Path("run/model/README.md").read_text()


def test_measure_accepts_the_diffusion_engine_without_a_preset(run_command_line):
    assert "cut 0.0%" in run_command_line("measure tone @test --draws 1 --model @trn --engine diffusion")


def test_paper_preset_sums_all_losses(run_command_line, monkeypatch):
    monkeypatch.setitem(TONE_PRESETS["paper"].network, "side", 128)
    output = run_command_line(
        f"{TRAIN_COMMAND} --images 1 --preset paper --generator @generator --vgg-weights @vgg.safetensors"
    )
    values = {name: float(value) for name, value in re.findall(r"([a-z]+) (\d+\.\d+)", output)}
    assert values["loss"] == pytest.approx(values["perceptual"] + values["colour"] + values["variation"] / 10, 0.01)
    assert json.loads(Path("run/model/config.json").read_text())["arguments"]["formula"] == "min-max"


def test_color_loss_uses_real_photo_and_perceptual_loss_uses_blend(fixture_directory):
    recipe = replace(TONE_PRESETS["paper"], crop=64, pattern_count=1, perceptual_side=16, brightness=1)
    task = ToneTask(
        recipe,
        ToneDataConfig(fixture_directory / "pairs", vgg_weights=fixture_directory / "vgg.safetensors"),
        torch.device("cpu"),
    )
    task.recipe = replace(recipe, crop=384)
    blend, real = torch.rand(2, 1, 3, 32, 32, generator=torch.Generator().manual_seed(0))

    def compute_losses(result):
        task.network = lambda *_: result
        return task.losses((blend, real), torch.zeros(()))

    assert compute_losses(blend)["perceptual"] == 0 < compute_losses(real)["perceptual"]
    assert compute_losses(real)["brightness"] == 0 < compute_losses(blend)["brightness"]
    assert (
        compute_losses(blend)["colour"] == compute_histogram_distance(blend, real) > compute_losses(real)["colour"] == 0
    )
