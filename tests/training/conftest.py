from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from moirekit.cli.main import run_cli
from moirekit.core.models.descriptor import ModelConfig
from moirekit.core.models.serialization import save_model
from moirekit.training.tasks.losses import create_vgg_layers

TINY_MODELS = {
    "fc3dnet": {"widths": [8, 8, 16], "inner": [8, 8, 8], "link": 4},
    "esdnet": {"width": 4, "decoder_width": 4, "growth": 2},
    "mbcnn": {"width": 4},
    "trn": {},
    "generator": {
        **{"side": 16, "latent_channels": 2, "autoencoder_widths": [8, 8], "unet_widths": [8, 8]},
        **{"heads": 2, "groups": 4, "steps": 2},
    },
}


@pytest.fixture(scope="session")
def fixture_directory(tmp_path_factory):
    """A directory with one untrained model per network, a random vgg.safetensors, pairs/, test/ and clean/."""
    directory = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    for name, arguments in TINY_MODELS.items():
        config = ModelConfig(name, arguments)
        save_model(directory / name, config, config.build(), "")
    save_file(
        {f"features.{key}": value for key, value in create_vgg_layers().state_dict().items()},
        directory / "vgg.safetensors",
    )
    for split, indices in ("pairs", range(4)), ("test", range(4, 6)):
        for index in indices:
            _write_pair(directory / split / f"{index:04}_moire.png", directory / split / f"{index:04}_gt.png", index)
    (directory / "clean").mkdir()
    for path in (directory / "pairs").glob("*_gt.png"):
        (directory / "clean" / path.name).write_bytes(path.read_bytes())
    return directory


def _write_pair(photo, target, index=0, size=(72, 64)):
    """Write a gradient with blue = 40 + 10·index to `target`, and a copy with fine red stripes to `photo`."""
    y, x = np.mgrid[: size[1], : size[0]]
    clean = np.dstack([60 + x, 60 + y, np.full_like(x, 40 + 10 * index)])
    for path, pixels in (Path(photo), clean + (x % 2 * 40 - 20)[..., None] * [1, 0, 0]), (Path(target), clean):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path)


@pytest.fixture
def write_pair():
    return _write_pair


@pytest.fixture
def run_command_line(fixture_directory, tmp_path, monkeypatch, capfd):
    """Return a function that runs a command line in a temporary directory, checks its status and returns its output.

    `@` in the command line expands to `fixture_directory`.
    """
    monkeypatch.chdir(tmp_path)

    def run_command_line(line, status=0):
        capfd.readouterr()
        actual_status = run_cli([word.replace("@", f"{fixture_directory}/") for word in line.split()])
        output = "".join(capfd.readouterr())
        assert actual_status == status, output
        return output

    return run_command_line
