"""Checkpoints of the released formats resume, and are still checked against the command's settings."""

import json
import shutil
from dataclasses import fields
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from moirekit.training.config import TrainingConfig
from moirekit.training.data.specs import SOURCE_SPECS
from moirekit.training.engine.schedule import TrainingState
from moirekit.training.tasks.detector.recipes import DetectorRecipe
from moirekit.training.tasks.generator.recipes import GeneratorRecipe
from moirekit.training.tasks.tone.recipes import ToneDataConfig, ToneRecipe

# The field names that format version 2 stores. The resume check skips a key that a checkpoint lacks, so renaming one
# of these fields would silently disable its check.
FORMAT_2_FIELDS = {
    TrainingConfig: "minutes images epochs plateau_from batch optimiser learning_rate rate_per_image betas "
    "weight_decay clip ema schedule cycle seed init",
    TrainingState: "steps images seconds commands cycle_ends",
    DetectorRecipe: "pictures settings crop bank_size",
    GeneratorRecipe: "network autoencoder unet autoencoder_share sharpness colourfulness banding pool reuse crop "
    "perceptual kl adversarial adversarial_from discriminator_width time_power squared_error",
    ToneRecipe: "network settings crop pattern_count perceptual perceptual_side colour histogram_side variation "
    "brightness fusion recolour",
    ToneDataConfig: "pairs layout held_out patterns generator vgg_weights",
}
FORMAT_2_SOURCES = {
    "real": ("Real", "pairs layout"),
    "simulated": ("Simulated", "pictures bank_size bank_side reuse subject"),
    "shooting": ("Shooting", "pictures bank_size bank_side reuse crops"),
    "unidemoire": (
        "Blended",
        "pictures bank_size bank_side reuse crops blend generator tone_model patterns pattern_count",
    ),
}
PAIR_FILE_SIZE = 4096


@pytest.fixture
def _fixed_size_pairs(fixture_directory, run_command_line):
    """Copy the pairs, padded so that their fingerprint does not depend on the PNG encoder's version."""
    for path in shutil.copytree(fixture_directory / "pairs", Path("pairs")).iterdir():
        path.write_bytes(path.read_bytes().ljust(PAIR_FILE_SIZE, bytes(1)))


def copy_checkpoint(format_version):
    Path("run").mkdir()
    shutil.copy(
        Path(__file__).with_name(f"format-{format_version}-checkpoint.safetensors"), "run/checkpoint.safetensors"
    )


def read_identity():
    with safe_open("run/checkpoint.safetensors", "pt") as file:
        return json.loads(file.metadata()["identity"])


def format_command(network):
    return f"train remover --source real --pairs pairs --network @{network} --crop 16 --batch 2 -o run"


@pytest.mark.usefixtures("_fixed_size_pairs")
@pytest.mark.parametrize(("format_version", "network"), [(1, "mbcnn"), (2, "fc3dnet")])
def test_released_checkpoint_is_checked_and_resumes_with_its_weights(run_command_line, format_version, network):
    copy_checkpoint(format_version)
    command = format_command(network)
    assert "seed is 0, not 1" in run_command_line(f"{command} --seed 1", status=1)
    assert "crop is 16, not 32" in run_command_line(f"{command} --crop 32", status=1)
    assert "loss is 'zero-shot'" in run_command_line(f"{command} --loss l1", status=1)
    assert "detail_weight is 0, not 0.5" in run_command_line(f"{command} --detail-weight 0.5", status=1)
    source_mismatch = "source is ['Real']" if format_version == 1 else "mixture is [['real', 1.0]]"
    assert source_mismatch in run_command_line(f"{command} --source shooting --with-real", status=1)
    run_command_line(f"{command} --images 4")
    exported = torch.cat([value.flatten() for value in load_file("run/model/model.safetensors").values()])
    assert torch.equal(exported.sort()[0], load_file("run/checkpoint.safetensors")["optimiser.loss/average"].sort()[0])
    assert "resuming at step 2" in run_command_line(f"{command} --images 6")


@pytest.mark.usefixtures("_fixed_size_pairs")
def test_new_checkpoint_keeps_every_format_2_key(run_command_line):
    copy_checkpoint(2)
    released_identity = read_identity()
    run_command_line(f"{format_command('fc3dnet')} --images 6")
    assert read_identity().items() >= released_identity.items()


@pytest.mark.parametrize(
    ("fingerprint", "status", "message"),
    [("f7379f1d174a810e", 0, "resuming at step 1"), ("0123456789abcdef", 1, "generator is")],
    ids=["bundled in 0.1.0 and 0.2.0", "other"],
)
def test_run_on_previous_bundled_generator_resumes(run_command_line, fingerprint, status, message):
    command = (
        "train remover --source unidemoire-no-tone --generator @generator --pictures @clean --network @fc3dnet "
        "--crop 16 --batch 1 --bank-size 1 --pattern-count 1 --reuse 1 -o run"
    )
    run_command_line(f"{command} --images 1")
    path = Path("run/checkpoint.safetensors")
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    identity = read_identity()
    (key,) = (key for key in identity if key.endswith(" generator"))
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(tensors, path, metadata | {"identity": json.dumps(identity | {key: fingerprint})})
    assert message in run_command_line(f"{command} --images 2", status=status)


@pytest.mark.parametrize("stored_class", FORMAT_2_FIELDS)
def test_stored_fields_keep_their_names(stored_class):
    assert {field.name for field in fields(stored_class)} >= set(FORMAT_2_FIELDS[stored_class].split())


@pytest.mark.parametrize("source", FORMAT_2_SOURCES)
def test_source_specs_keep_their_class_and_field_names(source):
    class_name, field_names = FORMAT_2_SOURCES[source]
    assert type(SOURCE_SPECS[source]).__name__ == class_name
    assert {field.name for field in fields(SOURCE_SPECS[source])} >= set(field_names.split())
