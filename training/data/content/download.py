"""Collecting clean images and their licenses in a directory, and packing that directory into one file."""

import json
import os
import random
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from io import BytesIO
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from ....core.errors import MoirekitError
from ....core.io.atomic import write_atomically
from . import packages
from .collection import MANIFEST_FILE, decode_image, list_image_files
from .github import load_github_sources

MAX_PACK_BYTES = 25_000_000
PACK_QUALITY = 68
MAX_PIXEL_COUNT = 1152 * 768
MIN_IMAGE_SIZE = 256
_MIN_DECODED_SIZE = 1536
_MIN_CHANNEL_STD = 6
"""In 8-bit levels. An image below this in every channel is dropped as nearly empty."""
_MAX_THUMBNAIL_CORRELATION = 0.985
"""An image above this with any kept image is dropped as a duplicate."""

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Candidate:
    """An image file that may be added to a collection."""

    data: bytes
    source: str
    license_name: str
    weight: int = 1
    downscale_factor: float = 1


def build_collection(
    output: Path, *, source_directory: Path | None, license_name: str, github: bool, progress: Progress
) -> Counter[str]:
    """Write a collection to a new directory.

    Args:
        output: The directory to create. It must be absent or empty.
        source_directory: The user's images. Without it, images and fonts come from Debian packages.
        license_name: The license recorded for the images of `source_directory`.
        github: Add the public image sets in github.json.
        progress: Called with the completed and the total count.

    Returns:
        The number of images that were "kept", and the number dropped for each reason.
    """
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise MoirekitError(f"{output} already exists and is not an empty directory; choose another")
    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=output.parent) as temporary:
        temp_directory, directory = Path(temporary), Path(temporary, "collection")
        if source_directory:
            fonts = []
            candidates = _read_user_images(source_directory, license_name, progress)
        else:
            fonts = list(_download_debian_fonts(temp_directory, directory))
            candidates = _download_debian_images(temp_directory, directory, progress)
        if github:
            candidates = chain(candidates, _download_github_images(temp_directory, progress))
        rows, counts = _select_and_write_images(candidates, directory)
        if not rows:
            raise MoirekitError(
                f"every image in {source_directory} is nearly empty or under {MIN_IMAGE_SIZE} pixels a side"
            )
        _write_file(directory / MANIFEST_FILE, _encode_manifest(rows, fonts))
        if output.exists():
            output.rmdir()
        directory.rename(output)
    return counts


def write_pack(directory: Path, pack: Path, *, progress: Progress, max_bytes: int = MAX_PACK_BYTES) -> int:
    """Pack a collection as a ZIP file, with as many of its images as fit.

    Args:
        directory: The output of `build_collection`.
        pack: The file to write.
        progress: Called with the completed and the total count.
        max_bytes: The file's maximum size.

    Returns:
        The number of images packed.
    """
    manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
    rows, packed, worker_count = manifest["pictures"], [], os.cpu_count() or 1
    random.Random(0).shuffle(rows)  # If not all images fit, those that do are an unbiased sample.
    pack.parent.mkdir(parents=True, exist_ok=True)
    with (
        write_atomically(pack) as partial,
        zipfile.ZipFile(partial, "w") as archive,
        ThreadPoolExecutor(worker_count) as executor,
    ):
        for path in sorted([*directory.glob("fonts/*/*"), *directory.glob("licences/*")]):
            archive.write(path, path.relative_to(directory), zipfile.ZIP_LZMA if path.match("fonts/*/*") else None)
        remaining_bytes = max_bytes - len(_encode_manifest([], manifest["fonts"])) - 256
        remaining_bytes -= sum(entry.compress_size + 256 for entry in archive.infolist())
        for row, data in zip(
            rows, executor.map(lambda row: _compress_image(directory / row["file"]), rows), strict=True
        ):
            progress(len(packed), len(rows))
            remaining_bytes -= (
                len(data) + len(_encode_manifest([row], [])) + 128
            )  # 128 bytes cover the entry's two ZIP headers.
            if remaining_bytes < 0:
                executor.shutdown(cancel_futures=True)
                break
            packed.append(row | {"file": row["file"].replace(".png", ".avif")})
            archive.writestr(packed[-1]["file"], data)
        archive.writestr(MANIFEST_FILE, _encode_manifest(packed, manifest["fonts"]))
    return len(packed)


def _read_user_images(source_directory: Path, license_name: str, progress: Progress) -> Iterator[Candidate]:
    paths = list_image_files(source_directory)
    for index, path in enumerate(paths):
        progress(index, len(paths))
        yield Candidate(path.read_bytes(), path.relative_to(source_directory).as_posix(), license_name)


def _download_debian_images(temp_directory: Path, directory: Path, progress: Progress) -> Iterator[Candidate]:
    for index, source in enumerate(packages.IMAGE_SOURCES):
        progress(index, len(packages.IMAGE_SOURCES))
        for name, data in _download_package_files(source, temp_directory, directory):
            yield Candidate(data, name, source.license_name, source.weight, source.downscale_factor)


def _download_github_images(temp_directory: Path, progress: Progress) -> Iterator[Candidate]:
    sources = load_github_sources()
    for index, source in enumerate(sources):
        progress(index, len(sources))
        for name, data in source.read(temp_directory):
            yield Candidate(data, name, source.license_name, source.weight)


def _download_debian_fonts(temp_directory: Path, directory: Path) -> Iterator[dict[str, str]]:
    for role, source in packages.FONT_SOURCES.items():
        for name, data in _download_package_files(source, temp_directory, directory):
            file = f"fonts/{role}/{Path(name).name}"
            _write_file(directory / file, data)
            yield {"file": file, "role": role, "source": name, "licence": source.license_name}


def _download_package_files(
    source: packages.DebianPackageSource, temp_directory: Path, directory: Path
) -> list[tuple[str, bytes]]:
    """Return the files of `source`, and copy the copyright file that credits their authors to `directory`."""
    unpacked = packages.extract_package(source.package, temp_directory)
    _write_file(directory / "licences" / f"{source.package}.txt", packages.read_copyright(source.package, unpacked))
    return [(f"{source.package}:{name}", data) for name, data in packages.read_package_files(source, unpacked)]


def _select_and_write_images(
    candidates: Iterable[Candidate], directory: Path
) -> tuple[list[dict[str, Any]], Counter[str]]:
    rows, signatures, counts = [], [], Counter()
    for candidate in candidates:
        image = decode_image(candidate.data, candidate.source, _MIN_DECODED_SIZE)
        scale = min(candidate.downscale_factor, (MAX_PIXEL_COUNT / (image.width * image.height)) ** 0.5)
        width, height = (max(1, round(length * scale)) for length in image.size)
        image = image.resize((width, height), Image.Resampling.LANCZOS)
        thumbnail = np.asarray(image.convert("L").resize((32, 32), Image.Resampling.BOX), np.float32).ravel()
        signature = (thumbnail - thumbnail.mean()) / (thumbnail.std() + 1e-6)
        if min(image.size) < MIN_IMAGE_SIZE:
            counts["too small"] += 1
        elif np.asarray(image).std((0, 1)).max() < _MIN_CHANNEL_STD:
            counts["nearly empty"] += 1
        elif any(signature @ other / signature.size > _MAX_THUMBNAIL_CORRELATION for other in signatures):
            counts["duplicate"] += 1
        else:
            counts["kept"] += 1
            signatures.append(signature)
            file = f"pictures/{len(rows):05}.png"
            _write_file(directory / file, _encode_image(image, "PNG", compress_level=1))
            rows.append(
                {
                    "file": file,
                    "source": candidate.source,
                    "licence": candidate.license_name,
                    "weight": candidate.weight,
                }
            )
    return rows, counts


def _compress_image(path: Path) -> bytes:
    # Use 4:4:4, because blurred color edges would teach a remover that sharp ones are moiré.
    with Image.open(path) as image:
        return _encode_image(image, "AVIF", quality=PACK_QUALITY, subsampling="4:4:4", speed=7, max_threads=1)


def _encode_image(image: Image.Image, image_format: str, **options: Any) -> bytes:
    stream = BytesIO()
    Image.fromarray(np.asarray(image)).save(stream, image_format, **options)  # The copy has no EXIF location or owner.
    return stream.getvalue()


def _encode_manifest(images: list[dict[str, Any]], fonts: list[dict[str, str]]) -> bytes:
    return json.dumps({"pictures": images, "fonts": fonts}, indent=1).encode()


def _write_file(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
