"""Batches of simulated pairs for the shipped removers, generated on the bank's device."""

from random import Random

import torch
from torch import Tensor

from ...core.devices import get_fastest_dtype, use_precision
from ...core.image_ops.filters import resize_images
from ...core.image_ops.tiles import round_up
from ...core.networks.base import Remover
from .content.bank import render_validation_bank
from .degradations.augmentation import sample_screen_content
from .degradations.fabric import simulate_fabric_pair
from .degradations.print_scan import simulate_print_pair
from .degradations.rng import BatchRNG
from .degradations.screen import sample_moire_type, simulate_screen_pair
from .degradations.weights import (
    DEFAULT_SIMULATOR_WEIGHTS,
    FabricWeights,
    PrintWeights,
    ScreenWeights,
    SimulatorWeights,
)
from .sampling import BatchSampler, ReplayBuffer

_VALIDATION_PAIR_COUNT = 12
_SOURCE_SIZE_RATIO = 1.5  # Of a bank's squares to the crops, as by default in training.
_TEACHER_WEIGHT = 0.8  # The rest of a soft target is the clean image, so that a student can surpass its teacher.


def _simulate_pair(rng: BatchRNG, bank: Tensor, size: int, weights: SimulatorWeights) -> tuple[Tensor, Tensor]:
    match weights:
        case ScreenWeights():
            moire_type = sample_moire_type(rng, weights)
            content = sample_screen_content(rng, bank, size, moire_type.zoom_range)
            return simulate_screen_pair(content, rng.shared.getrandbits(48), moire_type, weights)
        case PrintWeights():
            return simulate_print_pair(rng, bank, size, weights)
        case FabricWeights():
            return simulate_fabric_pair(rng, bank, size, weights)


def get_simulation_batch_size(bank: Tensor) -> int:
    """Return how many samples share a moiré type and a resize factor. Large batches amortize GPU kernel launches."""
    return 24 if bank.is_cuda else 2


def create_simulated_sampler(
    subject: str,
    bank: Tensor,
    crop_size: int,
    reuse_count: float,
    weights: SimulatorWeights | None = None,
    teacher: Remover | None = None,
) -> BatchSampler:
    """Create a sampler of simulated pairs. Simulation costs as much as a step, so pairs are reused with random flips.

    Args:
        subject: `screen`, `print` or `fabric`.
        bank: Clean squares, uint8, shape (N, 3, S, S).
        crop_size: The crops' height and width in pixels.
        reuse_count: The mean number of times that a pair is used.
        weights: The simulator's mixture weights; by default, those of `subject`.
        teacher: A remover on the device of `bank`, which runs once for each pair.

    Returns:
        A sampler of degraded images concatenated with their targets, in [0, 1], shape (B, 6, crop_size, crop_size).
        With a `teacher`, three more channels hold the soft targets.
    """
    resolved_weights = weights or DEFAULT_SIMULATOR_WEIGHTS[subject]

    def generate_samples(count: int, seed: int, _start: int) -> Tensor:
        pairs = _simulate_batch(resolved_weights, bank, crop_size, count, seed)
        return torch.cat([pairs, _compute_soft_targets(teacher, pairs)], 1) if teacher else pairs

    buffer = ReplayBuffer(generate_samples, reuse_count, get_simulation_batch_size(bank))

    def sample_batch(count: int, seed: int, start: int) -> Tensor:
        rng = BatchRNG(count, seed, bank.device)
        degraded, targets, *soft_targets = rng.flip_and_transpose(buffer(count, seed, start)).split(3, 1)
        # Screen moiré occurs at any amplitude. Demosaicing errors and halftone dots are mostly at full amplitude.
        strength = rng.uniform(0.4, 3 if subject == "screen" else 12).clamp(max=1)
        soft_targets = [targets.lerp(images, strength) for images in soft_targets]
        return torch.cat([targets.lerp(degraded, strength), targets, *soft_targets], 1)

    return sample_batch


@torch.no_grad()
def _compute_soft_targets(teacher: Remover, pairs: Tensor) -> Tensor:
    """Return targets that lack most of what no network can predict, and therefore give less noisy gradients."""
    degraded, targets = pairs.chunk(2, 1)
    with use_precision(pairs.device, get_fastest_dtype(pairs.device)):
        restored = teacher(degraded.contiguous(memory_format=torch.channels_last))[0]
    return targets.lerp(restored.float().clamp(0, 1), _TEACHER_WEIGHT)


def generate_validation_pairs(subject: str, crop_size: int, device: torch.device) -> Tensor:
    """Simulate the same pairs for every run, from images that no run trains on.

    Args:
        subject: `screen`, `print` or `fabric`.
        crop_size: The crops' height and width in pixels.
        device: The device of the result.

    Returns:
        Degraded images concatenated with their targets, in [0, 1], shape (12, 6, crop_size, crop_size).
    """
    bank = render_validation_bank(crop_size, _VALIDATION_PAIR_COUNT, device)
    pairs = [
        _simulate_batch(DEFAULT_SIMULATOR_WEIGHTS[subject], image[None], crop_size, 1, seed)
        for seed, image in enumerate(bank)
    ]
    return torch.cat(pairs)


def simulate_pair_from_image(simulator: str, image: Tensor, crop_size: int, seed: int, device: torch.device) -> Tensor:
    """Simulate one pair, as in training, from a random square of `image`.

    Args:
        simulator: `screen`, `print` or `fabric`.
        image: A clean image in [0, 1], shape (1, 3, H, W). It is enlarged if it is smaller than `crop_size`.
        crop_size: The pair's height and width in pixels.
        seed: The random seed.
        device: The compute and output device.

    Returns:
        The degraded image concatenated with its target, in [0, 1], shape (1, 6, crop_size, crop_size).
    """
    rng = Random(f"square {seed}")
    size = min(round(_SOURCE_SIZE_RATIO * crop_size), *image.shape[2:])
    top, left = (int(rng.random() * (length - size + 1)) for length in image.shape[2:])
    square = image[..., top : top + size, left : left + size].to(device)
    bank_size = max(size, round_up(crop_size, 16))
    bank = resize_images(square, bank_size, bank_size).mul(255).round_().clamp_(0, 255).byte().contiguous()
    return _simulate_batch(DEFAULT_SIMULATOR_WEIGHTS[simulator], bank, crop_size, 1, seed)


def _simulate_batch(weights: SimulatorWeights, bank: Tensor, crop_size: int, count: int, seed: int) -> Tensor:
    pairs = _simulate_pair(BatchRNG(count, seed, bank.device), bank, round_up(crop_size, 16), weights)
    return torch.cat(pairs, 1)[..., :crop_size, :crop_size]
