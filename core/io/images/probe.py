"""Identifying a file by its content, and rejecting unsupported files before they are decoded."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
from PIL.BmpImagePlugin import BmpImageFile

from ...errors import MoirekitError
from ...parameters import MAX_PIXELS
from .. import RAW_SUFFIXES
from . import png, raw, tiff_tags, xmp
from .decoded_image import convert_to_vips
from .formats import RAW_FORMAT_NAME, UNSUPPORTED_FORMATS
from .metadata import MILLIMETERS_PER_INCH, XMP_FIELD, get_field

# Indexed by libvips loader. An Ultra HDR photo is a JPEG with a gain map attached.
_FORMAT_NAMES = {
    "jpeg": "JPEG",
    "uhdr": "JPEG",
    "png": "PNG",
    "tiff": "TIFF",
    "webp": "WebP",
    "heif": "AVIF",
    "gif": "GIF",
}
_DTYPES = {"uchar": "uint8", "ushort": "uint16", "float": "float32"}
_COLOR_CHANNEL_COUNTS = {"b-w": 1, "grey16": 1, "srgb": 3, "rgb": 3, "rgb16": 3, "scrgb": 3, "cmyk": 4}
# The brands of animated AVIF and HEIC, which libvips does not open.
_SEQUENCE_BRANDS = (b"ftypavis", b"ftypmsf1", b"ftyphevc")
_ANIMATED_ERROR = "it has several frames, and only one would be kept; save each as its own file"
_IMAGE_FORMAT_LIST = "JPEG, PNG, TIFF, WebP, AVIF, HEIC, GIF, BMP or camera raw"
_VIDEO_FORMAT_LIST = "MP4, MOV, MKV, WebM, AVI, MTS, M2TS, MXF or 3GP"
_PIXEL_LIMIT_ERROR = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
_ORIENTATION_TAG = 274
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_LOAD_OPTIONS = {"access": "sequential", "fail_on": "error"}


@dataclass(frozen=True)
class ImageHeader:
    """The properties of an image file. `width` and `height` apply after its orientation."""

    format_name: str
    width: int
    height: int
    dtype: str
    has_alpha: bool
    is_cmyk: bool
    page_count: int


def open_pages(path: Path) -> tuple[list[Any], ImageHeader]:
    """Return a lazy libvips image for each page of `path`, and the header. The page of a raw file is None."""
    with path.open("rb") as file:
        signature = file.read(12)
    if not signature or signature[4:] in _SEQUENCE_BRANDS:
        raise MoirekitError(_ANIMATED_ERROR if signature else "the file is empty")
    loader = pyvips.vips_lib.vips_foreign_find_load_source((source := _open_vips_source(path)).pointer)
    loader = pyvips.ffi.string(loader).decode().lower() if loader else ""
    pyvips.vips_lib.vips_error_clear()
    loader_key = (
        "tiff"
        if signature[:4] in _TIFF_SIGNATURES
        else next((loader_key for loader_key in _FORMAT_NAMES if loader_key in loader), None)
    )
    if loader_key in (None, "tiff") and path.suffix.lower() in RAW_SUFFIXES:
        width, height = raw.read_raw_size(path)
        check_pixel_count(width, height)
        return [None], ImageHeader(RAW_FORMAT_NAME, width, height, "uint16", False, False, 1)
    if loader_key in (None, "tiff") and (name := UNSUPPORTED_FORMATS.get(path.suffix.lower())):
        raise MoirekitError(f"it is {name}, which cannot be read; export it as JPEG, PNG or TIFF first")
    if loader_key is None and signature.startswith(b"BM"):
        return _validate_pages([_load_bmp(path)], "BMP")
    if loader_key is None:
        raise MoirekitError(
            f"not an image in a supported format ({_IMAGE_FORMAT_LIST}), or a video ({_VIDEO_FORMAT_LIST})"
        )
    load = partial(
        getattr(pyvips.Image, f"{'jpeg' if loader_key == 'uhdr' else loader_key}load_source"), **_LOAD_OPTIONS
    )
    if loader_key == "tiff":
        pages = (tiff_tags.find_full_resolution_pages(path) or {0: set()}).items()
        images = [
            _apply_xmp_orientation(load(_open_vips_source(path), page=page), _ORIENTATION_TAG in tags)
            for page, tags in pages
        ]
        return _validate_pages(images, "TIFF")

    image = load(source)
    if png.is_animated(path) if loader_key == "png" else loader_key != "heif" and get_field(image, "n-pages", 1) > 1:
        raise MoirekitError(_ANIMATED_ERROR)
    image = _apply_xmp_orientation(image, loader_key == "heif" or bool(image.get_typeof("exif-ifd0-Orientation")))
    image = png.attach_raw_exif(image) if loader_key == "png" else image
    return _validate_pages(
        [image], "HEIC" if get_field(image, "heif-compression") == "hevc" else _FORMAT_NAMES[loader_key]
    )


def _apply_xmp_orientation(image: Any, has_native_orientation: bool) -> Any:
    """Use the XMP orientation, unless the file has a native one."""
    if not has_native_orientation and image.get_typeof(XMP_FIELD):
        image = image.copy()
        image.set_type(pyvips.GValue.gint_type, "orientation", xmp.read_orientation(image.get(XMP_FIELD)))
    return image


def _open_vips_source(path: Path) -> Any:
    # Given a file name instead of a source, libvips would parse `[...]` in it as options.
    return pyvips.Source.new_from_file(os.fsencode(path))  # pyright: ignore[reportArgumentType]


def _load_bmp(path: Path) -> Any:
    with BmpImageFile(path) as bmp:
        _check_size([bmp])
        pixels = np.atleast_3d(np.array(bmp.convert({"1": "L", "P": "RGB"}.get(bmp.mode, bmp.mode))))
        dpi = zip(("xres", "yres"), bmp.info.get("dpi", (0, 0)), strict=True)
        return convert_to_vips(
            pixels, {name: resolution / MILLIMETERS_PER_INCH for name, resolution in dpi if resolution}
        )


def check_pixel_count(width: int, height: int) -> None:
    """Raise a MoirekitError if an image of this size exceeds `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise MoirekitError(f"{width}×{height} is {_PIXEL_LIMIT_ERROR}")


def _check_size(pages: list[Any]) -> None:
    if len(pages) > 1 and sum(page.width * page.height for page in pages) > MAX_PIXELS:
        raise MoirekitError(f"{pages[0].width}×{pages[0].height} on {len(pages)} pages is {_PIXEL_LIMIT_ERROR}")
    check_pixel_count(pages[0].width, pages[0].height)


def _validate_pages(pages: list[Any], format_name: str) -> tuple[list[Any], ImageHeader]:
    _check_size(pages)
    for image in pages:
        color_channel_count = _COLOR_CHANNEL_COUNTS.get(image.interpretation, 0)
        if not color_channel_count or image.bands - color_channel_count not in (0, 1):
            raise MoirekitError(f"it has {image.bands} channels of {image.interpretation}; save it as RGB")
        if image.format not in _DTYPES:
            raise MoirekitError(f"its samples are of type {image.format}; save it with 8 or 16 bits, or as floats")
    image, color_channel_count = pages[0], _COLOR_CHANNEL_COUNTS[pages[0].interpretation]
    width, height = (
        (image.height, image.width) if get_field(image, "orientation", 1) > 4 else (image.width, image.height)
    )
    return pages, ImageHeader(
        format_name,
        width,
        height,
        _DTYPES[image.format],
        image.bands > color_channel_count,
        color_channel_count == 4,
        len(pages),
    )
