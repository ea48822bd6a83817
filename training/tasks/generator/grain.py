"""Estimation of the sensor grain that the autoencoder discards."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

# Orthonormal gray, red-blue and green-magenta axes, along which grain is close to uncorrelated.
_COLOR_AXES = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [-1, 2, -1]]), dim=1)


def estimate_grain_kernel(patches: Tensor, size: int) -> Tensor:
    """Fit a filter that gives unit white noise the spectrum of the median patch's noise floor.

    Bands and pixel grids are sparse in frequency, so the median over neighboring frequencies ignores them.

    Args:
        patches: Shape (B, 3, S, S), with S ≥ `size`.
        size: The kernel's odd width and height. Periods above twice this size are not modeled.

    Returns:
        Convolution weights of shape (3, 3, size, size).
    """
    cell_size = (patches.shape[-1] // size - 1) | 1  # Odd, so that the central cell is centered on zero frequency.
    crop_size, axes = cell_size * size, _COLOR_AXES.to(patches.device)
    planes = torch.einsum("ac,bchw->bahw", axes, patches[..., :crop_size, :crop_size])
    window = torch.hann_window(crop_size, device=patches.device)
    spectra = torch.fft.fft2((planes - planes.mean((2, 3), keepdim=True)) * window[:, None] * window, norm="ortho")
    magnitudes = torch.fft.fftshift(spectra.abs(), dim=(2, 3)) / window.square().mean()
    cells = magnitudes.unfold(2, cell_size, cell_size).unfold(3, cell_size, cell_size).flatten(4)
    # The median magnitude of complex Gaussian noise is sqrt(ln 2) times its RMS.
    amplitudes = cells.median(4).values.median(0).values / math.sqrt(math.log(2))
    amplitudes[:, size // 2, size // 2] = 0
    kernels = torch.fft.fftshift(torch.fft.ifft2(torch.fft.ifftshift(amplitudes, dim=(1, 2))).real, dim=(1, 2))
    return torch.einsum("ac,ahw->cahw", axes, kernels)
