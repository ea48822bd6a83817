"""UniDemoiré's pattern generator: a KL autoencoder and a UNet that denoises its latents."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import Network
from .contrast_floors import (
    detect_blank_patterns,
    enforce_min_banding,
    enforce_min_detail,
    fit_chroma_projections,
    sample_band_cycles,
)
from .ddim import apply_ddim_step, estimate_clean_latents
from .spectral_unet import SpectralUnet

if TYPE_CHECKING:
    from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
    from diffusers.schedulers.scheduling_ddim import DDIMScheduler

TIMESTEP_COUNT = 1000
_MIN_LAYOUT_TIMESTEP = 600  # Timesteps from this one up determine the bands' layout.
_CONTRAST_TIMESTEPS = range(500, 900)  # Above these, the estimate has no bands to amplify.
_MAX_RETRY_COUNT = 2
_SIGNAL_SCALE = 0.3
_SPECTRAL_BLOCK_COUNT = 2
# A context variable, not an attribute, because threads share a network.
_IS_ATTENTION_BYPASSED = ContextVar("is_attention_bypassed", default=False)


def _compute_cosine_betas() -> list[float]:
    """Return the β of a cosine schedule with a scaled-down signal: periodic bands emerge at high noise levels."""
    alphas = [
        1 / (1 + (math.tan(step / (TIMESTEP_COUNT + 1) * math.pi / 2) / _SIGNAL_SCALE) ** 2)
        for step in range(TIMESTEP_COUNT + 1)
    ]
    return [1 - after / before for before, after in pairwise(alphas)]


SCHEDULES: dict[str, dict[str, Any]] = {
    # UniDemoiré's: the UNet predicts the noise, and 200 steps visit 996, 991, …, 1.
    "noise": {
        "prediction_type": "epsilon",
        "beta_schedule": "scaled_linear",
        "beta_start": 0.0015,
        "beta_end": 0.0155,
        "steps_offset": 1,
        "set_alpha_to_one": False,
    },
    # Starts from pure noise and stays well conditioned there, so a few dozen steps are enough.
    "velocity": {
        "prediction_type": "v_prediction",
        "trained_betas": _compute_cosine_betas(),
        "timestep_spacing": "trailing",
    },
}


def _bypass_attention(_layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return inputs[0] if _IS_ATTENTION_BYPASSED.get() else output


def _create_paper_unet(
    latent_channels: int, unet_widths: Sequence[int], attention_from: int, heads: int, blocks: int, groups: int
) -> nn.Module:
    from diffusers.models.attention_processor import Attention
    from diffusers.models.unets.unet_2d import UNet2DModel

    prefixes = ["Attn" if level >= attention_from else "" for level in range(len(unet_widths))]
    unet = UNet2DModel(
        in_channels=latent_channels,
        out_channels=latent_channels,
        down_block_types=tuple(f"{prefix}DownBlock2D" for prefix in prefixes),
        up_block_types=tuple(f"{prefix}UpBlock2D" for prefix in prefixes[::-1]),
        block_out_channels=tuple(unet_widths),
        layers_per_block=blocks,
        downsample_type="resnet",
        upsample_type="resnet",
        resnet_time_scale_shift="scale_shift",
        norm_num_groups=groups,
        attn_norm_num_groups=groups,
    )
    # diffusers takes one head width for all levels, where the paper has one head count.
    for layer in unet.modules():
        if isinstance(layer, Attention):
            layer.heads, layer.scale = heads, (layer.inner_dim // heads) ** -0.5
            layer.register_forward_hook(_bypass_attention)
    # As in latent diffusion, each residual block starts as the identity.
    for name, parameter in unet.named_parameters():
        if ".conv2." in name:
            nn.init.zeros_(parameter)
    return unet


class Generator(Network):
    """A latent diffusion model of moiré patterns. The defaults are the paper's size and its authors' sampler.

    Args:
        side: The size of a pattern in pixels.
        fold: The pixel-unshuffle factor around the autoencoder, which saves its costly full-resolution layers.
        centre: Subtracted from a patch before encoding. Unnormalized, low-contrast patterns are slow to learn.
        spread: Divides the centered patch.
        attention_from: The first UNet level with attention.
        eta: The amount of new noise per sampling step. Above 1, it anneals forks and blotches out of the bands.
        guidance: How far each layout-phase prediction is extrapolated from the prediction without attention. In a
            briefly trained UNet, this joins blotches into bands.
        temperature: Scales the sampling noise after the layout phase.
        output_range: The range of decoded values that maps to [0, 1]. If training doubles the patterns' contrast,
            (-1, 1) halves it again.
        spectral: Use `SpectralUnet` instead of the paper's UNet. Guidance then bypasses its spectral filters too.
        grain_size: The size of the filter that shapes the noise added to a decoded sample, or 0 for no noise. Sensor
            grain is incompressible, so the autoencoder discards it.
        step_power: The exponent that warps the sampling timesteps. Below 1, more of them fall in the layout phase.
        min_detail: The minimum RMS of the clean latents' highest frequencies while the bands form, or 0 for none.
        min_banding: The same for their color bands, around a frequency that the seed selects. If nonzero, a
            sample that is still blank is retried.
    """

    kind = "generator"
    latent_scale: Tensor
    grain_kernel: Tensor | None

    def __init__(
        self,
        side: int = 768,
        fold: int = 1,
        centre: float = 0.0,
        spread: float = 1.0,
        latent_channels: int = 64,
        autoencoder_widths: Sequence[int] = (64, 64, 128, 128, 256, 256),
        autoencoder_attention: bool = True,
        unet_widths: Sequence[int] = (192, 384, 384, 768),
        attention_from: int = 0,
        heads: int = 8,
        blocks: int = 2,
        groups: int = 32,
        schedule: str = "noise",
        steps: int = 200,
        eta: float = 1.0,
        guidance: float = 0.0,
        temperature: float = 1.0,
        output_range: Sequence[float] = (-1.0, 1.0),
        spectral: bool = False,
        grain_size: int = 0,
        step_power: float = 1.0,
        min_detail: float = 0.0,
        min_banding: float = 0.0,
    ) -> None:
        # diffusers takes seconds to import, and only this network needs it.
        from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL

        super().__init__()
        self.side = side
        self.fold = fold
        self.patch_mean = centre
        self.patch_scale = spread
        self.schedule = SCHEDULES[schedule]
        self.steps = steps
        self.eta = eta
        self.output_range = output_range
        self.guidance = guidance
        self.temperature = temperature
        self.step_power = step_power
        self.min_detail = min_detail
        self.min_banding = min_banding
        latent_size = side // (fold << (len(autoencoder_widths) - 1))
        self.latent_shape = (latent_channels, latent_size, latent_size)
        self.autoencoder: Any = cast(Any, AutoencoderKL)(  # Its annotations allow tuples of one level only.
            in_channels=3 * fold**2,
            out_channels=3 * fold**2,
            down_block_types=("DownEncoderBlock2D",) * len(autoencoder_widths),
            up_block_types=("UpDecoderBlock2D",) * len(autoencoder_widths),
            block_out_channels=tuple(autoencoder_widths),
            layers_per_block=blocks,
            latent_channels=latent_channels,
            norm_num_groups=groups,
            mid_block_add_attention=autoencoder_attention,
        )
        self.unet: Any = (
            SpectralUnet(latent_channels, latent_size, unet_widths, _SPECTRAL_BLOCK_COUNT, heads)
            if spectral
            else _create_paper_unet(latent_channels, unet_widths, attention_from, heads, blocks, groups)
        )
        self.register_buffer("grain_kernel", torch.zeros(3, 3, grain_size, grain_size) if grain_size else None)
        self.register_buffer("latent_scale", torch.ones(()))

    def create_scheduler(self) -> "DDIMScheduler":
        """Return a new scheduler, which provides the noise levels and the sampling timesteps."""
        from diffusers.schedulers.scheduling_ddim import DDIMScheduler

        return DDIMScheduler(TIMESTEP_COUNT, clip_sample=False, **self.schedule)

    def encode(self, patches: Tensor) -> "DiagonalGaussianDistribution":
        """Return the distribution of unscaled latents for `patches` in [0, 1], shape (B, 3, H, W)."""
        folded = F.pixel_unshuffle((patches - self.patch_mean) / self.patch_scale, self.fold)
        return self.autoencoder.encode(folded, return_dict=False)[0]

    def decode(self, latents: Tensor) -> Tensor:
        """Decode unscaled `latents` to unclipped patches in about [0, 1], shape (B, 3, H, W)."""
        folded = self.autoencoder.decode(latents, return_dict=False)[0]
        return F.pixel_shuffle(folded, self.fold).float() * self.patch_scale + self.patch_mean

    def sample(self, rng: torch.Generator, count: int = 1, on_step: Callable[[], None] = lambda: None) -> Tensor:
        """Sample patterns by DDIM.

        Args:
            rng: A CPU generator, so that a seed gives the same noise on every device.
            count: The number of patterns.
            on_step: Called after each denoising step, including those of a retry.

        Returns:
            Patterns in [0, 1], shape (count, 3, side, side).
        """
        patterns = self._sample_patterns(rng, count, on_step)
        for _ in range(_MAX_RETRY_COUNT if self.min_banding else 0):
            is_blank = detect_blank_patterns(patterns)
            if not is_blank.any():
                break
            patterns[is_blank] = self._sample_patterns(rng, int(is_blank.sum()), on_step)
        return patterns

    def _sample_patterns(self, rng: torch.Generator, count: int, on_step: Callable[[], None]) -> Tensor:
        patterns = self.decode(self._sample_latents(rng, count, on_step) / self.latent_scale)
        if self.grain_kernel is not None:
            noise_size = self.side + self.grain_kernel.shape[-1] - 1
            noise = torch.randn(count, 3, noise_size, noise_size, generator=rng).to(patterns.device)
            patterns = patterns + F.conv2d(noise, self.grain_kernel)
        low, high = self.output_range
        return ((patterns - low) / (high - low)).clamp(0, 1)

    def _sample_latents(self, rng: torch.Generator, count: int, on_step: Callable[[], None]) -> Tensor:
        scheduler = self.create_scheduler()
        scheduler.set_timesteps(self.steps)
        last_timestep = TIMESTEP_COUNT - 1
        warped = (last_timestep * (scheduler.timesteps / last_timestep) ** self.step_power).round().long()
        alphas = [*scheduler.alphas_cumprod[warped], scheduler.final_alpha_cumprod]
        is_velocity = self.schedule["prediction_type"] == "v_prediction"

        def sample_noise() -> Tensor:
            return torch.randn(count, *self.latent_shape, generator=rng).to(self.latent_scale.device)

        latents = sample_noise()
        contrast_floors = self._create_contrast_floors(latents, rng)
        for timestep, (alpha, next_alpha) in zip(warped.tolist(), pairwise(alphas), strict=True):
            timesteps = torch.full((count,), timestep, device=latents.device)
            prediction = self.predict_target(latents, timesteps)
            if self.guidance and timestep >= _MIN_LAYOUT_TIMESTEP:
                prediction = prediction + self.guidance * (prediction - self._predict_locally(latents, timesteps))
            clean = estimate_clean_latents(latents, prediction, alpha, is_velocity)
            if timestep in _CONTRAST_TIMESTEPS:
                for enforce_floor in contrast_floors:
                    clean = enforce_floor(clean)
            noise = sample_noise() * (1 if timestep >= _MIN_LAYOUT_TIMESTEP else self.temperature)
            latents = apply_ddim_step(latents, clean, noise, alpha, next_alpha, self.eta)
            on_step()
        return latents

    def _create_contrast_floors(self, noise: Tensor, rng: torch.Generator) -> list[Callable[[Tensor], Tensor]]:
        floors: list[Callable[[Tensor], Tensor]] = []
        if self.min_detail:
            floors.append(lambda clean: enforce_min_detail(clean, self.min_detail))
        if self.min_banding:
            projections = fit_chroma_projections(noise, self.decode(noise / self.latent_scale))
            band_cycles = sample_band_cycles(rng, len(noise))
            floors.append(lambda clean: enforce_min_banding(clean, self.min_banding, projections, band_cycles))
        return floors

    def predict_target(self, latents: Tensor, timesteps: Tensor, non_local_mask: Tensor | None = None) -> Tensor:
        """Predict the schedule's target in float32. See `SpectralUnet.forward`; the paper's UNet ignores the mask."""
        if isinstance(self.unet, SpectralUnet):
            return self.unet(latents, timesteps, non_local_mask).float()
        return self.unet(latents, timesteps).sample.float()

    def _predict_locally(self, latents: Tensor, timesteps: Tensor) -> Tensor:
        token = _IS_ATTENTION_BYPASSED.set(True)
        try:
            return self.predict_target(latents, timesteps, torch.zeros_like(timesteps, dtype=torch.bool))
        finally:
            _IS_ATTENTION_BYPASSED.reset(token)
