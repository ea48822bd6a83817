"""The detector's training configuration. This module must not import torch."""

from dataclasses import dataclass, field
from pathlib import Path

from ...config import TrainingConfig
from ...data.degradations.weights import DetectorWeights

DETECTOR_TRAINING_CONFIG = TrainingConfig(
    minutes=30, batch=16, init="fc3dnet-fast", optimiser="muon", learning_rate=1e-3, betas=(0.9, 0.99), weight_decay=0.1
)


@dataclass(frozen=True)
class DetectorRecipe:
    """The inputs of a detector run. Checkpoints store the field names."""

    pictures: Path
    settings: TrainingConfig = DETECTOR_TRAINING_CONFIG
    crop: int = 256
    bank_size: int = 2048
    mixture_weights: DetectorWeights = field(default_factory=DetectorWeights)
    teacher: str | None = None
    """A detector whose logits replace the labels, except on cloth."""
