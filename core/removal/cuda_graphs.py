"""CUDA graphs for repeated image sizes.

A small network's several hundred kernels take longer to launch than to run. A captured graph is a single launch.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from threading import Lock
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ..devices import HOST_CAPABILITIES
from ..errors import is_out_of_memory

# A larger image saturates the GPU anyway, and a graph retains its working memory.
_MAX_CAPTURED_PIXELS = 3840 * 2400


@dataclass(frozen=True)
class _CapturedGraph:
    graph: torch.cuda.CUDAGraph
    network: nn.Module  # Keeps the weights that the graph reads alive.
    static_input: Tensor
    static_output: Tensor


@dataclass
class _CacheEntry:
    key: object
    is_capture_attempted: bool = False
    captured: _CapturedGraph | None = None


# One entry per network, keyed by its weights' storage, so that moving the network off the GPU frees its graph.
_graph_cache: WeakKeyDictionary[torch.UntypedStorage, _CacheEntry] = WeakKeyDictionary()
_graph_cache_lock = Lock()


def replay_cuda_graph[N: nn.Module](run: Callable[[N, Tensor], Tensor], network: N, image: Tensor) -> Tensor | None:
    """Compute `run(network, image)` under the current autocast, with a CUDA graph.

    The graph is captured on the second consecutive call with the same image shape.

    Args:
        run: Must return a new tensor, and must not synchronize with the device.
        network: The network, on any device.
        image: Shape (B, 3, H, W). A batch amortizes its launches, and is never captured.

    Returns:
        The result on the device of `image`, or None if no graph is available and the caller must call `run`.
    """
    weight = next(network.parameters())
    is_supported = weight.is_cuda and torch.version.cuda and torch.is_autocast_enabled() and len(image) == 1
    if not is_supported or image[0, 0].numel() > _MAX_CAPTURED_PIXELS or not HOST_CAPABILITIES.get().cuda_graphs:
        return None
    dtype = torch.get_autocast_dtype("cuda")
    key = (type(network), image.shape, dtype, weight._version)
    with _graph_cache_lock, torch.cuda.device(weight.device), torch.inference_mode(False), torch.no_grad():
        entry = _graph_cache.pop(weight.untyped_storage(), None)  # Stays evicted if capture runs out of memory.
        if entry is None or entry.key != key:
            entry = _CacheEntry(key)
        elif not entry.is_capture_attempted:
            entry.is_capture_attempted = True
            entry.captured = _capture_graph(run, _convert_parameters(network, dtype), image)
        _graph_cache[weight.untyped_storage()] = entry
        if entry.captured is None:
            return None
        entry.captured.static_input.copy_(image)
        entry.captured.graph.replay()
        return entry.captured.static_output.to(image.device, copy=True)


def _convert_parameters[N: nn.Module](network: N, dtype: torch.dtype) -> N:
    """Copy `network` with parameters of `dtype`, so that a graph omits their conversion. Buffers stay float32."""
    converted = deepcopy(network)
    for parameter in converted.parameters():
        parameter.data = parameter.data.to(dtype)
    return converted


def _capture_graph[N: nn.Module](
    run: Callable[[N, Tensor], Tensor], network: N, image: Tensor
) -> _CapturedGraph | None:
    """Return None if capture fails, as it does with some allocators and with some hosts' threads."""
    device = next(network.parameters()).device
    static_input = torch.zeros_like(image, device=device, memory_format=torch.channels_last)
    try:
        run(network, static_input)  # Warm-up: libraries select kernels and allocate on first use.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
            static_output = run(network, static_input)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        return None
    return _CapturedGraph(graph, network, static_input, static_output)
