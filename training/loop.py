"""The entry point of training. accelerate provides the device and, under `accelerate launch`, data parallelism."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from filelock import FileLock, Timeout
from torch import nn

from ..core.devices import select_device
from ..core.errors import MoirekitError
from ..core.io.atomic import remove_stale_temp_files
from ..core.models import load_model
from .config import TrainingConfig
from .engine.checkpoints import CHECKPOINT_FILE
from .engine.trainer import MODEL_DIRECTORY_NAME, Trainer
from .task import Task

_LOCK_FILE = ".lock"


def train(create_task: Callable[[torch.device], Task], config: TrainingConfig, run_directory: Path) -> Path:
    """Train a task, or resume the run in `run_directory`.

    Args:
        create_task: Builds the task on the given device.
        config: The budget and the optimizer and runtime options.
        run_directory: Receives the checkpoint, the TensorBoard logs and the model.

    Returns:
        The exported model's directory.

    Raises:
        MoirekitError: If `run_directory` is locked, or contains a run with other settings.
    """
    if (run_directory / MODEL_DIRECTORY_NAME).exists() and not (run_directory / CHECKPOINT_FILE).exists():
        raise MoirekitError(
            f"{run_directory} contains a model but no checkpoint to resume from; choose another --output"
        )
    accelerator = _create_accelerator(config)
    torch.backends.cudnn.benchmark = True
    set_seed(config.seed)
    task = create_task(accelerator.device)
    if config.init:
        _load_initial_weights(task, config.init, run_directory)
    with _lock_run_directory(run_directory) if accelerator.is_main_process else nullcontext():
        Trainer(task, config, run_directory, accelerator).train()
    return run_directory / MODEL_DIRECTORY_NAME


def _create_accelerator(config: TrainingConfig) -> Accelerator:
    device = select_device(config.device)
    if "LOCAL_RANK" not in os.environ:  # `accelerate launch` assigns each process its device.
        os.environ["ACCELERATE_TORCH_DEVICE"] = str(device)
    return Accelerator(cpu=device.type == "cpu")


@contextmanager
def _lock_run_directory(run_directory: Path) -> Iterator[None]:
    """Hold an exclusive lock, which the OS releases on exit, and remove a new directory that stays empty."""
    is_new = not run_directory.exists()
    run_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run_directory / _LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise MoirekitError(
            f"another run is training in {run_directory}; wait for it, or choose another --output"
        ) from None
    try:
        with lock:
            remove_stale_temp_files(run_directory)
            remove_stale_temp_files(run_directory / MODEL_DIRECTORY_NAME)
            yield
    finally:
        if is_new and not {path.name for path in run_directory.iterdir()} - {_LOCK_FILE}:
            shutil.rmtree(run_directory)


def _load_initial_weights(task: Task, source: str, run_directory: Path) -> None:
    """Load the weights that the run's checkpoint does not supply.

    An upgrade can change the bundled model that `source` names, so a resumed run avoids it: its frozen weights, if it
    has any, come from its own export.
    """
    if (run_directory / CHECKPOINT_FILE).exists():
        trainable = nn.ModuleDict(task.get_trainable_modules()).parameters()
        if {parameter for parameter in trainable if parameter.requires_grad}.issuperset(task.network.parameters()):
            return
        if (exported_model := run_directory / MODEL_DIRECTORY_NAME).is_dir():
            with suppress(RuntimeError):  # The run has another network, which `Trainer` reports.
                task.load_initial_weights(load_model(exported_model))
            return
    try:
        task.load_initial_weights(load_model(source))
    except RuntimeError as error:
        raise MoirekitError(
            f"--init {source} is not the network being trained: expected weights for {task.config.network} with the "
            "same arguments"
        ) from error
