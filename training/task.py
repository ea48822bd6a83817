"""The interface between a trainable model and the training loop."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn

from ..core.models.descriptor import Model, ModelConfig

Batch = tuple[Tensor, ...]


class Task(ABC):
    """A network with its data and losses, all on the training device.

    The loop handles optimizers, the schedule, precision, the EMA, data parallelism, checkpoints and model export.
    """

    config: ModelConfig
    network: nn.Module
    """The module that is exported, and that `--init` initializes."""
    data: str
    """A short Markdown description of the training data, for the model card."""
    inputs: Any = None
    """A dataclass or dict of values, besides the `TrainingConfig`, that must match on resume.

    Paths are compared by content.
    """
    epoch: int | None = None
    """Images per epoch, or None for unlimited data."""

    def load_initial_weights(self, model: Model) -> None:
        """Copy the weights of the `--init` model. Raises RuntimeError if they do not match `network`."""
        self.network.load_state_dict(model.network.state_dict())

    def get_trainable_modules(self) -> dict[str, nn.Module]:
        """Return the modules to train by name. Each gets an optimizer for its parameters that require gradients."""
        return {"loss": self.network}

    @abstractmethod
    def batch(self, count: int, seed: int, start_index: int) -> Batch:
        """Sample a training batch.

        Args:
            count: The number of samples.
            seed: A seed specific to this step and process.
            start_index: The first sample's index in the whole run, for data that is read in epochs.

        Returns:
            Tensors on the training device.
        """

    @abstractmethod
    def losses(self, batch: Batch, progress_fraction: Tensor) -> dict[str, Tensor]:
        """Compute the losses of a batch. Runs under autocast.

        The losses of two modules must not share a graph, so detach a discriminator's inputs. For `--cuda-graph`,
        generate random numbers on the device and avoid transfers to or from the host.

        Args:
            batch: The result of `batch`.
            progress_fraction: The fraction of the budget used, as a scalar in [0, 1] on the device.

        Returns:
            Scalars by name: one loss per key of `get_trainable_modules`, and any other metrics to log.
        """

    def compute_validation_metrics(self) -> dict[str, float]:
        """Return validation metrics by name. Runs at each checkpoint, in eval mode on the EMA weights."""
        return {}

    def render_previews(self, batch: Batch) -> list[Tensor]:
        """Return TensorBoard image rows, each (B, 3, H, W) in [0, 1]. Runs in eval mode on the EMA weights."""
        return []

    def format_card_notes(self) -> str:
        """Return Markdown to append to the model card."""
        return ""
