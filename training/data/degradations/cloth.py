"""Draped cloth: weaves near a sensor's limits, the beats that they cause, and real stripes that must be preserved."""

from math import pi
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.image_ops.color import compute_luma
from ....core.image_ops.filters import apply_lowpass, mix_channels
from .rng import BatchRNG

_FOLD_COUNT = 5
_FOLD_GRID_STEP = 4
# Thread frequencies in cycles per pixel, and angles in radians. The CFA turns (0.5, 0) into blue and orange bands, and
# the diagonal (0.5, 0.5) into green and magenta ones. The next two reach (0.5, 0) by a harmonic. The last one beats
# with the pixel grid, which gives luma bands.
_RESONANCE_WEIGHTS = {(0.5, 0): 0.66, (0.707, pi / 4): 0.14, (0.25, 0): 0.05, (0.354, pi / 4): 0.07, (1, 0): 0.08}
# A weave's components, as multiples of the warp and weft phases.
_WEAVE_HARMONICS = ((1, 0), (0, 1), (1, 1), (1, -1), (2, 0))
# In cycles per pixel. Above the first, a component fades from the target: its alias is a band and no longer a weave.
_PASSBAND_EDGE = 0.6
_STOPBAND_EDGE = 0.72
_BLUE_ORANGE_AXIS = (1, 0, -1)
_GREEN_MAGENTA_AXIS = (0.8, -0.7, 0.8)


class Scene(NamedTuple):
    """Images in [0, 1], shape (B, 3, S, S)."""

    sampled: Tensor
    """Point-sampled, with aliases."""
    target: Tensor
    """Without the aliases that appear as bands."""


class _Drape(NamedTuple):
    coordinates: Tensor
    """Positions on the cloth in pixels, shape (B, 2, S, S)."""
    displacement: Tensor
    """The part of `coordinates` that folds cause."""
    slope: Tensor
    """The typical gradient of `displacement`, shape (B, 1, 1, 1)."""
    shading: Tensor
    """A factor around 1, shape (B, 1, S, S)."""


def add_cloth(rng: BatchRNG, scene: Scene, probability: float, is_resolved: bool) -> Scene:
    """Cover a random region of each image with draped cloth.

    Args:
        rng: The source of random values.
        scene: The background.
        probability: The probability that an image gets cloth.
        is_resolved: If true, the weave is near the Nyquist limit, and a simulated sensor will turn it into color bands.
            If false, the image stands for a downscaled photo or a video frame: only the weave's beats are drawn.

    Returns:
        The scene with the cloth.
    """
    size = scene.target.shape[3]
    drape = _sample_drape(rng, size, rng.log_uniform(0.008, 0.3) if is_resolved else rng.log_uniform(0.03, 0.3))
    dye = _sample_dye(rng, scene.target, drape)
    weave, aliases = _generate_weave(rng, drape) if is_resolved else _generate_beats(rng, drape)
    amplitude = dye.minimum(1.3 - dye)
    target = torch.addcmul(dye, amplitude, weave)
    sampled = torch.addcmul(target, amplitude, aliases)
    mask = _sample_region(rng, scene.target) * rng.bernoulli(probability)
    return Scene(scene.sampled.lerp(sampled.clamp_(0, 1), mask), scene.target.lerp(target.clamp_(0, 1), mask))


def add_striped_cloth(rng: BatchRNG, scene: Scene, probability: float) -> Scene:
    """Add a strip or a region of cloth with real stripes, such as a tie, in colors that include those of moiré.

    Args:
        rng: The source of random values.
        scene: The background.
        probability: The probability that an image gets stripes.

    Returns:
        The scene with the stripes, which are equal in both of its images.
    """
    size = scene.target.shape[3]
    drape = _sample_drape(rng, size, rng.log_uniform(0.01, 0.2))
    mean_color = rng.uniform(0.15, 0.8, 3).lerp(rng.uniform(0.2, 0.7), rng.uniform(-0.3, 1).clamp(min=0))
    deviation = _sample_chroma_axis(rng) * rng.uniform(0.03, 0.35) + rng.normal(0.04)
    has_moire_colors = rng.bernoulli(0.6)
    first_color, second_color = (
        rng.uniform(0.05, 0.95, 3).lerp((mean_color + sign * deviation).clamp(0, 1), has_moire_colors)
        for sign in (1, -1)
    )
    stripes = first_color.lerp(second_color, _generate_stripes(rng, drape, rng.log_uniform(4, 60))) * drape.shading

    x, y = rng.create_pixel_grid(size, size)
    distance = (x + y * rng.normal(0.2) + drape.displacement[:, :1] * rng.uniform(-1, 1).clamp(min=0)).sub_(
        rng.uniform(-0.45, 0.45) * size
    )
    strip = (rng.log_uniform(0.02, 0.2) * size - distance.abs_()).clamp_(0, 1)
    mask = strip.lerp(_sample_region(rng, scene.target), rng.bernoulli(0.2)) * rng.bernoulli(probability)
    return Scene(*(images.lerp(stripes.clamp_(0, 1), mask) for images in scene))


def _sample_drape(rng: BatchRNG, size: int, slope: Tensor) -> _Drape:
    """Sum a few smooth or creased folds for each axis, on a coarse grid."""
    count = 2 * _FOLD_COUNT
    x = torch.linspace(-size / 2, size / 2, size // _FOLD_GRID_STEP + 2, device=rng.device)
    wavelength = rng.log_uniform(90, 900) * rng.log_uniform(0.45, 2.2, count)
    angle = rng.uniform(0, pi) + rng.normal(1, count) * rng.uniform(0.3, 2)
    phase = (x * angle.cos() + x[:, None] * angle.sin()) * (2 * pi / wavelength) + rng.uniform(0, 2 * pi, count)
    folds = (phase + phase.roll(1, 1).sin() * rng.uniform(-0.4, 1).clamp(min=0)).sin()
    folds = folds.lerp((folds.square() + 0.02).sqrt(), rng.bernoulli(0.25) * rng.uniform(0, 1, count).round())
    strength = rng.normal(_FOLD_COUNT**-0.5, count)
    displacement = (folds * (strength * wavelength * slope / (2 * pi))).unflatten(1, (2, -1)).sum(2)
    shading = ((phase.cos() * strength)[:, :_FOLD_COUNT].sum(1, keepdim=True) * rng.log_uniform(0.02, 0.45)).exp()
    displacement, shading = F.interpolate(
        torch.cat([displacement, shading], 1), (size, size), mode="bilinear", align_corners=True
    ).split(2, 1)
    grid = torch.stack(torch.broadcast_tensors(*rng.create_pixel_grid(size, size)))
    return _Drape(grid + displacement, displacement, slope, shading)


def _sample_region(rng: BatchRNG, images: Tensor) -> Tensor:
    """Return a mask, shape (B, 1, S, S): a blob, or the pixels of about one color, whose outline is a real object's."""
    size = images.shape[3]
    blob = (rng.sample_smooth_noise(1, size, size, rng.shared.choice((3, 4))) + rng.uniform(-0.5, 1.5)) * size
    smooth = apply_lowpass(images, 6)
    distance = (smooth - smooth[..., size // 2, size // 2, None, None]).abs_().mean(1, keepdim=True)
    similarity = (distance.mean((2, 3), keepdim=True) * rng.uniform(0.6, 1.5) - distance) * 400
    return (blob.lerp(similarity, rng.bernoulli(0.25)) * rng.log_uniform(0.04, 0.5)).clamp_(0, 1)


def _sample_dye(rng: BatchRNG, images: Tensor, drape: _Drape) -> Tensor:
    """Return the cloth without its weave: plain or printed with `images`, shaded, sometimes with stripes or checks."""
    color = (rng.uniform(0.12, 0.8) * (rng.normal(1, 3) * rng.log_uniform(0.03, 0.5)).exp()).clamp(0.03, 0.92)
    luma = compute_luma(images)
    plain = color * (1 + (luma - luma.mean((2, 3), keepdim=True)) * rng.uniform(-1.5, 1).clamp(min=0))
    dye = plain.lerp(images, rng.bernoulli(0.2) * rng.uniform(0.3, 1.5).clamp(max=1))
    stripe_color = (color + rng.normal(0.2) + rng.normal(0.2, 3) * rng.bernoulli(0.7)).clamp(0.03, 0.95)
    dye = dye.lerp(stripe_color, _generate_stripes(rng, drape, rng.log_uniform(8, 90)) * rng.bernoulli(0.22))
    fibers = rng.sample_anisotropic_noise(1, images.shape[2:], 1, 3) * rng.uniform(-0.04, 0.06).clamp(min=0)
    return (dye * (drape.shading + fibers)).clamp_(0, 1)


def _generate_stripes(rng: BatchRNG, drape: _Drape, period: Tensor) -> Tensor:
    """Return stripes or checks in [0, 1], shape (B, 1, S, S), whose edges are at least a pixel wide."""
    cycles = mix_channels(_create_rotations(rng.uniform(0, pi) * rng.bernoulli(0.7)), drape.coordinates) / period
    waves = (2 * pi * (cycles + rng.uniform(0, 1, 2))).cos() - rng.uniform(-0.9, 0.9).clamp(min=0)
    first, second = (waves * (period / 12 * rng.uniform(0.2, 1.2)).clamp(min=0.5) + 0.5).clamp_(0, 1).split(1, 1)
    return first.lerp(second, rng.bernoulli(0.3) * 0.5)


def _generate_weave(rng: BatchRNG, drape: _Drape) -> tuple[Tensor, Tensor]:
    """Return a weave's relative modulation, split into the components below and above the passband edge."""
    resonances = rng.choice(torch.tensor(list(_RESONANCE_WEIGHTS)), list(_RESONANCE_WEIGHTS.values()))
    frequency, angle = resonances[..., None, None].split(1, 1)
    detuning = rng.log_uniform(0.005, 0.12)
    is_arbitrary = rng.bernoulli(0.12)
    # A somewhat coarser weave gives narrow bands, which JPEG's chroma subsampling separates from the threads.
    frequency = frequency * rng.uniform(0.7, 0.95) ** rng.bernoulli(0.35)
    frequency = (frequency * (rng.normal(1) * detuning).exp()).lerp(rng.log_uniform(0.15, 0.6), is_arbitrary)
    angle = (angle + rng.normal(1) * detuning).lerp(rng.uniform(0, pi), is_arbitrary)
    weft_frequency = (frequency * (rng.normal(1) * detuning).exp()).lerp(
        rng.log_uniform(0.15, 0.6), rng.bernoulli(0.45)
    )
    cycles = mix_channels(_create_rotations(angle), drape.coordinates) * torch.cat([frequency, weft_frequency], 1)
    harmonics = torch.tensor(_WEAVE_HARMONICS).to(cycles, non_blocking=True).expand(len(cycles), -1, -1)

    # Threads are irregular, but that must not count toward their local frequency.
    coarse_cycles = mix_channels(harmonics, cycles[..., ::_FOLD_GRID_STEP, ::_FOLD_GRID_STEP])
    frequency_y, frequency_x = torch.gradient(coarse_cycles, spacing=_FOLD_GRID_STEP, dim=(2, 3))
    passband = (_STOPBAND_EDGE - frequency_x.abs().maximum(frequency_y.abs())) / (_STOPBAND_EDGE - _PASSBAND_EDGE)
    size = cycles.shape[2:]
    passband = F.interpolate(passband.clamp_(0, 1), size, mode="bilinear")
    cycles = cycles + rng.sample_anisotropic_noise(2, size, 4, 30) * rng.uniform(-0.08, 0.1).clamp(min=0)

    amplitudes = torch.cat(
        [
            rng.uniform(1, 1),
            rng.uniform(-0.5, 1.3).clamp(0, 1),
            rng.normal(0.3, 2) * rng.bernoulli(0.45),
            rng.normal(0.2) * rng.bernoulli(0.4),
        ],
        1,
    )
    contrast = rng.log_uniform(0.07, 0.5) * (
        1 + rng.sample_smooth_noise(1, *size) * rng.uniform(-0.4, 0.6).clamp(min=0)
    )
    waves = mix_channels(harmonics, cycles + rng.uniform(0, 1, 2)).mul_(2 * pi).cos_().mul_(amplitudes)
    weave = (waves * passband).sum(1, keepdim=True)
    aliases = waves.sum(1, keepdim=True) - weave
    gain = contrast.clamp(min=0) * (1 + rng.normal(0.3, 3) * rng.bernoulli(0.25))
    return weave * gain, aliases * gain * rng.uniform(0.3, 1)


def _generate_beats(rng: BatchRNG, drape: _Drape) -> tuple[Tensor, Tensor]:
    """Return a faint weave that is unrelated to the bands, and luma and chroma bands that follow the folds.

    A beat amplifies the drape, so its frequency varies by a large factor. That of real stripes is nearly constant.
    """
    size = drape.shading.shape[2:]
    detuning = rng.normal(0.7, 4).view(-1, 2, 2) * drape.slope[..., 0]
    cycles = (drape.displacement + mix_channels(detuning, drape.coordinates)) * rng.uniform(0.5, 1.3)
    cycles = cycles + rng.sample_anisotropic_noise(2, size, 4, 30) * rng.uniform(-0.08, 0.06).clamp(min=0)
    frequency = torch.hypot(*torch.gradient(cycles, dim=(2, 3)))
    envelope = (frequency / rng.log_uniform(0.12, 0.7)).square().clamp(max=30).neg().exp()
    envelope = envelope * torch.cat([rng.uniform(1, 1), rng.uniform(-1.2, 1).clamp(min=0)], 1)
    phase = 2 * pi * (cycles + rng.uniform(0, 1, 2))
    first, second = (phase.cos() * envelope).split(1, 1)

    is_colored = rng.bernoulli(0.6)
    axis = _sample_chroma_axis(rng)
    chroma = first * axis + second * axis.lerp(_sample_chroma_axis(rng), rng.bernoulli(0.5))
    chroma = chroma + phase[:, :1].sin() * envelope[:, :1] * (_sample_chroma_axis(rng) * rng.uniform(-0.6, 0.6).relu())
    contours = (2 * phase[:, :1] + rng.normal(0.5)).cos() * envelope[:, :1].square()
    luma = (first + second) * rng.normal(0.3).lerp(rng.uniform(1, 1), 1 - is_colored)
    luma = luma + contours * rng.normal(0.25) * rng.bernoulli(0.5)
    focus = (1 + rng.sample_smooth_noise(1, *size) * rng.uniform(-0.4, 0.6).clamp(min=0)).clamp(min=0)
    beats = torch.addcmul(luma, chroma, is_colored) * focus * rng.log_uniform(0.05, 0.3)

    threads = mix_channels(_create_rotations(rng.uniform(0, pi)), drape.coordinates) * rng.uniform(0.15, 0.36, 2)
    weave = (2 * pi * threads).cos().sum(1, keepdim=True) * rng.log_uniform(0.01, 0.08) * rng.bernoulli(0.25)
    return weave, beats


def _sample_chroma_axis(rng: BatchRNG) -> Tensor:
    """Return an RGB direction near one of the two along which a Bayer CFA aliases, shape (B, 3, 1, 1)."""
    axes = rng.choice(torch.tensor([_BLUE_ORANGE_AXIS, _GREEN_MAGENTA_AXIS]), (0.7, 0.3))
    return axes[..., None, None] + rng.normal(0.22, 3)


def _create_rotations(angle: Tensor) -> Tensor:
    """Return a rotation matrix for each `angle`, shape (B, 2, 2)."""
    return torch.cat([angle.cos(), angle.sin(), -angle.sin(), angle.cos()], 1).view(-1, 2, 2)
