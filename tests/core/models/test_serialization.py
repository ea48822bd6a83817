"""Loading model directories of every format, and running each remover network from one."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image

import moirekit
from moirekit.cli.main import run_cli
from moirekit.core.errors import MoirekitError
from moirekit.core.models.descriptor import InferenceConfig, Model, ModelConfig
from moirekit.core.models.loader import load_model
from moirekit.core.models.registry import NETWORK_PRESETS as PRESETS
from moirekit.core.models.serialization import save_model

FORMAT_1 = Path(__file__).with_name("format-1-model")
NARROW_ESDNET = {"width": 4, "decoder_width": 4, "growth": 2}


def test_format_1_directory_reproduces_recorded_output():
    result = load_model(FORMAT_1, "remover").network(torch.linspace(0, 1, 3 * 32 * 32).view(1, 3, 32, 32))[0]
    assert result[0, :, 9, 21].tolist() == pytest.approx([-0.4718, 1.2744, -0.2950], abs=2e-4)


def test_format_1_remover_runs_once_on_full_image():
    model, image = load_model(FORMAT_1), torch.linspace(0, 1, 3 * 256 * 256).view(1, 3, 256, 256)
    expected = model.network(image)[0].clamp(0, 1)
    torch.testing.assert_close(moirekit.remove(image, model=model, dtype=torch.float32), expected, atol=1e-3, rtol=0)


def test_inference_config_is_stored_and_applied(tmp_path):
    format_1_model, image = load_model(FORMAT_1), torch.linspace(0, 1, 3 * 32 * 32).view(1, 3, 32, 32)
    config = replace(format_1_model.config, use=InferenceConfig(half_precision=False, second_pass=2))
    save_model(tmp_path, config, format_1_model.network, "")
    assert load_model(tmp_path).config == config
    expected = moirekit.remove(image, model=format_1_model, dtype=torch.float32)
    assert torch.equal(moirekit.remove(image, model=tmp_path), expected)


@pytest.mark.parametrize("preset", PRESETS)
def test_network_declares_every_global_pooling_layer(preset):
    with torch.device("meta"):
        network = PRESETS[preset].build()
    pools = {layer for layer in network.modules() if isinstance(layer, torch.nn.AdaptiveAvgPool2d)}
    assert set(network.tiling_requirements.global_pool_modules) == pools
    assert bool(pools) == (PRESETS[preset].network != "unet")


def edit_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda directory: edit_config(directory, format_version=3), "format version 3.*upgrade"),
        (lambda directory: edit_config(directory, network="later"), "unknown network later.*upgrade"),
        (lambda directory: edit_config(directory, use={"second_pass": "yes"}), "second_pass must be"),
        (lambda directory: edit_config(directory, arguments={"width": 8}), "do not fit"),
        (lambda directory: edit_config(directory, network="esdnet", arguments={"sams": 10**9}), "a larger network"),
        (lambda directory: edit_config(directory, network="mbcnn", arguments={"width": 30000}), "a larger network"),
        (lambda directory: (directory / "config.json").write_text("{"), "damaged"),
        (lambda directory: (directory / "model.safetensors").write_bytes(b"version https://git-lfs"), "damaged"),
        (lambda directory: (directory / "model.safetensors").unlink(), "no model.safetensors"),
    ],
)
def test_invalid_directory_error_names_cause(tmp_path, corrupt, cause):
    corrupt(shutil.copytree(FORMAT_1, tmp_path / "model"))
    with pytest.raises(MoirekitError, match=cause):
        load_model(tmp_path / "model")


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_runs_through_model_option(preset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    network = PRESETS[preset].build().eval()
    with torch.no_grad():  # Some start as the identity, which any network would match.
        for parameter in network.parameters():
            parameter.add_(torch.rand_like(parameter) - 0.5, alpha=0.02)
    save_model(Path("model"), PRESETS[preset], network, preset)
    pixels = torch.randint(256, (21, 35, 3), dtype=torch.uint8)
    Image.fromarray(pixels.numpy()).save("photo.png")

    assert run_cli(["remove", "photo.png", "-o", "out.png", "--model", "model"]) == 0
    result = torch.tensor(list(Image.open("out.png").tobytes())).view(21, 35, 3)
    expected = moirekit.remove(pixels.permute(2, 0, 1)[None] / 255, model=Model(preset, PRESETS[preset], network))
    assert (result - 255 * expected[0].permute(1, 2, 0).clamp(0, 1)).abs().max() < 2
    assert not torch.equal(result, pixels)


@pytest.mark.parametrize("config", [ModelConfig("mbcnn", {"width": 8}), ModelConfig("esdnet", NARROW_ESDNET)])
def test_tiles_share_global_means(config):
    torch.manual_seed(0)
    network = config.build().eval()
    for parameter in network.parameters():
        if parameter.ndim > 1:
            torch.nn.init.kaiming_normal_(parameter, a=0.5)
    # The gray region spans the boundary between a mostly black and a mostly white tile.
    image = torch.tensor([0.0, 0.5, 1.0]).repeat_interleave(1024).expand(1, 3, 32, -1)

    def measure_seam():
        model = Model("test", config, network)
        result = moirekit.remove(image, model=model, tile=768, device="cpu", dtype=torch.float32)
        return (result[..., 1504:1536] - result[..., 1536:1568]).abs().max()

    shared_seam = measure_seam()
    network.tiling_requirements = replace(network.tiling_requirements, global_pool_modules=())
    assert shared_seam < min(0.5 / 255, measure_seam() / 10)


@pytest.mark.parametrize("preset", ["esdnet", "mbcnn"])
def test_network_creates_tensors_on_input_device(preset):
    with torch.device("meta"):
        network = PRESETS[preset].build()
    outputs = network(torch.empty(2, 3, 32, 64, device="meta"))
    assert [output.shape[2:] for output in outputs] == [(32, 64), (16, 32), (8, 16)]


@pytest.mark.parametrize("preset", PRESETS)
def test_manual_lists_parameter_count_of_each_preset(preset):
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in PRESETS[preset].build().parameters())
    manual = (Path(__file__).parents[3] / "docs/models.md").read_text("utf-8")
    assert f"| `{preset}` | `{PRESETS[preset].network}` | remover | {count:,} |" in manual
