"""The training loop, schedules and optimizers, on a two-parameter task."""

import math
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from accelerate import Accelerator
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch import nn

from moirekit.core.errors import MoirekitError
from moirekit.core.models.descriptor import ModelConfig
from moirekit.training.config import TrainingConfig
from moirekit.training.data.specs import Mixture
from moirekit.training.engine.optimizer import Optimizer, Orthogonalizer
from moirekit.training.engine.schedule import Schedule, TrainingState
from moirekit.training.engine.step import TrainingStep
from moirekit.training.loop import train
from moirekit.training.task import Task
from moirekit.training.tasks.remover.recipes import DEFAULT_RECIPE, REMOVER_RECIPES
from moirekit.training.tasks.remover.task import RemoverTask

SHORT_CONFIG = TrainingConfig(images=60, batch=1, learning_rate=0.1, ema=0)
seeded_settings = settings(derandomize=True, deadline=None, max_examples=25, database=None)


class ScalarTask(Task):
    """Two scalars with separate optimizers and the targets ±(1 + `get_offset(start_index)`)."""

    config = ModelConfig("fc3dnet")
    data = "None."
    epoch = 2

    def __init__(self, get_offset=lambda start_index: 0.0):
        self.network = nn.ModuleDict({name: nn.ParameterList([torch.zeros(())]) for name in ("up", "down")})
        self.get_offset, self.start_indices = get_offset, []

    def get_trainable_modules(self):
        return dict(self.network)

    def batch(self, count, seed, start_index):
        self.start_indices.append(start_index)
        return (torch.tensor(1 + self.get_offset(start_index)),)

    def losses(self, batch, progress_fraction):
        return {"up": (self.network.up[0] - batch[0]) ** 2, "down": (self.network.down[0] + batch[0]) ** 2}


def train_scalars(task, config, directory):
    values = load_file(train(lambda _: task, config, directory) / "model.safetensors")
    return values["up.0"].item(), values["down.0"].item()


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("offset", [0, math.nan, math.inf])
def test_modules_converge_despite_non_finite_steps(tmp_path, offset, precision):
    task = ScalarTask(lambda start_index: offset if start_index % 7 == 3 else 0.0)
    assert train_scalars(task, replace(SHORT_CONFIG, precision=precision), tmp_path) == pytest.approx((1, -1), abs=0.1)


def test_only_non_finite_steps_raise_error(tmp_path):
    with pytest.raises(MoirekitError, match="not finite"):
        train_scalars(ScalarTask(lambda _: math.nan), replace(SHORT_CONFIG, images=120), tmp_path)


def test_exported_ema_weights_lag_latest_weights(tmp_path):
    config = replace(SHORT_CONFIG, learning_rate=0.01, schedule="constant")
    last, averaged = (
        train_scalars(ScalarTask(), replace(config, ema=ema), tmp_path / str(ema))[0] for ema in (0, 0.999)
    )
    assert 0.8 * last < averaged < 0.95 * last


def test_plateau_stops_after_first_cycle_without_improvement(tmp_path):
    # The final loss of each two-epoch cycle. Cycle 1 is worse than cycle 0, but precedes `plateau_from`.
    cycle_losses = [5.0, 6.0, 7.0, 4.0, 3.0, 3.5, 1.0]
    task = ScalarTask(
        lambda start_index: cycle_losses[start_index // 4] if start_index % 4 >= 2 else 9.0 - start_index / 4
    )
    train_scalars(
        task, TrainingConfig(batch=1, learning_rate=1e-5, schedule="restarts", cycle=2, plateau_from=2), tmp_path
    )
    assert task.start_indices == list(range(6 * 4))


def test_restart_schedule_matches_torch():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=2e-4)
    torch_scheduler = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, T_0=20, eta_min=1e-6)
    schedule = Schedule(TrainingConfig(epochs=60, schedule="restarts", cycle=20), epoch_size=7)
    for epoch in range(60):
        assert schedule.get_learning_rate(TrainingState(images=7 * epoch + 3)) == pytest.approx(
            torch_scheduler.get_last_lr()[0]
        )
        optimizer.step()
        torch_scheduler.step()


def test_rate_per_image_scales_with_global_batch_size():
    schedule = Schedule(
        TrainingConfig(images=9, batch=2, learning_rate=1e-4, rate_per_image=True, schedule="constant"), 1, 8
    )
    assert schedule.get_learning_rate(TrainingState()) == pytest.approx(1.6e-3)


def test_adamw_and_clipping_match_torch():
    module, reference_module = (
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 1), nn.Linear(3, 2)) for _ in range(2)
    )
    reference_module.load_state_dict(module.state_dict())
    flat_optimizer, reference = (
        Optimizer(module, TrainingConfig(weight_decay=0.1, clip=0.5)),
        torch.optim.AdamW(reference_module.parameters(), 0.01, weight_decay=0.1),
    )
    for inputs in torch.randn(5, 2, 3, 5, 5, generator=torch.Generator().manual_seed(0)):
        flat_optimizer.step(module(inputs).square().sum(), torch.tensor(0.01), lambda gradient: gradient)
        reference.zero_grad()
        reference_module(inputs).square().sum().backward()
        nn.utils.clip_grad_norm_(reference_module.parameters(), 0.5)
        reference.step()
    torch.testing.assert_close(module.state_dict(), reference_module.state_dict(), atol=1e-4, rtol=0)


@seeded_settings
@given(st.lists(st.tuples(st.integers(1, 20), st.integers(1, 40)), min_size=1, max_size=6), st.booleans())
def test_muon_preserves_singular_vectors_and_equalizes_singular_values(shapes, pad):
    sizes = [rows * columns for rows, columns in shapes]
    values = torch.randn(sum(sizes), generator=torch.Generator().manual_seed(0))
    # Use float32 regardless of the CPU's bfloat16 support.
    with patch("moirekit.training.engine.optimizer.get_fastest_dtype", return_value=torch.float32):
        results = Orthogonalizer(shapes, torch.device("cpu"), pad)(values)
    for shape, before, after in zip(shapes, values.split(sizes), results.split(sizes), strict=True):
        left, singular, right = torch.linalg.svd(before.view(shape), full_matrices=False)
        projected = left.T @ after.view(shape) @ right.T / (0.2 * max(shape) ** 0.5)
        torch.testing.assert_close(projected, projected.diag().diag(), atol=1e-3, rtol=0)
        assert ((projected.diag() - 0.95).abs()[singular > singular.norm() / 100] < 0.3).all()


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_step_does_not_synchronize_with_host(fixture_directory, monkeypatch, optimizer):
    """On the meta device, reading a value raises, as does mixing in a CPU tensor."""
    monkeypatch.setattr(Accelerator, "device", torch.device("meta"))
    recipe = replace(
        REMOVER_RECIPES[DEFAULT_RECIPE],
        mixture=Mixture({"real": 1}, {"pairs": fixture_directory / "pairs"}),
        network=str(fixture_directory / "fc3dnet"),
        crop=16,
    )
    task = RemoverTask(recipe, torch.device("meta"))
    step = TrainingStep(task, TrainingConfig(optimiser=optimizer, precision="float32"), Accelerator())
    assert step(task.batch(2, 0, 0), 0.1, 0.5).is_meta
    assert step.metric_names == ["loss", "gain dB", "gradient/loss"]
