"""The tone refiner task: matching the tone of synthetic blends to real photos of the same images."""

import math
from dataclasses import asdict
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.models.descriptor import ModelConfig
from ....core.networks.trn import ToneRefiner
from ....core.synthesis.blend import blend_layers, sample_multiply_weight
from ...data.datasets import describe_pairs, find_pairs
from ...data.patterns import open_patterns
from ...data.real_pairs import load_validation_pairs, open_real_pairs
from ...task import Batch, Task
from ..losses import VggLoss, compute_histogram_distance, compute_total_variation
from .recipes import ToneDataConfig, ToneRecipe

_BRIGHTNESS_LOSS_SIZE = 32


def _augment_pair(pair: Tensor, rng: Random) -> Tensor:
    """Apply the same channel permutation, saturation change and flips to both images of a (2, 3, H, W) pair."""
    pair = torch.stack([pair[:, channel] for channel in rng.sample(range(3), 3)], dim=1)
    pair = pair.mean(1, keepdim=True).lerp(pair, rng.uniform(0.5, 1.4)).clamp(0, 1)
    return pair.flip([axis for axis in (2, 3) if rng.random() < 0.5])


class ToneTask(Task):
    """Trains the tone refiner with histogram, total variation, brightness and perceptual losses."""

    def __init__(self, recipe: ToneRecipe, data: ToneDataConfig, device: torch.device) -> None:
        self.recipe, self.inputs, seed = recipe, asdict(recipe) | asdict(data), recipe.settings.seed
        self.config = ModelConfig("trn", recipe.network)
        self.network = self.config.build(ToneRefiner).to(device)
        dataset = find_pairs(data.pairs, data.layout)
        self.sample_pairs = open_real_pairs(dataset, recipe.crop, device, seed)
        self.validation_pairs = data.held_out and load_validation_pairs(data.held_out, data.pairs, recipe.crop, device)
        perceptual_size = recipe.perceptual_side
        self.vgg = VggLoss(weights=data.vgg_weights, size=perceptual_size).to(device) if recipe.perceptual else None
        self.patterns = open_patterns(
            recipe.pattern_count, recipe.crop, device, seed, directory=data.patterns, generator=data.generator
        )
        self.epoch = len(self.sample_pairs)
        self.data = (
            f"Crops of {recipe.crop} pixels from {describe_pairs(dataset)}, "
            f"blended with {self.patterns.description}. "
            f"Loss weights: perceptual {recipe.perceptual:g}, color {recipe.colour:g}, total variation "
            f"{recipe.variation:g}, brightness {recipe.brightness:g}. Fusion's probability: {recipe.fusion:g}."
        )

    def batch(self, count: int, seed: int, start_index: int) -> Batch:
        rng = Random(f"tone {seed}")
        pairs = self.sample_pairs(count, start_index).unflatten(1, (2, 3))
        augmented = [_augment_pair(pair, rng) if rng.random() < self.recipe.recolour else pair for pair in pairs]
        real, clean = torch.stack(augmented).unbind(1)
        return blend_layers(
            clean, self.patterns.sample_batch(count, seed, start_index), sample_multiply_weight(rng)
        ), real

    def compute_validation_metrics(self) -> dict[str, float]:
        if self.validation_pairs is None:
            return {}
        real, clean = self.validation_pairs.chunk(2, 1)
        blends = blend_layers(clean, self.patterns.sample_batch(len(clean), 0, 0), sample_multiply_weight(Random(0)))
        blend_distance, refined_distance = (
            compute_histogram_distance(images, real).mean().item() for images in (blends, self.network(blends))
        )
        return {"histogram distance cut %": 100 * (1 - refined_distance / blend_distance)}

    def losses(self, batch: Batch, progress_fraction: Tensor) -> dict[str, Tensor]:
        (blends, real), recipe = batch, self.recipe
        refined = self.network(blends, real if recipe.fusion else None, recipe.fusion)
        stride = math.ceil(recipe.crop / (recipe.histogram_side or recipe.crop))
        terms = {
            "colour": compute_histogram_distance(
                refined[..., ::stride, ::stride], real[..., ::stride, ::stride]
            ).mean(),
            "variation": compute_total_variation(refined),
            "brightness": F.adaptive_avg_pool2d(refined - real, _BRIGHTNESS_LOSS_SIZE).abs().mean(),
        }
        if self.vgg:
            terms["perceptual"] = self.vgg(refined, blends)
        return {"loss": torch.stack([getattr(recipe, name) * term for name, term in terms.items()]).sum(), **terms}

    def render_previews(self, batch: Batch) -> list[Tensor]:
        return [batch[0], self.network(batch[0]), batch[1]]
