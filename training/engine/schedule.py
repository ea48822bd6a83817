"""Training progress, learning rate schedules and stopping criteria."""

import math
from dataclasses import dataclass, field

from ...core.errors import MoirekitError
from ..config import TrainingConfig

_WARMUP_FRACTION = 0.02
_WARMUP_START_FACTOR = 0.05
_DECAY_START_FRACTION = 0.3
_MIN_LEARNING_RATE = 1e-6


@dataclass
class TrainingState:
    """The counters of a run. Checkpoints store the field names."""

    steps: int = 0
    images: int = 0
    seconds: float = 0
    commands: list[str] = field(default_factory=list)
    cycle_ends: list[list[float]] = field(default_factory=list)
    """The sum and count of the losses in each cycle's final epoch, for the plateau criterion."""


class Schedule:
    """Derives the learning rate and the end of a run from its `TrainingState`.

    Args:
        config: The budgets and the schedule type.
        epoch_size: Images per epoch, or None for unlimited data.
        process_count: The number of data-parallel processes.
    """

    def __init__(self, config: TrainingConfig, epoch_size: int | None, process_count: int = 1) -> None:
        if not epoch_size and (config.epochs or config.schedule == "restarts"):
            raise MoirekitError("the data source is unlimited, so it has no epochs; give --minutes or --images")
        if not (config.minutes or config.images or config.epochs or config.plateau_from):
            raise MoirekitError("the run has no budget; give --minutes, --images or --epochs")
        self.config, self.epoch_size = config, epoch_size or 1
        self.peak_learning_rate = config.learning_rate * (config.batch * process_count if config.rate_per_image else 1)

    def get_progress_fraction(self, state: TrainingState) -> float:
        """Return the largest used fraction of any budget, in [0, 1]."""
        config = self.config
        amounts_used = (state.seconds / 60, state.images, state.images / self.epoch_size)
        budgets = (config.minutes, config.images, config.epochs)
        return min(1, max(used / budget if budget else 0 for used, budget in zip(amounts_used, budgets, strict=True)))

    def get_learning_rate(self, state: TrainingState) -> float:
        """Return the learning rate of the step that starts at `state`."""
        peak_learning_rate = self.peak_learning_rate
        if self.config.schedule == "constant":
            return peak_learning_rate
        if self.config.schedule == "restarts":
            phase = state.images // self.epoch_size % self.config.cycle / self.config.cycle
            return _MIN_LEARNING_RATE + (peak_learning_rate - _MIN_LEARNING_RATE) * (1 + math.cos(math.pi * phase)) / 2
        progress_fraction = self.get_progress_fraction(state)
        return peak_learning_rate * min(
            1,
            _WARMUP_START_FACTOR + progress_fraction / _WARMUP_FRACTION,
            (1 - progress_fraction) / (1 - _DECAY_START_FRACTION),
        )

    def should_record_loss(self, state: TrainingState) -> bool:
        """Return whether the step that starts at `state` must be passed to `record_loss`."""
        cycle = self.config.cycle
        return self.config.plateau_from is not None and state.images // self.epoch_size % cycle == cycle - 1

    def record_loss(self, state: TrainingState, loss: float) -> None:
        """Add `loss`, if finite, to the current cycle's entry in `state.cycle_ends`."""
        while len(state.cycle_ends) <= self._count_completed_cycles(state):
            state.cycle_ends.append([0, 0])
        if math.isfinite(loss):
            state.cycle_ends[-1][0] += loss
            state.cycle_ends[-1][1] += 1

    def is_finished(self, state: TrainingState) -> bool:
        """Return whether a budget is exhausted or the loss has plateaued."""
        if self.get_progress_fraction(state) >= 1:
            return True
        if self.config.plateau_from is None:
            return False
        cycle_totals = state.cycle_ends[self.config.plateau_from : self._count_completed_cycles(state)]
        losses = [total / count for total, count in cycle_totals if count]
        return len(losses) > 1 and losses[-1] >= losses[-2]

    def _count_completed_cycles(self, state: TrainingState) -> int:
        return state.images // (self.epoch_size * self.config.cycle)
