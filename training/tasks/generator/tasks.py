"""The generator's tasks: the autoencoder reconstructs patches, and the UNet denoises its latents."""

from abc import abstractmethod
from dataclasses import asdict
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....core.models.descriptor import Model, ModelConfig
from ....core.networks.generator import TIMESTEP_COUNT, Generator
from ...data.sampling import ReplayBuffer
from ...task import Batch, Task
from ..losses import VggLoss
from .grain import estimate_grain_kernel
from .patches import PatchSampler, double_contrast
from .recipes import GeneratorRecipe

_MAX_BUFFERED_PATCHES = 2048
_CALIBRATION_PATCH_COUNT = 32
_MAX_ADAPTIVE_WEIGHT = 1e4
_PREVIEW_COUNT = 4
_ORIENTATION_COUNT = 8


class _GeneratorTask(Task):
    def __init__(
        self,
        config: ModelConfig,
        recipe: GeneratorRecipe,
        patch_sampler: PatchSampler,
        buffer_size: int,
        device: torch.device,
    ) -> None:
        self.config, self.recipe = config, recipe
        self.network = self.generator = config.build(Generator).to(device)
        self.data, self.epoch = patch_sampler.description, patch_sampler.photos.count
        # The stage configurations are excluded: the trainer compares this stage's, and the other is irrelevant.
        self.inputs = {
            "photos": patch_sampler.directory,
            **asdict(recipe),
            "autoencoder": None,
            "unet": None,
            "pool": None,
        }
        self.patch_sampler = patch_sampler
        self.replay_buffer = ReplayBuffer(
            self._generate_samples,
            recipe.reuse,
            min(buffer_size, recipe.refill_count or buffer_size),
            buffer_size * (_ORIENTATION_COUNT if recipe.all_orientations else 1),
        )

    def _generate_samples(self, patch_count: int, seed: int, _start_index: int) -> Tensor:
        if not self.recipe.all_orientations:
            return self.patch_sampler.sample_patches(patch_count, seed, self.preprocess_patches)
        # One batch shape for all refills, because cuDNN autotunes the encoder for each new one.
        patches = self.patch_sampler.sample_patches(patch_count, seed)
        orientations = (view.rot90(turn_count, (2, 3)) for view in (patches, patches.mT) for turn_count in range(4))
        return torch.cat([self.preprocess_patches(view.contiguous()) for view in orientations])

    def _adjust_contrast(self, patches: Tensor) -> Tensor:
        """Double the contrast, as the paper does, for a generator whose output range halves it again."""
        low, high = self.generator.output_range
        return double_contrast(patches) if high - low > 1 else patches

    @abstractmethod
    def preprocess_patches(self, patches: Tensor) -> Tensor:
        """Convert (B, 3, S, S) patches in [0, 1] to the form that the replay buffer stores."""


def create_patch_discriminator(width: int) -> nn.Module:
    """Build the three-layer PatchGAN with `width` base channels, which outputs one logit per 70×70 patch."""
    layers: list[nn.Module] = [nn.Conv2d(3, width, 4, 2, 1), nn.LeakyReLU(0.2)]
    for factor, stride in (1, 2), (2, 2), (4, 1):
        convolution = nn.Conv2d(factor * width, 2 * factor * width, 4, stride, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(2 * factor * width), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(8 * width, 1, 4, 1, 1))


class AutoencoderTask(_GeneratorTask):
    """Trains the autoencoder with L1 and KL losses."""

    def __init__(self, recipe: GeneratorRecipe, patch_sampler: PatchSampler, device: torch.device) -> None:
        config = ModelConfig("generator", recipe.network)
        super().__init__(config, recipe, patch_sampler, min(recipe.pool, _MAX_BUFFERED_PATCHES), device)

    def get_trainable_modules(self) -> dict[str, nn.Module]:
        return {"autoencoder": self.generator.autoencoder}

    def preprocess_patches(self, patches: Tensor) -> Tensor:
        return self._adjust_contrast(patches).mul(255).round().to(torch.uint8)

    def batch(self, count: int, seed: int, start_index: int) -> Batch:
        crop, rng = self.recipe.crop or self.generator.side, Random(seed)
        top, left = (rng.randint(0, self.generator.side - crop) for _ in range(2))
        return (self.replay_buffer(count, seed, start_index)[..., top : top + crop, left : left + crop] / 255,)

    def losses(self, batch: Batch, progress_fraction: Tensor) -> dict[str, Tensor]:
        _, l1_loss, kl = self._reconstruct_patches(batch[0])
        return {"autoencoder": l1_loss + self.recipe.kl * kl, "l1": l1_loss, "kl": kl}

    def _reconstruct_patches(self, patches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the reconstruction, its L1 loss and the KL divergence per input value."""
        posterior = self.generator.encode(patches)
        reconstruction = self.generator.decode(posterior.sample())
        return reconstruction, F.l1_loss(reconstruction, patches), posterior.kl().mean() / patches[0].numel()

    def render_previews(self, batch: Batch) -> list[Tensor]:
        return [batch[0], self.generator.decode(self.generator.encode(batch[0]).mode()).clamp(0, 1)]

    def format_card_notes(self) -> str:
        return "This is the first of two stages: its UNet is not trained on these latents yet."


class AdversarialAutoencoderTask(AutoencoderTask):
    """Trains the autoencoder with UniDemoiré's Eq. 14: L1, perceptual, PatchGAN and KL losses."""

    def __init__(
        self, recipe: GeneratorRecipe, patch_sampler: PatchSampler, vgg: VggLoss, device: torch.device
    ) -> None:
        super().__init__(recipe, patch_sampler, device)
        self.vgg, self.discriminator = vgg.to(device), create_patch_discriminator(recipe.discriminator_width).to(device)

    def get_trainable_modules(self) -> dict[str, nn.Module]:
        return super().get_trainable_modules() | {"discriminator": self.discriminator}

    def losses(self, batch: Batch, progress_fraction: Tensor) -> dict[str, Tensor]:
        (patches,), recipe = batch, self.recipe
        reconstruction, l1_loss, kl = self._reconstruct_patches(patches)
        perceptual = self.vgg(reconstruction, patches)
        reconstruction_loss, adversarial_loss = (
            l1_loss + recipe.perceptual * perceptual,
            -self._compute_patch_logits(reconstruction).mean(),
        )

        # The adaptive adversarial weight is the ratio of the two losses' gradient norms at the decoder's last layer.
        # Their image gradients are reused in a surrogate loss, which avoids a second backward pass through VGG and the
        # discriminator.
        image_gradients = [
            torch.autograd.grad(term, reconstruction)[0] for term in (reconstruction_loss, adversarial_loss)
        ]
        last_layer_weight = self.generator.autoencoder.decoder.conv_out.weight
        reconstruction_norm, adversarial_norm = (
            torch.autograd.grad(reconstruction, last_layer_weight, gradient, retain_graph=True)[0].norm()
            for gradient in image_gradients
        )
        weight = (
            recipe.adversarial
            * (reconstruction_norm / (adversarial_norm + 1e-4)).clamp_max(_MAX_ADAPTIVE_WEIGHT)
            * (progress_fraction >= recipe.adversarial_from)
        )
        surrogate_loss = (
            (reconstruction - reconstruction.detach()) * (image_gradients[0] + weight * image_gradients[1])
        ).sum()

        hinge = (1 - self._compute_patch_logits(patches)).relu().mean() + (
            1 + self._compute_patch_logits(reconstruction.detach())
        ).relu().mean()
        total = (reconstruction_loss + weight * adversarial_loss).detach() + surrogate_loss + recipe.kl * kl
        return {"autoencoder": total, "discriminator": hinge / 2, "l1": l1_loss, "perceptual": perceptual, "kl": kl}

    def _compute_patch_logits(self, images: Tensor) -> Tensor:
        return self.discriminator(images).float()


class UnetTask(_GeneratorTask):
    """Trains the UNet with UniDemoiré's Eq. 15, on the latents of `initial_model`'s frozen autoencoder."""

    def __init__(
        self,
        recipe: GeneratorRecipe,
        patch_sampler: PatchSampler,
        initial_model: Model,
        seed: int,
        device: torch.device,
    ) -> None:
        super().__init__(initial_model.config, recipe, patch_sampler, recipe.pool, device)
        self.generator.load_state_dict(initial_model.network.state_dict())
        self.generator.autoencoder.eval().requires_grad_(False)
        patches = patch_sampler.sample_patches(min(recipe.pool, _CALIBRATION_PATCH_COUNT), seed)
        latents = self.preprocess_patches(patches)
        self.generator.latent_scale.copy_(1 / latents.std())
        if (grain_kernel := self.generator.grain_kernel) is not None:
            grain_kernel.copy_(estimate_grain_kernel(self._adjust_contrast(patches), grain_kernel.shape[-1]))
        self.alphas = self.generator.create_scheduler().alphas_cumprod.to(device)

    def get_trainable_modules(self) -> dict[str, nn.Module]:
        return {"unet": self.generator.unet}

    @torch.no_grad()
    def preprocess_patches(self, patches: Tensor) -> Tensor:
        return self.generator.encode(self._adjust_contrast(patches)).sample()

    def batch(self, count: int, seed: int, start_index: int) -> Batch:
        return (self.replay_buffer(count, seed, start_index),)

    def losses(self, batch: Batch, progress_fraction: Tensor) -> dict[str, Tensor]:
        latents = batch[0] * self.generator.latent_scale
        # Stratified timesteps reduce the gradient variance.
        strata = torch.arange(len(latents), device=latents.device) + torch.rand(len(latents), device=latents.device)
        timesteps = (
            (TIMESTEP_COUNT * (strata / len(latents)) ** self.recipe.time_power).long().clamp_max(TIMESTEP_COUNT - 1)
        )
        alphas, noise = self.alphas[timesteps][:, None, None, None], torch.randn_like(latents)
        signal_scale, noise_scale = alphas.sqrt(), (1 - alphas).sqrt()
        target = (
            noise
            if self.generator.schedule["prediction_type"] == "epsilon"
            else signal_scale * noise - noise_scale * latents
        )
        noisy = (signal_scale * latents + noise_scale * noise).contiguous(memory_format=torch.channels_last)
        dropout = self.recipe.non_local_dropout
        non_local_mask = torch.rand_like(strata) >= dropout if dropout else None
        prediction = self.generator.predict_target(noisy, timesteps, non_local_mask)
        return {"unet": (F.mse_loss if self.recipe.squared_error else F.l1_loss)(prediction, target)}

    def render_previews(self, batch: Batch) -> list[Tensor]:
        return [self.generator.sample(torch.Generator().manual_seed(0), min(len(batch[0]), _PREVIEW_COUNT))]
