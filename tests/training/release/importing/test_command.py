"""`moirekit import` on the checkpoint variants in circulation, and on invalid files."""

import argparse
import collections
import hashlib
import io
import os
import pickle
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from moirekit.cli.main import run_cli
from moirekit.core.errors import MoirekitError
from moirekit.core.models.loader import load_model
from moirekit.training.release.converters.unpickler import read_tensors

parametrize_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


@pytest.fixture(autouse=True)
def _use_temp_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def import_expecting_error(capsys):
    def run_failing_import(name="in.pth"):
        assert run_cli(["import", name, "-o", "model"]) == 1
        assert not Path("model").exists()
        (line,) = capsys.readouterr().err.splitlines()
        assert name in line
        return line

    return run_failing_import


def import_stem_weight():
    assert run_cli(["import", "in.pth", "-o", "model"]) == 0
    return load_model("model", "remover").network.encoder[0].entry.weight


def add_prefix(state, prefix):
    return {prefix + key: value for key, value in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: add_prefix(state, "module."),
        lambda state: {"epoch": 3, "learning_rate": np.float64(2e-4), "optimizer": {}, "state_dict": state},
        lambda state: {"state_dict": add_prefix(state, "model.") | {"loss.vgg.0.weight": torch.ones(2)}},
        lambda state: {key: torch.nn.Parameter(value.double()) for key, value in state.items()},
    ],
    ids=["data parallel", "snapshot", "lightning", "double parameters"],
)
def test_wrapped_state_dicts_import_identically(small_esdnet, wrap):
    torch.save(wrap(small_esdnet), "in.pth")
    assert torch.equal(import_stem_weight(), small_esdnet["encoder.conv_first.0.weight"])


@parametrize_formats
def test_gpu_checkpoint_imports_on_cpu(small_esdnet, zipped, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        torch.save(collections.OrderedDict(small_esdnet), "in.pth", _use_new_zipfile_serialization=zipped)
    assert b"cuda:3" in Path("in.pth").read_bytes()
    assert torch.equal(import_stem_weight(), small_esdnet["encoder.conv_first.0.weight"])


class DirectoryCreatingPayload:
    def __reduce__(self):
        return os.mkdir, ("was-run",)


@parametrize_formats
@pytest.mark.parametrize("protocol", [2, 4])
def test_pickled_objects_are_never_constructed(small_esdnet, zipped, protocol, monkeypatch):
    module = types.ModuleType("absent_lightning")
    for name, base in {"ModelCheckpoint": object, "AttributeDict": dict, "ListConfig": list}.items():
        setattr(module, name, type(name, (base,), {"__module__": module.__name__}))
    snapshot = {
        "callbacks": {module.ModelCheckpoint: {"best_model_score": torch.tensor(0.1), "path": Path("logs")}},
        "hyper_parameters": module.AttributeDict(widths=module.ListConfig([1, 2]), flags=argparse.Namespace(a={1})),
        "optimizer_states": [
            collections.defaultdict(dict, step=np.arange(3)),
            torch.nn.ReLU(),
            DirectoryCreatingPayload(),
        ],
        "state_dict": collections.OrderedDict(small_esdnet),
    }
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        torch.save(snapshot, "in.pth", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert torch.equal(import_stem_weight(), small_esdnet["encoder.conv_first.0.weight"])
    assert not Path("was-run").exists()


def test_torchscript_archive_is_not_loaded(import_expecting_error, monkeypatch):
    # torch 2.16 cannot write TorchScript. Older builds detect it by constants.pkl, and pass it to torch.jit.load.
    torch.save({"weight": torch.ones(1)}, "in.pth")
    with zipfile.ZipFile("in.pth", "a") as archive:
        archive.writestr("in/constants.pkl", pickle.dumps(()))
    monkeypatch.setattr(
        torch.jit, "load", lambda *arguments, **options: pytest.fail("TorchScript was loaded"), raising=False
    )
    assert "not a PyTorch checkpoint of weights" in import_expecting_error()


def test_card_names_source_file_but_not_directory(small_esdnet, tmp_path, capsys):
    torch.save(small_esdnet, "uhdm_checkpoint.pth")
    assert run_cli(["import", str(tmp_path / "uhdm_checkpoint.pth"), "-o", "a/model"]) == 0
    assert "ESDNet, a remover model" in capsys.readouterr().out
    card = Path("a/model/README.md").read_text("utf-8")
    assert "uhdm_checkpoint.pth" in card
    assert hashlib.sha256(Path("uhdm_checkpoint.pth").read_bytes()).hexdigest() in card
    assert tmp_path.name not in card


def test_existing_files_require_overwrite(small_esdnet, capsys):
    torch.save(small_esdnet, "in.pth")
    Path("README.md").write_text("mine")
    assert run_cli(["import", "in.pth", "-o", "."]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert Path("README.md").read_text() == "mine"
    assert run_cli(["import", "in.pth", "-o", ".", "--overwrite"]) == 0
    assert load_model(".").config.network == "esdnet"


HEAD_BIAS_KEY = "decoder.decoder_1.conv.conv.bias"


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda state: {key: value for key, value in state.items() if key != HEAD_BIAS_KEY}, "lacks heads.2.bias"),
        (lambda state: state | {HEAD_BIAS_KEY: torch.ones(13)}, "heads.2.bias has the shape [13], not [12]"),
        (lambda state: state | {"encoder.added.weight": torch.ones(1)}, "also has encoder.added.weight"),
        (lambda state: state | {HEAD_BIAS_KEY: torch.full((12,), torch.nan)}, "not finite"),
        (lambda state: add_prefix(state, "model.") | add_prefix(state, "ema."), "under 'model.' and 'ema.'"),
        (lambda state: {"post_quant_conv.weight": torch.ones(1)}, "only the generator's autoencoder"),
        (lambda state: torch.nn.Linear(1, 1).state_dict(), "no network that can be imported"),
        (lambda state: torch.nn.Linear(1, 1), "save its state_dict()"),
    ],
)
def test_invalid_checkpoint_error_names_cause(small_esdnet, import_expecting_error, corrupt, cause):
    torch.save(corrupt(small_esdnet), "in.pth")
    assert cause in import_expecting_error()


@pytest.mark.parametrize("content", [b"", b"<!DOCTYPE html><title>Quota exceeded</title>", b"version https://git-lfs"])
def test_failed_download_is_rejected(import_expecting_error, content):
    Path("in.pth").write_bytes(content)
    assert "download it again" in import_expecting_error()


def test_missing_file_is_rejected(import_expecting_error):
    assert "is not a file" in import_expecting_error("absent.pth")


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(zipped=st.booleans(), length_fraction=st.floats(0, 0.99))
def test_truncated_file_is_rejected(tmp_path_factory, zipped, length_fraction):
    buffer, path = io.BytesIO(), tmp_path_factory.mktemp("cut") / "in.pth"
    torch.save({"epoch": np.int64(1), "weight": torch.ones(500)}, buffer, _use_new_zipfile_serialization=zipped)
    path.write_bytes(buffer.getvalue()[: int(length_fraction * buffer.tell())])
    with pytest.raises(MoirekitError, match="damaged"):
        read_tensors(path)
