"""Adapts core functions to ComfyUI's tensor layout, device and memory management, progress bar and cancellation."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import lru_cache
from threading import Thread
from typing import TYPE_CHECKING, Any

import comfy.model_management as management
import torch
from comfy.cli_args import args
from comfy.model_patcher import ModelPatcher
from comfy.utils import ProgressBar
from torch import Tensor, nn

from ..core.devices import HOST_CAPABILITIES, HostCapabilities
from ..core.errors import MoirekitError
from ..core.image_ops.progress import ProgressCallback

if TYPE_CHECKING:
    from ..core.models.descriptor import Model

# The working memory to reserve besides the weights: about 20 float32 copies of one image or of the largest tile.
_BYTES_PER_PIXEL = 256
_MAX_TILE_PIXEL_COUNT = 4096**2
_PROGRESS_INTERVAL_SECONDS = 0.1


def convert_from_comfy_image(image: Tensor) -> Tensor:
    """Return a (B, C, H, W) view of an IMAGE with shape (B, H, W, C), or (B, H, W) as some packs use for grayscale."""
    images = image[..., None] if image.ndim == 3 else image
    if images.ndim != 4 or not 1 <= images.shape[-1] <= 4:
        raise MoirekitError(f"an image must have the shape B×H×W×C with 1 to 4 channels, got {tuple(image.shape)}")
    return images.movedim(-1, 1)


def convert_to_comfy_image(images: Tensor) -> Tensor:
    """Convert (B, C, H, W) `images` to a (B, H, W, C) IMAGE on ComfyUI's intermediate device."""
    return images.movedim(1, -1).to(management.intermediate_device())


def transform_comfy_image(function: Callable[..., Tensor], image: Tensor, *arguments: Any, **options: Any) -> Tensor:
    """Call `run_on_comfy_image` with a `function` that returns images, and return them as an IMAGE."""
    return convert_to_comfy_image(run_on_comfy_image(function, image, *arguments, **options))


def run_on_comfy_image[Result](
    function: Callable[..., Result], image: Tensor, *arguments: Any, **options: Any
) -> Result:
    """Call `run_core_function` with the IMAGE `image` as the first argument. `options` may include a MASK, `mask`."""
    images, mask = convert_from_comfy_image(image), options.get("mask")
    if mask is not None and not mask.any():
        del options["mask"]  # Load Image returns an all-zero mask, of any size, when nothing is painted.
    return run_core_function(function, images, *arguments, pixel_count=images.shape[2:].numel(), **options)


def run_core_function[Result](
    function: Callable[..., Result],
    *arguments: Any,
    pixel_count: int,
    models: dict[str, "Model | None"],
    **options: Any,
) -> Result:
    """Call a core function on ComfyUI's device, with its progress bar and precision settings.

    Args:
        function: Accepts `device` and `progress` as keyword arguments.
        arguments: Its positional arguments.
        pixel_count: The number of pixels in one image, which determines how much memory ComfyUI frees.
        models: Models to load onto the device, by the name of the keyword argument that receives them.
        options: Its other keyword arguments.

    Returns:
        The result of `function`.
    """
    device = management.get_torch_device()
    required_bytes = min(pixel_count, _MAX_TILE_PIXEL_COUNT) * _BYTES_PER_PIXEL
    patchers = [_get_patcher(model.network, device) for model in models.values() if model]
    if patchers:
        # Partial loading supports only ComfyUI's own layer types, and these networks are only a few megabytes.
        management.load_models_gpu(patchers, memory_required=required_bytes, force_full_load=True)
    elif device != torch.device("cpu"):  # As in load_models_gpu: on the CPU, unloading frees no memory.
        management.free_memory(required_bytes, device)
    allows_half_precision = not args.force_fp32 and (device.type == "cpu" or management.should_use_fp16(device))
    context_token = HOST_CAPABILITIES.set(
        HostCapabilities(allows_half_precision, cuda_graphs=not getattr(args, "disable_cuda_graphs", False))
    )
    try:
        return function(*arguments, device=device, progress=_create_progress_callback(), **models, **options)
    finally:
        HOST_CAPABILITIES.reset(context_token)
        if management.vram_state in (management.VRAMState.LOW_VRAM, management.VRAMState.NO_VRAM):
            for patcher in patchers:
                patcher.detach()


def run_cancellable[Result](function: Callable[[], Result]) -> Result:
    """Run `function` on a thread and poll for cancellation. The thread outlives a cancel, so a download completes."""
    future: Future[Result] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run_function, daemon=True).start()
    while wait([future], _PROGRESS_INTERVAL_SECONDS).not_done:
        management.throw_exception_if_processing_interrupted()
    return future.result()


# ComfyUI holds weak references to patchers. This cache is larger than the core's model cache, so every network
# on the device can be unloaded.
@lru_cache(maxsize=16)
def _get_patcher(network: nn.Module, device: torch.device) -> ModelPatcher:
    # ComfyUI sets attributes on the module that it receives, so pass it a wrapper.
    return ModelPatcher(nn.Sequential(network), load_device=device, offload_device=management.unet_offload_device())


def _create_progress_callback() -> ProgressCallback:
    bar = ProgressBar(1)
    next_update_time = 0.0

    def report_progress(done: int, total: int) -> None:
        nonlocal next_update_time
        # ProgressBar checks for cancellation only on the updates that it sends.
        management.throw_exception_if_processing_interrupted()
        # Throttle updates, which cost as much as blending a small image. A single-step task shows no bar.
        if (bar.current > 0) if done == total else (time.monotonic() >= next_update_time):
            bar.update_absolute(done, total)
            next_update_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS

    return report_progress
