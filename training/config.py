"""Task-independent training configuration. This module must not import torch."""

from dataclasses import dataclass
from typing import Literal

Precision = Literal["auto", "bfloat16", "float16", "float32"]
OptimizerName = Literal["adamw", "muon"]


@dataclass(frozen=True)
class TrainingConfig:
    """Budget, optimizer and runtime options of a training run.

    The run ends when any budget (`minutes`, `images`, `epochs`) is exhausted, or when the loss plateaus (see
    `plateau_from`). Checkpoints store the field names, so renaming one requires a migration.
    """

    minutes: float | None = None
    images: int | None = None
    epochs: int | None = None
    plateau_from: int | None = None
    """From this zero-based cycle on, stop when a cycle's final-epoch loss does not improve on the previous cycle's."""

    batch: int = 8
    """Images per step in each process."""
    optimiser: OptimizerName = "adamw"
    learning_rate: float = 2e-4
    rate_per_image: bool = False
    """Multiply the learning rate by the global batch size, as latent diffusion does."""
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.0
    clip: float | None = 1.0
    """Maximum gradient norm, or None to disable clipping."""
    ema: float = 0.999
    """Per-step decay of the exponential moving average (EMA) that is exported; 0 exports the latest weights."""

    schedule: Literal["decay", "restarts", "constant"] = "decay"
    """`decay`: warmup, hold, then linear decay to zero. `restarts`: cosine annealing every `cycle` epochs."""
    cycle: int = 50

    seed: int = 0
    init: str | None = None
    """Name, directory or Hub repository of the model that provides the initial weights."""

    device: str | None = None
    """A torch device name, or None for the fastest available device."""
    precision: Precision = "auto"
    compile: bool = False
    cuda_graph: bool = False
    checkpoint_seconds: float = 120
    half_weights: bool = False
    """Export the weights in float16."""


BUDGET_FIELDS = ("minutes", "images", "epochs", "plateau_from")
MACHINE_FIELDS = ("device", "precision", "compile", "cuda_graph", "checkpoint_seconds", "half_weights")
"""Like `BUDGET_FIELDS`, these are not compared when a run resumes."""
