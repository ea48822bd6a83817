"""Training of the screen detector."""

import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import moirekit as api
from moirekit.core.models import ModelConfig, save_model
from moirekit.core.models.registry import NETWORK_PRESETS
from moirekit.training.tasks.detector.recipes import DetectorRecipe
from moirekit.training.tasks.detector.task import DetectorTask

TRAIN_COMMAND = "train finder --pictures @clean --crop 32 --bank-size 2 --batch 2 --images 2"
# Written by format version 2 for TRAIN_COMMAND, without the fingerprint of --pictures.
FORMAT_2_IDENTITY = {
    "network": {"network": "finder", "arguments": {}},
    "parts": ["loss"],
    "crop": 32,
    "bank_size": 2,
    "batch": 2,
    "optimiser": "muon",
    "learning_rate": 0.001,
    "rate_per_image": False,
    "betas": [0.9, 0.99],
    "weight_decay": 0.1,
    "clip": 1.0,
    "ema": 0.999,
    "schedule": "decay",
    "cycle": 50,
    "seed": 0,
    "init": "fc3dnet-fast",
}


def test_default_run_starts_from_bundled_remover(run_command_line):
    assert "held out: loss" in run_command_line(f"{TRAIN_COMMAND} --learning-rate 0 -o run")
    image, remover = torch.rand(1, 3, 32, 32), api.load_model("fc3dnet-fast").network
    torch.testing.assert_close(api.load_model("run/model").network.encode(image), remover.encode(image)[-1])


def test_detector_starts_from_remover_or_detector(run_command_line):
    config = NETWORK_PRESETS["fc3dnet-fast"]
    save_model(Path("remover"), config, remover := config.build(), "")
    run_command_line(f"{TRAIN_COMMAND} --learning-rate 0 --init remover -o first")
    run_command_line(f"{TRAIN_COMMAND} --learning-rate 0 --init first/model -o second")
    image = torch.rand(1, 3, 32, 32)
    detector = api.load_model("second/model")
    assert detector.config.network == "finder"
    torch.testing.assert_close(detector.network.encode(image), remover.encode(image)[-1])
    assert api.find_screens(image, finder="second/model").shape == (1, 1, 32, 32)


def test_format_2_run_resumes(run_command_line):
    config = ModelConfig("finder")
    save_model(Path("dense"), config, config.build(), "")
    run_command_line(f"{TRAIN_COMMAND} --init dense -o run")
    # A real checkpoint of this network takes 9 MB, so only its identity is stored here.
    with safe_open("run/checkpoint.safetensors", "pt") as file:
        metadata = file.metadata() | {"identity": json.dumps(FORMAT_2_IDENTITY)}
    tensors = {key: tensor.clone() for key, tensor in load_file("run/checkpoint.safetensors").items()}
    Path("released").mkdir()
    save_file(tensors, "released/checkpoint.safetensors", metadata)

    assert "crop is 32, not 64" in run_command_line(f"{TRAIN_COMMAND} --crop 64 -o released", status=1)
    assert "init is 'fc3dnet-fast'" in run_command_line(f"{TRAIN_COMMAND} --init dense -o released", status=1)
    assert "resuming at step 1" in run_command_line(f"{TRAIN_COMMAND} --images 4 -o released")
    assert api.load_model("released/model").config.network == "finder"


@pytest.mark.parametrize(
    ("options", "message"),
    [("--crop 64 --init @esdnet", "not the network"), ("--crop 48", "multiple of 32")],
)
def test_invalid_options_are_rejected(run_command_line, options, message):
    assert message in run_command_line(f"{TRAIN_COMMAND} {options} -o run", status=1)


def test_loss_gradient_is_proportional_to_cell_weight(fixture_directory):
    task = DetectorTask(DetectorRecipe(fixture_directory / "clean", crop=64, bank_size=1), torch.device("cpu"))
    logits = torch.zeros(2, 2, requires_grad=True)
    task.detector.forward = lambda *_: logits
    batch = torch.rand(1, 3, 64, 64), torch.tensor([[1.0, 1], [0, 0.5]]), torch.tensor([[1, 0.5], [1, 1]])
    task.losses(batch, torch.zeros(()))["loss"].backward()
    assert (-8 * logits.grad).flatten().tolist() == pytest.approx([1, 0.5, -1, 0])


def test_teacher_replaces_labels_except_on_cloth(fixture_directory):
    recipe = DetectorRecipe(fixture_directory / "clean", crop=64, bank_size=1, teacher="finder")
    task = DetectorTask(recipe, torch.device("cpu"))
    batch = task.batch(6, 0, 0)
    logits = task.teacher(batch[0]).detach().requires_grad_()
    task.detector.forward = lambda _: logits
    task.losses(batch, torch.zeros(()))["loss"].backward()
    assert not batch[1][5, 0].any() and (logits.grad[5, 0] > 0).all()
    assert logits.grad[:5].abs().max() < 1e-6
