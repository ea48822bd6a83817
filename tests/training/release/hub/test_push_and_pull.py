"""`moirekit push` and `--model owner/repo`, with the real client against a fake Hub."""

import errno
import json
from pathlib import Path
from unittest.mock import Mock

import onnx
import pytest
import torch
from huggingface_hub import HfApi, ModelCard, constants, file_download
from huggingface_hub import __version__ as hub_version
from PIL import Image

from moirekit.cli.main import run_cli
from moirekit.core.models.descriptor import ModelConfig
from moirekit.core.models.hub import download_model
from moirekit.core.models.loader import load_model
from moirekit.core.models.serialization import save_model
from moirekit.training.evaluation.scores import ImageScores, Scores

TINY_CONFIG = ModelConfig("mbcnn", {"width": 2})


def create_model(directory, config=TINY_CONFIG):
    save_model(Path(directory), config, config.build(), "# Tiny\n\nTrained for no steps on moiré.\n")
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


@pytest.fixture(autouse=True)
def model_files(hub, tmp_path, monkeypatch):
    """Return the files of the model directory `mine`, in a working directory that also has photo.png."""
    monkeypatch.chdir(tmp_path)
    Image.effect_noise((24, 16), 60).convert("RGB").save("photo.png")
    return create_model("mine")


@pytest.fixture
def run_cli_expecting_error(hub, capsys):
    def run_failing_command(*arguments):
        capsys.readouterr()
        assert run_cli(list(arguments)) == 1
        output = capsys.readouterr()
        assert hub.token not in output.out + output.err
        (line,) = output.err.splitlines()
        return line

    return run_failing_command


def build_remove_arguments(model):
    return ["remove", "photo.png", "-o", "out.png", "--model", model]


def load_weights_uncached(name):
    """Return the flattened weights that a new process would load."""
    download_model.cache_clear()
    return torch.cat([parameter.flatten() for parameter in load_model(name).network.parameters()])


def list_downloads(hub):
    return [Path(path).name for method, path in hub.requests if method == "GET" and "/resolve/" in path]


def test_push_then_pull_then_work_offline(hub, model_files, tmp_path, capsys, monkeypatch):
    Path("mine/notes.txt").write_text("private")
    assert run_cli(["push", "mine", "ada/tiny"]) == 0
    repository = hub.repositories["ada/tiny"]
    assert repository.private
    assert repository.files.keys() == model_files.keys()
    assert repository.files["model.safetensors"] == model_files["model.safetensors"]
    pushed = capsys.readouterr()
    assert f"ada/tiny@{repository.refs['main']}" in pushed.out

    # A terminal would get the progress bar; TQDM_POSITION=-1 is the client's switch to show it in a pipe.
    monkeypatch.setenv("TQDM_POSITION", "-1")
    assert run_cli(build_remove_arguments("ada/tiny")) == 0
    pulled = capsys.readouterr()
    assert "model.safetensors: 100%" in pulled.err
    assert run_cli(["remove", "photo.png", "-o", "local.png", "--model", "mine"]) == 0
    assert Image.open("out.png").tobytes() == Image.open("local.png").tobytes()

    assert torch.equal(load_weights_uncached("ada/tiny"), load_weights_uncached("mine"))
    assert list_downloads(hub) == ["config.json", "model.safetensors"]
    hub.stop()
    assert torch.equal(load_weights_uncached("ada/tiny"), load_weights_uncached("mine"))

    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    for content in (*written, *repository.files.values(), "".join([*pushed, *pulled]).encode()):
        assert hub.token.encode() not in content


def test_card_has_metadata_provenance_scores_and_usage(hub):
    image_scores = [ImageScores("holiday.png", {"psnr": 17.25}, {"psnr": 21.5})]
    Path("scores.json").write_text(Scores("mine", "uhdm", "UHDM's protocol", {}, image_scores).to_json())
    assert run_cli(["push", "mine", "ada/tiny", "--scores", "scores.json"]) == 0
    card = ModelCard(hub.repositories["ada/tiny"].files["README.md"].decode())
    assert (card.data.library_name, card.data.tags) == ("moirekit", ["moire", "mbcnn"])
    assert "Trained for no steps on moiré." in card.text
    assert all(text in card.text for text in ("UHDM", "17.25", "21.50"))
    assert "holiday" not in card.text
    assert "`ada/tiny`" in card.text


def test_card_with_bom_and_crlf_keeps_its_metadata(hub):
    Path("mine/README.md").write_bytes("---\r\nlicense: mit\r\n---\r\n# Moiré\r\n".encode("utf-8-sig"))
    assert run_cli(["push", "mine", "ada/tiny"]) == 0
    assert hub.repositories["ada/tiny"].files["README.md"].decode().startswith("---\nlicense: mit\n---\n# Moiré\n")


def test_dry_run_needs_no_token_and_sends_no_request(hub, capsys, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    assert run_cli(["push", "fc3dnet-fast", "ada/fast", "--dry-run"]) == 0
    output = capsys.readouterr().out
    assert all(text in output for text in ("(private)", "config.json", "model.safetensors", "library_name: moirekit"))
    assert hub.requests == []


def test_public_upload_requires_public_option(hub, run_cli_expecting_error, capsys):
    assert run_cli(["push", "mine", "ada/open", "--public"]) == 0
    assert not hub.repositories["ada/open"].private
    assert "--public" in run_cli_expecting_error("push", "mine", "ada/open")
    assert len(hub.repositories["ada/open"].commits) == 2  # The initial empty commit and one push.

    hub.add("ada/closed", {}, private=True)
    assert run_cli(["push", "mine", "ada/closed", "--public"]) == 0
    assert "(private)" in capsys.readouterr().out


@pytest.mark.parametrize(
    "remote_files", [{"config.json": b'{"model_type": "gpt2"}'}, {"README.md": b"# Mine"}, "wider", "retitled"]
)
def test_replacing_other_model_requires_overwrite(hub, model_files, run_cli_expecting_error, remote_files):
    if remote_files == "wider":
        remote_files = create_model("other", ModelConfig("mbcnn", {"width": 4}))
    hub.add(
        "ada/tiny",
        create_model("other") | {"README.md": b"# Other"} if remote_files == "retitled" else remote_files,
        private=True,
    )
    assert "--overwrite" in run_cli_expecting_error("push", "mine", "ada/tiny")
    assert hub.repositories["ada/tiny"].files.get("model.safetensors") != model_files["model.safetensors"]
    assert run_cli(["push", "mine", "ada/tiny", "--overwrite"]) == 0
    newer = create_model("newer")
    assert run_cli(["push", "newer", "ada/tiny"]) == 0
    assert hub.repositories["ada/tiny"].files["model.safetensors"] == newer["model.safetensors"]


def test_format_1_card_is_redacted_on_upload(hub):
    command = "moirekit train tone '/home/NAME/my CLIENT' --images 9 -o /home/NAME/run"
    data = "4 pairs from `CLIENT`, in the layout `uhdm`."
    Path("mine/README.md").write_text(f"# A moirekit tone model\n\n```console\n$ {command}\n```\n\n{data}\n")
    assert run_cli(["push", "mine", "ada/tiny"]) == 0
    card = hub.repositories["ada/tiny"].files["README.md"].decode()
    assert (
        "$ moirekit train tone DATA --images 9 -o OUTPUT\n" in card and "from a directory, in the layout `uhdm`" in card
    )


def test_branch_updates_and_revision_is_pinned(hub, model_files):
    first = hub.add("ada/tiny", model_files)
    hub.repositories["ada/tiny"].refs["v1"] = first
    assert torch.equal(load_weights_uncached("ada/tiny"), load_weights_uncached("mine"))
    hub.add("ada/tiny", create_model("newer"))
    assert torch.equal(load_weights_uncached("ada/tiny"), load_weights_uncached("newer"))
    assert torch.equal(load_weights_uncached("ada/tiny@v1"), load_weights_uncached("mine"))
    hub.requests.clear()
    assert torch.equal(load_weights_uncached(f"ada/tiny@{first}"), load_weights_uncached("mine"))
    assert hub.requests == []
    hub.stop()
    assert torch.equal(load_weights_uncached("ada/tiny@v1"), load_weights_uncached("mine"))
    assert torch.equal(load_weights_uncached("ada/tiny"), load_weights_uncached("newer"))


def test_interrupted_update_keeps_cached_model(hub, model_files, run_cli_expecting_error):
    hub.add("ada/tiny", model_files)
    load_weights_uncached("ada/tiny")
    hub.add("ada/tiny", create_model("newer"))
    hub.inject_error("model.safetensors", 400, "Gone wrong")
    download_model.cache_clear()
    assert "cannot be downloaded" in run_cli_expecting_error(*build_remove_arguments("ada/tiny"))
    hub.stop()
    assert torch.equal(load_weights_uncached("ada/tiny"), load_weights_uncached("mine"))


def test_captive_portal_is_treated_as_offline(hub, model_files, run_cli_expecting_error):
    hub.add("ada/tiny", model_files)
    load_weights_uncached("ada/tiny")
    hub.inject_error("", 200, "Welcome to the guest network")
    assert torch.equal(load_weights_uncached("ada/tiny"), load_weights_uncached("mine"))
    assert "check the network" in run_cli_expecting_error(*build_remove_arguments("ada/tiny@v1"))


@pytest.mark.skipif(hub_version.startswith("0."), reason="Version 0 reads the setting only when it starts")
def test_offline_mode_sends_no_request(hub, model_files, run_cli_expecting_error, monkeypatch):
    hub.add("ada/tiny", model_files)
    load_weights_uncached("ada/tiny")
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert torch.equal(load_weights_uncached("ada/tiny"), load_weights_uncached("mine"))
    assert "HF_HUB_OFFLINE" in run_cli_expecting_error(*build_remove_arguments("ada/other"))
    assert hub.requests == []


@pytest.mark.parametrize("setting", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_download_succeeds_with_very_large_timeout(hub, model_files, monkeypatch, setting):
    monkeypatch.setattr(constants, setting, 1_500_000_000)
    hub.add("ada/tiny", model_files)
    assert torch.equal(load_weights_uncached("ada/tiny"), load_weights_uncached("mine"))


@pytest.mark.parametrize("is_cached", [False, True])
def test_unexpected_error_is_not_reported_as_network_failure(
    hub, model_files, run_cli_expecting_error, monkeypatch, is_cached
):
    hub.add("ada/tiny", model_files)
    if is_cached:
        load_weights_uncached("ada/tiny")
        download_model.cache_clear()
    monkeypatch.setattr(HfApi, "model_info", Mock(side_effect=TypeError(f"invalid header {hub.token}")))
    message = run_cli_expecting_error(*build_remove_arguments("ada/tiny"))
    assert "unexpected TypeError: invalid header <token>" in message and "network" not in message


def test_full_disk_is_not_reported_as_network_failure(hub, model_files, run_cli_expecting_error, monkeypatch):
    hub.add("ada/tiny", model_files)
    monkeypatch.setattr(file_download, "http_get", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    assert "No space left on device" in run_cli_expecting_error(*build_remove_arguments("ada/tiny"))


def test_model_is_cached_within_process(hub, model_files):
    hub.add("ada/tiny", model_files)
    model = load_model("ada/tiny")
    hub.requests.clear()
    assert load_model("ada/tiny") is model
    assert hub.requests == []


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("ada/absent", "is not a directory, and cannot be downloaded: the Hub has no such repository"),
        ("ada/private", "for a private one run `hf auth login`"),
        ("ada/gated", "accept its terms"),
        ("ada/tiny@v9", "no such branch, tag or commit"),
        ("ada/empty", "not a moirekit model"),
        ("ada/foreign", "not a moirekit model"),
        ("ada/future", "format version 3"),
        ("ada/bad--name", "bad--name"),
    ],
)
def test_invalid_repository_is_rejected_before_weight_download(
    hub, model_files, run_cli_expecting_error, monkeypatch, model, cause
):
    monkeypatch.delenv("HF_TOKEN")
    future = json.loads(model_files["config.json"]) | {"format_version": 3}
    hub.add("ada/tiny", model_files)
    hub.add("ada/private", model_files, private=True)
    hub.add("ada/gated", model_files, gated=True)
    hub.add("ada/empty", {})
    hub.add("ada/foreign", model_files | {"config.json": b'{"model_type": "gpt2"}'})
    hub.add("ada/future", model_files | {"config.json": json.dumps(future).encode()})
    assert cause in run_cli_expecting_error(*build_remove_arguments(model))
    assert "model.safetensors" not in list_downloads(hub)


def test_wrong_model_kind_is_rejected(hub, run_cli_expecting_error):
    hub.add("ada/tone", create_model("refiner", ModelConfig("trn")))
    assert "ada/tone is a tone model, but this needs a remover" in run_cli_expecting_error(
        *build_remove_arguments("ada/tone")
    )


@pytest.mark.parametrize(
    "command", [build_remove_arguments("ada/tiny"), ("push", "mine", "ada/tiny")], ids=["pull", "push"]
)
def test_unreachable_hub_reports_network_error(hub, run_cli_expecting_error, command):
    hub.stop()
    assert "check the network" in run_cli_expecting_error(*command)


@pytest.mark.parametrize(
    ("token", "repository", "cause"),
    [
        ("", "ada/tiny", "without a token"),
        ("hf_madeUpAndExpired", "ada/tiny", "does not accept the token"),
        (None, "bob/tiny", "no permission"),
        (None, "tiny", "give owner/repo"),
        (None, "ada/tiny@v1", "give owner/repo"),
    ],
)
def test_failed_push_reports_cause(hub, run_cli_expecting_error, monkeypatch, token, repository, cause):
    if token is not None:
        monkeypatch.setenv("HF_TOKEN", token)
    assert cause in run_cli_expecting_error("push", "mine", repository)
    assert hub.repositories == {}


def test_token_in_server_error_is_redacted(hub, run_cli_expecting_error):
    hub.inject_error("/create", 400, f"Cannot parse {hub.token}")
    assert "Cannot parse <token>" in run_cli_expecting_error("push", "mine", "ada/tiny")


@pytest.mark.parametrize(("corrupt_file", "cause"), [("model.safetensors", "damaged"), ("README.md", "in UTF-8")])
def test_corrupt_model_is_not_uploaded(hub, run_cli_expecting_error, corrupt_file, cause):
    Path("mine", corrupt_file).write_bytes(b"\xff\xfe")
    assert cause in run_cli_expecting_error("push", "mine", "ada/tiny")
    assert hub.requests == []


def test_push_includes_onnx_and_never_leaves_it_stale(hub, run_cli_expecting_error):
    config = ModelConfig("unet", {"fine": [{"encode": [2], "decode": [2]}] * 2, "coarse": [{"width": 2}]})
    create_model("small", config)
    assert run_cli(["push", "small", "ada/small", "--onnx"]) == 0
    files = hub.repositories["ada/small"].files
    onnx.checker.check_model(files["model.onnx"])
    assert b"`model.onnx` is the network alone" in files["README.md"]
    assert "pass --onnx" in run_cli_expecting_error("push", "small", "ada/small")
