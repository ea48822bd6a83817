"""Selection of the compute device and precision."""

import logging
import re
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .errors import MoirekitError, is_out_of_memory

Device = torch.device | str | None


_GPU_COUNTERS: dict[str, Callable[[], int]] = {
    "cuda": lambda: torch.cuda.device_count(),
    "mps": lambda: torch.backends.mps.is_available(),
    "xpu": lambda: torch.xpu.device_count(),
}
# These GPUs report a compute capability with tensor cores but have none, and output NaN or zeros in float16.
_NO_TENSOR_CORES_PATTERN = re.compile(r"GTX 16|\bT(400|500|550|600|1000|1200|2000)M?\b|MX ?[45]50|CMP 30HX")

_MIN_FP16_COMPUTE_CAPABILITY = (7, 0)


class HostCapabilities(NamedTuple):
    """The optimizations that a host application permits."""

    half_precision: bool = True
    cuda_graphs: bool = True


HOST_CAPABILITIES = ContextVar("host_capabilities", default=HostCapabilities())  # noqa: B039


def select_device(device: Device = None) -> torch.device:
    """Validate a device, or select the default.

    Args:
        device: A torch device or its name. None and "auto" select the first usable of CUDA, MPS, XPU and the CPU.

    Returns:
        The device.

    Raises:
        MoirekitError: If `device` is unknown, absent or unusable.
    """
    if device is None or device == "auto":
        return _select_default_device()[0]
    try:
        device = torch.device(device)
    except RuntimeError:
        raise MoirekitError(f"there is no device {device}: use cpu, cuda, cuda:1, mps or xpu") from None
    is_gpu = device.type in _GPU_COUNTERS
    exists = (device.index or 0) < _GPU_COUNTERS[device.type]() if is_gpu else _can_allocate(device)
    if not exists:
        raise MoirekitError(f"torch finds no device {device} here; `moirekit doctor` lists what it finds")
    if is_gpu and (error := _probe_gpu(device)):
        raise MoirekitError(f"{error}; use the CPU, or update the driver or torch")
    return device


def get_gpu_error() -> str | None:
    """Return why the default device is the CPU although torch reports a GPU, or None."""
    return _select_default_device()[1]


@cache
def _select_default_device() -> tuple[torch.device, str | None]:
    gpus = [torch.device(name) for name, count in _GPU_COUNTERS.items() if count()]
    if (device := next((gpu for gpu in gpus if not _probe_gpu(gpu)), None)) or not gpus:
        return device or torch.device("cpu"), None
    reason = f"{_probe_gpu(gpus[0])}, so the CPU does the work"
    logging.getLogger("moirekit").warning("moirekit: %s", reason)
    return torch.device("cpu"), reason


@cache
def _probe_gpu(device: torch.device) -> str | None:
    """Return the error of a test kernel, or None. torch also lists GPUs with an old driver or no compatible kernels."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).add(1).item()
    except (AssertionError, RuntimeError) as error:
        if not is_out_of_memory(error):  # Running out of memory is transient.
            return f"the GPU {device} cannot be used ({str(error).strip().partition(chr(10))[0]})"
    return None


def _can_allocate(device: torch.device) -> bool:
    try:
        torch.empty(0, device=device)
    except (AssertionError, ImportError, RuntimeError):  # The type depends on the missing backend.
        return False
    return True


def get_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return a 16-bit dtype if `device` supports it natively, and otherwise float32, which beats emulation."""
    if not HOST_CAPABILITIES.get().half_precision:
        return torch.float32
    if device.type == "cuda":
        supports_fp16 = torch.cuda.get_device_capability(device) >= _MIN_FP16_COMPUTE_CAPABILITY
        name = torch.cuda.get_device_name(device)
        return torch.float16 if supports_fp16 and not _NO_TENSOR_CORES_PATTERN.search(name) else torch.float32
    if device.type in ("mps", "xpu"):
        return torch.float16
    supports_bf16 = device.type == "cpu" and torch.backends.mkldnn.is_available() and _has_avx512_bf16()
    return torch.bfloat16 if supports_bf16 else torch.float32


def _has_avx512_bf16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.cpu._is_avx512_bf16_supported()  # torch 2.9 has only the private function.


def use_precision(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    """Return a context in which convolutions and matrix products on `device` run in `dtype`."""
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def disable_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context in which operations on `device` keep their inputs' precision."""
    return torch.autocast(device.type, enabled=False) if torch.amp.is_autocast_available(device.type) else nullcontext()


def is_finite(tensor: Tensor) -> bool:
    """Return whether every value is finite. NaN and infinity propagate through a sum, which is faster than a mask."""
    if tensor.dtype == torch.float16:  # Its own sum would overflow, and a float32 sum copies it on a CPU.
        return bool(tensor.amax().isfinite() & tensor.amin().isfinite())
    return bool(tensor.sum(dtype=torch.float32).isfinite())


def run_with_fp32_fallback(
    compute: Callable[[], Tensor], device: torch.device, dtype: torch.dtype | None = None
) -> Tensor:
    """Return `compute()` run in `dtype` (by default the fastest), or in float32 if that result is not finite."""
    for attempt_dtype in dict.fromkeys([dtype or get_fastest_dtype(device), torch.float32]):
        with use_precision(device, attempt_dtype):
            result = compute()
        if is_finite(result):
            return result
    raise MoirekitError(f"the model gave values that are not finite on {device}; try another model or device")
