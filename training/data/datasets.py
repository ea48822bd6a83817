"""Data sets of pairs, in their published directory layouts."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.errors import MoirekitError
from ...core.io.images import find_image_files, read_rgb
from .layouts import LAYOUTS, FilePattern, LayoutName
from .loader import read_headers

TIP_IMAGE_SIZE = 256
_MAX_REPORTED_PROBLEMS = 5


class ImagePair(NamedTuple):
    """The files of one pair, and the target's size in pixels."""

    name: str
    degraded: Path
    target: Path
    width: int
    height: int
    reduced: bool = False
    """Whether the target is smaller than the degraded image."""


@dataclass(frozen=True)
class PairDataset:
    """The pairs of one split, and their layout."""

    layout: LayoutName
    pairs: list[ImagePair]


def find_pairs(root: Path, layout: LayoutName = "auto", reduce: bool = False) -> PairDataset:
    """Find every pair of one split.

    Args:
        root: The split's directory.
        layout: The directory layout, or `auto` to detect it.
        reduce: Allow targets that are smaller than their degraded images.

    Returns:
        The pairs, sorted by name.

    Raises:
        MoirekitError: If there are no pairs, or a file has no partner or one of another size.
    """
    if not root.is_dir():
        raise MoirekitError(f"{root} is not a directory")
    if layout == "auto":
        layout = _detect_layout(root)
    degraded_pattern, target_pattern = LAYOUTS[layout]
    (degraded_files, problems), (target_files, target_problems) = (
        _index_files(root, degraded_pattern),
        _index_files(root, target_pattern),
    )
    problems += target_problems
    problems += [f"{path} has no target" for name, path in degraded_files.items() if name not in target_files]
    problems += [f"{path} has no photo" for name, path in target_files.items() if name not in degraded_files]
    names = sorted(degraded_files.keys() & target_files.keys())
    pairs = []
    headers = (read_headers([files[name] for name in names]) for files in (degraded_files, target_files))
    for name, degraded, target in zip(names, *headers, strict=True):
        differs = (degraded.width, degraded.height) != (target.width, target.height)
        pairs.append(ImagePair(name, degraded_files[name], target_files[name], target.width, target.height, differs))
        if differs and not (reduce and target.width <= degraded.width and target.height <= degraded.height):
            sizes = (f"{each.width}×{each.height}" for each in (degraded, target))
            problems.append(f"{degraded_files[name]} and {target_files[name]} differ in size ({' and '.join(sizes)})")
    if problems:
        if len(problems) > _MAX_REPORTED_PROBLEMS:
            problems[_MAX_REPORTED_PROBLEMS:] = [f"and {len(problems) - _MAX_REPORTED_PROBLEMS} more"]
        raise MoirekitError("; ".join(problems))
    if not pairs:
        raise MoirekitError(f"{root} has no pairs like {degraded_pattern.example} and {target_pattern.example}")
    return PairDataset(layout, pairs)


def describe_pairs(dataset: PairDataset) -> str:
    """Describe `dataset` for a model card. Files cannot show that a pair is real, so it never claims that."""
    synthetic_count = sum(_has_synthesis_record(pair) for pair in dataset.pairs)
    if synthetic_count == len(dataset.pairs):
        return f"{synthetic_count:,} synthetic pairs made by moirekit"
    suffix = f" ({synthetic_count:,} of them synthetic, made by moirekit)" if synthetic_count else ""
    return f"{len(dataset.pairs):,} pairs{suffix}"


def _has_synthesis_record(pair: ImagePair) -> bool:
    """Return whether `moirekit add --pairs` left its JSON record beside `pair`."""
    try:
        record = json.loads(pair.target.with_name(f"{Path(pair.name).name}.json").read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(record, dict) and "moirekit" in record


def read_pair(pair: ImagePair, layout: LayoutName) -> tuple[Tensor, Tensor]:
    """Read a pair as its data set's protocol scores it.

    Args:
        pair: The files.
        layout: The data set's layout; `tip2018` images are cropped and resized.

    Returns:
        The degraded image and the target, uint8, each of shape (3, H, W).
    """
    pixels = read_rgb(pair.degraded), read_rgb(pair.target)
    return (crop_tip_image(pixels[0]), crop_tip_image(pixels[1])) if layout == "tip2018" else pixels


def crop_tip_image(pixels: Tensor, shift_x: int = 0, shift_y: int = 0) -> Tensor:
    """Crop the central two thirds of a TIP2018 image, which excludes its border, and resize them.

    Args:
        pixels: Uint8, shape (C, H, W).
        shift_x: The crop's shift to the right in pixels.
        shift_y: The crop's shift downward in pixels.

    Returns:
        Uint8, shape (C, 256, 256).
    """
    height, width = pixels.shape[1:]
    box = pixels[
        :,
        max(0, height // 6 + shift_y) : 5 * height // 6 + shift_y,
        max(0, width // 6 + shift_x) : 5 * width // 6 + shift_x,
    ]
    resized = F.interpolate(box[None].float(), (TIP_IMAGE_SIZE, TIP_IMAGE_SIZE), mode="bilinear", antialias=True)
    return resized[0].round().to(torch.uint8)


def _detect_layout(root: Path) -> LayoutName:
    for name, patterns in LAYOUTS.items():
        if _index_files(root, patterns[0])[0]:
            return name
    examples = ", ".join(f"{degraded.example} with {target.example}" for degraded, target in LAYOUTS.values())
    raise MoirekitError(f"{root} has no pairs in a known layout ({examples}); give the directory of one split")


def _index_files(root: Path, pattern: FilePattern) -> tuple[dict[str, Path], list[str]]:
    """Return the files that match `pattern` by pair name, and an error message for each invalid file."""
    directory = root / pattern.directory
    files: dict[str, Path] = {}
    problems = []
    for path in find_image_files(directory, recursive=True) if directory.is_dir() else []:
        if match := re.fullmatch(pattern.stem, path.stem):
            name = (path.parent.relative_to(directory) / match[1]).as_posix()
            if files.setdefault(name, path) != path:
                problems.append(f"{files[name]} and {path} would share a partner")
        elif pattern.directory:
            problems.append(f"{path} is not named like {pattern.example}")
    return files, problems
