"""Opening the sources of a mixture.

Modules that read files are imported lazily, so that training from a pack does not require libvips.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from random import Random

import torch
from torch import Tensor

from ...core.devices import get_fastest_dtype, use_precision
from ...core.errors import MoirekitError
from ...core.models import load_model
from ...core.networks.base import Remover
from ...core.synthesis import blend
from .content.bank import load_bank
from .degradations.augmentation import sample_native_crops
from .degradations.rng import BatchRNG
from .degradations.shooting_baseline import simulate_shooting_pair
from .patterns import open_patterns
from .sampling import ReplayBuffer, SampleSource, mix_sources
from .simulated import create_simulated_sampler
from .specs import Blended, Mixture, PaperSynthesisSpec, Real, Shooting, Simulated, SourceSpec, SyntheticSpec

DegradeFunction = Callable[[Tensor, int, int], tuple[Tensor, Tensor]]
"""Maps clean images, a seed and the first sample's index in the run to degraded images and targets."""

_SIMULATED_REUSE_COUNT = 5
_TONE_REUSE_COUNT = 16
_SHOOTING_REUSE_COUNT = 48
_SUBJECT_DESCRIPTIONS = {
    "screen": "photos of screens",
    "print": "scans of printed pages",
    "fabric": "photos of fine texture",
}


def open_mixture(
    mixture: Mixture, crop_size: int, device: torch.device, seed: int, teacher: Remover | None = None
) -> SampleSource:
    """Validate a mixture and open its sources.

    Args:
        mixture: The sources, their weights and their options.
        crop_size: The crops' height and width in pixels.
        device: The device of the result.
        seed: The random seed.
        teacher: A remover on `device` to distill. It requires that every source is a simulator.

    Returns:
        A source of degraded images concatenated with their targets, in [0, 1], shape (B, 6, crop_size, crop_size).
        With a `teacher`, three more channels hold the soft targets.
    """
    mixture.validate_options()
    if teacher and not mixture.is_simulated_only:
        raise MoirekitError(
            f"--teacher requires the source simulated, print or fabric, got {' and '.join(mixture.resolve_sources())}"
        )
    factory = _SourceFactory(mixture, crop_size, device, seed, teacher)
    return mix_sources(
        [(weight, factory.open_source(spec)) for weight, spec in mixture.resolve_sources().values()], mixture.per_image
    )


@dataclass
class _SourceFactory:
    """Opens the sources of one mixture, which share its options, one bank and one set of real pairs."""

    mixture: Mixture
    crop_size: int
    device: torch.device
    seed: int
    teacher: Remover | None
    bank: Tensor | None = None

    def open_source(self, spec: SourceSpec) -> SampleSource:
        match spec:
            case Real():
                return self._real_source
            case Simulated():
                bank, description = self._get_bank(spec)
                sample_batch = create_simulated_sampler(
                    spec.subject, bank, self.crop_size, spec.reuse or _SIMULATED_REUSE_COUNT, spec.weights, self.teacher
                )
                return SampleSource(sample_batch, f"Simulated {_SUBJECT_DESCRIPTIONS[spec.subject]}. {description}")
            case Shooting():
                description = "Photos made by the Shooting method."
                return self._open_degraded_source(
                    spec,
                    lambda images, seed, _: simulate_shooting_pair(images, seed),
                    description,
                    _SHOOTING_REUSE_COUNT,
                )
            case Blended():
                return self._open_degraded_source(
                    spec, *self._create_blender(spec), _TONE_REUSE_COUNT if spec.tone_model else 1
                )

    @cached_property
    def _real_source(self) -> SampleSource:
        from .datasets import describe_pairs, find_pairs
        from .real_pairs import open_real_pairs

        spec = self.mixture.resolve_sources()["real"][1]
        assert isinstance(spec, Real) and spec.pairs
        dataset = find_pairs(spec.pairs, spec.layout)
        loader = open_real_pairs(dataset, self.crop_size, self.device, self.seed)
        # A source that degrades the real targets requests the same batch, so cache the last one.
        read_batch = lru_cache(maxsize=1)(loader.__call__)
        description = f"{describe_pairs(dataset)}, in the layout `{dataset.layout}`."
        return SampleSource(lambda count, _, start: read_batch(count, start), description, len(loader))

    def _get_bank(self, spec: SyntheticSpec) -> tuple[Tensor, str]:
        assert spec.pictures
        size = spec.bank_side or self.crop_size * 3 // 2
        if size < self.crop_size:
            raise MoirekitError(f"--bank-side must be at least the crop size {self.crop_size}, got {size}")
        if self.bank is None:  # All processes load the same bank, and sample from it with different seeds.
            self.bank = load_bank(
                spec.pictures,
                size=size,
                count=spec.bank_size,
                seed=self.seed,
                device=self.device,
                weights=spec.content_weights,
            )
        return self.bank, f"The clean pictures are {len(self.bank):,} squares of {size} pixels, cut out or rendered."

    def _open_clean_source(self, spec: PaperSynthesisSpec) -> SampleSource:
        if spec.crops == "targets":
            return SampleSource(
                lambda *arguments: self._real_source.sample_batch(*arguments)[:, 3:],
                "The clean pictures are those pairs' targets.",
            )
        if spec.crops == "bank":
            bank, description = self._get_bank(spec)
            return SampleSource(
                lambda count, seed, _: sample_native_crops(BatchRNG(count, seed, self.device), bank, self.crop_size),
                description,
            )
        from .loader import open_directory_loader, sample_crop

        if not spec.pictures or not spec.pictures.is_dir():
            raise MoirekitError(
                f"this recipe crops at native resolution, so --pictures must be a directory, got {spec.pictures}"
            )
        loader = open_directory_loader(
            spec.pictures,
            self.crop_size,
            lambda pixels, rng: sample_crop(pixels, rng, self.crop_size),
            self.device,
            self.seed,
        )
        description = f"The clean pictures are the {len(loader):,} of a folder that are large enough."
        return SampleSource(lambda count, _, start: loader(count, start), description, len(loader))

    def _open_degraded_source(
        self, spec: PaperSynthesisSpec, degrade: DegradeFunction, description: str, reuse: int
    ) -> SampleSource:
        clean, reuse = self._open_clean_source(spec), spec.reuse or (1 if spec.crops == "targets" else reuse)

        def sample_batch(count: int, seed: int, start: int) -> Tensor:
            return torch.cat(degrade(clean.sample_batch(count, seed, start), seed, start), 1)

        description = f"{description} {clean.description}"
        if reuse > 1:
            description += f" Each pair is used about {reuse} times."
        return SampleSource(
            ReplayBuffer(sample_batch, reuse) if reuse > 1 else sample_batch, description, clean.epoch_size
        )

    def _create_blender(self, spec: Blended) -> tuple[DegradeFunction, str]:
        tone_refiner = load_model(spec.tone_model, "tone").get_network(self.device) if spec.tone_model else None
        patterns = open_patterns(
            spec.pattern_count,
            self.crop_size,
            self.device,
            self.seed,
            directory=spec.patterns,
            generator=spec.generator,
        )

        @torch.no_grad()
        def degrade(images: Tensor, seed: int, start: int) -> tuple[Tensor, Tensor]:
            rng = Random(f"blend {seed}")
            weight = blend.get_multiply_weight(spec.blend, blend.sample_multiply_weight(rng))
            degraded = blend.blend_layers(
                images, patterns.sample_batch(len(images), rng.getrandbits(31), start), weight
            )
            if tone_refiner:
                with use_precision(self.device, get_fastest_dtype(self.device)):
                    degraded = tone_refiner(degraded).float()
            return degraded, images

        tone_description = " and given a photo's tone by a tone refiner" if tone_refiner else ""
        return degrade, f"{patterns.description}, blended by `{spec.blend}`{tone_description}."
