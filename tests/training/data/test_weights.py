"""The simulators' mixture weights control the samples, and checkpoints record them."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from moirekit.core.errors import MoirekitError
from moirekit.training.config import TrainingConfig
from moirekit.training.data.degradations.screen import MOIRE_TYPES
from moirekit.training.data.degradations.weights import FabricWeights, ScreenWeights
from moirekit.training.data.sources import open_mixture
from moirekit.training.data.specs import Mixture
from moirekit.training.tasks.remover.recipes import RemoverRecipe
from moirekit.training.tasks.remover.task import train_remover


def test_every_moire_type_has_a_weight():
    assert ScreenWeights().moire_types.keys() == MOIRE_TYPES.keys()


def test_mixture_passes_weights_to_simulator(fixture_directory):
    def compute_max_artifact(clean_probability):
        options = {
            "pictures": fixture_directory / "clean",
            "bank_size": 2,
            "weights": FabricWeights(clean=clean_probability),
        }
        pairs = open_mixture(Mixture({"fabric": 1}, options), 32, torch.device("cpu"), 0).sample_batch(8, 0, 0)
        return (pairs[:, :3] - pairs[:, 3:]).abs().max()

    assert compute_max_artifact(1) == 0
    assert compute_max_artifact(0) > 0.02


def test_resume_rejects_changed_weights_and_accepts_checkpoint_without_weights(fixture_directory, tmp_path):
    def run_training(image_count, weights):
        mixture = Mixture(
            {"simulated": 1}, {"pictures": fixture_directory / "clean", "bank_size": 1, "weights": weights}
        )
        config = TrainingConfig(images=image_count, batch=1, device="cpu")
        train_remover(RemoverRecipe(config, mixture, "l1", 16, network=str(fixture_directory / "fc3dnet")), tmp_path)

    def read_metadata():
        with safe_open(checkpoint_path, "pt") as file:
            return file.metadata()

    checkpoint_path = tmp_path / "checkpoint.safetensors"
    default_weights = ScreenWeights()
    changed_weights = replace(default_weights, moire_types={**default_weights.moire_types, "maze": 1})
    run_training(1, default_weights)
    with pytest.raises(MoirekitError, match=r"moire_types maze is 0\.\d+, not 1"):
        run_training(2, changed_weights)

    metadata = read_metadata()
    identity = {key: value for key, value in json.loads(metadata["identity"]).items() if "weights " not in key}
    tensors = {key: tensor.clone() for key, tensor in load_file(checkpoint_path).items()}
    save_file(tensors, checkpoint_path, metadata | {"identity": json.dumps(identity)})
    run_training(2, changed_weights)
    assert json.loads(read_metadata()["position"])["steps"] == 2
