"""`moirekit.remove` compared with ESDNet, on the GPU if there is one."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

import moirekit
from moirekit.core.devices import get_fastest_dtype, select_device
from moirekit.core.models.descriptor import Model
from moirekit.core.models.registry import NETWORK_PRESETS
from moirekit.core.networks.base import Remover
from moirekit.core.removal.pipeline import run_removal

from .harness import format_duration, format_table, generate_photo_tensor, measure_interleaved
from .subjects import simulate_demosaicing


def create_esdnet_forward(image: Tensor, dtype: torch.dtype) -> Callable[[], object]:
    """Return a function that runs one channels-last ESDNet forward pass on the padded `image`, with random weights."""
    network = NETWORK_PRESETS["esdnet"].build(Remover).eval().requires_grad_(False)
    layout = {"device": image.device, "dtype": dtype, "memory_format": torch.channels_last}
    multiple = network.tiling_requirements.multiple
    padded = F.pad(image, (0, -image.shape[3] % multiple, 0, -image.shape[2] % multiple))
    return partial(network.to(**layout), padded.to(**layout))


def generate_tables(photo_path: Path | None) -> Iterator[str]:
    def load_image(width: int, height: int) -> Tensor:
        if not photo_path:
            return generate_photo_tensor(width, height)
        photo = Image.open(photo_path).convert("RGB")
        left, top = (photo.width - width) // 2, (photo.height - height) // 2
        center_crop = np.array(photo.crop((left, top, left + width, top + height)))
        return torch.from_numpy(center_crop)[None].permute(0, 3, 1, 2) / 255

    device = select_device()
    if device.type == "cuda":
        yield from (_measure_on_gpu(load_image(*size).to(device)) for size in ((1920, 1080), (3840, 2160)))
    else:
        yield _measure_on_cpu(load_image(1920, 1080))


def _measure_on_cpu(image: Tensor) -> str:
    dtypes = dict.fromkeys([get_fastest_dtype(image.device), torch.float32])
    clean = generate_photo_tensor(image.shape[3], image.shape[2], has_moire=False)
    assert moirekit.find_screens(image).mean() > 0.95, "the screen must fill the frame"
    assert not moirekit.find_screens(clean).any()
    cases = {"a full screen": (image, "auto"), "subject `screen`": (image, "screen"), "no screen": (clean, "auto")}
    cases |= {f"subject `{subject}`": (image, subject) for subject in ("print", "fabric")}
    demosaiced = (
        torch.from_numpy(simulate_demosaicing(clean[0].permute(1, 2, 0).numpy(), "malvar"))
        .float()
        .permute(2, 0, 1)[None]
    )
    cases["subject `fabric`, by the demosaicer"] = demosaiced, "fabric"
    functions = {
        f"`remove`, {_format_dtype(dtype)}, {name}": partial(
            run_removal, case_image, subject=subject, device="cpu", dtype=dtype
        )
        for dtype in dtypes
        for name, (case_image, subject) in cases.items()
    }
    functions["`remove` with `unet`, a full screen"] = partial(
        run_removal, image, device="cpu", model=moirekit.load_model("unet")
    )
    times = measure_interleaved(
        {"ESDNet, float32": create_esdnet_forward(image, torch.float32), **functions}, repeats=3
    )
    method = "The first `remove` row is the default here. Medians of 3 interleaved runs after a warm-up."
    return _format_results("CPU", image, times, method)


def _measure_on_gpu(image: Tensor) -> str:
    config, dtype = NETWORK_PRESETS["fc3dnet"], get_fastest_dtype(image.device)
    paper_model = Model("fc3dnet", config, config.build(Remover).eval().requires_grad_(False))
    functions = {
        f"ESDNet, {_format_dtype(dtype)}": create_esdnet_forward(image, dtype),
        f"`remove`, {_format_dtype(dtype)}": partial(moirekit.remove, image),
        f"`remove` with the paper's FC3DNet, {_format_dtype(dtype)}": partial(
            moirekit.remove, image, model=paper_model
        ),
        f"`remove`, {_format_dtype(dtype)}, from and to the CPU's memory": partial(moirekit.remove, image.cpu()),
    }
    return _format_results(
        "GPU", image, measure_interleaved(functions, repeats=10, warm_up=3), "Medians of 10 interleaved runs."
    )


def _format_results(device_name: str, image: Tensor, times: dict[str, float], method: str) -> str:
    baseline = next(iter(times.values()))
    return format_table(
        f"Removing at {image.shape[3]}×{image.shape[2]} on the {device_name}",
        ["", "Time", "Speed against ESDNet"],
        [[name, format_duration(seconds), f"{baseline / seconds:.1f}×"] for name, seconds in times.items()],
        f"ESDNet is its bare forward pass, channels-last; `remove` is the whole call. {method}",
    )


def _format_dtype(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
