"""JPEG content that libvips omits: gain maps, comments, extended XMP and trailing data."""

import struct
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import pyvips
from PIL.JpegImagePlugin import JpegImageFile
from PIL.MpoImagePlugin import MpoImageFile

from .metadata import COMMENTS, EXTENDED_XMP, GAIN_MAP, MOTION_CLIP, OTHER_IMAGES, AuxiliaryData

MAX_SEGMENT_BYTES = 65533
_EXTENDED_XMP_SIGNATURE = b"http://ns.adobe.com/xmp/extension/"
_ISO_GAIN_MAP_SIGNATURE = b"urn:iso:std:iso:ts:21496:-1"
_GAIN_MAP_SIGNATURES = (_ISO_GAIN_MAP_SIGNATURE, b"hdr-gain-map", b"HDRGainMap")
_MP_ENTRY_TAG = 0xB002  # Lists the images of a Multi-Picture Format (MPF) file.
_END_OF_IMAGE = b"\xff\xd9"
_MAX_IGNORED_TRAILER_BYTES = 1024  # Samsung phones append a short trailer to every photo.


def read_auxiliary_data(path: Path, orientation: int, appended_items: set[str]) -> AuxiliaryData:
    """Read the auxiliary data of a JPEG.

    Args:
        path: The file.
        orientation: Its EXIF orientation, which is applied to the gain map.
        appended_items: The names of the items that follow the image, according to its XMP.
    """
    data = path.read_bytes()
    jpeg = JpegImageFile(stream := BytesIO(data))
    # Pillow has parsed up to the entropy-coded data, which cannot contain the end-of-image marker.
    trailer_size, dropped = len(data[stream.tell() :].partition(_END_OF_IMAGE)[2].strip(b"\0")), set(appended_items)
    segments = {
        COMMENTS: [segment for segment in jpeg.applist if segment[0] == "COM"],
        EXTENDED_XMP: [segment for segment in jpeg.applist if segment[1].startswith(_EXTENDED_XMP_SIGNATURE)],
    }
    if segments[EXTENDED_XMP] and orientation != 1:  # It may contain a depth map, which would not be rotated.
        dropped.add(EXTENDED_XMP)
        del segments[EXTENDED_XMP]
    gain_map = b""
    try:
        for secondary_image, is_preview in _read_secondary_images(data) if "mp" in jpeg.info else []:
            trailer_size -= len(secondary_image)
            if is_preview:  # It would show the unedited image.
                continue
            applist = JpegImageFile(BytesIO(secondary_image)).applist
            if not gain_map and any(
                signature in content for _, content in applist for signature in _GAIN_MAP_SIGNATURES
            ):
                gain_map = (
                    secondary_image if orientation == 1 else _apply_orientation(secondary_image, orientation, applist)
                )
                segments[GAIN_MAP] = [
                    segment for segment in jpeg.applist if segment[1].startswith(_ISO_GAIN_MAP_SIGNATURE)
                ]
            else:
                dropped.add(OTHER_IMAGES)
    except (SyntaxError, OSError, ValueError, TypeError, pyvips.Error):
        dropped.add(OTHER_IMAGES)
    if trailer_size > _MAX_IGNORED_TRAILER_BYTES and not (appended_items or OTHER_IMAGES in dropped):
        dropped.add(f"appended data, such as a {MOTION_CLIP}")
    return AuxiliaryData(
        frozenset(dropped), gain_map=gain_map, segments={name: group for name, group in segments.items() if group}
    )


def insert_auxiliary_data(encoded: bytes, auxiliary_data: AuxiliaryData) -> bytes:
    """Add the segments and the gain map of `auxiliary_data` to a JPEG that libvips `encoded`."""
    segments = [segment for group in auxiliary_data.segments.values() for segment in group]
    if not auxiliary_data.gain_map:
        return _insert_segments(encoded, segments) if segments else encoded

    def build_mpf_index(size: int, offset: int) -> list[tuple[str, bytes]]:
        tags = struct.pack(">HHI4sHHIIHHII", 0xB000, 7, 4, b"0100", 0xB001, 4, 1, 2, _MP_ENTRY_TAG, 7, 32, 50)
        entries = struct.pack(">III4xIII4x", 0x030000, size, 0, 0, len(auxiliary_data.gain_map), offset)
        return [("APP2", b"MPF\0MM\0*" + struct.pack(">IH", 8, 3) + tags + bytes(4) + entries)]

    # The index stores a file size that includes the index, and offsets relative to its own position.
    draft = _insert_segments(encoded, segments + build_mpf_index(0, 0))
    index_offset = JpegImageFile(BytesIO(draft)).info["mpoffset"]
    return (
        _insert_segments(encoded, segments + build_mpf_index(len(draft), len(draft) - index_offset))
        + auxiliary_data.gain_map
    )


def _read_secondary_images(data: bytes) -> Iterator[tuple[bytes, bool]]:
    """Yield the bytes of each secondary MPF image, and whether it is a preview."""
    mpo: Any = MpoImageFile(BytesIO(data))
    for number, entry in enumerate(mpo.mpinfo[_MP_ENTRY_TAG][1:], 1):
        mpo.seek(number)
        yield data[mpo.offset : mpo.offset + entry["Size"]], "Thumbnail" in entry["Attribute"]["MPType"]


def _apply_orientation(jpeg: bytes, orientation: int, applist: list[tuple[str, bytes]]) -> bytes:
    image: Any = pyvips.Image.new_from_buffer(jpeg, "", fail_on="error")
    image = image.copy()
    image.set_type(pyvips.GValue.gint_type, "orientation", orientation)
    metadata_segments = [
        segment
        for segment in applist
        if segment[0] in ("APP1", "APP2") and not segment[1].startswith((b"Exif", b"MPF"))
    ]
    return _insert_segments(image.autorot().jpegsave_buffer(Q=95, keep="none"), metadata_segments)


def _insert_segments(encoded: bytes, segments: list[tuple[str, bytes]]) -> bytes:
    """Insert `segments` after the application segments, which libvips writes first."""
    end = 2 + sum(4 + len(content) for _, content in JpegImageFile(BytesIO(encoded)).applist)
    added = (
        struct.pack(">HH", 0xFFFE if name == "COM" else 0xFFE0 + int(name[3:]), len(content) + 2) + content
        for name, content in segments
    )
    return b"".join([encoded[:end], *added, memoryview(encoded)[end:]])
