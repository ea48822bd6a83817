"""The simulator of the subject `print`: scans of printed pages, aligned with their continuous-tone originals."""

from math import log

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.devices import disable_autocast
from ....core.image_ops.color import compute_luma
from ....core.image_ops.filters import apply_box_blur, apply_lowpass, mix_channels, resize_images
from .augmentation import sample_augmented_crops
from .camera import apply_camera_postprocessing, quantize_to_8_bits, simulate_jpeg
from .halftones import apply_am_halftone, apply_fm_halftone, apply_ordered_dither, diffuse_error
from .paper import emboss_paper, render_pencil_drawing
from .rng import BatchRNG
from .screen import sample_screen_mask
from .weights import PrintWeights

_RESIZE_MODE_WEIGHTS = {"antialiased": 0.45, "area": 0.27, "bilinear": 0.14, "nearest-exact": 0.14}
_DITHER_WEIGHTS = {"ordered": 0.68, "screen": 0.2, "diffusion": 0.12}
# The fractions of red, green and blue that real cyan, magenta, yellow and black inks absorb.
_INK_ABSORPTION = ((0.95, 0.35, 0.1), (0.12, 0.92, 0.45), (0.0, 0.07, 0.95), (0.9, 0.9, 0.9))


def simulate_print_pair(rng: BatchRNG, bank: Tensor, size: int, weights: PrintWeights) -> tuple[Tensor, Tensor]:
    """Simulate halftone pages with text and line art, dithered images, or pages without a halftone.

    Args:
        rng: The source of random values.
        bank: Clean squares, uint8, shape (N, 3, S, S).
        size: The output's height and width in pixels.
        weights: The simulator's mixture weights.

    Returns:
        Degraded images and their targets in [0, 1], each of shape (B, 3, size, size).
    """
    selector = rng.shared.random()
    if selector < weights.ordered_dither:
        return _simulate_dithered_pair(rng, bank, size)
    if selector < weights.ordered_dither + weights.continuous_tone:
        return _simulate_continuous_tone_pair(rng, bank, size, weights)
    scans, targets = _simulate_halftone_pair(rng, bank, size, weights)
    # Without these, a spot color or an inset photo makes the remover treat the nearby halftone as image content.
    inset = sample_augmented_crops(rng, bank, size, (0.3, 2)).lerp(
        rng.uniform(-0.2, 1.2, 3).clamp(0, 1), rng.bernoulli(0.6)
    )
    inset_mask = (1 - sample_screen_mask(rng, size, size)) * rng.bernoulli(weights.inset)
    return scans.lerp(inset, inset_mask), targets.lerp(inset, inset_mask)


def _simulate_dithered_pair(rng: BatchRNG, bank: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Dither at the pixel grid, as software and fax machines do. Some results are enlarged or compressed."""
    zoom = rng.shared.choice((2, rng.shared.uniform(0.7, 3))) if rng.shared.random() < 0.2 else 1
    images = sample_augmented_crops(rng, bank, round(size / zoom), (0.3, 2.5))
    images = images.lerp(compute_luma(images), rng.bernoulli(0.65))
    method = rng.shared.choices(list(_DITHER_WEIGHTS), list(_DITHER_WEIGHTS.values()))[0]
    if method == "screen":  # A clustered-dot screen from a raster image processor, at 0° or 45°.
        pitch = rng.uniform(3, 6.5).floor() * 2 ** (rng.bernoulli(0.65) / 2)
        dithered = apply_am_halftone(rng, compute_luma(images), pitch, pixel_aligned=True).round()
        images, dithered = compute_luma(images).expand_as(images), dithered.expand_as(images)
    else:
        dithered = diffuse_error(images) if method == "diffusion" else apply_ordered_dither(rng, images)
    dithered = F.interpolate(dithered, (size, size), mode=rng.shared.choice(("nearest-exact", "bilinear")))
    targets = F.interpolate(images, (size, size), mode="bilinear")
    return quantize_to_8_bits(dithered.lerp(simulate_jpeg(rng, dithered), rng.bernoulli(0.2))), targets


def _simulate_continuous_tone_pair(
    rng: BatchRNG, bank: Tensor, size: int, weights: PrintWeights
) -> tuple[Tensor, Tensor]:
    """Scan photographic prints and drawings. The target keeps all grain, and lacks only the paper's embossing."""
    images = sample_augmented_crops(rng, bank, size, (0.25, 3))
    images = images.lerp(compute_luma(images), rng.bernoulli(0.25))
    images = images.lerp(render_pencil_drawing(rng, images), rng.bernoulli(weights.pencil))
    grain = rng.sample_anisotropic_noise(1, (size, size), 1, 3) * rng.uniform(-0.05, 0.035).clamp(min=0)
    targets = quantize_to_8_bits(images.lerp(apply_camera_postprocessing(rng, images, grain), rng.bernoulli(0.5)))
    return quantize_to_8_bits(targets.lerp(emboss_paper(rng, targets), rng.bernoulli(weights.embossed))), targets


def _simulate_halftone_pair(rng: BatchRNG, bank: Tensor, size: int, weights: PrintWeights) -> tuple[Tensor, Tensor]:
    shared_rng = rng.shared
    low, high = shared_rng.choices(list(weights.pitch_ranges), list(weights.pitch_ranges.values()))[0]
    pitch, gray = low * (high / low) ** shared_rng.random(), shared_rng.random() < weights.gray
    if screentone := shared_rng.random() < weights.screentone:  # Downscaled until its screen aliases.
        pitch, gray = shared_rng.choice([0.707, 1, 1, 1.414, 1.414, 2]) * 1.1 ** shared_rng.uniform(-1, 1), True
    images = sample_augmented_crops(rng, bank, size, (0.3, 1.5 + pitch / 3))
    if screentone or (gray and shared_rng.random() < 0.15):  # Posterize to a few tones.
        steps = rng.uniform(2, 6).floor()
        images = (
            (compute_luma(apply_lowpass(images, shared_rng.uniform(8, 64))) * steps)
            .round()
            .div(steps)
            .expand_as(images)
        )
    images = (images * rng.uniform(0.95, 1.25) - rng.uniform(-0.03, 0.08)).clamp(0, 1)
    image_mask = sample_screen_mask(rng, size, size).clamp(min=rng.bernoulli(0.75)) * rng.bernoulli(0.94)
    coverage = _separate_inks(rng, images, gray) * image_mask
    absorption = _sample_ink_absorption(rng, coverage.shape[1])

    targets = _overprint_inks(coverage, absorption)
    scans = targets.lerp(
        _scan_halftone(rng, coverage, absorption, pitch, screentone, weights.frequency_modulated),
        rng.bernoulli(1 - weights.unscreened),
    )
    line_art = _sample_line_art(rng, bank, size) * (1 - image_mask * rng.bernoulli(0.85))
    ink = rng.uniform(-0.1, 0.2).clamp(min=0).lerp(rng.uniform(0, 1, 3), rng.bernoulli(0 if gray else 0.15))
    ink = ink.lerp(image_mask, rng.bernoulli(0.15))
    pages = torch.cat([scans.lerp(ink, line_art), targets.lerp(ink, line_art)], 1)
    if gray and pitch > 2 and shared_rng.random() < weights.one_bit:
        return _binarize_scans(rng, *pages.chunk(2, 1))
    paper = 1 - (rng.uniform(0, 0.25) + rng.uniform(0, 0.08, 3) * rng.bernoulli(0.6)) * rng.bernoulli(0.55)
    scans, targets = (pages * paper.repeat(1, 2, 1, 1)).chunk(2, 1)
    fibers = rng.sample_anisotropic_noise(1, (size, size), 1, 3) * rng.uniform(-0.03, 0.025).clamp(min=0) * scans
    scans = scans.lerp(apply_camera_postprocessing(rng, scans, fibers), rng.bernoulli(0.65)).clamp(0, 1)
    if gray:
        as_gray = rng.bernoulli(0.6)
        scans, targets = (each.lerp(compute_luma(each), as_gray) for each in (scans, targets))
    return scans, _match_tone_curve(scans, targets)


def _separate_inks(rng: BatchRNG, images: Tensor, gray: bool) -> Tensor:
    if gray:
        return 1 - compute_luma(images)
    black = (1 - images.amax(1, keepdim=True)).pow(rng.uniform(0, 3).clamp(min=1))
    black = black * rng.uniform(-0.6, 1.8).clamp(0, 1)
    return torch.cat([(1 - images / (1 - black).clamp(min=1e-3)).clamp(0, 1), black], 1)


def _sample_ink_absorption(rng: BatchRNG, ink_count: int) -> Tensor:
    """Return each ink's RGB absorption, between ideal and real inks, shape (B, ink_count, 3)."""
    ideal = torch.cat([torch.eye(3), torch.ones(1, 3)])
    ideal, real = (
        each[-ink_count:].to(rng.device, non_blocking=True) for each in (ideal, torch.tensor(_INK_ABSORPTION))
    )
    return ideal.lerp(real, rng.uniform(-0.9, 1.1).clamp(0, 1)[..., 0])


def _overprint_inks(dots: Tensor, absorption: Tensor) -> Tensor:
    reflectance = 1 - dots[:, :1] * absorption[:, 0, :, None, None]
    for ink in range(1, dots.shape[1]):
        reflectance = torch.addcmul(
            reflectance, reflectance * dots[:, ink : ink + 1], absorption[:, ink, :, None, None], value=-1
        )
    return reflectance


def _scan_halftone(
    rng: BatchRNG, coverage: Tensor, absorption: Tensor, pitch: float, screentone: bool, fm_probability: float
) -> Tensor:
    """Render supersampled dots, and downscale them with or without antialiasing."""
    shared_rng, size = rng.shared, coverage.shape[3]
    supersampling = min(4.5, max(shared_rng.choice([1, 1.3, 2]), shared_rng.uniform(4, 9) / pitch))
    supersampling = round(supersampling) if shared_rng.random() < 0.3 else supersampling
    coverage = F.interpolate(coverage, [round(size * supersampling)] * 2, mode="bilinear")
    if shared_rng.random() < fm_probability and not screentone:
        dots = apply_fm_halftone(rng, coverage, supersampling * max(shared_rng.choice([0.5, 1]), pitch / 3.5))
    else:
        pitches = (rng.normal(0.04) + log(pitch * supersampling)).exp()
        dots = apply_am_halftone(rng, coverage, pitches.lerp(pitches.round(), rng.bernoulli(0.15)), screentone)
    reflectance, mode = (
        _overprint_inks(dots, absorption),
        shared_rng.choices(list(_RESIZE_MODE_WEIGHTS), list(_RESIZE_MODE_WEIGHTS.values()))[0],
    )
    mode = shared_rng.choice(["bilinear", "nearest-exact"]) if screentone else mode
    reflectance = (
        resize_images(reflectance, size, size)
        if mode == "antialiased"
        else F.interpolate(reflectance, (size, size), mode=mode)
    )
    artifact = reflectance - _overprint_inks(F.interpolate(coverage, (size, size), mode="bilinear"), absorption)
    # Optics and paper attenuate the dots, and the scanner's sensors tint them.
    tint = rng.normal(0.06, 9).view(-1, 3, 3) * rng.bernoulli(0.25 * (coverage.shape[1] > 1))[..., 0]
    reflectance = reflectance + mix_channels(tint, artifact) - artifact * rng.uniform(-1.3, 0.75).clamp(min=0)
    return reflectance.lerp(apply_box_blur(reflectance, 3), rng.uniform(-1, 1).clamp(min=0))


def _sample_line_art(rng: BatchRNG, bank: Tensor, size: int) -> Tensor:
    """Return a solid-ink mask, shape (B, 1, size, size), by thresholding a crop of text or a photograph."""
    luma = compute_luma(sample_augmented_crops(rng, bank, size, (0.5, 5)))
    contrast = (luma - luma.flatten(1).median(1).values.view(-1, 1, 1, 1)).abs()
    contrast = contrast / contrast.amax((2, 3), keepdim=True).clamp(min=0.2)
    return ((contrast - rng.uniform(0.35, 0.55)) * rng.log_uniform(3, 9) + 0.5).clamp(0, 1)


def _binarize_scans(rng: BatchRNG, scans: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    noise = rng.sample_white_noise(1, *scans.shape[2:]) * rng.uniform(0, 0.06)
    threshold = (scans.amin((1, 2, 3), keepdim=True).clamp(max=0.3) + 1) / 2
    bits = (compute_luma(scans) + noise > threshold + rng.normal(0.07)).float().expand_as(scans)
    return bits, _match_tone_curve(bits, compute_luma(targets).expand_as(scans))


def _match_tone_curve(scans: Tensor, targets: Tensor) -> Tensor:
    """Apply to `targets` the tone curve that thresholding and clipping gave `scans`, so that descreening keeps tone."""
    knots = torch.linspace(0, 1, 7, device=scans.device)
    with disable_autocast(scans.device):
        basis = (1 - 6 * (targets.flatten(2)[..., None] - knots).abs()).clamp_(min=0)
        # Weight flat areas only: blur lightens thin dark lines, and the target must keep them dark.
        weighted_basis = (
            basis
            / (1 + (apply_box_blur((targets - apply_box_blur(targets, 3)).abs(), 3) / 0.02).square()).flatten(2)[
                ..., None
            ]
        )
        gram = weighted_basis.mT @ basis + 30 * torch.eye(len(knots), device=scans.device)
        shifts = torch.linalg.inv_ex(gram)[0] @ (weighted_basis.mT @ (scans - targets).flatten(2)[..., None])
        return (targets + (basis @ shifts).view_as(targets)).clamp(0, 1)
