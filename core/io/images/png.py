"""PNG content that libvips omits or corrupts: text, XMP, color chunks and animation."""

import struct
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import pyvips
from PIL import ExifTags, Image
from PIL.PngImagePlugin import ChunkStream, putchunk

from .color_metadata import SRGB_CHROMATICITIES, ColorMetadata, apply_srgb_eotf
from .metadata import COLOR_CHUNKS, EXIF_FIELD, TEXT, AuxiliaryData

_SIGNATURE_BYTES = 8
_HEADER_BYTES = 33  # The signature and the IHDR chunk.
_GAMMA_TOLERANCE = 0.01
_CHROMATICITY_TOLERANCE = 0.002
_TEXT_CHUNK_TYPES = (b"tEXt", b"zTXt", b"iTXt")
_COLOR_CHUNK_TYPES = (b"cICP", b"sRGB", b"gAMA", b"cHRM", b"mDCV", b"cLLI")
_STORAGE_CHUNK_TYPES = (b"iDOT", b"vpAg", b"caNv", b"orNT", b"acTL", b"fcTL")  # Safe to drop.
_XMP_KEYWORD = b"XML:com.adobe.xmp\0"
# Text chunks that store XMP, or ImageMagick's copy of the EXIF data.
_METADATA_KEYWORDS = (_XMP_KEYWORD, b"Raw profile type exif\0", b"exif:Orientation\0")


def is_animated(path: Path) -> bool:
    """Return whether `path` is an APNG with several frames."""
    return any(
        struct.unpack_from(">I", content)[0] > 1 for chunk_type, content in _read_chunks(path) if chunk_type == b"acTL"
    )


def attach_raw_exif(image: Any) -> Any:
    """Attach the EXIF block that ImageMagick stores as hexadecimal text to a libvips image that has none."""
    name = next((name for name in image.get_fields() if name.endswith("-Raw profile type exif")), None)
    if not name or image.get_typeof(EXIF_FIELD):
        return image
    exif, image = Image.Exif(), image.copy()
    exif.load(block := bytes.fromhex("".join(image.get(name).split()[2:])))
    image.set_type(pyvips.GValue.blob_type, EXIF_FIELD, block)
    image.set_type(pyvips.GValue.gint_type, "orientation", exif.get(ExifTags.Base.Orientation, 1))
    return image


def read_auxiliary_data(path: Path) -> AuxiliaryData:
    """Read the text and color chunks of `path`. Private chunks are marked as dropped."""
    chunks = list(_read_chunks(path))
    text_chunks = [
        chunk for chunk in chunks if chunk[0] in _TEXT_CHUNK_TYPES and not chunk[1].startswith(_METADATA_KEYWORDS)
    ]
    color_chunks = [chunk for chunk in chunks if chunk[0] in _COLOR_CHUNK_TYPES]
    dropped = frozenset(
        "private chunks"
        for chunk_type, _ in chunks
        if chunk_type[1:2].islower() and chunk_type not in _STORAGE_CHUNK_TYPES
    )
    return AuxiliaryData(
        dropped,
        _parse_color_chunks(dict(color_chunks)),
        chunks={COLOR_CHUNKS: color_chunks} | ({TEXT: text_chunks} if text_chunks else {}),
    )


def build_chunks(auxiliary_data: AuxiliaryData, xmp: bytes, exif: bytes) -> list[tuple[bytes, bytes]]:
    """Return the (type, payload) chunks that store `auxiliary_data`, `xmp` and `exif`."""
    chunks = [chunk for group in auxiliary_data.chunks.values() for chunk in group]
    if auxiliary_data.color_metadata and auxiliary_data.color_metadata.cicp_codes and not auxiliary_data.chunks:
        chunks.append((b"cICP", bytes([*auxiliary_data.color_metadata.cicp_codes, 0, 1])))
    if xmp:
        chunks.append((b"iTXt", _XMP_KEYWORD + bytes(4) + xmp))
    if exif:
        chunks.append((b"eXIf", exif.removeprefix(b"Exif\0\0")))
    return chunks


def insert_chunks(encoded: bytes, chunks: list[tuple[bytes, bytes]]) -> bytes:
    """Insert (type, payload) `chunks` after the header of the PNG `encoded`."""
    stream = BytesIO()
    for chunk in chunks:
        putchunk(stream, *chunk)
    return b"".join([encoded[:_HEADER_BYTES], stream.getvalue(), memoryview(encoded)[_HEADER_BYTES:]])


def _parse_color_chunks(chunks: dict[bytes, bytes]) -> ColorMetadata | None:
    if b"cICP" in chunks:
        return ColorMetadata.from_cicp(*chunks[b"cICP"][:2])
    (gamma,) = (value / 1e5 for value in struct.unpack(">I", chunks.get(b"gAMA", bytes(4))))
    chromaticities = (
        [value / 1e5 for value in struct.unpack(">8I", chunks[b"cHRM"])] if b"cHRM" in chunks else SRGB_CHROMATICITIES
    )
    # Programs write a gamma of 1/2.2 and sRGB's primaries when they mean sRGB.
    has_srgb_curve = not gamma or abs(gamma - 1 / 2.2) < _GAMMA_TOLERANCE
    has_srgb_chromaticities = (
        min(chromaticities) <= 0
        or max(abs(actual - expected) for actual, expected in zip(chromaticities, SRGB_CHROMATICITIES, strict=True))
        < _CHROMATICITY_TOLERANCE
    )
    if b"sRGB" in chunks or (has_srgb_curve and has_srgb_chromaticities):
        return None
    return ColorMetadata(
        SRGB_CHROMATICITIES if has_srgb_chromaticities else chromaticities,
        apply_srgb_eotf if has_srgb_curve else lambda values: values ** (1 / gamma),
    )


def _read_chunks(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Yield (type, payload) for each chunk except image data. Text is not decompressed, so its size is bounded."""
    with path.open("rb") as file:
        file.seek(_SIGNATURE_BYTES)
        stream = ChunkStream(file)
        while file.peek(1) and (chunk := stream.read())[0] != b"IEND":
            chunk_type, start, length = chunk
            if chunk_type not in (b"IDAT", b"fdAT"):
                yield chunk_type, file.read(length)
            file.seek(start + length + 4)
