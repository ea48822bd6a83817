"""`moirekit export`. tests/hosts/onnx_runtime runs every network in ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

import moirekit
from moirekit.core.models import ModelConfig, save_model
from moirekit.core.models.export import PaddedRemover


@pytest.fixture
def model_directory():
    torch.manual_seed(0)
    config = ModelConfig("unet", {"fine": [{"encode": [4], "decode": [4]}] * 2, "coarse": [{"width": 4}]})
    network = config.build()
    torch.nn.init.normal_(network.heads[0].weight)
    save_model(Path("tiny"), config, network, card="# Untrained\n")
    return "./tiny"


def test_exported_file_matches_remove_and_contains_no_paths(run_cli, list_files, model_directory):
    run_cli("export", "--model", model_directory, "-o", "out/tiny.onnx")
    assert list_files("out") == {"tiny.onnx"} and b".py" not in Path("out/tiny.onnx").read_bytes()
    model = onnx.load("out/tiny.onnx")
    for (value,) in (model.graph.input, model.graph.output):
        dimensions = [dimension.dim_param or dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
        assert dimensions == ["batch", 3, "height", "width"]
    images = torch.rand(2, 3, 21, 50)
    (actual,) = ReferenceEvaluator(model).run(None, {"input": images.numpy()})
    expected = moirekit.remove(images, model=model_directory, dtype=torch.float32)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert (expected - images).abs().mean() > 0.01


def test_export_that_differs_from_torch_is_not_written(run_cli_expecting_error, model_directory, monkeypatch):
    monkeypatch.setattr(
        PaddedRemover, "forward", lambda _, images: images * (0.9 if torch.onnx.is_in_onnx_export() else 1)
    )
    assert "must match torch" in run_cli_expecting_error("export", "--model", model_directory, "-o", "tiny.onnx")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("-o a.pth", "must end in .onnx"),
        ("-o old.onnx", "already exists"),
        ("-o a.onnx --model tone", "needs a remover"),
    ],
)
def test_invalid_option_reports_one_error(run_cli_expecting_error, arguments, expected_message):
    Path("old.onnx").touch()
    assert expected_message in run_cli_expecting_error("export", *arguments.split())
