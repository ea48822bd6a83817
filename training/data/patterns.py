"""Sources of moiré patterns to blend into clean images."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.models import load_model
from ...core.synthesis.patterns import generate_random_patterns
from .sampling import SampleSource, sample_items

_GENERATION_BATCH_SIZE = 16


@torch.no_grad()
def open_patterns(
    count: int,
    size: int,
    device: torch.device,
    seed: int,
    *,
    directory: Path | None = None,
    generator: str | None = None,
) -> SampleSource:
    """Open a source of patterns: a directory, a diffusion generator or, by default, the physical engine.

    Args:
        count: The number of patterns to generate in advance. Unused with `directory`.
        size: The output's height and width in pixels.
        device: The device of the result.
        seed: The random seed.
        directory: A directory of pattern images.
        generator: The name or directory of a generator model.

    Returns:
        A source of patterns in [0, 1], shape (B, 3, size, size).
    """

    def resize_patterns(patterns: Tensor) -> Tensor:
        return F.interpolate(patterns.float(), (size, size), mode="bilinear")

    if directory:
        from .loader import open_directory_loader

        loader = open_directory_loader(directory, 1, lambda pixels, _: resize_patterns(pixels[None])[0], device, seed)
        return SampleSource(
            lambda batch_size, _, start: loader(batch_size, start), f"{len(loader):,} patterns from a folder"
        )
    network, noise_generator = (
        generator and load_model(generator, "generator").get_network(device),
        torch.Generator().manual_seed(seed),
    )

    def generate_batch(start: int) -> Tensor:
        batch_size = min(_GENERATION_BATCH_SIZE, count - start)
        if network:
            return resize_patterns(network.sample(noise_generator, batch_size))
        return generate_random_patterns(batch_size, size, size, seed=seed * count + start, device=device)

    generated = torch.cat(
        [generate_batch(start).clamp(0, 1).mul(255).round().byte() for start in range(0, count, _GENERATION_BATCH_SIZE)]
    )
    description = f"{count:,} patterns from {'a diffusion generator' if generator else 'the physical engine'}"
    return SampleSource(lambda batch_size, seed, _: sample_items(generated, batch_size, seed) / 255, description)
