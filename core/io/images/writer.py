"""Encoding images with all the metadata that their format can store, and writing them atomically."""

from collections.abc import Callable, Iterable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
from PIL import Image

from ...errors import MoirekitError, wrap_file_errors
from ..atomic import check_dropped_metadata, copy_file, format_write_error, write_atomically
from . import exif, jpeg, png, tiff_tags, xmp
from .bit_depth import convert_bit_depth, get_white_level
from .cmyk import convert_rgb_to_cmyk
from .decoded_image import DecodedImage, convert_to_vips
from .formats import ImageFormat, get_image_format
from .metadata import (
    BIT_DEPTH_FIELD,
    EXIF_FIELD,
    ICC_PROFILE_FIELD,
    IPTC_FIELD,
    MAKER_NOTE_FIELD,
    MAKER_NOTES,
    SENSOR_NOISE_FIELD,
    XMP_FIELD,
    Metadata,
)

_MAX_EXIF_VALUE_BYTES = 8000  # Applies only if the EXIF block is too large for the format.
_MAX_JPEG_XMP_BYTES = 60000  # libvips silently drops larger packets.
_IPTC_RECORD_MARKER = b"\x1c\x02"


def write_image(path: Path, image: DecodedImage, source: Path | None = None) -> str | None:
    """Write a single image. The arguments and the result are those of `write_pages`."""
    return write_pages(path, [image], source)


def write_pages(
    path: Path,
    pages: Iterable[DecodedImage],
    source: Path | None = None,
    *,
    can_copy_source: Callable[[], bool] = lambda: False,
) -> str | None:
    """Write an image file atomically, creating its directory and replacing an existing file.

    Unsupported bit depths are converted to the format's highest, and unsupported CMYK to sRGB. Transparency and pages
    are never dropped.

    Args:
        path: The output file. Its suffix selects the format.
        pages: One or more images. Each is encoded before the next is requested.
        source: The input file. The output gets no permission that it lacks, and does not replace it if metadata would
            be dropped.
        can_copy_source: Called after the last page. If it returns True, `source` is copied instead.

    Returns:
        A warning that names the dropped metadata, or None.
    """
    format = get_image_format(path)
    encoded_pages: list[bytes] = []
    dropped_metadata: set[str] = set()
    for page in pages:
        with wrap_file_errors(path, (pyvips.Error, OSError), format_write_error):
            if encoded_pages and format.name != "TIFF":
                raise MoirekitError(f"{format.name} cannot store several pages; use TIFF")
            encoded, dropped = _encode_image(page, format)
        encoded_pages.append(encoded)
        dropped_metadata |= dropped
    if source and can_copy_source():
        return copy_file(source, path)
    with wrap_file_errors(path, (OSError,), format_write_error):
        warning = check_dropped_metadata(path, source, sorted(dropped_metadata))
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path, source) as temp_path:
            temp_path.write_bytes(tiff_tags.join_pages(encoded_pages) if len(encoded_pages) > 1 else encoded_pages[0])
    return warning


def _encode_image(image: DecodedImage, format: ImageFormat) -> tuple[bytes, set[str]]:
    """Return the file's bytes, and the names of the dropped metadata."""
    image = image if format.supports_cmyk else image.convert_cmyk_to_srgb()
    pixels = _convert_samples(image, format)
    metadata, dropped = _adapt_metadata(image, format)
    options = dict(format.options)
    if format.name == "TIFF" and metadata.get(SENSOR_NOISE_FIELD):
        options["compression"] = "none"  # Deflate saves under 20% of noisy 16-bit data, and is slower than developing.
    if format.name == "AVIF":
        options["bitdepth"] = 8 if pixels.dtype == "uint8" else metadata.get(BIT_DEPTH_FIELD, 12)
        options["lossless"] = image.has_alpha  # Alpha must stay exact, and the encoder has one quality for all planes.
    # libvips drops an EXIF block that exceeds a JPEG segment, even in formats that can store it.
    large_exif = metadata.pop(EXIF_FIELD) if len(metadata.get(EXIF_FIELD, b"")) > jpeg.MAX_SEGMENT_BYTES else b""
    if large_exif and format.name == "WebP":
        return _encode_webp_with_pillow(pixels, metadata, large_exif), dropped
    chunks = []
    if format.name == "PNG":
        chunks = png.build_chunks(image.auxiliary_data, metadata.pop(XMP_FIELD, b""), large_exif)
        if large_exif:
            options["keep"] = "icc"
    vips_image = convert_to_vips(pixels, metadata, is_cmyk=image.cmyk_samples is not None)
    encoded = getattr(vips_image, format.saver)(**options)
    if format.name == "TIFF" and (exif_block := large_exif or metadata.get(EXIF_FIELD)):
        encoded = tiff_tags.insert_exif(encoded, exif_block)
    elif format.name == "JPEG":
        encoded = jpeg.insert_auxiliary_data(encoded, image.auxiliary_data)
    elif chunks:
        encoded = png.insert_chunks(encoded, chunks)
    return encoded, dropped


def _convert_samples(image: DecodedImage, format: ImageFormat) -> np.ndarray:
    """Return the samples of `image` with channels and a type that `format` supports."""
    if (size := max(image.pixels.shape[:2])) > format.max_dimension:
        raise MoirekitError(f"{format.name} stores at most {format.max_dimension} pixels per side, not {size}; use PNG")
    pixels = image.pixels if image.cmyk_samples is None else convert_rgb_to_cmyk(image.pixels, image.cmyk_samples)
    if image.has_alpha and not format.supports_alpha:
        if pixels[..., -1].min() < get_white_level(pixels.dtype):
            raise MoirekitError(f"{format.name} cannot store the image's transparency; use PNG")
        pixels = pixels[..., :-1]
    return pixels if pixels.dtype.name in format.dtypes else convert_bit_depth(pixels, format.dtypes[-1])


def _adapt_metadata(image: DecodedImage, format: ImageFormat) -> tuple[Metadata, set[str]]:
    """Return the metadata of `image` that `format` can store, and the names of the rest."""
    metadata, auxiliary_data = dict(image.metadata), image.auxiliary_data
    dropped = auxiliary_data.get_dropped_metadata(format.name)
    keeps_color_chunks = format.name == "PNG" and auxiliary_data.chunks
    if auxiliary_data.color_metadata and ICC_PROFILE_FIELD not in metadata and not keeps_color_chunks:
        is_gray = image.pixels.shape[2] < 3 and format.name not in ("WebP", "AVIF")
        metadata[ICC_PROFILE_FIELD] = auxiliary_data.color_metadata.build_icc_profile(is_gray)
    if EXIF_FIELD in metadata:
        if exif.has_unrelocatable_maker_notes(metadata[EXIF_FIELD]):
            dropped.add(MAKER_NOTES)
            metadata[MAKER_NOTE_FIELD] = None
        if len(metadata[EXIF_FIELD]) > jpeg.MAX_SEGMENT_BYTES:
            metadata[EXIF_FIELD] = exif.rewrite_exif(metadata[EXIF_FIELD])
        if len(metadata[EXIF_FIELD]) > jpeg.MAX_SEGMENT_BYTES and format.name in ("JPEG", "AVIF"):
            dropped.add("longest EXIF fields")
            metadata[EXIF_FIELD] = exif.rewrite_exif(metadata[EXIF_FIELD], _MAX_EXIF_VALUE_BYTES)
    if XMP_FIELD in metadata:
        gain_map = auxiliary_data.gain_map if format.name == "JPEG" else b""
        packet = xmp.rewrite_xmp(metadata.pop(XMP_FIELD), dropped, gain_map)
        if packet and (format.name != "JPEG" or len(packet) <= _MAX_JPEG_XMP_BYTES):
            metadata[XMP_FIELD] = packet
        else:
            dropped.add("XMP")
    if format.name not in ("JPEG", "TIFF") and _IPTC_RECORD_MARKER in metadata.get(IPTC_FIELD, b""):
        dropped.add("IPTC fields")
    return metadata, dropped


def _encode_webp_with_pillow(pixels: np.ndarray, metadata: Metadata, exif_block: bytes) -> bytes:
    stream = BytesIO()
    metadata_options: dict[str, Any] = {
        "exif": exif_block,
        "icc_profile": metadata.get(ICC_PROFILE_FIELD),
        "xmp": metadata.get(XMP_FIELD, b""),
    }
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.save(stream, "WEBP", lossless=True, exact=True, method=0, quality=0, **metadata_options)
    return stream.getvalue()
