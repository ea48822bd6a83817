"""Training with `--teacher`."""

from pathlib import Path

import pytest
import torch

from moirekit.core.models import ModelConfig, load_model, save_model
from moirekit.training.data.content.bank import render_validation_bank
from moirekit.training.data.simulated import create_simulated_sampler

TINY_CONFIG = ModelConfig("unet", {"fine": [{"encode": [2], "decode": [2]}] * 2, "coarse": [{"width": 2}]})
REMOVER_COMMAND = "train remover --init identity --crop 32 --batch 2 --images 4 --bank-size 2"


@pytest.fixture
def identity_model(run_command_line):
    """A new network's heads are zero, so it returns its input."""
    save_model(Path("identity"), TINY_CONFIG, TINY_CONFIG.build(), card="")


def test_soft_targets_are_aligned_with_their_pairs():
    bank = render_validation_bank(64, 2, torch.device("cpu"))
    samples = create_simulated_sampler("screen", bank, 64, 2, teacher=TINY_CONFIG.build())(8, 0, 0)
    degraded, targets, soft_targets = samples.split(3, 1)
    torch.testing.assert_close(samples[:, :6], create_simulated_sampler("screen", bank, 64, 2)(8, 0, 0))
    assert (degraded - targets).abs().max() > 0.1
    torch.testing.assert_close(soft_targets, targets.lerp(degraded, 0.8), atol=5e-3, rtol=0)


def test_teacher_changes_training_and_is_recorded(run_command_line, identity_model):
    command = f"{REMOVER_COMMAND} --pictures @clean"
    run_command_line(f"{command} -o plain")
    run_command_line(f"{command} --teacher fc3dnet-fast -o student")
    plain, student = (load_model(f"{name}/model") for name in ("plain", "student"))
    assert student.config == plain.config
    assert not torch.equal(student.network.heads[0].weight, plain.network.heads[0].weight)
    assert "teacher is 'fc3dnet-fast', not None" in run_command_line(f"{command} -o student", status=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--source real --pairs @pairs --teacher identity", "--teacher requires the source simulated"),
        ("--pictures @clean --teacher finder", "remover"),
        ("--pictures @clean --teacher fc3dnet-fast --crop 40", "multiple of 32"),
    ],
)
def test_unsuitable_teacher_is_rejected(run_command_line, identity_model, options, message):
    assert message in run_command_line(f"{REMOVER_COMMAND} {options} -o run", status=1)
