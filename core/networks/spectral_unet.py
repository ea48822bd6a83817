"""A latent denoiser for periodic patterns: a UNet with learned Wiener filters on windowed spectra.

Bands emerge from noise as spectral peaks long before they are visible within a convolution's receptive field. A plain
UNet is slow to learn this, and renders fine or crossed bands as blotches.

Features have shape (B, H, W, C), so that channel mixing and the Fourier transform are matrix products.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_EMBEDDING_WIDTH = 128
_SPECTRAL_WIDTH = 32
_MIN_WINDOW_SIZE = 8


class _Conv(nn.Conv2d):
    """A convolution of channels-last features. 1×1 layers use it too, because Muon updates only 4-D weights."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2)

    def forward(self, input: Tensor) -> Tensor:
        if self.kernel_size == (1, 1):
            return F.linear(input, self.weight.flatten(1), self.bias)
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def _zero_parameters[Module: nn.Module](module: Module) -> Module:
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    return module


class _AdaptiveNorm(nn.Module):
    """RMS normalization whose scale and shift depend on the timestep embedding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.modulation = _zero_parameters(nn.Linear(_EMBEDDING_WIDTH, 2 * width))

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding).chunk(2, dim=-1)
        # CUDA's autocast would run both operations in float32, which doubles their memory traffic.
        with torch.autocast(features.device.type, enabled=False):
            return torch.addcmul(shift, F.rms_norm(features, features.shape[-1:], eps=1e-4), 1 + scale)


@cache
def create_fourier_basis(size: int) -> Tensor:
    """Return the cosines, then the sines, of a `size`×`size` window's half-plane of frequencies, shape (size², size²).

    Horizontal frequencies are offset by half a bin, so none is its own conjugate and the rows are orthonormal.
    """
    positions = torch.arange(size, dtype=torch.float64, device="cpu")
    cycles_y, cycles_x = torch.outer(positions, positions), torch.outer(positions[: size // 2] + 0.5, positions)
    phases = (cycles_y[:, None, :, None] + cycles_x[None, :, None, :]).reshape(-1, size**2) * (math.tau / size)
    return (torch.cat([phases.cos(), phases.sin()]) * (math.sqrt(2) / size)).float()


class _SpectralFilter(nn.Module):
    """Scales each frequency of each window by a gain that is predicted from its power in all channels."""

    basis: Tensor

    def __init__(self, width: int, window_size: int, is_shifted: bool) -> None:
        super().__init__()
        self.window_size, self.padding = window_size, window_size // 2 * is_shifted
        self.input = _Conv(width, _SPECTRAL_WIDTH)
        self.power_projection = _Conv(_SPECTRAL_WIDTH, _SPECTRAL_WIDTH)
        self.context_projection = _Conv(_SPECTRAL_WIDTH, _SPECTRAL_WIDTH)
        self.time_projection = nn.Linear(_EMBEDDING_WIDTH, _SPECTRAL_WIDTH)
        self.frequency_embedding = nn.Parameter(torch.zeros(window_size**2 // 2, _SPECTRAL_WIDTH))
        self.gain_projection = _Conv(_SPECTRAL_WIDTH, _SPECTRAL_WIDTH)
        self.output = _zero_parameters(_Conv(_SPECTRAL_WIDTH, width))
        basis = create_fourier_basis(window_size)
        # A window's mean would leak into the frequencies around zero.
        self.register_buffer("basis", basis - basis.mean(1, keepdim=True), persistent=False)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        size, padding = self.window_size, self.padding
        projected = self.input(features)
        if padding:
            projected = F.pad(projected, (0, 0, padding, padding, padding, padding))
        batch_size, height, width, _ = projected.shape
        windows = projected.unflatten(2, (-1, size)).unflatten(1, (-1, size)).transpose(2, 3)
        # A matrix product, unlike torch.fft, supports bfloat16 and needs no transposition of the channels.
        basis = self.basis.to(projected.dtype).expand(windows[..., 0, 0, 0].numel(), -1, -1)
        spectra = torch.bmm(basis, windows.reshape(len(basis), size**2, -1))
        spectra = spectra.view(batch_size, -1, 2, size**2 // 2, _SPECTRAL_WIDTH)
        filtered = spectra * self._predict_gains(spectra, embedding)[:, :, None]
        windows = torch.bmm(basis.mT, filtered.view(len(basis), size**2, -1)).view(windows.shape)
        projected = windows.transpose(2, 3).reshape(projected.shape)
        return self.output(projected[:, padding : height - padding, padding : width - padding])

    def _predict_gains(self, spectra: Tensor, embedding: Tensor) -> Tensor:
        """Map (B, windows, 2, frequencies, C) `spectra` to (B, windows, frequencies, C) gains."""
        with torch.autocast(spectra.device.type, enabled=False):
            log_power = (spectra * spectra).sum(2).log1p()
        context = self.context_projection(log_power.mean(2, keepdim=True)) + self.time_projection(embedding)
        hidden = self.power_projection(log_power) + context + self.frequency_embedding.to(context.dtype)
        return self.gain_projection(F.silu(hidden))


class _Attention(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.input, self.output = _Conv(width, 3 * width), _zero_parameters(_Conv(width, width))

    def forward(self, features: Tensor, _embedding: Tensor) -> Tensor:
        projected = self.input(features).flatten(1, 2).unflatten(2, (3, self.head_count, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        return self.output(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).reshape(features.shape))


class _Block(nn.Module):
    """A residual non-local layer, then two residual 3×3 convolutions."""

    def __init__(self, width: int, non_local: nn.Module) -> None:
        super().__init__()
        self.non_local_norm, self.non_local, self.local_norm = _AdaptiveNorm(width), non_local, _AdaptiveNorm(width)
        self.local = nn.Sequential(_Conv(width, width, 3), nn.SiLU(), _zero_parameters(_Conv(width, width, 3)))

    def forward(self, features: Tensor, embedding: Tensor, non_local_mask: Tensor | None) -> Tensor:
        residual = self.non_local(self.non_local_norm(features, embedding), embedding)
        features = features + (residual if non_local_mask is None else residual * non_local_mask)
        return features + self.local(self.local_norm(features, embedding))


class SpectralUnet(nn.Module):
    """A UNet with spectral filters at every level but the coarsest, which has attention.

    Args:
        channels: The latents' channel count.
        size: Their width and height, a power of two.
        widths: The channel count of each level.
        block_count: The number of blocks per level, in the encoder and again in the decoder.
        head_count: The number of attention heads.
    """

    def __init__(self, channels: int, size: int, widths: Sequence[int], block_count: int, head_count: int) -> None:
        super().__init__()

        def create_blocks(level: int, is_decoder: bool) -> nn.ModuleList:
            # Large windows resolve straight bands and small ones curved bands. The decoder's are shifted by half a
            # window, so that no window border is shared by all blocks.
            level_size, width = size >> level, widths[level]
            window_sizes = [min(level_size, max(level_size >> index, _MIN_WINDOW_SIZE)) for index in range(3)]
            return nn.ModuleList(
                _Block(width, _SpectralFilter(width, window_size, is_decoder and window_size < level_size))
                for window_size in (window_sizes[(index + is_decoder) % 3] for index in range(block_count))
            )

        levels = range(len(widths) - 1)
        self.time_embedding = nn.Sequential(
            nn.Linear(_EMBEDDING_WIDTH, _EMBEDDING_WIDTH),
            nn.SiLU(),
            nn.Linear(_EMBEDDING_WIDTH, _EMBEDDING_WIDTH),
            nn.SiLU(),
        )
        self.input, self.output = _Conv(channels, widths[0], 3), _zero_parameters(_Conv(widths[0], channels, 3))
        self.encoder = nn.ModuleList(create_blocks(level, False) for level in levels)
        self.decoder = nn.ModuleList(create_blocks(level, True) for level in levels)
        self.downsamplers = nn.ModuleList(_Conv(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.upsamplers = nn.ModuleList(_Conv(coarse, 4 * fine) for fine, coarse in pairwise(widths))
        self.middle = nn.ModuleList(
            _Block(widths[-1], _Attention(widths[-1], head_count)) for _ in range(block_count + 1)
        )

    def forward(self, latents: Tensor, timesteps: Tensor, non_local_mask: Tensor | None = None) -> Tensor:
        """Predict the diffusion target.

        Args:
            latents: Noisy latents, shape (B, C, S, S).
            timesteps: Shape (B,), in [0, 1000).
            non_local_mask: Shape (B,). Where it is false, the spectral filters and attention are bypassed.

        Returns:
            A tensor shaped like `latents`.
        """
        phases = timesteps[:, None] * torch.logspace(-0.5, -3.5, _EMBEDDING_WIDTH // 2, device=latents.device)
        embedding = self.time_embedding(torch.cat([phases.cos(), phases.sin()], dim=1))[:, None, None]
        mask = None if non_local_mask is None else non_local_mask.to(embedding.dtype).view(-1, 1, 1, 1)

        def run_blocks(blocks: nn.Module, features: Tensor) -> Tensor:
            for block in blocks.children():
                features = block(features, embedding, mask)
            return features

        features, skips = self.input(latents.permute(0, 2, 3, 1).contiguous()), []
        for blocks, downsample in zip(self.encoder, self.downsamplers, strict=True):
            skips.append(run_blocks(blocks, features))
            features = downsample(skips[-1])
        features = run_blocks(self.middle, features)
        for level, skip in reversed(list(enumerate(skips))):
            upsampled = self.upsamplers[level](features).unflatten(3, (2, 2, -1)).transpose(2, 3).reshape(skip.shape)
            features = run_blocks(self.decoder[level], skip + upsampled)
        return self.output(features).permute(0, 3, 1, 2)
