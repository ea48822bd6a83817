"""Custom nodes that measure time inside the ComfyUI server, for the ComfyUI benchmark."""

import sys
import time
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

_start_times: list[float] = []
_execution_seconds: list[float] = []


@cache
def _instrument_nodes() -> None:
    """Wrap each moirekit node's `execute` to record its duration."""

    def add_timing(execute: Any) -> Any:
        def execute_timed(node: type, *arguments: Any, **inputs: Any) -> Any:
            start = time.perf_counter()
            outputs = execute(node, *arguments, **inputs)  # ComfyUI puts the hidden inputs on a copy of the class.
            _execution_seconds.append(time.perf_counter() - start)
            return outputs

        return classmethod(execute_timed)

    for name, node in sys.modules["nodes"].NODE_CLASS_MAPPINGS.items():
        if name.startswith("Moirekit"):
            node.execute = add_timing(node.execute.__func__)


@lru_cache(maxsize=1)
def _load_images(path: str, count: int) -> Tensor:
    return torch.from_numpy(np.load(path)).float().div_(255).repeat(count, 1, 1, 1)


class StopwatchStart:
    """Outputs `count` copies of an image and one as a pattern, and starts the timer. `run_index` bypasses the cache."""

    RETURN_TYPES = ("IMAGE", "IMAGE")
    FUNCTION = "run"

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"path": ("STRING",), "count": ("INT",), "run_index": ("INT",)}}

    def run(self, path: str, count: int, run_index: int) -> tuple[Tensor, Tensor]:
        _instrument_nodes()
        _execution_seconds.clear()
        images = _load_images(path, count)
        _start_times.append(time.perf_counter())
        return images, images[:1]


class StopwatchStop:
    """Reports the seconds since `StopwatchStart`, followed by those of each moirekit node."""

    RETURN_TYPES = ()
    FUNCTION = "run"
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"image": ("IMAGE",)}}

    def run(self, image: Tensor) -> dict[str, Any]:
        return {"ui": {"seconds": [time.perf_counter() - _start_times.pop(), *_execution_seconds]}}


class StopwatchCall:
    """Times a Python call of the server's moirekit, excluding ComfyUI's dispatch."""

    RETURN_TYPES = ("IMAGE",)
    FUNCTION = "run"
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"image": ("IMAGE",), "function": ("STRING",)}}

    def run(self, image: Tensor, function: str) -> dict[str, Any]:
        package = next(module for name, module in list(sys.modules.items()) if name.endswith("custom_nodes/moirekit"))
        api_function, images = getattr(package, function), image.movedim(-1, 1)
        _start_times[-1] = time.perf_counter()
        if function == "sample_pattern":
            result = api_function(images.shape[3], images.shape[2], count=len(images), device="cpu")
        else:
            result = api_function(images, *([images[:1]] if function == "blend" else []), device="cpu")
        return StopwatchStop().run(result) | {"result": (result,)}


NODE_CLASS_MAPPINGS = {"StopwatchStart": StopwatchStart, "StopwatchStop": StopwatchStop, "StopwatchCall": StopwatchCall}
