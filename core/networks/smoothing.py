"""Gates that replace a remover's output by a smooth, quarter-size prediction where the content is flat."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..devices import disable_autocast
from ..image_ops.filters import upsample_rows

_DOWNSCALE_FACTOR = 4
_BLUR_RADIUS = 4  # In pixels of the quarter-size output, like `_BLUR_SIGMA`.
_BLUR_SIGMA = 2.2
SMOOTHING_HALO = _DOWNSCALE_FACTOR * (2 + _BLUR_RADIUS + 1)
"""The radius of the receptive field in pixels: the quarter-size head, the blur and the upsampling."""
_LOGIT_SCALE = 4  # Lets a gate saturate within a few hundred steps.
_INITIAL_LOGIT = -2


class SmoothingGates(nn.Module):
    """Blends the quarter-size output with its blur, and the full-size output with the result.

    To flatten a strong grid, a residual head must predict its exact negative. A gate only has to saturate.

    Args:
        half_width: The channels of the features at half size.
        eighth_width: The channels of the features at one eighth of the size.
    """

    kernel: Tensor

    def __init__(self, half_width: int, eighth_width: int) -> None:
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(half_width, 1, 1), nn.Conv2d(eighth_width, 1, 1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        taps = (torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1) / _BLUR_SIGMA).square().div(-2).softmax(0)
        self.register_buffer("kernel", taps.repeat(3, 1, 1, 1), persistent=False)

    def forward(
        self, full_output: Tensor, quarter_output: Tensor, half_features: Tensor, eighth_features: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the smoothed `full_output`, shape (B, 3, H, W), and `quarter_output`, shape (B, 3, H / 4, W / 4)."""
        quarter_output = self._smooth_quarter_output(quarter_output, eighth_features)
        return self._smooth_full_output(full_output, quarter_output, half_features), quarter_output

    def _smooth_quarter_output(self, output: Tensor, features: Tensor) -> Tensor:
        """Blend `output` with its blur, by `features` of half its size."""
        gates = _activate_gates(self.coarse(features).to(output.dtype))
        kernel = self.kernel.to(output.dtype)
        with disable_autocast(output.device):
            padded = F.pad(output.contiguous(), (_BLUR_RADIUS,) * 4, mode="replicate")
            blurred = F.conv2d(F.conv2d(padded, kernel, groups=3), kernel.mT, groups=3)
        return output.lerp(blurred, F.interpolate(gates, scale_factor=2, mode="bilinear"))

    def _smooth_full_output(self, output: Tensor, quarter_output: Tensor, features: Tensor) -> Tensor:
        """Blend `output` with the upsampled `quarter_output`, by `features` of half its size."""
        batch_size, _, height, width = output.shape
        gates = _activate_gates(self.fine(features).to(output.dtype))
        widened = F.interpolate(quarter_output, scale_factor=(1, _DOWNSCALE_FACTOR), mode="bilinear")
        # Blend pairs of whole rows. Broadcasting a gate over three interleaved channels is several times slower.
        start, end = (
            images.permute(0, 2, 3, 1).reshape(batch_size, height // 2, 2, width * 3)
            for images in (output, upsample_rows(widened, height))
        )
        weights = F.interpolate(gates, scale_factor=(1, 2 * 3)).transpose(1, 2)
        return start.lerp(end, weights).reshape(batch_size, height, width, 3).permute(0, 3, 1, 2)


def _activate_gates(logits: Tensor) -> Tensor:
    return torch.sigmoid(_LOGIT_SCALE * logits + _INITIAL_LOGIT)
