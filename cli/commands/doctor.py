"""`moirekit doctor`."""

import platform
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ... import __version__
from ...core.diagnostics import DiagnosticResult
from ...core.errors import MoirekitError
from ...core.extras import MissingExtraError
from ..console import print_message

_STATUS_LABELS = {True: "ok", False: "PROBLEM", None: "note"}


def run_doctor_command(
    gimp_dir: Annotated[
        Path | None,
        typer.Option(metavar="PLUG_INS_DIR", description="GIMP's plug-ins directory, if it is not detected."),
    ] = None,
    comfyui_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="CUSTOM_NODES_DIR", description="ComfyUI's custom_nodes directory, if it is not detected."
        ),
    ] = None,
) -> None:
    """Check the devices, models, file formats and host integrations."""
    from ...comfy_nodes.install import check_installation as check_comfyui
    from ...gimp_plugin.install.installer import check_installation as check_gimp

    print_message(
        f"moirekit {__version__}, Python {platform.python_version()} ({sys.executable}), {platform.platform()}"
    )
    sections: dict[str, Callable[[], Iterable[DiagnosticResult]]] = {
        "Devices": _check_devices,
        "Models": _check_models,
        "Files": _check_files,
        "GIMP": partial(check_gimp, gimp_dir),
        "ComfyUI": partial(check_comfyui, comfyui_dir),
    }
    is_healthy = True
    for title, check in sections.items():
        print_message(title)
        for result in _run_check(check):
            print_message(f"  {_STATUS_LABELS[result.ok]:8}{result.text}")
            is_healthy &= result.ok is not False
    if not is_healthy:
        raise typer.Exit(1)


def _run_check(check: Callable[[], Iterable[DiagnosticResult]]) -> Iterator[DiagnosticResult]:
    """Yield the results of `check`, and report an exception, such as a failed import, as one more result."""
    try:
        yield from check()
    except MissingExtraError as error:
        yield DiagnosticResult(None, f"the diffusion engine is not ready: {error}")
    except (MoirekitError, ImportError, OSError, RuntimeError) as error:
        yield DiagnosticResult(False, " ".join(str(error).split()))


def _check_devices() -> Iterator[DiagnosticResult]:
    import torch

    from ...core.devices import get_fastest_dtype, select_device
    from ...core.removal.detection import find_screens
    from ...core.removal.pipeline import remove

    device_labels = {f"cuda:{index}": "GPU" for index in range(torch.cuda.device_count())}
    device_labels |= {"mps": "Apple GPU"} if torch.backends.mps.is_available() else {}
    device_labels |= {f"xpu:{index}": "Intel GPU" for index in range(torch.xpu.device_count())}
    device_labels["cpu"] = f"{torch.get_num_threads()} threads"
    yield DiagnosticResult(None, f"torch {torch.__version__}; everything runs on {select_device()} by default")
    if len(device_labels) == 1:
        cause = "no GPU is available" if torch.version.cuda or torch.version.hip else "this build of torch has no CUDA"
        yield DiagnosticResult(None, f"{cause}; for a GPU, see https://pytorch.org/get-started/locally/")

    def check_device(name: str) -> Iterator[DiagnosticResult]:
        find_screens(image := torch.rand(1, 3, 64, 64), device=name)
        remove(image, subject="screen", device=name)
        dtype = str(get_fastest_dtype(torch.device(name))).removeprefix("torch.")
        label = torch.cuda.get_device_name(name) if name.startswith("cuda") else device_labels[name]
        yield DiagnosticResult(True, f"{name} ({label}) removes moiré in {dtype}")

    for name in device_labels:
        yield from _run_check(partial(check_device, name))


def _check_models() -> Iterator[DiagnosticResult]:
    from ...core.models.loader import load_model
    from ...core.models.registry import list_bundled_models, list_default_models

    def check_model(name: str) -> Iterator[DiagnosticResult]:
        model = load_model(name)
        millions = sum(weight.numel() for weight in model.network.parameters()) / 1e6
        yield DiagnosticResult(True, f"{name}: a {model.config.kind} model of {millions:.1f} M parameters")

    for name in dict.fromkeys([*list_default_models(), *list_bundled_models()]):
        yield from _run_check(partial(check_model, name))


def _check_files() -> Iterator[DiagnosticResult]:
    from tempfile import TemporaryDirectory

    import numpy as np

    from ...core.io.images import IMAGE_FORMATS, DecodedImage, read_image, write_image

    with TemporaryDirectory() as directory:
        for suffix in IMAGE_FORMATS:
            write_image(path := Path(directory, f"test.{suffix}"), DecodedImage(np.zeros((16, 16, 3), np.uint8)))
            read_image(path)
    yield DiagnosticResult(
        True, f"libvips reads and writes {', '.join(format.name for format in IMAGE_FORMATS.values())}"
    )

    import pillow_heif

    yield DiagnosticResult(True, f"libheif {pillow_heif.libheif_version()} reads HEIC")

    import rawpy

    yield DiagnosticResult(True, f"LibRaw {'.'.join(map(str, rawpy.libraw_version))} reads camera raw files")

    import pikepdf

    yield DiagnosticResult(True, f"pikepdf {pikepdf.__version__} reads and writes PDF")

    import av

    yield DiagnosticResult(True, f"PyAV {av.__version__} reads and writes video")
