"""Scores the subjects `print` and `fabric`: python -m benchmarks.subjects DIRECTORY [print|paper|fabric|suits ...]

The degradations here share no code with the training simulators.
"""

import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

import moirekit

CROP_SIZE = 448
BORDER_WIDTH = 8
PITCHES = (2.3, 3, 4, 5.5, 7)
HALFTONE_SCREENS = {
    "CMYK, round": (15, 75, 0, 45),
    "CMY, round": (75, 15, 30),
    "gray, round": (45,),
    "gray, lines": (33,),
}
DEMOSAIC_METHODS = ("bilinear", "malvar", "edges")
# The RMS gradient of the drape. Bands are about 2 / slope pixels apart.
SUIT_SLOPES = {"narrow": 0.1, "medium": 0.04, "wide": 0.012}
_SUIT_COLORS = ((0.45, 0.45, 0.47), (0.2, 0.24, 0.38), (0.5, 0.42, 0.33), (0.66, 0.66, 0.62), (0.25, 0.25, 0.25))
_TIE_COLORS = (((0.65, 0.12, 0.15), (0.12, 0.15, 0.5)), ((0.8, 0.5, 0.2), (0.2, 0.4, 0.7)))
_CLOTH_EDGE_WIDTH = 4
_EARLY_STOP_DB = 0.3
_SUPERSAMPLING = 4
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


def simulate_halftone(image: np.ndarray, pitch: float, screen: str) -> np.ndarray:
    """Halftone `image`, shape (H, W, 3) in [0, 1], at `pitch` pixels, and simulate a scan with blur and noise."""
    inks, angles = 1 - image, HALFTONE_SCREENS[screen]
    if len(angles) == 4:
        black = 0.6 * inks.min(2, keepdims=True)
        inks = np.dstack([(inks - black) / (1 - black), black])
    y, x = np.ogrid[: image.shape[0] * _SUPERSAMPLING, : image.shape[1] * _SUPERSAMPLING]
    plates = []
    for ink, angle in zip(inks.transpose(2, 0, 1), np.radians(angles), strict=False):
        u, v = (
            (x * np.cos(direction) + y * np.sin(direction)).astype(np.float32)
            for direction in (angle, angle + np.pi / 2)
        )
        spot_function = np.cos(u * (2 * np.pi / pitch / _SUPERSAMPLING))
        if "round" in screen:
            spot_function += np.cos(v * (2 * np.pi / pitch / _SUPERSAMPLING))
        thresholds = np.quantile(spot_function[::7, ::11], np.linspace(0, 1, 256))
        thresholds[[0, -1]] = -3, 3
        coverage = np.asarray(Image.fromarray(np.rint(ink * 255).astype(np.uint8)).resize(spot_function.shape[::-1], 3))
        plates.append(spot_function >= thresholds[coverage])
    reflectance = np.dstack(
        [plate & plates[-1] for plate in plates[:3]] if len(plates) == 4 else plates * (3 // len(plates))
    )
    scan = np.asarray(Image.fromarray(reflectance.astype(np.uint8) * 255).reduce(_SUPERSAMPLING)) / 255
    return _quantize_to_8_bits(
        ndimage.gaussian_filter(scan, (0.4, 0.4, 0)) + np.random.default_rng(0).normal(0, 0.004, scan.shape)
    )


def simulate_demosaicing(image: np.ndarray, method: str) -> np.ndarray:
    """Demosaic a GRBG mosaic of `image`: bilinear, malvar (Malvar, He and Cutler, 2004) or edges (Hamilton-Adams)."""
    y, x = np.ogrid[: image.shape[0], : image.shape[1]]
    cfa_masks = np.dstack([(y % 2 == 0) & (x % 2 == 1), (y + x) % 2 == 0, (y % 2 == 1) & (x % 2 == 0)])
    raw = (image * cfa_masks).sum(2)

    def convolve(plane: np.ndarray, kernel: object) -> np.ndarray:
        return ndimage.convolve(plane, np.array(kernel, float), mode="mirror")

    tent = np.outer([1, 2, 1], [1, 2, 1]) / 4
    red, blue = (convolve(raw * cfa_masks[..., index], tent) for index in (0, 2))
    green = convolve(raw * cfa_masks[..., 1], np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4)
    second_derivatives = [convolve(raw, np.reshape([-1, 0, 2, 0, -1], shape)) for shape in ((1, 5), (5, 1))]
    if method == "malvar":
        corners = 4 * raw - convolve(raw, [[1, 0, 1], [0, 0, 0], [1, 0, 1]])
        at_green = [
            (corners + first - second / 2) / 8 for first, second in (second_derivatives, second_derivatives[::-1])
        ]
        correction = sum(second_derivatives) / 8
        green += correction * ~cfa_masks[..., 1]
        red += np.where(cfa_masks[..., 1], np.where(y % 2 == 0, *at_green), 1.5 * correction * cfa_masks[..., 2])
        blue += np.where(cfa_masks[..., 1], np.where(y % 2 == 1, *at_green), 1.5 * correction * cfa_masks[..., 0])
    elif method == "edges":
        shapes = (1, 3), (3, 1)
        estimates = [
            convolve(raw, np.reshape([0.5, 0, 0.5], shape)) + derivative / 4
            for shape, derivative in zip(shapes, second_derivatives, strict=True)
        ]
        gradients = [
            abs(convolve(raw, np.reshape([1, 0, -1], shape))) + abs(derivative)
            for shape, derivative in zip(shapes, second_derivatives, strict=True)
        ]
        green = np.where(cfa_masks[..., 1], raw, np.where(gradients[0] < gradients[1], *estimates))
        red, blue = (green + convolve((raw - green) * cfa_masks[..., index], tent) for index in (0, 2))
    return _quantize_to_8_bits(np.dstack([red, green, blue]))


class Suit(NamedTuple):
    """A photo and its target, shape (H, W, 3), and a mask of the cloth without the tie, shape (H, W)."""

    photo: np.ndarray
    target: np.ndarray
    cloth_mask: np.ndarray


def simulate_suit(background: np.ndarray, slope: float, seed: int) -> Suit:
    """Photograph a draped weave near the Nyquist limit, with a striped tie, in front of `background`, as a JPEG."""
    rng = np.random.default_rng(seed)
    height, width = background.shape[:2]
    y, x = np.mgrid[:height, :width]
    folds = [ndimage.gaussian_filter(rng.normal(size=(height, width)), (45, 28), mode="wrap") for _ in range(2)]
    folds = [fold * slope / np.gradient(fold, axis=axis).std() for fold, axis in zip(folds, (1, 0), strict=True)]
    warp, weft = (
        np.cos(np.pi * (position * (1 + rng.normal(0, slope / 2)) + fold))
        for position, fold in zip((x, y), folds, strict=True)
    )
    weave = (warp + 0.5 * weft, weft, 0.7 * warp + weft + 0.4 * warp * weft, warp * weft + 0.4 * warp)[seed % 4]
    shading = 1 + 0.1 * folds[0] / folds[0].std()
    cloth = (shading * (1 + rng.uniform(0.12, 0.25) * weave))[..., None] * _SUIT_COLORS[seed % len(_SUIT_COLORS)]
    stripes = np.clip(0.5 + np.sin((x + y) / rng.uniform(2, 5)), 0, 1)[..., None]
    first_color, second_color = _TIE_COLORS[seed % len(_TIE_COLORS)]
    is_suit = np.hypot(x / width - 0.5, y / height - 0.65) < 0.42
    is_tie = is_suit & (abs(x / width - 0.5) < 0.05)
    target = np.where(is_suit[..., None], cloth, background)
    target = np.where(is_tie[..., None], stripes * first_color + (1 - stripes) * second_color, target).clip(0, 1)
    photo = compress_jpeg(simulate_demosaicing(target, DEMOSAIC_METHODS[seed % len(DEMOSAIC_METHODS)]))
    return Suit(photo, target, is_suit & ~is_tie)


def simulate_ordered_dither(image: np.ndarray, bit_count: int) -> np.ndarray:
    """Binarize `image`, shape (H, W, 3), with a Bayer matrix of 2**`bit_count` pixels a side."""
    y, x = np.ogrid[: image.shape[0], : image.shape[1]]
    ranks = sum((2 * ((x ^ y) >> bit & 1) + (y >> bit & 1)) * 4 ** (bit_count - 1 - bit) for bit in range(bit_count))
    return (image > (np.asarray(ranks)[..., None] + 0.5) / 4**bit_count).astype(float)


def simulate_embossed_paper(image: np.ndarray, pitch: float, angle: float) -> np.ndarray:
    """Light a hexagonal lattice of bumps from one side. Its rows are `pitch` pixels apart, at `angle` radians."""
    y, x = np.ogrid[: image.shape[0], : image.shape[1]]
    directions = angle + np.arange(3) * np.pi / 3
    relief = np.exp(sum(np.cos((x * np.cos(each) + y * np.sin(each)) * 2 * np.pi / pitch) for each in directions) / 3)
    slope = np.gradient(relief, axis=0)
    return _quantize_to_8_bits(image + (0.045 * slope / slope.std())[..., None] * (0.5 + 0.5 * image))


def simulate_pencil_drawing(size: int, seed: int) -> np.ndarray:
    """Draw hatching whose graphite adheres to the peaks of the paper's grain. Returns shape (size, size, 3)."""
    rng = np.random.default_rng(seed)
    pressure = np.zeros((size, size))
    for _ in range(12):
        layer = Image.new("L", (size, size))
        start, stroke, step = rng.uniform(0, size, 2), rng.normal(0, size / 4, 2), rng.normal(0, 3, 2)
        for index in range(25):
            point = start + index * step + rng.normal(0, 1.5, 2)
            ImageDraw.Draw(layer).line([*point, *(point + stroke)], int(rng.uniform(60, 200)), int(rng.integers(2, 6)))
        pressure += ndimage.gaussian_filter(np.asarray(layer) / 255, 0.8)
    grain = ndimage.gaussian_filter(rng.normal(size=(size, size)), rng.uniform(0.5, 1))
    graphite = np.clip(np.minimum(pressure, 0.9) * (1 + 0.5 * grain / grain.std()), 0, 1)
    return _quantize_to_8_bits((0.95 - 0.7 * graphite)[..., None] * [1, 0.99, 0.96])


def compress_jpeg(image: np.ndarray) -> np.ndarray:
    """Round-trip through JPEG at quality 90, with 4:2:0 chroma subsampling."""
    Image.fromarray(np.rint(image * 255).astype(np.uint8)).save(buffer := io.BytesIO(), "JPEG", quality=90)
    return np.asarray(Image.open(buffer)) / 255


def restore_image(image: np.ndarray, subject: str) -> np.ndarray:
    images = torch.from_numpy(image).float().permute(2, 0, 1)[None]
    return _quantize_to_8_bits(moirekit.remove(images, subject=subject)[0].permute(1, 2, 0).numpy())


def compute_psnr(image: np.ndarray, target: np.ndarray) -> float:
    return -10 * np.log10(((image - target)[BORDER_WIDTH:-BORDER_WIDTH, BORDER_WIDTH:-BORDER_WIDTH] ** 2).mean() + 1e-6)


def compute_chroma(image: np.ndarray) -> np.ndarray:
    """Return Cb and Cr, shape (H, W, 2)."""
    return (image[..., [2, 0]] - (image @ _LUMA_WEIGHTS)[..., None]) * [0.564, 0.713]


def compute_best_blur_psnr(image: np.ndarray, target: np.ndarray) -> float:
    """Return the highest PSNR against `target` over Gaussian blurs of `image`."""
    best_psnr = compute_psnr(image, target)
    for sigma in 0.3 * 1.12 ** np.arange(28):
        if (
            score := compute_psnr(ndimage.gaussian_filter(image, (sigma, sigma, 0)), target)
        ) < best_psnr - _EARLY_STOP_DB:
            break
        best_psnr = max(best_psnr, score)
    return best_psnr


def compute_print_scores(image: np.ndarray, pitch: float, screen: str) -> tuple[float, float]:
    """Return the PSNR of the best blur and of the print model."""
    image = np.dstack([image @ _LUMA_WEIGHTS] * 3) if "gray" in screen else image
    scan = simulate_halftone(image, pitch, screen)
    return compute_best_blur_psnr(scan, image), compute_psnr(restore_image(scan, "print"), image)


def compute_fabric_scores(image: np.ndarray, method: str, use_jpeg: bool = False) -> tuple[float, float]:
    """Return the chroma PSNR of the best blur and of the fabric model."""
    degraded = compress_jpeg(simulate_demosaicing(image, method)) if use_jpeg else simulate_demosaicing(image, method)
    return compute_best_blur_psnr(compute_chroma(degraded), compute_chroma(image)), compute_psnr(
        compute_chroma(restore_image(degraded, "fabric")), compute_chroma(image)
    )


class SuitScores(NamedTuple):
    false_color: float
    """The RMS chroma error on the cloth, relative to the photo's."""
    weave: float
    """The RMS high-pass luma on the cloth, relative to the photo's."""
    background_gain: float
    """The change in PSNR outside the cloth, in dB."""


def compute_suit_scores(suit: Suit, restored: np.ndarray) -> SuitScores:
    """Compare `restored` and `suit.photo` with the target. Pixels near the cloth's edge are not scored."""
    cloth, background = (
        ndimage.binary_erosion(mask, iterations=_CLOTH_EDGE_WIDTH) for mask in (suit.cloth_mask, ~suit.cloth_mask)
    )

    def measure_energies(image: np.ndarray) -> np.ndarray:
        luma, error = image @ _LUMA_WEIGHTS, image - suit.target
        parts = compute_chroma(error)[cloth], (luma - ndimage.gaussian_filter(luma, 1))[cloth], error[background]
        return np.array([np.mean(part**2) for part in parts])

    false_color, weave, background_error = measure_energies(restored) / measure_energies(suit.photo)
    return SuitScores(false_color**0.5, weave**0.5, -10 * np.log10(background_error))


def compute_dither_scores(image: np.ndarray, bit_count: int) -> tuple[float, float]:
    """Return the PSNR of the best blur and of the print model, for a grayscale ordered dither of `image`."""
    image = np.dstack([image @ _LUMA_WEIGHTS] * 3)
    dithered = simulate_ordered_dither(image, bit_count)
    return compute_best_blur_psnr(dithered, image), compute_psnr(restore_image(dithered, "print"), image)


def compute_embossing_gain(image: np.ndarray, pitch: float, angle: float) -> float:
    """Return the PSNR that the subject `print` gains on embossed paper, in dB."""
    scan = simulate_embossed_paper(image, pitch, angle)
    return compute_psnr(restore_image(scan, "print"), image) - compute_psnr(scan, image)


def _quantize_to_8_bits(image: np.ndarray) -> np.ndarray:
    return np.rint(image.clip(0, 1) * 255) / 255


def _load_center_crop(path: Path) -> np.ndarray:
    image = Image.open(path).convert("RGB")
    left, top = (max(0, size - CROP_SIZE) // 2 for size in image.size)
    return np.asarray(image)[top : top + CROP_SIZE, left : left + CROP_SIZE] / 255


def _print_row(label: str, scores: list[tuple[float, float]]) -> None:
    blur_psnr, model_psnr = np.array(scores).T
    gain = model_psnr - blur_psnr
    print(f"| {label} | {blur_psnr.mean():.2f} | {model_psnr.mean():.2f} | {gain.mean():+.2f} | {gain.min():+.2f} |")


def score_print(images: list[np.ndarray]) -> None:
    for pitch in PITCHES:
        screens = list(HALFTONE_SCREENS) * len(images)
        _print_row(
            f"Print, pitch {pitch}",
            [compute_print_scores(image, pitch, shape) for image, shape in zip(images, screens, strict=False)],
        )


def score_paper(images: list[np.ndarray]) -> None:
    _print_row("Ordered dither", [compute_dither_scores(image, 2 + index % 2) for index, image in enumerate(images)])
    gains = [compute_embossing_gain(image, (5, 7.3, 10, 14)[index % 4], index) for index, image in enumerate(images)]
    print(f"Embossed paper: {np.mean(gains):+.1f} dB over the input, and {min(gains):+.1f} dB at worst")
    for label, pages in (
        ("Pencil drawings", [simulate_pencil_drawing(CROP_SIZE, seed) for seed in range(4)]),
        ("Photos without a halftone", images),
    ):
        psnr = [compute_psnr(restore_image(page, "print"), page) for page in pages]
        print(f"{label}: {np.mean(psnr):.1f} dB against the input, and {min(psnr):.1f} dB at worst")


def score_suits(images: list[np.ndarray]) -> None:
    for label, slope in SUIT_SLOPES.items():
        suits = (simulate_suit(image, slope, seed) for seed, image in enumerate(images))
        scores = [compute_suit_scores(suit, restore_image(suit.photo, "fabric")) for suit in suits]
        false_color, weave, gain = np.array(scores).T
        print(
            f"Suits, {label} bands: {false_color.mean():.0%} of the false color is left ({false_color.max():.0%} at "
            f"worst), and {weave.mean():.0%} of the weave ({weave.min():.0%}); the rest changes by "
            f"{gain.mean():+.2f} dB ({gain.min():+.2f})"
        )


def score_fabric(images: list[np.ndarray]) -> None:
    for method in DEMOSAIC_METHODS:
        _print_row(f"Fabric, {method}", [compute_fabric_scores(image, method) for image in images])
    _print_row("Fabric, malvar, then JPEG", [compute_fabric_scores(image, "malvar", use_jpeg=True) for image in images])
    clean_psnr = [compute_psnr(restore_image(image, "fabric"), image) for image in images]
    print(
        f"Fabric, with no moiré: {np.mean(clean_psnr):.1f} dB against the input, and {min(clean_psnr):.1f} dB at worst"
    )


if __name__ == "__main__":
    scorers: dict[str, Callable[[list[np.ndarray]], None]] = {
        "print": score_print,
        "paper": score_paper,
        "fabric": score_fabric,
        "suits": score_suits,
    }
    print("| | Best blur | moirekit | Lead | Minimum lead |\n|---|---|---|---|---|")
    for name in sys.argv[2:] or scorers:
        scorers[name]([_load_center_crop(path) for path in sorted(Path(sys.argv[1]).iterdir())])
