"""The tone refiner's training presets. This module must not import torch."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from ...config import TrainingConfig
from ...data.layouts import LayoutName

TonePresetName = Literal["small-data", "paper"]


class AblationComponent(StrEnum):
    """The components that the paper's Table 4 ablates. Each is a `ToneRecipe` field that 0 disables."""

    PERCEPTUAL = "perceptual"
    COLOR = "colour"
    VARIATION = "variation"
    FUSION = "fusion"


@dataclass(frozen=True)
class ToneRecipe:
    """The network, loss weights and augmentation of a tone refiner run. Checkpoints store the field names."""

    network: dict[str, Any]
    """The arguments of `ToneRefiner`."""
    settings: TrainingConfig
    crop: int
    pattern_count: int = 4096

    perceptual: float = 1.0
    perceptual_side: int = 224
    colour: float = 1.0
    histogram_side: int | None = None
    """Subsample to about this size for histograms. Downscaling would average out the colors of fine bands."""
    variation: float = 0.1
    brightness: float = 0.0
    """The weight of the L1 loss between the downscaled result and photo. Histograms are invariant to brightness."""
    fusion: float = 0.5
    """The probability of mixing in the real photo's statistics, at each stage."""
    recolour: float = 0.0
    """The probability of flip, hue and saturation augmentation, which reduces overfitting on small datasets."""


@dataclass(frozen=True)
class ToneDataConfig:
    """The data of a tone refiner run. Patterns come from `patterns`, `generator` or else the physical engine."""

    pairs: Path
    layout: LayoutName = "auto"
    held_out: Path | None = None
    patterns: Path | None = None
    generator: str | None = None
    vgg_weights: Path | None = None


TONE_PRESETS: dict[TonePresetName, ToneRecipe] = {
    "small-data": ToneRecipe(
        network={"formula": "curves", "side": 128},
        settings=TrainingConfig(
            images=9_600,
            batch=12,
            learning_rate=1.5e-3,
            betas=(0.9, 0.99),
            weight_decay=1,
            ema=0.995,
            schedule="constant",
        ),
        crop=256,
        pattern_count=1024,
        perceptual=0.01,
        perceptual_side=112,
        histogram_side=96,
        brightness=0.4,
        fusion=0.05,
        recolour=0.7,
    ),
    # The paper's run on UHDM. The batch size is per GPU; the paper used two.
    "paper": ToneRecipe(
        network={"formula": "min-max", "side": 384},
        settings=TrainingConfig(epochs=50, batch=2, learning_rate=1e-5, clip=None, ema=0, schedule="restarts"),
        crop=384,
    ),
}
