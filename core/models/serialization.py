"""Model directories: config.json, model.safetensors and a model card. Loading is strict and runs no stored code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from threading import get_ident

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from ..devices import is_finite
from ..errors import MoirekitError
from ..extras import report_missing_extras
from ..io.atomic import write_atomically
from ..networks import NETWORKS
from ..networks.base import Network, Remover
from .descriptor import InferenceConfig, Model, ModelConfig

FORMAT_VERSION = 2
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
CARD_FILE = "README.md"


def save_model(
    directory: Path, config: ModelConfig, network: nn.Module, card: str, dtype: torch.dtype = torch.float32
) -> None:
    """Write a model directory. Each file is replaced atomically.

    Args:
        directory: The destination, which is created if necessary.
        config: The configuration that `network` was built from.
        network: The weights, on any device.
        card: The model card, in Markdown.
        dtype: The stored precision of floating-point weights.
    """
    weights = {
        key: value.to("cpu", dtype if value.is_floating_point() else None, copy=True).contiguous()
        for key, value in network.state_dict().items()
    }
    fields = {"format_version": FORMAT_VERSION, "kind": config.kind, **asdict(config)}
    if config.kind != "remover":
        del fields["use"]
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in (
        (WEIGHTS_FILE, save(weights)),
        (CONFIG_FILE, (json.dumps(fields, indent=2) + "\n").encode()),
        (CARD_FILE, card.encode()),
    ):
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(content)


def read_config(directory: Path, name: str) -> ModelConfig:
    """Read the configuration in `directory`. Error messages call the model `name`."""
    with _wrap_format_errors(name):
        fields = json.loads((directory / CONFIG_FILE).read_bytes())
        if "format_version" not in fields:
            raise MoirekitError(f"{name} is not a moirekit model: its {CONFIG_FILE} has no format_version")
        if fields["format_version"] > FORMAT_VERSION:
            raise MoirekitError(
                f"model {name} has format version {fields['format_version']}, "
                f"but this moirekit reads up to {FORMAT_VERSION}; upgrade moirekit"
            )
        if fields["network"] not in NETWORKS:
            raise MoirekitError(f"model {name} needs the unknown network {fields['network']}; upgrade moirekit")
        return ModelConfig(fields["network"], fields["arguments"], InferenceConfig(**fields.get("use", {})))


def read_model(directory: Path, name: str) -> Model[Network]:
    """Read and validate the model in `directory`. Error messages call it `name`."""
    config = read_config(directory, name)
    # Hosts call this in inference mode, whose tensors do not support autograd later. Weight initialization must not
    # advance the caller's RNG.
    with (
        _wrap_format_errors(name),
        report_missing_extras(),
        torch.inference_mode(False),
        torch.random.fork_rng(devices=[]),
    ):
        weights = load((directory / WEIGHTS_FILE).read_bytes())
        stored_count = sum(weight.numel() for weight in weights.values())
        network = _build_within_budget(config, stored_count).eval().requires_grad_(False)
        _check_weights(weights, network)
        network.load_state_dict(weights)
        if config.use.pool and isinstance(network, Remover):
            network.set_pooling_window(config.use.pool)
        return Model(name, config, network.to(memory_format=torch.channels_last))


def _build_within_budget(config: ModelConfig, parameter_budget: int) -> Network:
    """Build the network, and abort once it exceeds `parameter_budget`: a config could request gigabytes."""
    thread_id = get_ident()

    def count_parameter(_module: nn.Module, _name: str, parameter: nn.Parameter) -> None:
        nonlocal parameter_budget
        if get_ident() == thread_id and (parameter_budget := parameter_budget - parameter.numel()) < 0:
            raise ValueError(f"its weights do not fit its {CONFIG_FILE}, which describes a larger network")

    with register_module_parameter_registration_hook(count_parameter):
        return config.build()


@contextmanager
def _wrap_format_errors(name: str) -> Iterator[None]:
    try:
        yield
    except MoirekitError:
        raise
    except (OSError, SafetensorError, ValueError, LookupError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise MoirekitError(f"model {name} is damaged ({cause}); download or copy it again") from error


def _check_weights(weights: dict[str, torch.Tensor], network: nn.Module) -> None:
    expected = network.state_dict()
    for key in sorted(expected.keys() | weights.keys()):
        if key not in expected or key not in weights or weights[key].shape != expected[key].shape:
            raise ValueError(f"its weights do not fit its {CONFIG_FILE}, first at {key}")
        if not is_finite(weights[key]):
            raise ValueError(f"{key} contains values that are not finite")
