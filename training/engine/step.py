"""One training step: forward pass, backward pass and update, without host synchronization."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from ...core.devices import get_fastest_dtype, use_precision
from ...core.errors import MoirekitError
from ..config import TrainingConfig
from ..task import Batch, Task
from .optimizer import Optimizer

EAGER_STEP_COUNT = 3
"""Eager steps for cuDNN autotuning and compilation, before a CUDA graph is captured."""
_MAX_QUEUED_REPLAYS = 3


def _select_training_dtype(config: TrainingConfig, accelerator: Accelerator) -> torch.dtype:
    if config.precision != "auto":
        return getattr(torch, config.precision)
    if launcher_dtype := {"bf16": torch.bfloat16, "fp16": torch.float16}.get(str(accelerator.mixed_precision)):
        return launcher_dtype
    if accelerator.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return get_fastest_dtype(accelerator.device)


def _get_persistent_buffers(module: nn.Module) -> dict[str, Tensor]:
    """Omit non-persistent buffers: they are constants, and their names are not part of a stored format."""
    state_dict_keys = module.state_dict().keys()
    return {name: buffer for name, buffer in module.named_buffers() if name in state_dict_keys}


class TrainingStep:
    """Runs optimization steps on a task, with one optimizer per trainable module."""

    def __init__(self, task: Task, config: TrainingConfig, accelerator: Accelerator) -> None:
        self.task, self.accelerator = task, accelerator
        self.dtype = _select_training_dtype(config, accelerator)
        self.modules = task.get_trainable_modules()
        self.optimizers = {
            name: Optimizer(module.train(), config, scale_loss=self.dtype == torch.float16)
            for name, module in self.modules.items()
        }
        if config.compile:
            for module in self.modules.values():
                module.compile(dynamic=False)
        self.learning_rate, self.progress_fraction = (torch.zeros((), device=accelerator.device) for _ in range(2))
        self.metric_names: list[str] = []

    def __call__(self, batch: Batch, learning_rate: float, progress_fraction: float) -> Tensor:
        """Run one optimization step.

        Args:
            batch: The result of `Task.batch`.
            learning_rate: This step's learning rate.
            progress_fraction: The fraction of the budget used, in [0, 1].

        Returns:
            A vector of the task's losses and the gradient norms, in the order of `metric_names`.
        """
        self.learning_rate.fill_(learning_rate)
        self.progress_fraction.fill_(progress_fraction)
        return self._run_step(batch)

    def _run_step(self, batch: Batch) -> Tensor:
        with use_precision(self.accelerator.device, self.dtype):
            values = self.task.losses(batch, self.progress_fraction)
        for name, optimizer in self.optimizers.items():
            values[f"gradient/{name}"] = optimizer.step(values[name], self.learning_rate, self.all_reduce_mean)
        self.metric_names = list(values)
        return torch.stack([value.detach().float() for value in values.values()])

    def all_reduce_mean(self, tensor: Tensor) -> Tensor:
        """Return the mean of `tensor` over all processes."""
        mean: Any = self.accelerator.reduce(tensor, "mean") if self.accelerator.num_processes > 1 else tensor
        return mean

    def get_state(self) -> dict[str, Tensor]:
        """Return every tensor that training mutates. After writing to them, call `copy_weights_to_modules`."""
        # "optimizer" is the key prefix that released checkpoints use.
        groups = {f"optimiser.{name}": optimizer.get_state() for name, optimizer in self.optimizers.items()}
        groups |= {f"buffers.{name}": _get_persistent_buffers(module) for name, module in self.modules.items()}
        groups["buffers"] = _get_persistent_buffers(self.task.network)
        return {f"{group}/{key}": value for group, tensors in groups.items() for key, value in tensors.items()}

    def copy_weights_to_modules(self) -> None:
        for optimizer in self.optimizers.values():
            optimizer.copy_weights_to_module()

    @contextmanager
    def use_inference_weights(self) -> Iterator[None]:
        """Switch to the EMA weights, eval mode and eager execution for the duration of the context."""
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            if any(module._compiled_call_impl for module in self.modules.values()):
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            for name, module in self.modules.items():
                stack.enter_context(self.optimizers[name].use_ema_weights())
                stack.callback(module.eval().train)
            yield


class CudaGraphStep(TrainingStep):
    """A step that captures one CUDA graph per batch shape, and replays it in a single launch."""

    def __init__(self, task: Task, config: TrainingConfig, accelerator: Accelerator) -> None:
        if accelerator.device.type != "cuda" or accelerator.num_processes > 1:
            raise MoirekitError(
                f"--cuda-graph requires a CUDA device and a single process, got {accelerator.num_processes} on "
                f"{accelerator.device.type}"
            )
        super().__init__(task, config, accelerator)
        self.stream = torch.cuda.Stream()
        self.shape_counts: Counter[object] = Counter()
        self.graphs: dict[object, tuple[torch.cuda.CUDAGraph, Batch, Tensor]] = {}
        self.replay_events: deque[Any] = deque()

    def _run_step(self, batch: Batch) -> Tensor:
        shapes = tuple(tensor.shape for tensor in batch)
        self.shape_counts[shapes] += 1
        if self.shape_counts[shapes] <= EAGER_STEP_COUNT:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                values = super()._run_step(batch)
            torch.cuda.synchronize()
            return values
        if shapes not in self.graphs:
            graph, inputs = torch.cuda.CUDAGraph(), tuple(tensor.clone() for tensor in batch)
            with torch.cuda.graph(graph, stream=self.stream):
                self.graphs[shapes] = graph, inputs, super()._run_step(inputs)
        graph, inputs, values = self.graphs[shapes]
        for static_input, tensor in zip(inputs, batch, strict=True):
            static_input.copy_(tensor)
        graph.replay()
        # Limit the queue depth. Otherwise the host, which measures the time budget, runs seconds ahead of the device.
        self.replay_events.append(torch.cuda.current_stream().record_event())
        if len(self.replay_events) > _MAX_QUEUED_REPLAYS:
            self.replay_events.popleft().synchronize()
        return values
