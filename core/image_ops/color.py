"""Color channels, luma, the sRGB transfer function and color matching."""

import torch
import torch.nn.functional as F
from torch import Tensor

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_COLOR_FIT_SIZE = 256
_MIN_COLOR_FIT_CELL_SIZE = 4
_COLOR_FIT_RIDGE = 5e-4


def count_color_channels(images: Tensor) -> int:
    """Return the number of color channels of (B, C, H, W) `images`, 1 or 3. A further channel is alpha."""
    return 3 if images.shape[1] >= 3 else 1


def compute_luma(rgb: Tensor) -> Tensor:
    """Return the BT.601 luma of `rgb`, shape (B, 3, H, W), with shape (B, 1, H, W)."""
    return (
        (rgb[:, :1] * LUMA_WEIGHTS[0]).add_(rgb[:, 1:2], alpha=LUMA_WEIGHTS[1]).add_(rgb[:, 2:], alpha=LUMA_WEIGHTS[2])
    )


def extract_chroma(images: Tensor) -> Tensor:
    """Return RGB `images`, shape (B, 3, H, W), minus their luma."""
    return images - compute_luma(images)


def convert_srgb_to_linear(values: Tensor) -> Tensor:
    """Decode sRGB `values` in [0, 1], of any shape, to linear RGB."""
    return torch.where(values <= 0.04045, values / 12.92, ((values.clamp(min=0.04045) + 0.055) / 1.055) ** 2.4)


def convert_linear_to_srgb(linear: Tensor) -> Tensor:
    """Encode `linear` RGB values in [0, 1], of any shape, as sRGB."""
    return torch.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear.clamp(min=0.0031308) ** (1 / 2.4) - 0.055)


def match_color(sources: Tensor, targets: Tensor, fit_shading: bool = False) -> Tensor:
    """Apply to each source the quadratic color map that best fits its target.

    Args:
        sources: In [0, 1], shape (B, 3, H, W).
        targets: Pixel-aligned images of the same scenes, with the same shape.
        fit_shading: Whether to also fit a gain that is quadratic in the coordinates, such as vignetting.

    Returns:
        The unclipped mapped sources, shape (B, 3, H, W).
    """
    mean_color = sources.mean((2, 3), keepdim=True)

    def evaluate_basis(images: Tensor) -> Tensor:
        centered = images - mean_color
        terms = [torch.ones_like(images[:, :1]), centered, centered**2, centered * centered.roll(1, 1)]
        if fit_shading:
            y, x = (torch.linspace(-1, 1, length, device=images.device) for length in images.shape[2:])
            y = y[:, None]
            brightness = images.mean(1, keepdim=True)
            terms += [brightness * monomial for monomial in (x, y, x * x, x * y, y * y)]
        return torch.cat(terms, 1).flatten(2)

    cell_size = [min(length, max(_MIN_COLOR_FIT_CELL_SIZE, length // _COLOR_FIT_SIZE)) for length in sources.shape[2:]]
    basis = evaluate_basis(F.avg_pool2d(sources, cell_size))
    residuals = F.avg_pool2d(targets - sources, cell_size).flatten(2)
    ridge = torch.eye(basis.shape[1], device=basis.device) * (basis.shape[2] * _COLOR_FIT_RIDGE)
    coefficients = residuals @ basis.mT @ torch.linalg.inv_ex(basis @ basis.mT + ridge)[0]
    return sources + (coefficients @ evaluate_basis(sources)).view(sources.shape)
