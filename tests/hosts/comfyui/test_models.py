"""The Load Moiré Model node, and the errors for wrong or damaged models."""

import threading

import pytest
import torch

import moirekit

IMAGE = torch.rand(1, 32, 48, 3, generator=torch.Generator().manual_seed(0))


def create_loader(**inputs):
    return "MoirekitLoadModel", inputs


def get_model_menu(comfy):
    return comfy.request("/object_info/MoirekitLoadModel")["MoirekitLoadModel"]["input"]["optional"]["name"][1][
        "options"
    ]


def assert_model_is_used(comfy, directory, **inputs):
    expected = moirekit.remove(IMAGE.movedim(-1, 1), model=directory, device="cpu").movedim(1, -1)
    result = comfy.get_image("MoirekitDemoire", image=IMAGE, model=create_loader(**inputs))
    torch.testing.assert_close(result, expected, atol=1 / 255, rtol=0)


def test_menu_starts_with_shipped_remover(comfy):
    assert get_model_menu(comfy)[:8] == [
        "fc3dnet-fast",
        "fabric",
        "fabric-unet",
        "finder",
        "generator",
        "print",
        "tone",
        "unet",
    ]
    assert_model_is_used(comfy, None)


@pytest.mark.parametrize(
    ("directory", "name"),
    [
        ("models/moirekit/tone", "local/tone"),
        ("models/moirekit/mine/écran v2", "local/mine/écran v2"),
        ("other-disk/from-extra-model-paths", "local/from-extra-model-paths"),
    ],
)
def test_local_model_is_listed_and_used(comfy, directory, name):
    directory = comfy.add_model(directory, seed=len(name))
    assert name in get_model_menu(comfy)
    assert_model_is_used(comfy, directory, name=name)


def test_replaced_model_is_reloaded(comfy):
    for seed in (1, 2):
        assert_model_is_used(comfy, comfy.add_model("models/moirekit/in-training", seed=seed), name="local/in-training")


def test_hub_repository_is_downloaded_once(comfy):
    directory = comfy.add_model("published", seed=3)
    comfy.hub.add("ada/remover", {file.name: file.read_bytes() for file in directory.iterdir()})
    assert_model_is_used(comfy, directory, repository="ada/remover@main")
    requests = list(comfy.hub.requests)
    assert_model_is_used(comfy, directory, name="tone", repository=" https://huggingface.co/ada/remover@main ")
    for suffix in ("/tree/main", "/tree/main/"):
        assert_model_is_used(comfy, directory, repository=f"https://huggingface.co/ada/remover{suffix}")
    assert comfy.hub.requests == requests
    assert_model_is_used(comfy, directory, repository="https://huggingface.co/ada/remover/")


def test_cancel_does_not_wait_for_download(comfy):
    class BlockingDict(dict):
        def items(self):
            comfy.request("/interrupt", {})
            assert released.wait(60)
            return super().items()

    released, original_errors = threading.Event(), comfy.hub.injected_errors
    comfy.hub.injected_errors = BlockingDict()
    try:
        outcome = comfy.run_node("MoirekitDemoire", image=IMAGE, model=create_loader(repository="ada/slow"))
    finally:
        comfy.hub.injected_errors = original_errors
        released.set()
    assert outcome.status == "execution_interrupted"


def test_bare_checkpoint_is_listed_and_gives_import_hint(comfy):
    (comfy.base_directory / "models/moirekit/esdnet.pth").write_bytes(b"never read")
    assert "local/esdnet.pth" in get_model_menu(comfy) and "local" not in get_model_menu(comfy)
    assert (
        "moirekit import"
        in comfy.get_error("MoirekitDemoire", image=IMAGE, model=create_loader(name="local/esdnet.pth"))[1]
    )


@pytest.mark.parametrize(
    ("node", "socket", "name"),
    [
        ("MoirekitPatternSampler", "model", "generator"),
        ("MoirekitScreenPhoto", "generator", "generator"),
        ("MoirekitScreenPhoto", "tone_model", "tone"),
    ],
)
def test_unused_connected_model_is_rejected(comfy, node, socket, name):
    assert (
        "or omit the model"
        in comfy.get_error(node, image=IMAGE, **{socket: create_loader(name=f"local/tiny-{name}")})[1]
    )


@pytest.mark.parametrize(
    ("inputs", "hint"),
    [
        ({"repository": "ada/missing"}, "check the name"),
        ({"repository": "../published"}, "must be owner/repo"),
        ({"name": "local/gone"}, "put its directory in models/moirekit"),
        ({"name": "local/../../published"}, "put its directory in models/moirekit"),
    ],
)
def test_missing_model_error_gives_hint(comfy, inputs, hint):
    node, message = comfy.get_error("MoirekitDemoire", image=IMAGE, model=create_loader(**inputs))
    assert node == "MoirekitLoadModel" and hint in message


@pytest.mark.parametrize(
    ("file", "content", "hint"),
    [
        ("model.safetensors", b"cut short", "download or copy it again"),
        ("config.json", b"<html>", "download or copy it again"),
        ("model.safetensors", None, "give a complete model directory"),
    ],
)
def test_damaged_model_gives_hint_and_loads_after_repair(comfy, file, content, hint):
    path = comfy.add_model("models/moirekit/damaged") / file
    path.write_bytes(content) if content else path.unlink()
    node, message = comfy.get_error("MoirekitDemoire", image=IMAGE, model=create_loader(name="local/damaged"))
    assert node == "MoirekitLoadModel" and hint in message
    assert_model_is_used(comfy, comfy.add_model("models/moirekit/damaged"), name="local/damaged")


@pytest.mark.parametrize(
    ("node", "socket", "wrong_model", "expected_kind"),
    [
        ("MoirekitDemoire", "model", "tone", "remover"),
        ("MoirekitToneRefiner", "model", "fc3dnet-fast", "tone"),
        ("MoirekitPatternSampler", "model", "tone", "generator"),
        ("MoirekitScreenPhoto", "tone_model", "fc3dnet-fast", "tone"),
        ("MoirekitScreenPhoto", "generator", "tone", "generator"),
    ],
)
def test_model_of_wrong_kind_is_rejected(comfy, node, socket, wrong_model, expected_kind):
    failed, message = comfy.get_error(node, image=IMAGE, **{socket: create_loader(name=wrong_model)})
    assert failed == node and f"needs a {expected_kind} model" in message


def test_missing_library_error_gives_pip_command(comfy):
    comfy.add_model("models/moirekit/never-loaded", "generator")
    with comfy.monitor_resources(hidden_package="diffusers"):
        _, message = comfy.get_error("MoirekitPatternSampler", model=create_loader(name="local/never-loaded"))
    assert "-m pip install diffusers huggingface-hub==" in message
