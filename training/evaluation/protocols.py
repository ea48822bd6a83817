"""Each dataset's published evaluation protocol: how the network runs, and which SSIM variant applies."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ...core.devices import run_with_fp32_fallback
from ...core.errors import MoirekitError
from ...core.image_ops.tiles import round_up
from ...core.models.descriptor import Model
from ...core.removal.pipeline import run_removal
from .metrics import Metric, compute_gaussian_ssim, compute_uniform_ssim, compute_volume_ssim

_PADDING_COLOR = (0.3827, 0.4141, 0.3912)
_PADDING_MULTIPLE = 32


@dataclass(frozen=True)
class Protocol:
    """An evaluation protocol.

    Attributes:
        description: Its name in reports.
        run: Maps a model and a (1, 3, H, W) image in [0, 1] to the restored image.
        quantizes: Whether results are rounded to 8 bits before PSNR and SSIM.
        compute_ssim: The SSIM variant.
    """

    description: str
    run: Callable[[Model, Tensor], Tensor]
    quantizes: bool
    compute_ssim: Metric


def run_untiled(model: Model, image: Tensor) -> Tensor:
    """Run the network once in float32, on the image centered in constant padding to a multiple of 32.

    Args:
        model: A remover.
        image: Shape (1, 3, H, W) in [0, 1], on the compute device.

    Returns:
        The restored image, with the same shape and range.
    """
    network, (height, width) = model.get_network(image.device), image.shape[2:]
    padded_height, padded_width = (
        round_up(length, math.lcm(_PADDING_MULTIPLE, network.tiling_requirements.multiple))
        for length in (height, width)
    )
    top, left = (padded_height - height) // 2, (padded_width - width) // 2
    image_region = ..., slice(top, top + height), slice(left, left + width)
    padded = image.new_tensor(_PADDING_COLOR).repeat(1, padded_height, padded_width, 1).permute(0, 3, 1, 2)
    padded[image_region] = image
    try:
        return run_with_fp32_fallback(lambda: network(padded)[0], image.device, torch.float32)[image_region].clamp(0, 1)
    except torch.OutOfMemoryError as error:
        cause = f"{image.device} is out of memory for {width}×{height} without tiling, which the protocol requires"
        raise MoirekitError(f"{cause}; use --device cpu") from error


def _run_default_pipeline(model: Model, image: Tensor) -> Tensor:
    return run_removal(image, model=model, device=image.device).images


PROTOCOLS = {
    "uhdm": Protocol("UHDM's protocol", run_untiled, False, compute_gaussian_ssim),
    "fhdmi": Protocol("FHDMi's protocol", run_untiled, True, compute_uniform_ssim),
    "tip2018": Protocol("TIP2018's protocol", run_untiled, True, compute_volume_ssim),
    # The published script omits `data_range`, for which scikit-image then assumed 2 for float images.
    "lcdmoire": Protocol(
        "LCDMoire's protocol, whose range of 2 inflates SSIM",
        run_untiled,
        True,
        partial(compute_uniform_ssim, data_range=2),
    ),
    "folder": Protocol("the protocol for plain directories", _run_default_pipeline, True, compute_gaussian_ssim),
}
