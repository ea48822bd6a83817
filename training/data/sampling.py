"""Batch samplers: reuse of expensive samples, and weighted mixtures of sources."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil
from random import Random

import torch
from torch import Tensor

from .degradations.rng import BatchRNG

BatchSampler = Callable[[int, int, int], Tensor]
"""`sample_batch(count, seed, start)` returns samples of shape (count, C, H, W) on the device, like `Task.batch`."""

_MAX_CPU_BUFFER_BYTES = 2**29
_MAX_GPU_BUFFER_BYTES = 2**32
_MAX_BUFFERED_SAMPLES = 2048
_PREFILL_BATCH_COUNT = 4


class ReplayBuffer:
    """A `BatchSampler` that serves random float32 samples from the latest outputs of `generate`.

    Each sample is served about `reuse_count` times. `generate` is called for `generation_batch_size` samples at a time,
    or by default for the requested count. The buffer holds up to `max_sample_count` samples, within a memory limit, but
    at least one result of `generate`.
    """

    def __init__(
        self,
        generate: BatchSampler,
        reuse_count: float,
        generation_batch_size: int | None = None,
        max_sample_count: int = _MAX_BUFFERED_SAMPLES,
    ) -> None:
        self.max_sample_count = max_sample_count
        self.generate, self.reuse_count, self.generation_batch_size = generate, reuse_count, generation_batch_size
        self.samples = torch.empty(0)
        self.generated_count = self.served_count = 0

    def __call__(self, count: int, seed: int, start: int) -> Tensor:
        seeds = Random(f"pool {seed}")
        self.served_count += count
        while self.generated_count < max(_PREFILL_BATCH_COUNT * count, self.served_count / self.reuse_count):
            self._store_samples(self.generate(self.generation_batch_size or count, seeds.getrandbits(31), start))
        return sample_items(self.samples[: self.generated_count], count, seeds.getrandbits(31)).float()

    def _store_samples(self, new_samples: Tensor) -> None:
        new_samples = new_samples.half() if new_samples.is_floating_point() else new_samples
        if not self.generated_count:
            capacity = (_MAX_GPU_BUFFER_BYTES if new_samples.is_cuda else _MAX_CPU_BUFFER_BYTES) // new_samples[
                0
            ].nbytes
            self.samples = new_samples.new_empty(
                (max(len(new_samples), min(capacity, self.max_sample_count)), *new_samples.shape[1:])
            )
        self.samples[
            torch.arange(self.generated_count, self.generated_count + len(new_samples), device=new_samples.device)
            % len(self.samples)
        ] = new_samples
        self.generated_count += len(new_samples)


def sample_items(items: Tensor, count: int, seed: int) -> Tensor:
    """Sample `count` rows of `items` uniformly, with replacement."""
    return BatchRNG(count, seed, items.device).sample_items(items)


@dataclass(frozen=True)
class SampleSource:
    """A batch sampler, its description and the number of samples in its epoch, if it has one."""

    sample_batch: BatchSampler
    description: str
    """Goes into published model cards, so it must contain no file path."""
    epoch_size: int | None = None


def mix_sources(weighted_sources: Sequence[tuple[float, SampleSource]], per_image: int = 1) -> SampleSource:
    """Mix sources so that their weights hold exactly over a run, even if a batch is too small to represent them.

    Each source is read sequentially without gaps. The first source that has epochs determines the mixture's epoch.

    Args:
        weighted_sources: Each source with its relative weight.
        per_image: The number of samples drawn for each one requested.

    Returns:
        The mixed source.
    """
    weights, sources = (
        [Fraction(weight).limit_denominator() for weight, _ in weighted_sources],
        [source for _, source in weighted_sources],
    )
    fractions = [weight / sum(weights) for weight in weights]

    def sample_batch(count: int, seed: int, start: int) -> Tensor:
        first, end, batches = start * per_image, (start + count) * per_image, []
        for index, source in enumerate(sources):
            # Each source takes its fraction of the indices that the preceding sources left.
            source_first, source_end = (
                ceil(position * weights[index] / sum(weights[index:])) for position in (first, end)
            )
            if source_end > source_first:
                batches.append(source.sample_batch(source_end - source_first, seed + index, source_first))
            first, end = first - source_first, end - source_end
        return torch.cat(batches)

    pairs = list(zip(fractions, sources, strict=True))
    description = " ".join(
        (f"{float(fraction):.0%} of the samples: " if fraction < 1 else "") + source.description
        for fraction, source in pairs
    )
    epoch_sizes = (ceil(source.epoch_size / fraction / per_image) for fraction, source in pairs if source.epoch_size)
    return SampleSource(sample_batch, description, next(epoch_sizes, None))
