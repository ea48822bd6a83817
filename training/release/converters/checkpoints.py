"""Detection, validation and export of the network in a published checkpoint."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from ....core.errors import MoirekitError
from ....core.io.atomic import check_overwrite
from ....core.models.descriptor import ModelConfig
from ....core.models.serialization import CARD_FILE, CONFIG_FILE, WEIGHTS_FILE, save_model
from ..cards import count_parameters, format_model_card
from .generator import convert_generator
from .state_dict import StateDict, convert_esdnet, convert_mbcnn, convert_trn, select_by_prefix
from .unpickler import read_tensors


class CheckpointLayout(NamedTuple):
    """A published network. `marker` is one of its state-dict keys; what precedes it is the prefix of all keys."""

    title: str
    marker: str
    convert: Callable[[StateDict], tuple[ModelConfig, StateDict]]


# Removers are matched first: their training snapshots may also contain the frozen tone refiner.
CHECKPOINT_LAYOUTS = (
    CheckpointLayout("ESDNet", "encoder.conv_first.0.weight", convert_esdnet),
    CheckpointLayout("MBCNN", "pre_block1.conv_relu1.conv.weight", convert_mbcnn),
    CheckpointLayout("UniDemoiré's tone refinement network", "dowsample_0.conv.0.weight", convert_trn),
    CheckpointLayout("UniDemoiré's pattern generator", "model.diffusion_model.time_embed.0.weight", convert_generator),
)


class ImportedModel(NamedTuple):
    title: str
    config: ModelConfig
    network: nn.Module

    @property
    def summary(self) -> str:
        return f"{self.title}, a {self.config.kind} model of {count_parameters(self.network):,} parameters"


def import_checkpoint(checkpoint: Path, directory: Path, *, overwrite: bool = False) -> ImportedModel:
    """Convert a published checkpoint to a model directory, with a card that records its provenance.

    Args:
        checkpoint: A .pth, .tar or .ckpt file.
        directory: The model directory to write.
        overwrite: Whether existing model files may be replaced.

    Returns:
        The imported model.
    """
    check_overwrite(*(directory / name for name in (CONFIG_FILE, WEIGHTS_FILE, CARD_FILE)), overwrite=overwrite)
    imported = convert_checkpoint(read_tensors(checkpoint), str(checkpoint))
    if not all(tensor.isfinite().all() for tensor in imported.network.state_dict().values()):
        raise MoirekitError(f"{checkpoint} has weights that are not finite; use a snapshot from before training failed")
    save_model(directory, imported.config, imported.network, _format_import_card(imported, checkpoint))
    return imported


def convert_checkpoint(tensors: StateDict, name: str) -> ImportedModel:
    """Build the network that a published state dict belongs to.

    Args:
        tensors: The checkpoint's state dict.
        name: The checkpoint's name, for error messages.

    Returns:
        The model with its weights loaded.

    Raises:
        MoirekitError: If the network is unknown, or a key is missing, unexpected or has the wrong shape.
    """
    layout, prefix = _detect_layout(tensors, name)
    try:
        config, weights = layout.convert(select_by_prefix(tensors, prefix))
        with torch.device("meta"):
            network = config.build()
        _check_state_dict(weights, network.state_dict())
    except (KeyError, ValueError, RuntimeError, TypeError) as error:
        cause = f"it lacks {error.args[0]}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise MoirekitError(f"{name} resembles {layout.title}, but is not the published network: {cause}") from error
    network.load_state_dict(weights, assign=True)
    return ImportedModel(layout.title, config, network)


def _detect_layout(tensors: StateDict, name: str) -> tuple[CheckpointLayout, str]:
    for layout in CHECKPOINT_LAYOUTS:
        prefixes = [key.removesuffix(layout.marker) for key in tensors if key.endswith(layout.marker)]
        if len(prefixes) > 1:
            raise MoirekitError(
                f"{name} contains {layout.title} more than once, under {' and '.join(map(repr, prefixes))}; "
                "save the state_dict() of the one you want"
            )
        if prefixes:
            return layout, prefixes[0]
    if "post_quant_conv.weight" in tensors:
        raise MoirekitError(
            f"{name} is only the generator's autoencoder; import the diffusion model's checkpoint, which includes it"
        )
    raise MoirekitError(
        f"{name} contains no network that can be imported ({', '.join(item.title for item in CHECKPOINT_LAYOUTS)})"
    )


def _check_state_dict(weights: StateDict, expected: StateDict) -> None:
    for key, tensor in expected.items():
        if weights[key].shape != tensor.shape:
            raise ValueError(f"{key} has the shape {list(weights[key].shape)}, not {list(tensor.shape)}")
    if unexpected_keys := sorted(weights.keys() - expected.keys()):
        raise ValueError(f"it also has {unexpected_keys[0]}")


def _format_import_card(imported: ImportedModel, checkpoint: Path) -> str:
    with checkpoint.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    sections = [
        f"# {imported.title}",
        f"{imported.summary}.",
        "## Provenance",
        "`moirekit import` converted these weights, without retraining, from:\n\n"
        f"    file     {checkpoint.name!r}\n    SHA-256  {checksum}",
        "They remain under their authors' terms. Check that those allow it before you share them.",
    ]
    return format_model_card(imported.config, sections)
