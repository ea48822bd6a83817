"""AdamW and Muon on a single flat parameter vector.

Small networks have hundreds of tiny tensors, so kernel launches dominate a GPU's time. On one vector, clipping, the
update, the EMA and the all-reduce take a few kernels each. All mutable state stays on the device, so a step never
synchronizes with the host and can be replayed as a CUDA graph.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ...core.devices import get_fastest_dtype
from ..config import TrainingConfig

_MUON_MOMENTUM = 0.95
_MUON_MIN_CHANNELS = 8
_NEWTON_SCHULZ_STEPS = 5
_ADAMW_UPDATE_RMS = 0.2
_ADAM_EPSILON = 1e-8
_INITIAL_LOSS_SCALE = 2.0**14
_MAX_LOSS_SCALE = 2.0**24
_LOSS_SCALE_GROWTH = 2 ** (1 / 2000)  # Doubles the scale every 2,000 finite steps.


def _flatten_channels_last(tensor: Tensor) -> Tensor:
    """Return the tensor's values as a vector, in channels-last order if it is 4-D."""
    return (tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor).reshape(-1)


def _unflatten_channels_last(values: Tensor, shape: torch.Size) -> Tensor:
    if len(shape) == 4:
        return values.view(shape[0], shape[2], shape[3], shape[1]).permute(0, 3, 1, 2)
    return values.view(shape)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move all singular values toward 1 with Muon's Newton–Schulz iteration.

    Args:
        matrices: Shape (N, rows, columns), with rows ≤ columns.

    Returns:
        A float32 tensor of the same shape.
    """
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    matrices = matrices if get_fastest_dtype(matrices.device) == torch.float32 else matrices.bfloat16()
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrices, beta=3.4445
        )
    return matrices.float()


class Orthogonalizer:
    """Orthogonalizes each matrix in a flat vector, scaled to AdamW's update RMS so both share a learning rate.

    Args:
        shapes: The (rows, columns) of the matrices, in vector order. Matrices of equal shape are batched.
        device: The vector's device.
        pad: Also batch matrices of similar height. Zero padding does not change the result, and on a GPU it costs less
            than extra kernel launches.
    """

    def __init__(self, shapes: Sequence[tuple[int, int]], device: torch.device, pad: bool) -> None:
        sizes = [rows * columns for rows, columns in shapes]
        self.size = sum(sizes)
        groups: dict[object, list[Tensor]] = defaultdict(list)
        for indices, (rows, columns) in zip(torch.arange(self.size).split(sizes), shapes, strict=True):
            indices = indices.view(rows, columns) if rows <= columns else indices.view(rows, columns).T
            groups[(len(indices) - 1).bit_length() if pad else indices.shape].append(indices)
        self.batches: list[tuple[Tensor, Tensor]] = []
        for group in groups.values():
            rows, columns = (max(indices.shape[axis] for indices in group) for axis in (0, 1))
            batch = torch.full((len(group), rows, columns), self.size)
            for padded, indices in zip(batch, group, strict=True):
                padded[: indices.shape[0], : indices.shape[1]] = indices
            scales = torch.tensor([_ADAMW_UPDATE_RMS * math.sqrt(indices.shape[1]) for indices in group])
            self.batches.append((batch.to(device), scales.view(-1, 1, 1).to(device)))

    def __call__(self, values: Tensor) -> Tensor:
        # Padding indices point to this extra zero element.
        values = nn.functional.pad(values, (0, 1))
        for indices, scales in self.batches:
            values.scatter_(0, indices.flatten(), (orthogonalize_matrices(values[indices]) * scales).flatten())
        return values[:-1]


class Optimizer:
    """Updates a module's float32 parameters in channels-last layout, and tracks their EMA.

    Args:
        module: The module whose trainable parameters are updated.
        config: The optimizer's name and hyperparameters.
        scale_loss: Enable dynamic loss scaling, for float16 training.
    """

    def __init__(self, module: nn.Module, config: TrainingConfig, scale_loss: bool = False) -> None:
        def uses_muon(parameter: Tensor) -> bool:
            return config.optimiser == "muon" and parameter.ndim == 4 and min(parameter.shape[:2]) >= _MUON_MIN_CHANNELS

        self.config, self.scale_loss = config, scale_loss
        trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.parameters = sorted(trainable, key=lambda parameter: not uses_muon(parameter))
        self.weights = torch.cat([_flatten_channels_last(parameter.detach()) for parameter in self.parameters])
        self.views = self._split_into_views(self.weights)
        for parameter, view in zip(self.parameters, self.views, strict=True):
            parameter.data = view.clone()
        device = self.weights.device
        shapes = [(len(parameter), parameter[0].numel()) for parameter in self.parameters if uses_muon(parameter)]
        self.muon = Orthogonalizer(shapes, device, pad=device.type != "cpu")
        self.average = self.weights.clone()
        self.momentum = torch.zeros_like(self.weights)
        self.variance = torch.zeros_like(self.weights[self.muon.size :])
        self.steps = torch.zeros((), dtype=torch.int32, device=device)
        self.loss_scale = torch.full((), _INITIAL_LOSS_SCALE if scale_loss else 1.0, device=device)

    def get_state(self) -> dict[str, Tensor]:
        """Return the checkpointed tensors by stored name. After writing to them, call `copy_weights_to_module`."""
        return {name: getattr(self, name) for name in ("weights", "average", "momentum", "variance", "steps")}

    def step(self, loss: Tensor, learning_rate: Tensor, all_reduce_mean: Callable[[Tensor], Tensor]) -> Tensor:
        """Backpropagate `loss` and update the weights, unless the gradient is not finite.

        Args:
            loss: The scalar to minimize.
            learning_rate: A scalar on the module's device.
            all_reduce_mean: Averages a tensor over all processes.

        Returns:
            The gradient norm before clipping, as a scalar.
        """
        gradients = torch.autograd.grad(loss * self.loss_scale, self.parameters, materialize_grads=True)
        gradient = all_reduce_mean(torch.cat([_flatten_channels_last(gradient) for gradient in gradients])).div_(
            self.loss_scale
        )
        norm = gradient.norm()
        is_finite = norm.isfinite()
        if self.config.clip:
            gradient *= (self.config.clip / norm).clamp_max(1)
        if self.scale_loss:
            self.loss_scale.mul_(torch.where(is_finite, _LOSS_SCALE_GROWTH, 0.5)).clamp_(1, _MAX_LOSS_SCALE)
        self.steps += 1
        direction = self._compute_update(gradient.where(is_finite, 0))
        self.weights.addcmul_(
            direction.add_(self.weights, alpha=self.config.weight_decay), learning_rate * is_finite, value=-1
        )
        # Warm up the EMA decay, so that the initial weights do not dominate the average.
        self.average.lerp_(self.weights, (10 / (self.steps + 9)).clamp_min(1 - self.config.ema))
        self.copy_weights_to_module()
        return norm

    def _compute_update(self, gradient: Tensor) -> Tensor:
        """Overwrite `gradient` with the update per unit of learning rate, and return it."""
        sizes = [self.muon.size, len(self.variance)]
        (muon_gradient, adam_gradient), (muon_momentum, adam_momentum) = (
            gradient.split(sizes),
            self.momentum.split(sizes),
        )
        if self.muon.size:
            muon_momentum.lerp_(muon_gradient, 1 - _MUON_MOMENTUM)
            muon_gradient.copy_(self.muon(muon_gradient.lerp(muon_momentum, _MUON_MOMENTUM)))
        beta1, beta2 = self.config.betas
        adam_momentum.lerp_(adam_gradient, 1 - beta1)
        self.variance.lerp_(adam_gradient.square(), 1 - beta2)
        denominator = (self.variance / (1 - beta2**self.steps)).sqrt_().add_(_ADAM_EPSILON)
        torch.div(adam_momentum / (1 - beta1**self.steps), denominator, out=adam_gradient)
        return gradient

    @torch.no_grad()
    def copy_weights_to_module(self, views: list[Tensor] | None = None) -> None:
        """Copy `views`, by default those of the current flat weights, into the module's parameters."""
        # Older builds of torch, such as 2.11, have only the private function.
        copy_tensors = torch.foreach.copy_ if hasattr(torch, "foreach") else torch._foreach_copy_  # pyright: ignore[reportPrivateImportUsage]
        copy_tensors(list[Tensor](self.parameters), views or self.views)

    @contextmanager
    def use_ema_weights(self) -> Iterator[None]:
        """Load the EMA weights into the module for the duration of the context."""
        self.copy_weights_to_module(self._split_into_views(self.average))
        try:
            yield
        finally:
            self.copy_weights_to_module()

    def _split_into_views(self, flat: Tensor) -> list[Tensor]:
        chunks = flat.split([parameter.numel() for parameter in self.parameters])
        return [
            _unflatten_channels_last(chunk, parameter.shape)
            for chunk, parameter in zip(chunks, self.parameters, strict=True)
        ]
