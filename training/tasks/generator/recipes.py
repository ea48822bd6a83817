"""The generator's training presets. This module must not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from ...config import TrainingConfig

GeneratorPresetName = Literal["small", "spectral", "paper"]
Stage = Literal["both", "autoencoder", "unet"]


@dataclass(frozen=True)
class GeneratorRecipe:
    """The configuration of both generator stages. Checkpoints store the field names."""

    network: dict[str, Any]
    """The arguments of `Generator`."""
    autoencoder: TrainingConfig
    unet: TrainingConfig
    autoencoder_share: float
    """The autoencoder's fraction of a budget that covers both stages."""

    sharpness: float = 15
    colourfulness: float = 2
    """With `sharpness`, the minimum that Algorithm 1 accepts."""
    banding: float = 0
    """The minimum fraction of a patch's variance in broad bands. A small UNet renders finer bands as blotches."""
    pool: int = 256
    """The replay buffer's size in patches. The autoencoder stores pixels, so it is limited to 2,048."""
    reuse: int = 1
    """The mean number of uses of a buffered sample before the replay buffer is refilled."""
    refill_count: int | None = None
    """Patches per refill of a buffer that grows to `pool` during training, or None to replace it whole."""
    all_orientations: bool = False
    """Buffer the eight flips and transpositions of each patch, which cost far less than new patches."""

    crop: int | None = None
    """The autoencoder's training crop size in pixels, or None for whole patches."""
    perceptual: float = 1.0
    kl: float = 1e-6
    adversarial: float = 0.5
    adversarial_from: float = 0.3
    """The fraction of the budget after which the adversarial loss is applied."""
    discriminator_width: int = 64

    time_power: float = 1
    """The exponent of the uniform timestep sample. Below 1, it favors high noise, where the band layout forms."""
    squared_error: bool = False
    non_local_dropout: float = 0
    """The fraction of samples that bypass a spectral UNet's non-local layers, which `guidance` requires."""


GENERATOR_PRESETS: dict[GeneratorPresetName, GeneratorRecipe] = {
    "small": GeneratorRecipe(
        network={
            "side": 256,
            "fold": 4,
            "centre": 0.75,
            "spread": 0.25,
            "latent_channels": 12,
            "autoencoder_widths": [48, 64],
            "autoencoder_attention": False,
            "unet_widths": [48, 64, 96, 96],
            "attention_from": 2,
            "heads": 4,
            "blocks": 1,
            "groups": 8,
            "schedule": "velocity",
            "steps": 50,
            "guidance": 0.45,
            "temperature": 0.9,
            "output_range": [-0.8, 1.2],
        },
        autoencoder=TrainingConfig(
            images=50_000, batch=16, optimiser="muon", learning_rate=3e-3, betas=(0.9, 0.99), ema=0.99
        ),
        unet=TrainingConfig(
            images=400_000, batch=48, optimiser="muon", learning_rate=3e-3, betas=(0.9, 0.99), ema=0.995
        ),
        autoencoder_share=0.3,
        sharpness=2,
        banding=0.55,
        colourfulness=7,
        pool=12_288,
        reuse=200,
        crop=160,
        perceptual=0.015,
        kl=3e-3,
        adversarial=0.05,
        adversarial_from=0.5,
        discriminator_width=24,
        time_power=0.5,
        squared_error=True,
    ),
    "spectral": GeneratorRecipe(
        network={
            "side": 256,
            "fold": 4,
            "centre": 0.73,
            "spread": 0.125,
            "latent_channels": 16,
            "autoencoder_widths": [64, 64],
            "autoencoder_attention": False,
            "spectral": True,
            "unet_widths": [48, 96, 128],
            "heads": 4,
            "blocks": 1,
            "groups": 8,
            "schedule": "velocity",
            "steps": 28,
            "eta": 1.85,
            "step_power": 0.5,
            "min_detail": 0.6,
            "min_banding": 0.29,
            "output_range": [0, 1],  # No contrast doubling: it clips highlights, which distorts the spectrum.
            "grain_size": 15,
        },
        autoencoder=TrainingConfig(
            images=24_000, batch=8, optimiser="muon", learning_rate=3e-3, betas=(0.9, 0.99), ema=0.99
        ),
        unet=TrainingConfig(
            images=140_000,
            batch=16,
            optimiser="muon",
            learning_rate=2e-3,
            betas=(0.9, 0.99),
            weight_decay=0.02,
            ema=0.995,
        ),
        autoencoder_share=0.15,
        sharpness=2,
        colourfulness=7,
        pool=16_384,
        reuse=6,
        refill_count=32,
        all_orientations=True,
        crop=128,
        perceptual=0,
        kl=1.5e-3,
        adversarial=0,
        time_power=0.7,
        squared_error=True,
        non_local_dropout=0.08,
    ),
    # 35 and 50 epochs of the paper's 150,000 photos. Batch sizes are per GPU; the paper used eight.
    "paper": GeneratorRecipe(
        network={"side": 768},
        autoencoder=TrainingConfig(
            images=5_250_000,
            batch=4,
            learning_rate=4.5e-6,
            rate_per_image=True,
            betas=(0.5, 0.9),
            clip=None,
            ema=0,
            schedule="constant",
        ),
        unet=TrainingConfig(
            images=7_500_000,
            batch=2,
            learning_rate=1e-4,
            rate_per_image=True,
            weight_decay=0.01,
            clip=None,
            ema=0.9999,
            schedule="constant",
        ),
        autoencoder_share=0.4,
    ),
}


def infer_preset(network_arguments: Mapping[str, Any]) -> GeneratorPresetName:
    """Return the default preset for an existing generator. `paper` is never a default, because of its budget."""
    return "spectral" if network_arguments.get("spectral") else "small"


def select_recipe(preset: GeneratorPresetName, simulated: bool) -> GeneratorRecipe:
    """Return the recipe of `preset`.

    Args:
        preset: A key of `GENERATOR_PRESETS`.
        simulated: Whether the patches are simulated. Real photos always use the paper's filter thresholds, because a
            preset's own are tuned for the physical engine.

    Returns:
        The recipe.
    """
    recipe, paper = GENERATOR_PRESETS[preset], GENERATOR_PRESETS["paper"]
    if simulated:
        return recipe
    return replace(recipe, sharpness=paper.sharpness, colourfulness=paper.colourfulness, banding=paper.banding)
