"""Image quality metrics. Unless stated otherwise, inputs are (1, 3, H, W) floats in [0, 1] on one device."""

import math
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from PIL.Image import Resampling
from torch import Tensor

from ...core.errors import MoirekitError

Metric = Callable[[Tensor, Tensor], float]

_SSIM_WINDOW_SIZE = 11
_MAX_PSNR_DB = 100.0  # Identical images get this value: infinity would dominate a mean and is invalid in JSON.
_BLOCK_SIZE = 16
_SHADING_CELLS = 8
_HIGH_PASS_FACTOR = 4
_TEXTURED_QUANTILE = 0.6
_WORST_DETAIL_QUANTILE = 0.1
_ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"


def compute_psnr(result: Tensor, target: Tensor) -> float:
    """Return the PSNR of `result` against `target` in dB, at most 100."""
    return -10 * math.log10(max((result - target).square().mean().item(), 10 ** (-_MAX_PSNR_DB / 10)))


def compute_color_fitted_psnr(result: Tensor, target: Tensor) -> float:
    """Return the PSNR in dB after a least-squares affine color fit of `result` to `target`, which removes a cast."""
    result_pixels, target_pixels = (image[0].flatten(1).cpu().double() for image in (result, target))
    result_pixels, mean = result_pixels - result_pixels.mean(1, keepdim=True), target_pixels.mean(1, keepdim=True)
    color_matrix = (
        (target_pixels - mean)
        @ result_pixels.T
        @ torch.linalg.pinv(result_pixels @ result_pixels.T, rtol=1e-10, hermitian=True)
    )
    return compute_psnr((color_matrix @ result_pixels + mean).clamp_(0, 1), target_pixels)


def compute_flat_psnr(result: Tensor, target: Tensor) -> float:
    """Return the PSNR in dB over the smoother half of the target's 16-pixel blocks, where moiré is most visible.

    The low-frequency error (glare and shading) is subtracted first.
    """
    gradient_energy = F.avg_pool2d(torch.cat(torch.gradient(target, dim=(2, 3)), 1).square().mean(1), _BLOCK_SIZE)
    error = (result - target).cpu()
    shading = resample_image(
        resample_image(error, (_SHADING_CELLS,) * 2, Resampling.BOX), error.shape[2:], Resampling.BICUBIC
    )
    blocks = F.avg_pool2d((error - shading).square().mean(1), _BLOCK_SIZE)[
        (gradient_energy <= gradient_energy.quantile(0.5)).cpu()
    ]
    return compute_psnr(blocks.sqrt(), torch.zeros(()))


def compute_detail_kept(degraded: Tensor, result: Tensor, target: Tensor) -> float:
    """Return the percentage of true detail that remains in `result`, in the tenth of textured blocks that lose most.

    An image's true detail is the covariance of its high-pass brightness with the target's, so moiré and noise do not
    count. The result is 100 if `degraded` has no true detail.
    """
    target_detail = _compute_high_pass(target)
    before, after = (
        F.avg_pool2d(_compute_high_pass(image) * target_detail, _BLOCK_SIZE) for image in (degraded, result)
    )
    is_textured = (before >= before.quantile(_TEXTURED_QUANTILE)) & (before > 0)
    return 100 * (after / before)[is_textured].quantile(_WORST_DETAIL_QUANTILE).item() if is_textured.any() else 100.0


def _compute_high_pass(image: Tensor) -> Tensor:
    brightness = image.mean(1, keepdim=True)
    small = resample_image(brightness, [length // _HIGH_PASS_FACTOR for length in image.shape[2:]], Resampling.BOX)
    return brightness - resample_image(small, image.shape[2:], Resampling.BILINEAR)


def compute_texture_rms(patch: Tensor) -> float:
    """Return the RMS of `patch`, in 8-bit levels, after subtracting a quadratic shading fit."""
    y, x = torch.cartesian_prod(*(torch.linspace(-1, 1, size, dtype=torch.float64) for size in patch.shape[2:])).T
    shading = torch.linalg.qr(torch.stack([x**0, x, y, x * x, x * y, y * y], 1))[0]
    values = 255 * patch[0].flatten(1).cpu().double()
    return (values - values @ shading @ shading.T).square().mean().sqrt().item()


def resample_image(image: Tensor, size: Sequence[int], method: Resampling) -> Tensor:
    """Resize with Pillow's filters, on which the published scores depend.

    Args:
        image: Shape (1, C, H, W), float32.
        size: The output (height, width).
        method: The resampling filter.

    Returns:
        Shape (1, C, *size), on the device of `image`.
    """
    planes = (Image.fromarray(plane).resize((size[1], size[0]), method) for plane in image[0].cpu().numpy())
    return torch.from_numpy(np.stack([np.asarray(plane) for plane in planes]))[None].to(image.device)


def compute_gaussian_ssim(result: Tensor, target: Tensor) -> float:
    """Return the mean per-channel SSIM with an 11×11 Gaussian window (σ = 1.5) and no padding."""
    from kornia.metrics import ssim  # Imported on use: it has no build for Python 3.15.

    channels = zip(result.split(1, 1), target.split(1, 1), strict=True)  # Per channel, to use a third of the memory.
    return (
        sum(
            ssim(result_channel, target_channel, _SSIM_WINDOW_SIZE, eps=0, padding="valid").mean().item()
            for result_channel, target_channel in channels
        )
        / 3
    )


def compute_uniform_ssim(result: Tensor, target: Tensor, data_range: float = 1) -> float:
    """Return scikit-image's default SSIM: a 7×7 uniform window and sample covariance, per channel."""
    return _compute_skimage_ssim(
        _convert_to_array(result), _convert_to_array(target), channel_axis=0, data_range=data_range
    )


def compute_volume_ssim(result: Tensor, target: Tensor) -> float:
    """Return MATLAB's SSIM: an 11×11×11 Gaussian window (σ = 1.5) that spans channels, with replicated borders."""
    # scikit-image crops half a window before averaging, which removes exactly this padding.
    padded = (np.pad(_convert_to_array(image), _SSIM_WINDOW_SIZE // 2, "edge") for image in (result, target))
    return _compute_skimage_ssim(*padded, gaussian_weights=True, sigma=1.5, use_sample_covariance=False, data_range=1)


def load_lpips(device: torch.device) -> Metric:
    """Load LPIPS 0.1 with the AlexNet backbone.

    Args:
        device: The device of the images to compare.

    Returns:
        A function of (result, target) that returns their distance.

    Raises:
        MoirekitError: If the library or the weights are unavailable.
    """
    try:
        library = import_module("lpips")
    except ImportError as error:
        raise MoirekitError("it needs the optional extra: pip install '.[lpips]' in moirekit's directory") from error
    except RuntimeError as error:
        raise MoirekitError("torchvision does not import; install the build of it that matches torch") from error
    try:
        # Downloaded here because torchvision would unpickle the file without `weights_only`.
        weights = torch.hub.load_state_dict_from_url(
            _ALEXNET_URL, map_location="cpu", check_hash=True, weights_only=True
        )
    except (OSError, RuntimeError) as error:
        raise MoirekitError("AlexNet's weights could not be downloaded from download.pytorch.org") from error
    with warnings.catch_warnings(action="ignore"):  # lpips uses a deprecated torchvision argument.
        model = library.LPIPS(net="alex", version="0.1", pnet_rand=True, verbose=False)
    model.net.load_state_dict({key: weights["features." + key.partition(".")[2]] for key in model.net.state_dict()})
    model.to(device)
    return lambda result, target: model(result, target, normalize=True).item()


def _convert_to_array(image: Tensor) -> np.ndarray:
    return image[0].cpu().double().numpy()


def _compute_skimage_ssim(*images: np.ndarray, **options: Any) -> float:
    from skimage.metrics import structural_similarity  # Imported on use: it has no build for Python 3.15.

    score: Any = structural_similarity(*images, **options)
    return float(score)
