"""Tone refiner metrics: the distance from real photos, and the fraction of the pattern that is preserved."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ...core.image_ops.color import compute_luma, extract_chroma
from ...core.models.descriptor import ModelSource
from ...core.synthesis.blend import blend
from ...core.synthesis.pipeline import refine_tone
from ..data.datasets import PairDataset, read_pair
from ..tasks.losses import compute_histogram_distance

_MAX_HISTOGRAM_PIXELS = 1 << 16


class ToneScores(NamedTuple):
    """Means over pairs and patterns."""

    blend_distance: float
    refined_distance: float
    blend_error: float
    refined_error: float
    """The mean absolute error against the real photo. Unlike the histogram distance, it depends on brightness."""
    brightness_kept: float
    color_kept: float
    """The pattern's amplitude in the refined image, as a fraction of its amplitude in the blend."""


def measure_tone(
    dataset: PairDataset, sample_pattern: Callable[..., Tensor], pattern_count: int, model: ModelSource
) -> ToneScores:
    """Blend each target with patterns, and compare with its real photo before and after refinement.

    Args:
        dataset: Real pairs that the model was not trained on.
        sample_pattern: Called as `sample_pattern(width, height, seed=)`; returns (1, 3, H, W) in [0, 1].
        pattern_count: Patterns per pair.
        model: The tone refiner.

    Returns:
        The means over all pairs and patterns.
    """
    rows = []
    for index, pair in enumerate(dataset.pairs):
        real, clean = (pixels[None] / 255 for pixels in read_pair(pair, dataset.layout))
        for seed in range(index * pattern_count, (index + 1) * pattern_count):
            pattern = sample_pattern(real.shape[3], real.shape[2], seed=seed)
            blended = blend(clean, torch.cat([pattern, pattern.mean((2, 3), keepdim=True).expand_as(pattern)]))
            refined = refine_tone(blended, model=model)
            rows.append(
                [
                    *_compute_distances(torch.stack([blended[0], refined[0]]), real),
                    *((images[0] - real).abs().mean() for images in (blended, refined)),
                    *(
                        _compute_preserved_fraction(extract_component(blended), extract_component(refined))
                        for extract_component in (compute_luma, extract_chroma)
                    ),
                ]
            )
    return ToneScores(*torch.tensor(rows).nanmean(0).tolist())


def _compute_distances(images: Tensor, real: Tensor) -> Tensor:
    stride = 1 + int((real[0, 0].numel() / _MAX_HISTOGRAM_PIXELS) ** 0.5)
    return compute_histogram_distance(images[..., ::stride, ::stride], real[..., ::stride, ::stride])


def _compute_preserved_fraction(blended: Tensor, refined: Tensor) -> Tensor:
    """Return the regression slope of the pattern's effect after refinement on its effect before.

    Each argument holds two images: with the pattern, and with the pattern's mean color.
    """
    blended_effect, refined_effect = blended[0] - blended[1], refined[0] - refined[1]
    return (blended_effect * refined_effect).sum() / blended_effect.square().sum()
