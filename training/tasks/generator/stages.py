"""The generator's two-stage run: the autoencoder in a subdirectory, then the UNet."""

import gc
import math
from dataclasses import replace
from pathlib import Path

import torch

from ....core.errors import MoirekitError
from ....core.models.loader import load_model
from ...config import TrainingConfig
from ...engine.checkpoints import CHECKPOINT_FILE, read_checkpoint_config
from ...loop import MODEL_DIRECTORY_NAME, train
from ..losses import VggLoss
from .patches import PatchSampler
from .recipes import GeneratorPresetName, GeneratorRecipe, Stage, infer_preset
from .tasks import AdversarialAutoencoderTask, AutoencoderTask, UnetTask

_AUTOENCODER_DIRECTORY_NAME = "autoencoder"


def select_default_preset(run_directory: Path, init: str | None) -> GeneratorPresetName:
    """Return the preset that suits the run in `run_directory`, else the model `init`, else `spectral`."""
    config = (
        read_checkpoint_config(run_directory)
        or read_checkpoint_config(run_directory / _AUTOENCODER_DIRECTORY_NAME)
        or (init and load_model(init, "generator").config)
    )
    return infer_preset(config.arguments) if config else "spectral"


def train_generator(
    recipe: GeneratorRecipe, stage: Stage, photo_directory: Path | None, vgg_weights: Path | None, run_directory: Path
) -> None:
    """Train a generator, or resume the run in `run_directory`.

    Args:
        recipe: The configuration of both stages.
        stage: The stage or stages to train.
        photo_directory: Photos and videos of a white screen, or None for the physical engine.
        vgg_weights: VGG16 weights for the perceptual loss, or None to download them.
        run_directory: Receives the UNet's run, and the autoencoder's in a subdirectory.
    """
    autoencoder_directory = run_directory / _AUTOENCODER_DIRECTORY_NAME
    # The UNet is trained on the autoencoder's latents, so the autoencoder is frozen once the UNet has a checkpoint.
    if (run_directory / CHECKPOINT_FILE).exists():
        if stage == "autoencoder":
            raise MoirekitError(
                f"the UNet in {run_directory} depends on its current autoencoder; choose another --output"
            )
    elif stage != "unet":

        def create_autoencoder_task(device: torch.device) -> AutoencoderTask:
            patches = PatchSampler(photo_directory, recipe.network["side"], recipe, device)
            if not (recipe.perceptual or recipe.adversarial):
                return AutoencoderTask(recipe, patches, device)
            return AdversarialAutoencoderTask(recipe, patches, VggLoss(weights=vgg_weights, size=None), device)

        train(create_autoencoder_task, recipe.autoencoder, autoencoder_directory)
        # Free the stage's replay buffer and CUDA graph now. Destroying a graph during the next capture is an error.
        gc.collect()
    if stage == "autoencoder":
        return
    # An upgrade can change the bundled model that `init` names, so a resumed run prefers its own export.
    exports = (directory / MODEL_DIRECTORY_NAME for directory in (autoencoder_directory, run_directory))
    source = next(filter(Path.exists, exports), recipe.unet.init)
    if not source:
        raise MoirekitError(
            f"{run_directory} has no autoencoder: train that stage first, or name a generator with --init"
        )
    initial_model = load_model(source, "generator")

    def create_unet_task(device: torch.device) -> UnetTask:
        return UnetTask(
            recipe,
            PatchSampler(photo_directory, initial_model.network.side, recipe, device),
            initial_model,
            recipe.unet.seed,
            device,
        )

    train(create_unet_task, replace(recipe.unet, init=None), run_directory)


def scale_budget(config: TrainingConfig, fraction: float) -> TrainingConfig:
    """Return `config` with `minutes` and `images` scaled by `fraction`. `epochs` applies to each stage in full."""
    return replace(
        config,
        minutes=config.minutes and config.minutes * fraction,
        images=config.images and math.ceil(config.images * fraction),
    )
