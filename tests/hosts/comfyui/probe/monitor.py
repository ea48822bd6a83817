"""Simulates an accelerator in ComfyUI, and records how prompts use it."""

import sys
import time
import weakref
from contextlib import ExitStack
from unittest.mock import patch

import comfy.model_management as management
import comfy.utils
import execution
import torch
from torch.overrides import TorchFunctionMode

# This device computes on the CPU, but compares unequal to the core's default device.
ACCELERATOR = torch.device("cpu", 1)


class ResourceMonitor(TorchFunctionMode):
    """Counts torch calls, and the bytes of tensors that were moved to the accelerator or derived from such tensors.

    With `pause`, a node blocks at its first progress report until it is cancelled. Importing `hidden_package` fails.
    """

    def __init__(self, vram="DISABLED", pause=False, hidden_package=None, force_fp32=False):
        super().__init__()
        self.measurements = {"calls": 0, "calls_at_cancel": None, "peak_bytes": 0, "memory_requests": [], "moves": []}
        self.pause, self.storages, self.allocated_bytes, self.patches = pause, set(), 0, ExitStack()
        self.patches.enter_context(patch.object(management, "get_torch_device", lambda: ACCELERATOR))
        self.patches.enter_context(patch.object(management, "vram_state", management.VRAMState[vram]))
        self.patches.enter_context(patch.object(management.args, "force_fp32", force_fp32))
        if hidden_package:
            hidden = [hidden_package, *(name for name in sys.modules if name.startswith(f"{hidden_package}."))]
            self.patches.enter_context(patch.dict(sys.modules, dict.fromkeys(hidden)))
        self.wrap(execution.PromptExecutor, "execute", self.execute)
        self.wrap(management, "free_memory", self.free_memory)
        self.wrap(torch.nn.Module, "to", self.move_module)
        self.wrap(comfy.utils, "PROGRESS_BAR_HOOK", self.report_progress)

    def wrap(self, owner, name, wrapper):
        original = getattr(owner, name)
        self.patches.enter_context(
            patch.object(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
        )

    def execute(self, original, *args, **kwargs):
        with self:
            return original(*args, **kwargs)

    def free_memory(self, original, required_bytes, device, *args, **kwargs):
        self.measurements["memory_requests"].append([required_bytes, str(device)])
        return original(required_bytes, device, *args, **kwargs)

    def move_module(self, original, module, *args, **kwargs):
        self.measurements["moves"] += [str(device) for device in args if isinstance(device, torch.device)]
        return original(module, *args, **kwargs)

    def report_progress(self, original, *args, **kwargs):
        if self.measurements["calls_at_cancel"] is not None:
            return  # Newer ComfyUI versions drop most updates, so a node cannot rely on the bar for cancellation.
        original(*args, **kwargs)
        if self.pause:
            deadline = time.monotonic() + 60
            while not management.processing_interrupted() and time.monotonic() < deadline:
                time.sleep(0.01)
            self.measurements["calls_at_cancel"] = self.measurements["calls"]

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if type(result) is torch.Tensor:
            self.measurements["calls"] += 1
            operands = [*args, *(kwargs or {}).values()]
            operands += [item for value in operands if isinstance(value, list | tuple) for item in value]
            sources = {value.untyped_storage().data_ptr() for value in operands if isinstance(value, torch.Tensor)}
            is_transfer = any(isinstance(value, torch.device) and value == ACCELERATOR for value in operands)
            is_weight = bool(args) and isinstance(args[0], torch.nn.Parameter)
            storage = result.untyped_storage()
            if (is_transfer or sources & self.storages) and not is_weight and storage.data_ptr() not in sources:
                self.track_storage(storage.data_ptr(), storage.nbytes())
                weakref.finalize(storage, self.track_storage, storage.data_ptr(), -storage.nbytes())
        return result

    def track_storage(self, address, size):
        (self.storages.add if size > 0 else self.storages.discard)(address)
        self.allocated_bytes += size
        self.measurements["peak_bytes"] = max(self.measurements["peak_bytes"], self.allocated_bytes)
