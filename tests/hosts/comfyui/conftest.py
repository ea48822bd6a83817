"""Two shared servers: a clone of the pack alongside the probe pack, and an unmodified installation from a wheel."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from moirekit.core.models.descriptor import ModelConfig
from moirekit.core.models.serialization import save_model

from ...training.release.hub.conftest import StandInHub
from .server import Server, copy_checkout, ensure_comfyui_installed, start_server

TINY_MODEL_CONFIGS = {
    "remover": ModelConfig(
        "fc3dnet", {"fine": [{"encode": [4], "decode": [4]}], "widths": [4, 4], "inner": [4, 4], "link": 4}
    ),
    "tone": ModelConfig("trn"),
    "generator": ModelConfig(
        "generator",
        {"side": 16, "autoencoder_widths": [8, 8], "unet_widths": [8, 8], "heads": 2, "groups": 4, "steps": 8},
    ),
}


@dataclass
class ProbedServer(Server):
    pack: Path
    hub: StandInHub

    def run_node(self, node, on_message=None, **inputs):
        """Run one node. An input may be a tensor, or a (node class, inputs) pair that is run first."""
        name, nodes, linked_inputs = uuid.uuid4().hex, {}, dict(inputs)
        for key, value in inputs.items():
            if isinstance(value, torch.Tensor):
                torch.save(value, self.base_directory / f"{name}-{key}.pt")
                nodes[key] = "ProbeLoad", {"path": str(self.base_directory / f"{name}-{key}.pt")}
                linked_inputs[key] = [key, int(key == "mask")]
            elif isinstance(value, tuple):
                nodes[key], linked_inputs[key] = value[:2], [key, *(value[2:] or [0])]
        outputs = {"image": [name, 0]} | ({"mask": [name, 1]} if node == "MoirekitDemoire" else {})
        # ComfyUI ignores an unknown input but includes it in the cache key, so this forces a new execution.
        nodes[name] = node, linked_inputs | {"uncached": name}
        nodes["save"] = "ProbeSave", {"path": str(self.base_directory / "result.pt"), **outputs}
        return self.run(nodes, on_message)

    def get_outputs(self, node, **inputs):
        """Return a node's `image` and `mask` outputs, and assert that it did not modify its inputs."""
        outcome = self.run_node(node, **inputs)
        assert outcome.status == "execution_success", outcome.details
        saved = torch.load(self.base_directory / "result.pt", weights_only=True)
        for path, tensor in saved.pop("inputs").items():
            assert torch.equal(tensor, torch.load(path, weights_only=True)), f"{node} changed its input"
        return saved

    def get_image(self, node, /, **inputs):
        return self.get_outputs(node, **inputs)["image"]

    def get_error(self, node, **inputs):
        """Return the class of the node that failed and its error message."""
        outcome = self.run_node(node, **inputs)
        assert outcome.status == "execution_error"
        assert outcome.details["exception_type"].endswith("MoirekitError"), outcome.details
        return outcome.details["node_type"], outcome.details["exception_message"]

    @contextmanager
    def monitor_resources(self, **settings):
        """Yield a dictionary that receives the `ResourceMonitor` measurements when the block exits."""
        self.request("/probe/watch", settings)
        measurements = {}
        try:
            yield measurements
        finally:
            measurements |= self.request("/probe/stop", {})

    def add_model(self, directory, kind="remover", seed=0):
        """Save a tiny model with random weights in `directory`, relative to the server's base directory."""
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            network = TINY_MODEL_CONFIGS[kind].build()
            for weight in network.parameters():
                weight.data += 0.02 * torch.randn_like(weight)
        save_model(self.base_directory / directory, TINY_MODEL_CONFIGS[kind], network, "For a test.")
        return self.base_directory / directory


@pytest.fixture(scope="session")
def comfy(tmp_path_factory):
    base_directory = tmp_path_factory.mktemp("cloned")
    pack = copy_checkout(base_directory / "custom_nodes" / "ComfyUI-Moiré kit v1.0")
    shutil.copytree(Path(__file__).with_name("probe"), base_directory / "other-packs" / "probe")
    paths = {"first": {"is_default": True, "custom_nodes": "other-packs"}, "models": {"moirekit": "other-disk"}}
    (base_directory / "extra_model_paths.yaml").write_text(json.dumps(paths))
    hub = StandInHub()
    options = "--extra-model-paths-config", base_directory / "extra_model_paths.yaml"
    with start_server(
        base_directory, *options, HF_ENDPOINT=hub.url, HF_HUB_OFFLINE="0", no_proxy="127.0.0.1"
    ) as server:
        probed = ProbedServer(base_directory, server.port, pack, hub)
        probed.imports_at_start = probed.request("/probe/imports")
        for node in ("MoirekitDemoire", "MoirekitScreenPhoto", "MoirekitPatternSampler", "MoirekitToneRefiner"):
            probed.get_image(node, image=torch.rand(1, 32, 32, 3))
        probed.imports_without_diffusion = probed.request("/probe/imports")
        for kind in TINY_MODEL_CONFIGS:
            probed.add_model(f"models/moirekit/tiny-{kind}", kind)
        yield probed
    hub.stop()


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A server with the pack that `moirekit install comfyui` copied from a wheel. The wheel's package is deleted."""
    base_directory = tmp_path_factory.mktemp("installed")
    source, site = copy_checkout(base_directory / "source"), base_directory / "site"
    (base_directory / "custom_nodes").mkdir()
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([sys.executable, "-m", "build", "-qwn", "-o", base_directory, source], check=True)
    subprocess.run([*pip, "--target", site, *base_directory.glob("*.whl")], check=True)
    shutil.rmtree(source)
    command = [
        sys.executable,
        "-m",
        "moirekit",
        "install",
        "comfyui",
        "--python",
        ensure_comfyui_installed() / "venv/bin/python",
    ]
    (site / "moirekit/core/from-the-wheel").touch()
    subprocess.run(
        [*command, "--dir", "custom_nodes"], check=True, cwd=base_directory, env=os.environ | {"PYTHONPATH": site}
    )
    assert (base_directory / "custom_nodes/moirekit/core/from-the-wheel").exists()
    shutil.rmtree(site)
    with start_server(base_directory) as server:
        yield server
