"""Metrics without ground truth: residual texture in flat patches, and changes to moiré-free images."""

import csv
from collections.abc import Callable, Sequence
from math import log10
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from PIL.Image import Resampling
from torch import Tensor

from ...core.errors import MoirekitError
from ...core.image_ops.progress import ProgressCallback
from ...core.image_ops.tiles import Box
from ...core.io.images import read_header, read_rgb
from .metrics import compute_psnr, compute_texture_rms, resample_image

_BOX_SIZE = 128
# Color bands are measured in a smaller box, on the photo downscaled to the size of a window.
_BAND_BOX_SIZE = 64
_VIEW_SIZE = 640
# Texture RMS thresholds, in 8-bit levels.
_MAX_CLEANED_RMS = 1.5
_MIN_VISIBLE_RMS = 3.0
_RMS_FLOOR = 0.3
# Thresholds on the PSNR between input and output.
_MIN_UNTOUCHED_PSNR_DB = 50.0
_MAX_HARMED_PSNR_DB = 40.0
_PSNR_CAP_DB = 60.0

RestoreFunction = Callable[[Tensor], Tensor]
"""Maps a (1, 3, H, W) image in [0, 1] to the restored image."""


class Patch(NamedTuple):
    """A region of an image file that should have no texture, and optionally one of its view without color bands."""

    path: Path
    box: Box
    band_box: Box | None = None


def read_boxes(csv_path: Path) -> list[Patch]:
    """Read the 128×128 patches that a CSV file lists.

    Args:
        csv_path: A file with the columns file, left and top, and optionally band_left and band_top, whose cells may be
            empty. File names are relative to its directory.

    Returns:
        One patch per row.

    Raises:
        MoirekitError: If the file is malformed or empty, or a box is outside its image.
    """
    try:
        lines = [line for line in csv_path.read_text("utf-8-sig").splitlines() if line.strip(" ,;\t")]
        heading, *rows = csv.reader(lines, delimiter=max(",;\t", key=lines[0].count), skipinitialspace=True)
        names = [cell.strip().lower() for cell in heading]
        records = [dict(zip(names, map(str.strip, row), strict=False)) for row in rows]
        patches = [_parse_patch(record, csv_path.parent) for record in records]
    except (ValueError, LookupError, csv.Error) as error:
        raise MoirekitError(f"{csv_path} must be UTF-8 CSV with the columns file, left and top ({error})") from error
    if not patches:
        raise MoirekitError(f"{csv_path} lists no boxes")
    for path, box, band_box in patches:
        header = read_header(path)
        size = header.height, header.width
        for candidate, (height, width), state in (box, size, "upright"), (band_box, _get_view_size(size), "downscaled"):
            if candidate and not (
                min(candidate.top, candidate.left) >= 0 and candidate.bottom <= height and candidate.right <= width
            ):
                raise MoirekitError(
                    f"{csv_path}: a box of {candidate.right - candidate.left} pixels at {candidate.left}, "
                    f"{candidate.top} is not inside {path}, which is {width}×{height} when {state}"
                )
    return patches


def _parse_patch(record: dict[str, str], directory: Path) -> Patch:
    def parse_box(prefix: str, size: int) -> Box:
        left, top = int(record[f"{prefix}left"]), int(record[f"{prefix}top"])
        return Box(top, left, top + size, left + size)

    band_box = parse_box("band_", _BAND_BOX_SIZE) if record.get("band_left") or record.get("band_top") else None
    return Patch(directory / record["file"], parse_box("", _BOX_SIZE), band_box)


def _get_view_size(size: Sequence[int]) -> list[int]:
    return [round(length * _VIEW_SIZE / max(size)) for length in size]


def score_boxes(patches: list[Patch], restore: RestoreFunction, progress: ProgressCallback) -> dict[str, float]:
    """Measure the texture that remains in flat patches.

    Args:
        patches: The patches. Each is cropped after restoring its whole image.
        restore: The remover to evaluate.
        progress: Called with the completed and total patch counts.

    Returns:
        The percentages of patches that are `cleaned` and still `visible`, the mean `texture_cut` in dB and, if any
        patch has a band box, the mean `band_cut` in dB.
    """
    texture_pairs, band_pairs = [], []
    for completed_count, (path, box, band_box) in enumerate(patches, 1):
        images = _read_and_restore(path, restore)
        texture_pairs.append([compute_texture_rms(box.crop_view(image)) for image in images])
        if band_box:
            band_pairs.append([_compute_band_rms(image, band_box) for image in images])
        progress(completed_count, len(patches))
    metrics = {
        "cleaned": 100 * fmean(after <= _MAX_CLEANED_RMS for _, after in texture_pairs),
        "visible": 100 * fmean(after > _MIN_VISIBLE_RMS for _, after in texture_pairs),
        "texture_cut": _compute_mean_reduction_db(texture_pairs),
    }
    return metrics | ({"band_cut": _compute_mean_reduction_db(band_pairs)} if band_pairs else {})


def _compute_band_rms(image: Tensor, box: Box) -> float:
    view = resample_image(image, _get_view_size(image.shape[2:]), Resampling.LANCZOS)
    patch = box.crop_view(view).clamp(0, 1).mul(255).round() / 255
    return compute_texture_rms(patch - patch.mean(1, keepdim=True))


def _compute_mean_reduction_db(rms_pairs: list[list[float]]) -> float:
    return fmean(20 * log10(max(before, _RMS_FLOOR) / max(after, _RMS_FLOOR)) for before, after in rms_pairs)


def score_clean_images(paths: list[Path], restore: RestoreFunction, progress: ProgressCallback) -> dict[str, float]:
    """Measure how much a remover changes images without moiré.

    Args:
        paths: The image files.
        restore: The remover to evaluate.
        progress: Called with the completed and total image counts.

    Returns:
        The percentages of `untouched` and `harmed` images, and the median (`kept`) and minimum (`worst_kept`) PSNR
        against the input in dB.
    """
    psnr_values = []
    for completed_count, path in enumerate(paths, 1):
        psnr_values.append(min(_PSNR_CAP_DB, compute_psnr(*_read_and_restore(path, restore))))
        progress(completed_count, len(paths))
    return {
        "untouched": 100 * fmean(psnr >= _MIN_UNTOUCHED_PSNR_DB for psnr in psnr_values),
        "harmed": 100 * fmean(psnr < _MAX_HARMED_PSNR_DB for psnr in psnr_values),
        "kept": median(psnr_values),
        "worst_kept": min(psnr_values),
    }


def _read_and_restore(path: Path, restore: RestoreFunction) -> tuple[Tensor, Tensor]:
    image = read_rgb(path)[None] / 255
    return image, restore(image).mul_(255).round_().div_(255)
