"""The driver of a training run: stepping, checkpointing, validation and model export."""

import shlex
import sys
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, broadcast_object_list, set_seed

from ...core.devices import use_precision
from ...core.models.serialization import WEIGHTS_FILE, save_model
from ..config import BUDGET_FIELDS, MACHINE_FIELDS, TrainingConfig
from ..release.cards import format_training_card
from ..task import Batch, Task
from .checkpoints import CHECKPOINT_FILE, compute_identity, load_checkpoint, save_checkpoint
from .reporter import TrainingReporter
from .schedule import Schedule, TrainingState
from .step import EAGER_STEP_COUNT, CudaGraphStep, TrainingStep

MODEL_DIRECTORY_NAME = "model"
_UNTIMED_STEPS = EAGER_STEP_COUNT + 1
_CLOCK_SYNC_INTERVAL_STEPS = 8


class Trainer:
    """Trains or resumes a task in `run_directory`. Only the main process reads and writes files."""

    def __init__(self, task: Task, config: TrainingConfig, run_directory: Path, accelerator: Accelerator) -> None:
        self.task, self.config, self.run_directory, self.accelerator = task, config, run_directory, accelerator
        self.schedule = Schedule(config, task.epoch, accelerator.num_processes)
        self.step = (CudaGraphStep if config.cuda_graph else TrainingStep)(task, config, accelerator)
        network = {"network": task.config.network, "arguments": task.config.arguments}
        self.identity = {"network": network, "parts": list(self.step.modules), **compute_identity(task.inputs or {})}
        self.identity |= {
            key: value for key, value in asdict(config).items() if key not in BUDGET_FIELDS + MACHINE_FIELDS
        }

        tensors, state = self.step.get_state(), TrainingState()
        if accelerator.is_main_process and (run_directory / CHECKPOINT_FILE).exists():
            state = load_checkpoint(run_directory / CHECKPOINT_FILE, self.identity, tensors)
        broadcast(tensors)
        self.state: TrainingState = broadcast_object_list([state])[0]
        self.step.copy_weights_to_modules()

    def train(self) -> None:
        """Run until the budget is exhausted. On KeyboardInterrupt, save a checkpoint and re-raise."""
        set_seed(self._derive_seed())
        if not self.accelerator.is_main_process:
            self._run_steps(None)
        else:
            with TrainingReporter(self.run_directory, self.state) as reporter:
                if self.schedule.is_finished(self.state):
                    reporter.print_message("the budget is already spent; increase it to continue training")
                    if self._is_export_stale():
                        self._export_model()
                else:
                    self._log_start(reporter)
                    self._run_interruptibly(reporter)
                reporter.print_message(f"the model is in {self.run_directory / MODEL_DIRECTORY_NAME}")
        self.accelerator.wait_for_everyone()

    def _is_export_stale(self) -> bool:
        """Return whether the model predates the checkpoint, as after a kill between the two writes."""
        weights, checkpoint = (
            self.run_directory / MODEL_DIRECTORY_NAME / WEIGHTS_FILE,
            self.run_directory / CHECKPOINT_FILE,
        )
        return not weights.exists() or weights.stat().st_mtime_ns < checkpoint.stat().st_mtime_ns

    def _log_start(self, reporter: TrainingReporter) -> None:
        command = shlex.join(["moirekit", *sys.argv[1:]])
        if self.state.commands[-1:] != [command]:
            self.state.commands.append(command)
        status = f"resuming at step {self.state.steps}" if self.state.steps else "starting"
        reporter.print_message(f"{status} on {self._describe_hardware()}")
        self._log_validation(reporter)

    def _run_interruptibly(self, reporter: TrainingReporter) -> None:
        first_step = self.state.steps
        try:
            self._run_steps(reporter)
        except KeyboardInterrupt:
            if self.state.steps > first_step:
                self.step.copy_weights_to_modules()
                self._save_checkpoint()
                reporter.print_message(f"stopped, and saved at step {self.state.steps}; repeat the command to resume")
            raise

    def _run_steps(self, reporter: TrainingReporter | None) -> None:
        state, schedule, accelerator = self.state, self.schedule, self.accelerator
        first_timed_step, previous_seconds = state.steps + _UNTIMED_STEPS, state.seconds
        start_time = checkpoint_time = time.monotonic()
        is_finished = schedule.is_finished(state)
        while not is_finished:
            start_index = state.images + accelerator.process_index * self.config.batch
            batch = self.task.batch(self.config.batch, self._derive_seed(), start_index)
            learning_rate = schedule.get_learning_rate(state)
            values = self.step(batch, learning_rate, schedule.get_progress_fraction(state))
            if schedule.should_record_loss(state):
                loss = values[self.step.metric_names.index(next(iter(self.step.modules)))]
                schedule.record_loss(state, self.step.all_reduce_mean(loss).item())
            state.steps += 1
            state.images += self.config.batch * accelerator.num_processes

            # Exclude autotuning and compilation from the clock, or they would consume a short budget's warmup.
            if state.steps <= first_timed_step:
                start_time = checkpoint_time = time.monotonic()
            elif accelerator.num_processes == 1 or state.steps % _CLOCK_SYNC_INTERVAL_STEPS == 0:
                # The schedule depends on elapsed time, so all processes use the main process's clock.
                state.seconds = broadcast_object_list([previous_seconds + time.monotonic() - start_time])[0]
            is_finished = schedule.is_finished(state)

            if reporter:
                reporter.accumulate_step(values)
                if is_finished or state.steps == first_timed_step or reporter.is_report_due():
                    reporter.log_progress(
                        self.step.metric_names, state, schedule.get_progress_fraction(state), learning_rate
                    )
                if is_finished or (
                    state.steps > first_timed_step
                    and time.monotonic() - checkpoint_time >= self.config.checkpoint_seconds
                ):
                    self._save_and_validate(batch, reporter)
                    checkpoint_time = time.monotonic()

    def _derive_seed(self) -> int:
        """Return a 31-bit seed specific to the current step and process."""
        sequence = np.random.SeedSequence([self.config.seed, self.accelerator.process_index, self.state.steps])
        return int(sequence.generate_state(1)[0] >> 1)

    def _save_checkpoint(self) -> None:
        save_checkpoint(self.run_directory / CHECKPOINT_FILE, self.identity, self.state, self.step.get_state())
        self._export_model()

    def _save_and_validate(self, batch: Batch, reporter: TrainingReporter) -> None:
        self._save_checkpoint()
        with self.step.use_inference_weights(), use_precision(self.accelerator.device, self.step.dtype):
            reporter.log_images(self.task.render_previews(batch), self.state)
        self._log_validation(reporter)

    def _log_validation(self, reporter: TrainingReporter) -> None:
        with self.step.use_inference_weights(), use_precision(self.accelerator.device, self.step.dtype):
            reporter.log_metrics(self.task.compute_validation_metrics(), self.state)

    def _export_model(self) -> None:
        dtype = torch.float16 if self.config.half_weights else torch.float32
        with self.step.use_inference_weights():
            is_finished = self.schedule.is_finished(self.state)
            card = format_training_card(self.task, self.config, self.state, self._describe_hardware(), is_finished)
            save_model(self.run_directory / MODEL_DIRECTORY_NAME, self.task.config, self.task.network, card, dtype)

    def _describe_hardware(self) -> str:
        device, count = self.accelerator.device, self.accelerator.num_processes
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
        return f"{count} × {name}, in {str(self.step.dtype).removeprefix('torch.')}"
