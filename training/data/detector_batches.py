"""The detector's training batches: simulated screens, negatives, and composites of both."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.image_ops.filters import apply_box_blur, apply_lowpass
from .degradations.augmentation import sample_screen_content
from .degradations.camera import apply_camera_postprocessing, quantize_to_8_bits, simulate_jpeg
from .degradations.fabric import simulate_fabric_pair
from .degradations.negatives import generate_negative_images
from .degradations.rng import BatchRNG
from .degradations.screen import generate_moire_artifact, sample_moire_type, sample_screen_mask
from .degradations.weights import DetectorWeights, FabricWeights
from .sampling import ReplayBuffer
from .simulated import get_simulation_batch_size

_SCREEN_REUSE_COUNT = 8
_NEGATIVE_REUSE_COUNT = 7
_CLOTH_REUSE_COUNT = 3
_IMAGES_PER_CLOTH_IMAGE = 6
# Downscaled cloth shows bands without a weave, and cannot be told from a downscaled screen.
_CLOTH_MIXTURE = FabricWeights(clean=0, resized=0, cloth=1, stripes=0.3)
_NOISE_RMS = 0.008
"""A cell whose high-pass RMS is at most this has only noise. At twice this, it has texture that must be protected."""
_VISIBILITY_RMS = 0.0065
"""On a flat cell, an artifact is invisible below 0.5 times this RMS and fully visible above 1.5 times."""
_TEXTURE_MASKING = 0.35
"""The fraction of a cell's high-pass RMS that is added to `_VISIBILITY_RMS`."""
_BEZEL_MASK_THRESHOLD = 0.02
_HEAVY_COMPRESSION_PROBABILITY = 0.35


def get_cloth_count(batch_size: int) -> int:
    """Return how many images at the end of a batch are photos of aliased cloth, the hardest negatives."""
    return batch_size // _IMAGES_PER_CLOTH_IMAGE


class DetectorBatchSampler:
    """Samples images with a screen label and a protection label for each cell of `cell_size` pixels."""

    def __init__(self, bank: Tensor, crop_size: int, cell_size: int, weights: DetectorWeights | None = None) -> None:
        self.weights = weights or DetectorWeights()
        self.bank, self.crop_size, self.cell_size = bank, crop_size, cell_size
        self.screens = ReplayBuffer(self._generate_screens, _SCREEN_REUSE_COUNT, get_simulation_batch_size(bank))
        self.negatives = ReplayBuffer(self._generate_negatives, _NEGATIVE_REUSE_COUNT, get_simulation_batch_size(bank))
        self.cloth = ReplayBuffer(self._generate_cloth, _CLOTH_REUSE_COUNT, get_simulation_batch_size(bank))

    def __call__(self, count: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
        """Sample a batch whose first half contains screens.

        Args:
            count: The batch size.
            seed: The random seed.

        Returns:
            Images in [0, 1], shape (count, 3, crop_size, crop_size); their labels and the labels' loss weights, each of
            shape (count, 2, rows, columns).
        """
        rng, size = BatchRNG(count, seed, self.bank.device), self.crop_size
        screen_count = (count + 1) // 2
        screens, visibility = rng.flip_and_transpose(self.screens(screen_count, seed, 0)).split(3, 1)
        screen_rng = BatchRNG(screen_count, seed + 1, rng.device)
        occlusion_mask = screen_rng.sample_region_mask(size, size, (-0.3, 1), cells=4, sharpness=50)
        screen_mask = occlusion_mask.lerp(sample_screen_mask(screen_rng, size, size), screen_rng.bernoulli(0.5)).clamp(
            min=screen_rng.bernoulli(0.55)
        )
        cloth_count = get_cloth_count(count)
        negatives = self.negatives(count - cloth_count, seed + 2, 0)
        if cloth_count:
            negatives = torch.cat([negatives, self.cloth(cloth_count, seed + 3, 0)])
        images, texture = rng.flip_and_transpose(negatives).split(3, 1)
        bezel = (apply_lowpass(screen_mask, rng.shared.uniform(4, 32)) > _BEZEL_MASK_THRESHOLD) * screen_rng.bernoulli(
            0.35
        )
        images[:screen_count] = (images[:screen_count] * (1 - bezel * screen_rng.uniform(0.7, 1))).lerp(
            screens, screen_mask
        )

        channel_order = torch.tensor(rng.shared.sample(range(3), 3)).to(rng.device, non_blocking=True)
        images = images.lerp(images[:, channel_order], rng.bernoulli(0.3)) * rng.log_uniform(
            0.45, 1.1
        ) ** rng.bernoulli(0.25)
        # Messaging apps compress heavily, and JPEG blocks also form a grid.
        if rng.shared.random() < _HEAVY_COMPRESSION_PROBABILITY:
            contrast = rng.log_uniform(0.35, 1)
            images = simulate_jpeg(rng, images * contrast) / contrast

        screen, visibility = (
            F.pad(self._pool_cells(part), (0,) * 7 + (count - screen_count,)) for part in (screen_mask, visibility)
        )
        protected = (1 - screen) * self._pool_cells(texture).maximum(F.max_pool2d(screen * visibility, 5, 1, 2))
        weights = torch.cat([1 + (visibility - 1) * screen, torch.full_like(protected, 0.7)], 1)
        return quantize_to_8_bits(images), torch.cat([screen, protected], 1), weights

    def _pool_cells(self, planes: Tensor) -> Tensor:
        return F.avg_pool2d(planes, self.cell_size)

    def _compute_cell_rms(self, planes: Tensor) -> Tensor:
        return self._pool_cells(planes.square().mean(1, keepdim=True)).sqrt()

    def _generate_screens(self, count: int, seed: int, _start: int) -> Tensor:
        """Return screen images concatenated with their moiré's visibility. Invisible moiré gets a low loss weight."""
        rng = BatchRNG(count, seed, self.bank.device)
        moire_type = sample_moire_type(rng, self.weights.screen)
        images = sample_screen_content(rng, self.bank, self.crop_size, moire_type.zoom_range)
        rng = BatchRNG(count, seed + 2, rng.device)
        artifact = generate_moire_artifact(rng, images, moire_type, self.weights.screen) * rng.log_uniform(
            0.45, 4
        ).clamp(max=1)
        # Defocus attenuates moiré without changing the screen label.
        focus = torch.sigmoid(rng.sample_smooth_noise(1, self.crop_size, self.crop_size, 2) * rng.uniform(2, 6) + 0.5)
        artifact = artifact * focus.clamp(min=rng.bernoulli(0.82))
        artifact_rms = self._compute_cell_rms((images + artifact).clamp(0, 1) - images)
        visibility = (
            artifact_rms
            / (_VISIBILITY_RMS + _TEXTURE_MASKING * self._compute_cell_rms(images - apply_box_blur(images, 3)))
            - 0.5
        ).clamp(0, 1)
        visibility = visibility.maximum(visibility.mean((2, 3), keepdim=True) / 3)
        return torch.cat(
            [
                apply_camera_postprocessing(rng, images, artifact),
                F.interpolate(visibility, scale_factor=self.cell_size),
            ],
            1,
        )

    def _generate_negatives(self, count: int, seed: int, _start: int) -> Tensor:
        rng = BatchRNG(count, seed, self.bank.device)
        return self._append_texture(generate_negative_images(rng, self.bank, self.crop_size, self.weights.negative))

    def _generate_cloth(self, count: int, seed: int, _start: int) -> Tensor:
        rng = BatchRNG(count, seed, self.bank.device)
        return self._append_texture(simulate_fabric_pair(rng, self.bank, self.crop_size, _CLOTH_MIXTURE)[0])

    def _append_texture(self, images: Tensor) -> Tensor:
        """Concatenate `images` with a channel that holds each cell's amount of texture, in [0, 1]."""
        texture = (self._compute_cell_rms(apply_box_blur(images, 5) - images) / _NOISE_RMS - 1).clamp(0, 1)
        return torch.cat([images, F.interpolate(texture, scale_factor=self.cell_size)], 1)
