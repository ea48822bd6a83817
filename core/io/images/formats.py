"""The image file formats: their suffixes, capabilities and encoder settings."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import MoirekitError
from .. import RAW_SUFFIXES


@dataclass(frozen=True)
class ImageFormat:
    """A writable format.

    Attributes:
        saver: The name of the libvips save operation, which receives `options`.
        dtypes: The supported NumPy sample types, in order of increasing bit depth.
        max_dimension: The maximum width and height in pixels.
    """

    name: str
    suffixes: tuple[str, ...]
    saver: str
    options: Mapping[str, Any]
    dtypes: tuple[str, ...] = ("uint8",)
    supports_alpha: bool = True
    supports_cmyk: bool = False
    max_dimension: int = 2**31 - 1


IMAGE_FORMATS = {
    "jpg": ImageFormat(
        "JPEG",
        (".jpg", ".jpeg", ".jpe", ".jfif"),
        "jpegsave_buffer",
        {"Q": 95, "subsample_mode": "off"},
        supports_alpha=False,
        supports_cmyk=True,
        max_dimension=65500,
    ),
    # On photos, higher compression levels take several times as long and save only a few percent.
    "png": ImageFormat("PNG", (".png",), "pngsave_buffer", {"compression": 2, "filter": "up"}, ("uint8", "uint16")),
    "tif": ImageFormat(
        "TIFF",
        (".tif", ".tiff"),
        "tiffsave_buffer",
        {"compression": "deflate", "level": 2},
        ("uint8", "uint16", "float32"),
        supports_cmyk=True,
    ),
    # Lossy WebP always subsamples its chroma. In lossless mode, Q only sets the compression effort.
    "webp": ImageFormat(
        "WebP",
        (".webp",),
        "webpsave_buffer",
        {"lossless": True, "exact": True, "effort": 0, "Q": 0},
        max_dimension=16383,
    ),
    "avif": ImageFormat(
        "AVIF",
        (".avif",),
        "heifsave_buffer",
        {"compression": "av1", "Q": 95, "subsample_mode": "off", "effort": 1},
        ("uint8", "uint16"),
        max_dimension=16384,
    ),
}
_FORMATS_BY_SUFFIX = {suffix: format for format in IMAGE_FORMATS.values() for suffix in format.suffixes}
RAW_FORMAT_NAME = "camera raw"
PDF_FORMAT_NAME = "PDF"
PDF_SUFFIX = ".pdf"
_READABLE_SUFFIXES = {*_FORMATS_BY_SUFFIX, *RAW_SUFFIXES, ".heic", ".heif", ".hif", ".mpo", ".gif", ".bmp"}
_OTHER_SUFFIXES = ".dds .exr .hdr .ico .j2k .jp2 .jxr .pam .pbm .pcx .pdf .pgm .pnm .ppm .psb .psd .qoi .svg .tga .xcf"
UNSUPPORTED_FORMATS = {
    **{suffix: f"in the {suffix[1:].upper()} format" for suffix in _OTHER_SUFFIXES.split()},
    ".jxl": "JPEG XL",
}
"""Descriptions by suffix of the formats that are recognized only to be named in an error."""


def get_image_format(path: Path) -> ImageFormat:
    """Return the output format that the suffix of `path` selects."""
    if path.suffix.lower() not in _FORMATS_BY_SUFFIX:
        raise MoirekitError(f"{path}: the name must end in one of {', '.join('.' + name for name in IMAGE_FORMATS)}")
    return _FORMATS_BY_SUFFIX[path.suffix.lower()]


def find_image_files(
    directory: Path,
    *,
    recursive: bool = False,
    on_error: Callable[[MoirekitError], None] | None = None,
    extra_suffixes: Collection[str] = (),
) -> list[Path]:
    """List the image files in a directory, except hidden ones.

    Args:
        directory: The directory to search.
        recursive: Whether to search subdirectories.
        on_error: Called for an unreadable subdirectory instead of raising. If it is given, files in
            `UNSUPPORTED_FORMATS` are listed too, so that each gets its own error.
        extra_suffixes: Further lowercase suffixes to include.

    Returns:
        The paths, sorted.
    """
    paths: list[Path] = []
    suffixes = {*_READABLE_SUFFIXES, *extra_suffixes, *(UNSUPPORTED_FORMATS if on_error else ())}
    try:
        for path in sorted(directory.iterdir()):
            if path.name.startswith("."):
                continue
            if not path.is_dir():
                if path.suffix.lower() in suffixes:
                    paths.append(path)
            elif recursive and not (path.is_symlink() and directory.resolve().is_relative_to(path.resolve())):
                try:
                    paths += find_image_files(path, recursive=True, on_error=on_error, extra_suffixes=extra_suffixes)
                except MoirekitError as error:
                    if not on_error:
                        raise
                    on_error(error)
    except OSError as error:
        raise MoirekitError(f"{directory}: {error.strerror}") from error
    return paths
