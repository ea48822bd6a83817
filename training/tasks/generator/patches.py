"""Patch statistics, and UniDemoiré's Algorithm 1: multi-scale cropping with sharpness and colorfulness filters."""

import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.errors import MoirekitError
from ....core.image_ops.color import compute_luma, extract_chroma
from ....core.synthesis.coordinates import FrameWindow
from .photo_sources import SourcePhoto, open_directory_photos, open_simulated_photos
from .recipes import GeneratorRecipe

_PAPER_PATCH_SIZE = 768
_ATTEMPTS_PER_PHOTO = 3
_PHOTO_BATCH_SIZE = 32
_MAX_CONSECUTIVE_FAILURES = 256
_MAX_THREAD_COUNT = 16
OCTAVE_COUNT = 7
# The frequency range of broad bands, in cycles per pattern.
_MIN_BAND_CYCLES = 2.5
_MAX_BAND_CYCLES = 12


def _compute_power_spectrum(planes: Tensor) -> Tensor:
    """Map (B, C, S, S) planes to the (B, S·S) variance per frequency, summed over channels."""
    window = torch.hann_window(planes.shape[-1], device=planes.device)
    window = window[:, None] * window
    spectrum = torch.fft.fft2((planes - planes.mean((2, 3), keepdim=True)) * window, norm="forward")
    return (spectrum * spectrum.conj()).real.sum(1).flatten(1) / window.square().mean()


def _create_frequency_grid(patterns: Tensor) -> Tensor:
    """Return the frequency of each power spectrum element as x + iy, in cycles per pattern."""
    size = patterns.shape[-1]
    cycles = torch.fft.fftfreq(size, 1 / size, device=patterns.device)
    return (cycles + 1j * cycles[:, None]).flatten()


def compute_octave_spectra(patterns: Tensor) -> dict[str, Tensor]:
    """Compute the mean power per octave, for periods of 2–4 pixels, 4–8 pixels, and so on.

    Args:
        patterns: Shape (B, 3, S, S) in [0, 1].

    Returns:
        The "brightness" and "color" power in dB, each of shape (OCTAVE_COUNT,).
    """
    octave = (patterns.shape[-1] / _create_frequency_grid(patterns).abs()).log2().floor()
    octave_masks = torch.stack([octave == number for number in range(1, OCTAVE_COUNT + 1)], dim=1).float()
    components = {"brightness": compute_luma(patterns), "color": extract_chroma(patterns)}
    return {
        name: 10 * (_compute_power_spectrum(component) @ octave_masks + 1e-12).log10().mean(0)
        for name, component in components.items()
    }


def compute_banding(patterns: Tensor) -> Tensor:
    """Compute the fraction of each pattern's variance in unidirectional bands of 2.5 to 12 cycles.

    Orthogonal components cancel, so plaids, blotches and blur score near 0.

    Args:
        patterns: Shape (B, 3, S, S).

    Returns:
        Shape (B,) in [0, 1].
    """
    power, frequencies = _compute_power_spectrum(patterns), _create_frequency_grid(patterns)
    is_broad = (frequencies.abs() >= _MIN_BAND_CYCLES) & (frequencies.abs() <= _MAX_BAND_CYCLES)
    return (power * (is_broad * frequencies.sgn() ** 2)).sum(1).abs() / (power.sum(1) + 1e-20)


def compute_sharpness(patches: Tensor) -> Tensor:
    """Compute the standard deviation of the 8-bit luma's Laplacian, clipped to [0, 255].

    Border pixels are excluded: with zero padding, any bright patch would be rated sharp.

    Args:
        patches: Shape (B, 3, H, W) in [0, 1].

    Returns:
        Shape (B,).
    """
    gray = (255 * compute_luma(patches)).round()
    return (9 * (gray[..., 1:-1, 1:-1] - F.avg_pool2d(gray, 3, stride=1))).clamp(0, 255).std((1, 2, 3))


def compute_colorfulness(patches: Tensor) -> Tensor:
    """Compute √(σ_a² + σ_b²) in CIELAB.

    Args:
        patches: Shape (B, 3, H, W) in [0, 1].

    Returns:
        Shape (B,).
    """
    from kornia.color import rgb_to_lab  # Imported on use: it has no build for Python 3.15.

    return rgb_to_lab(patches)[:, 1:].var((2, 3)).sum(1).sqrt()


def double_contrast(patches: Tensor) -> Tensor:
    """Scale (B, 3, H, W) `patches` by 2 around each one's mean luma, and clamp to [0, 1]."""
    return (2 * patches - compute_luma(patches).mean((2, 3), keepdim=True)).clamp(0, 1)


def sample_window(photo: SourcePhoto, patch_size: int, rng: Random) -> FrameWindow:
    """Sample a patch's position and the size to which its photo is resized.

    The size is native with probability 1/2, and otherwise 1440p, 1080p or the patch size. The 1440p and 1080p sizes are
    scaled by `patch_size` / 768.

    Args:
        photo: The photo to crop.
        patch_size: The patch's width and height in pixels.
        rng: The random generator.

    Returns:
        A window that lies inside the resized photo.
    """
    reduced_sizes = [
        (long * patch_size // _PAPER_PATCH_SIZE, short * patch_size // _PAPER_PATCH_SIZE)
        for long, short in ((2560, 1440), (1920, 1080))
    ]
    if photo.height > photo.width:
        reduced_sizes = [photo_size[::-1] for photo_size in reduced_sizes]
    upscale_factor = max(1, patch_size / min(photo.width, photo.height))
    native_size = round(photo.width * upscale_factor), round(photo.height * upscale_factor)
    width, height = rng.choice([native_size] * 3 + reduced_sizes + [(patch_size, patch_size)])
    return FrameWindow(rng.randint(0, width - patch_size), rng.randint(0, height - patch_size), width, height)


class PatchSampler:
    """Samples filtered patches from the images and videos in `directory`, or from the physical engine if None."""

    def __init__(self, directory: Path | None, patch_size: int, recipe: GeneratorRecipe, device: torch.device) -> None:
        self.directory, self.recipe, self.patch_size = directory, recipe, patch_size
        photo_size = (length * self.patch_size // _PAPER_PATCH_SIZE for length in (3840, 2160))
        self.photos = (
            open_directory_photos(directory, device) if directory else open_simulated_photos(*photo_size, device=device)
        )
        self.description = (
            f"Patches of {self.patch_size}×{self.patch_size} from {self.photos.description}, cropped at four "
            f"scales and kept if their sharpness is at least {recipe.sharpness:g} and their "
            f"colorfulness at least {recipe.colourfulness:g}."
        )
        if recipe.banding:
            self.description += (
                f" Broad unidirectional bands hold at least {recipe.banding:.0%} of each one's variance."
            )

    def sample_patches(
        self, count: int, seed: int, preprocess: Callable[[Tensor], Tensor] = lambda patches: patches
    ) -> Tensor:
        """Sample patches that pass the recipe's filters.

        Args:
            count: The number of patches.
            seed: The random seed.
            preprocess: Applied to each group of patches as it is produced, which can reduce memory use.

        Returns:
            Without `preprocess`, shape (count, 3, patch_size, patch_size) in [0, 1].
        """
        groups, patch_count = [], 0
        stream = self._generate_accepted_patches(Random(seed), min(count, _PHOTO_BATCH_SIZE))
        while patch_count < count:
            groups.append(preprocess(next(stream)[: count - patch_count]))
            patch_count += len(groups[-1])
        return torch.cat(groups)

    def _generate_accepted_patches(self, rng: Random, photo_count: int) -> Iterator[Tensor]:
        failure_count = 0
        while failure_count < _MAX_CONSECUTIVE_FAILURES:
            with ThreadPoolExecutor(min(_MAX_THREAD_COUNT, os.cpu_count() or 1)) as executor:
                photos = list(executor.map(self.photos.sample_photo, [rng.getrandbits(62) for _ in range(photo_count)]))
            accepted = []
            for _ in range(_ATTEMPTS_PER_PHOTO):
                if photos:
                    patches = torch.cat([self._sample_patch(photo, rng) for photo in photos])
                    is_accepted = compute_sharpness(patches) >= self.recipe.sharpness
                    is_accepted &= compute_colorfulness(patches) >= self.recipe.colourfulness
                    if self.recipe.banding:
                        is_accepted &= compute_banding(patches) >= self.recipe.banding
                    accepted.append(patches[is_accepted])
                    photos = list(itertools.compress(photos, (~is_accepted).tolist()))
            failure_count = failure_count + photo_count if len(photos) == photo_count else 0
            if not failure_count:
                yield torch.cat(accepted)
        raise MoirekitError(
            f"{failure_count} photos in a row from {self.photos.description} had no patch with visible moiré; "
            f"lower --sharpness ({self.recipe.sharpness:g}), --colourfulness ({self.recipe.colourfulness:g}) "
            f"or --banding ({self.recipe.banding:g})"
        )

    def _sample_patch(self, photo: SourcePhoto, rng: Random) -> Tensor:
        patch = photo.crop_patch(sample_window(photo, self.patch_size, rng), self.patch_size)
        return patch.flip(3) if rng.random() < 0.5 else patch.clone()  # A view would keep the whole photo in memory.
