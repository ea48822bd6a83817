"""Decoding image files into upright arrays."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyvips
from PIL.JpegImagePlugin import JpegImageFile

from ...errors import FileError, wrap_file_errors
from . import jpeg, png, raw, tiff_tags, xmp
from .bit_depth import convert_bit_depth
from .cmyk import convert_cmyk_to_rgb
from .decoded_image import DecodedImage, convert_from_vips
from .formats import RAW_FORMAT_NAME
from .metadata import (
    COMMENTS,
    EXIF_FIELD,
    IPTC_FIELD,
    XMP_FIELD,
    AuxiliaryData,
    extract_metadata,
    get_field,
    strip_thumbnails,
)
from .probe import ImageHeader, open_pages

if TYPE_CHECKING:
    from torch import Tensor

# The exceptions with which libvips, Pillow and libheif report invalid data.
_DECODING_ERRORS = (pyvips.Error, OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error)


def read_header(path: Path) -> ImageHeader:
    """Describe `path` without decoding it. Raises a FileError if the header is invalid or unsupported."""
    with _wrap_read_errors(path):
        return open_pages(path)[1]


def read_pages(path: Path) -> Iterator[DecodedImage]:
    """Decode the pages of `path` one at a time. The first carries the file-level metadata."""
    with _wrap_read_errors(path):
        pages, header = open_pages(path)
        for index in range(header.page_count):
            # No reference is kept, so that each page is freed as soon as the caller is done with it.
            yield _decode_page(path, pages.pop(0), header.format_name, is_first=index == 0)


def read_image(path: Path) -> DecodedImage:
    """Decode a single-page file. Raises a FileError if it is invalid or has several pages."""
    with _wrap_read_errors(path):
        pages, header = open_pages(path)
        if len(pages) > 1:
            raise FileError(f"{path}: expected one image, but it has {len(pages)} pages; save each as its own file")
        return _decode_page(path, pages[0], header.format_name, is_first=True)


def read_rgb(path: Path) -> Tensor:
    """Read `path` as a channels-last uint8 RGB tensor, shape (3, H, W), composited on white."""
    import torch

    return torch.from_numpy(read_image(path).to_rgb8()).permute(2, 0, 1)


def read_mask(path: Path) -> np.ndarray:
    """Read `path` as a float32 mask, shape (H, W), in [0, 1]: the mean of its color channels, multiplied by alpha."""
    image = read_image(path)
    values = convert_bit_depth(image.pixels, "float32")
    mask = (values[..., :-1] if image.has_alpha else values).mean(axis=2)
    if image.has_alpha:
        alpha = values[..., -1]
        mask *= alpha
        if not mask.any() and alpha.min() < alpha.max():
            raise FileError(f"{path}: the mask is black on transparent; paint it white where it should apply")
    return mask.clip(0, 1, out=mask)


def _decode_page(path: Path, image: Any, format_name: str, *, is_first: bool) -> DecodedImage:
    if format_name == RAW_FORMAT_NAME:
        return raw.develop_raw(path)
    orientation = get_field(image, "orientation", 1)
    pixels = None
    if format_name != "HEIC":
        # Rotation needs random access, which a sequential decoder does not provide.
        image = (image.copy_memory() if orientation != 1 else image).autorot()
        pixels = convert_from_vips(image)
    metadata = extract_metadata(image)
    auxiliary_data = AuxiliaryData()
    if format_name == "PNG":
        auxiliary_data = png.read_auxiliary_data(path)
    elif format_name == "JPEG":
        appended_items = xmp.find_appended_items(metadata.get(XMP_FIELD, b""))
        auxiliary_data = jpeg.read_auxiliary_data(path, orientation, appended_items)
        if IPTC_FIELD in metadata:
            with JpegImageFile(path) as file:
                metadata[IPTC_FIELD] = strip_thumbnails(metadata[IPTC_FIELD], file.info.get("photoshop", {}))
    elif image.get_typeof("gif-comment"):
        auxiliary_data = AuxiliaryData(frozenset([COMMENTS]))
    elif "photoshop-data" in metadata:
        metadata["photoshop-data"] = strip_thumbnails(metadata["photoshop-data"], tiff_tags.read_photoshop_blocks(path))
    elif format_name in ("HEIC", "AVIF"):
        from .heif import read_heif  # libheif is slow to import.

        pixels, auxiliary_data = read_heif(path, pixels)
    if format_name == "TIFF" and is_first:
        auxiliary_data = AuxiliaryData(tiff_tags.find_dropped_metadata(path))
        if exif_block := tiff_tags.read_exif(path):
            metadata[EXIF_FIELD] = exif_block
    assert pixels is not None
    decoded = DecodedImage(pixels, metadata, auxiliary_data=auxiliary_data)
    if image.interpretation == "cmyk":
        return replace(decoded, pixels=convert_cmyk_to_rgb(pixels), cmyk_samples=pixels)
    return decoded


def _format_read_error(error: Exception) -> str:
    detail = (error.detail if isinstance(error, pyvips.Error) else str(error)).strip().partition("\n")[0]
    return getattr(error, "strerror", None) or f"the file is truncated, damaged or unsupported ({detail})"


_wrap_read_errors = partial(wrap_file_errors, library_errors=_DECODING_ERRORS, format_error=_format_read_error)
