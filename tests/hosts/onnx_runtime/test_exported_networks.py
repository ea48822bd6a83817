"""Every remover network, exported by `moirekit export` and run in ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import torch

import moirekit
from moirekit.cli.main import run_cli
from moirekit.core.models import ModelConfig, load_model, save_model
from moirekit.core.models.export import PaddedRemover
from moirekit.core.models.registry import NETWORK_PRESETS
from moirekit.core.networks import NETWORKS
from moirekit.core.networks.base import Remover

CONFIGS = {
    "fc3dnet-cbam": ModelConfig("fc3dnet", {"widths": [16] * 3, "inner": [8] * 3, "link": 8, "fusion": "cbam"}),
    "unet": ModelConfig("unet", NETWORK_PRESETS["unet"].arguments | {"smoothing": True}),
    "esdnet": ModelConfig("esdnet", {"width": 8, "decoder_width": 8, "growth": 4}),
    "mbcnn": ModelConfig("mbcnn", {"width": 8}),
    "demosaicer": ModelConfig("demosaicer", {"width": 8, "depth": 2}),
}
SHAPES = [(1, 3, 1, 1), (3, 3, 33, 7), (1, 3, 64, 96), (1, 3, 301, 415)]


def export_to_session(source, directory):
    path = directory / "model.onnx"
    assert run_cli(["export", "--model", str(source), "-o", str(path)]) == 0
    return onnxruntime.InferenceSession(path)


def generate_demosaiced_noise(shape):
    """Demosaic noise bilinearly, because the demosaicer leaves other images unchanged."""
    rows, columns = (torch.arange(length) % 2 for length in shape[2:])
    mosaic = (0.2 + 0.6 * torch.rand(shape)) * (rows[:, None] + columns == torch.arange(3).view(3, 1, 1))
    square = torch.tensor([[1.0, 2, 1], [2, 4, 2], [1, 2, 1]]) / 4
    cross = torch.tensor([[0.0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
    return torch.conv2d(mosaic, torch.stack([square, cross, square])[:, None], padding=1, groups=3)


def test_every_remover_network_is_covered():
    removers = {name for name, network_type in NETWORKS.items() if issubclass(network_type, Remover)}
    assert {config.network for config in CONFIGS.values()} == removers


@pytest.mark.parametrize("name", [*CONFIGS, "fc3dnet-fast", "fabric"])
def test_export_matches_torch_at_any_size(name, tmp_path):
    torch.manual_seed(0)
    source = name
    if name in CONFIGS:
        source, network = tmp_path / name, CONFIGS[name].build().requires_grad_(False)
        for parameter in network.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.02)  # Output heads are initialized to zero.
        save_model(source, CONFIGS[name], network, card="# Untrained\n")
    session = export_to_session(source, tmp_path)
    for shape in SHAPES:
        images = generate_demosaiced_noise(shape)
        (actual,) = session.run(None, {"input": images.numpy()})
        np.testing.assert_allclose(actual, PaddedRemover(load_model(source).network)(images), atol=1e-4)
    assert np.abs(actual - images.numpy()).mean() > 1e-3


def test_export_matches_remove_where_no_stage_is_omitted(tmp_path):
    session = export_to_session("print", tmp_path)
    y, x = np.ogrid[:123, :171]
    halftone = np.float32(np.cos(1.5 * x) * np.cos(1.5 * y) > np.linspace(-0.5, 0.5, 171))[None, None].repeat(3, 1)
    expected = moirekit.remove(torch.from_numpy(halftone), subject="print", dtype=torch.float32)
    np.testing.assert_allclose(session.run(None, {"input": halftone})[0], expected, atol=1e-4)
