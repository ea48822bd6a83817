"""Features of local spectra, in which a screen's grid and bands are sharp peaks and most real texture is not."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..devices import disable_autocast
from .layers import LEAKY_RELU_SLOPE, create_conv_block

WINDOW_SIZE = 64
_OPPONENT_COLOR_MATRIX = ((0.3, 0.59, 0.11), (0.5, -0.5, 0), (-0.25, -0.25, 0.5))
_CPU_WINDOWS_PER_STRIP = 64
_GPU_WINDOWS_PER_STRIP = 4096
_NOISE_FLOOR = 2e-7  # About the power of 8-bit quantization noise.
_LOG_POWER_MEAN = -11
_LOG_POWER_SCALE = 3
_NEIGHBORHOOD_CELLS = 7


def append_neighborhood_mean(cells: Tensor) -> Tensor:
    """Concatenate (B, C, H, W) `cells` with their 7×7 mean, which accumulates weak evidence. Returns (B, H, W, 2C).

    Unlike a zero-padded convolution, the mean has the same statistics in a training crop as in a full image.
    """
    padded = F.pad(cells, (_NEIGHBORHOOD_CELLS // 2,) * 4, mode="replicate")
    return torch.cat([cells, F.avg_pool2d(padded, _NEIGHBORHOOD_CELLS, 1)], 1).permute(0, 2, 3, 1)


class Spectra(nn.Module):
    """Maps (B, 3, H, W) to (B, `width`, H / 64, W / 64), from each window's luma and chroma power spectra."""

    taper: Tensor
    color_matrix: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        taper = torch.sin(torch.pi * (torch.arange(WINDOW_SIZE) + 0.5) / WINDOW_SIZE).pow(1.5)
        self.register_buffer("taper", taper[:, None] * taper, persistent=False)
        self.register_buffer("color_matrix", torch.tensor(_OPPONENT_COLOR_MATRIX), persistent=False)
        self.first = nn.Conv2d(3, 16, (4, 5), 2, 1)
        self.places = nn.Parameter(torch.zeros(1, 16, WINDOW_SIZE // 2, WINDOW_SIZE // 4))
        self.body = nn.Sequential(
            create_conv_block(16, 32, stride=2), create_conv_block(32, 32), create_conv_block(32, 48, stride=2)
        )
        self.whole = nn.Conv2d(48, width, (WINDOW_SIZE // 8, WINDOW_SIZE // 16))
        self.peaks = nn.Conv2d(48, width, 1)

    def forward(self, images: Tensor) -> Tensor:
        """`images` may be on another device. They are transferred in strips, which also fit a CPU's cache."""
        height, width = images.shape[2:]
        if min(height, width) < WINDOW_SIZE:
            images = F.pad(images, (0, max(0, WINDOW_SIZE - width), 0, max(0, WINDOW_SIZE - height)), mode="replicate")
        for dim in (2, 3):  # Crop to whole, centered windows: padding would add a spectrum of its own.
            excess = images.shape[dim] % WINDOW_SIZE
            images = images.narrow(dim, excess // 2, images.shape[dim] - excess)
        device = self.taper.device
        windows_per_strip = _CPU_WINDOWS_PER_STRIP if device.type == "cpu" else _GPU_WINDOWS_PER_STRIP
        rows = max(1, windows_per_strip * WINDOW_SIZE // images.shape[3])
        return torch.cat([self._encode_strip(strip.to(device)) for strip in images.split(rows * WINDOW_SIZE, 2)], 2)

    def _encode_strip(self, images: Tensor) -> Tensor:
        """Like `forward`, for `images` on the module's device whose height and width are multiples of 64."""
        batch_size, rows, columns = len(images), images.shape[2] // WINDOW_SIZE, images.shape[3] // WINDOW_SIZE
        with disable_autocast(images.device):
            windows = (
                images.float().reshape(batch_size, 3, rows, WINDOW_SIZE, columns, WINDOW_SIZE).permute(0, 2, 4, 3, 5, 1)
            )
            windows = (self.color_matrix @ windows.reshape(-1, 3).T).view(3, -1, WINDOW_SIZE, WINDOW_SIZE)
            windows.sub_(windows.mean((2, 3), keepdim=True)).mul_(self.taper)
            spectra = torch.fft.rfft2(windows, norm="ortho")
            squares = torch.view_as_real(spectra).square_()
            power = (
                (squares[..., 0] + squares[..., 1])
                .add_(_NOISE_FLOOR)
                .log_()
                .sub_(_LOG_POWER_MEAN)
                .div_(_LOG_POWER_SCALE)
            )
        power = power.roll(WINDOW_SIZE // 2, 2).transpose(0, 1).contiguous(memory_format=torch.channels_last)
        features = self.first(power)
        features += self.places.to(features.dtype, memory_format=torch.channels_last)
        features = self.body(F.leaky_relu_(features, LEAKY_RELU_SLOPE))
        features = self.whole(features) + self.peaks(features.amax((2, 3), keepdim=True))
        return features.reshape(batch_size, rows, columns, -1).permute(0, 3, 1, 2)
