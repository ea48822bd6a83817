"""The detector task: per-cell classification of simulated screen photos against other images."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.errors import MoirekitError
from ....core.models import Model, ModelConfig, load_model
from ....core.networks.detector import ScreenDetector
from ....core.networks.fc3dnet import FC3DNet
from ...data.content.bank import load_bank, render_validation_bank
from ...data.detector_batches import DetectorBatchSampler, get_cloth_count
from ...loop import train
from ...task import Batch, Task
from .recipes import DetectorRecipe

_VALIDATION_IMAGE_COUNT = 32
# With a teacher: the weights of the loss on cloth, and of a logit that is further from its label than the teacher's.
_CLOTH_WEIGHT = 2
_REGRESSION_WEIGHT = 3


def train_detector(recipe: DetectorRecipe, run_directory: Path) -> Path:
    """Train a detector, or resume the run in `run_directory`.

    Args:
        recipe: The data and the training configuration.
        run_directory: Receives the checkpoint, the logs and the model.

    Returns:
        The exported model's directory.
    """
    return train(lambda device: DetectorTask(recipe, device), recipe.settings, run_directory)


class DetectorTask(Task):
    """Trains a detector with weighted binary cross-entropy on the screen and protection logits."""

    def __init__(self, recipe: DetectorRecipe, device: torch.device) -> None:
        if recipe.crop % ScreenDetector.multiple:
            raise MoirekitError(
                f"--crop must be a multiple of {ScreenDetector.multiple} for the detector, got {recipe.crop}"
            )
        self.config = ModelConfig("finder")
        self.detector = ScreenDetector().to(device)
        self.network = self.detector
        self.teacher = load_model(recipe.teacher, "finder").get_network(device) if recipe.teacher else None
        bank_image_size, seed = recipe.crop * 3 // 2, recipe.settings.seed
        bank = load_bank(
            recipe.pictures,
            size=bank_image_size,
            count=recipe.bank_size,
            seed=seed,
            device=device,
            weights=recipe.mixture_weights.content,
        )
        self.sample_batch = DetectorBatchSampler(bank, recipe.crop, ScreenDetector.multiple, recipe.mixture_weights)
        validation_bank = render_validation_bank(recipe.crop, _VALIDATION_IMAGE_COUNT, device)
        self.validation_batch = DetectorBatchSampler(validation_bank, recipe.crop, ScreenDetector.multiple)(
            _VALIDATION_IMAGE_COUNT, 0
        )
        self.inputs = recipe
        self.data = (
            f"Simulated photos of screens and of other things, in crops of {recipe.crop} pixels. The clean images "
            f"are {len(bank):,} squares of {bank_image_size} pixels, cropped or rendered."
        )

    def load_initial_weights(self, model: Model) -> None:
        """Copy a detector, or the first layers of an FC3DNet remover."""
        source = model.network
        if isinstance(source, FC3DNet):
            layers = [*(layer for level in source.fine for layer in level.encode), source.enter]
            for block, downsample in zip(source.core.encoders, source.core.downs, strict=False):
                layers += [block.get_submodule("first"), downsample]
            self.detector.body.load_state_dict(torch.nn.Sequential(*layers).state_dict())
        else:
            super().load_initial_weights(model)

    def batch(self, count: int, seed: int, start_index: int) -> Batch:
        return tuple(tensor.contiguous(memory_format=torch.channels_last) for tensor in self.sample_batch(count, seed))

    def losses(self, batch: Batch, progress_fraction: Tensor) -> dict[str, Tensor]:
        images, labels, weights = batch
        logits = self.detector(images).float()
        errors = (((logits > 0) != (labels > 0.5)) * weights)[:, 0]
        losses = F.binary_cross_entropy_with_logits(logits, labels, weights, reduction="none")
        if self.teacher:
            # Training on the labels again would move the logits of faint real screens, which no simulator covers.
            count = len(images) - get_cloth_count(len(images))
            distances = _compute_teacher_distances(logits[:count], self.teacher(images[:count]).float(), labels[:count])
            losses = torch.cat([distances, losses[count:] * _CLOTH_WEIGHT])
        return {"loss": losses.mean(), "wrong %": 100 * errors.mean()}

    def compute_validation_metrics(self) -> dict[str, float]:
        return {name: value.item() for name, value in self.losses(self.validation_batch, torch.ones(())).items()}

    def render_previews(self, batch: Batch) -> list[Tensor]:
        images, labels, _ = batch
        masks = self.detector(images).float().sigmoid(), labels
        return [images, *(F.pad(F.interpolate(mask, images.shape[2:]), (0, 0, 0, 0, 0, 1)) for mask in masks)]


def _compute_teacher_distances(logits: Tensor, teacher_logits: Tensor, labels: Tensor) -> Tensor:
    """Return each logit's distance from the teacher's, with a higher weight where it is further from its label."""
    is_worse = (logits < teacher_logits) == (labels > 0.5)
    return F.smooth_l1_loss(logits, teacher_logits, reduction="none") * torch.where(is_worse, _REGRESSION_WEIGHT, 1)
