"""The chunks of animated WebP files and the blocks of GIF files."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ....errors import MoirekitError
from .common import TRUNCATION_ERROR, Inventory, format_fourcc, insert_bytes

_RIFF_HEADER_BYTES = 12
_WEBP_IMAGE_CHUNKS = (b"VP8X", b"ANIM", b"ANMF", b"ALPH", b"VP8 ", b"VP8L")
_WEBP_FLAGS = {b"ICCP": 0x20, b"EXIF": 0x08, b"XMP ": 0x04}
_WEBP_ALPHA_FLAG = 0x10
_VP8X_BYTES = 18
_ANMF_DURATION_OFFSET = 20  # The duration has 24 bits.
_ANMF_HEADER_BYTES = 24

_GIF_HEADER_BYTES = 13
_GIF_IMAGE = b","
_GIF_EXTENSION = b"!"
_GIF_TRAILER = b";"
# Graphic control extensions and loop counts.
_GIF_TIMING_PREFIXES = (b"!\xf9", b"!\xff\x0bNETSCAPE2.0", b"!\xff\x0bANIMEXTS1.0")
_GIF_COPIED_PREFIXES = (b"!\xfe", b"!\xff")  # Comments and application extensions.

_ITEM_NAMES = {
    **dict.fromkeys((b"ICCP", b"!\xff\x0bICCRGBG1"), "ICC profile"),
    **dict.fromkeys((b"XMP ", b"!\xff\x0bXMP Data"), "XMP"),
    b"EXIF": "EXIF",
    b"!\xfe": "comments",
    b"!": "GIF extensions",
}


class _Chunk(NamedTuple):
    type: bytes
    start: int
    end: int


def list_content(path: Path) -> Inventory:
    """List everything in a GIF or WebP except its frames and timing. Raises a MoirekitError if it is truncated."""
    with path.open("rb") as file:
        items = _read_webp_metadata(file) if _is_webp(file) else _read_gif_metadata(file)
        has_appended_data = bool(file.read().strip(b"\0"))
    inventory: Inventory = {"appended data": "appended data"} if has_appended_data else {}
    for item in items:
        names = (name for prefix, name in _ITEM_NAMES.items() if item.startswith(prefix))
        inventory[item] = next(names, f"chunk {format_fourcc(item[:4])}")
    return inventory


def is_lossless_webp(path: Path) -> bool:
    """Return whether `path` is a WebP with a lossless frame."""
    with path.open("rb") as file:
        for chunk in _scan_webp_chunks(file) if _is_webp(file) else ():
            file.seek(chunk.start + _ANMF_HEADER_BYTES)
            if chunk.type == b"ANMF" and file.read(4) == b"VP8L":
                return True
    return False


def copy_metadata(source_path: Path, path: Path, size: tuple[int, int]) -> None:
    """Copy the metadata of an animation to `path`, whose frames have `size`, if both have the same format."""
    with source_path.open("rb") as source, path.open("rb") as target:
        is_webp = _is_webp(source)
        if is_webp != _is_webp(target):
            return
        items = _read_webp_metadata(source) if is_webp else _read_gif_metadata(source)
        # The loop count must stay the first extension.
        blocks = () if is_webp else _scan_gif_blocks(target)
        offset = next((block.start for block in blocks if not block.type.startswith(b"!\xff")), 0)
    if not is_webp:
        insert_bytes(path, offset, b"".join(item for item in items if item.startswith(_GIF_COPIED_PREFIXES)))
    elif items:
        _add_webp_chunks(path, items, size)


def set_webp_duration(path: Path, total_milliseconds: int) -> None:
    """Correct the last frame's duration, which FFmpeg sets to the mean duration of the other frames."""
    with path.open("r+b") as file:
        offsets = [chunk.start + _ANMF_DURATION_OFFSET for chunk in _scan_webp_chunks(file) if chunk.type == b"ANMF"]
        for offset in offsets[:-1]:
            file.seek(offset)
            total_milliseconds -= int.from_bytes(file.read(3), "little")
        if offsets:
            file.seek(offsets[-1])
            file.write(min(max(total_milliseconds, 1), 2**24 - 1).to_bytes(3, "little"))


def _is_webp(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(4) == b"RIFF"


def _read_chunk(file: BinaryIO, chunk: _Chunk) -> bytes:
    file.seek(chunk.start)
    return file.read(chunk.end - chunk.start)


def _scan_webp_chunks(file: BinaryIO) -> Iterator[_Chunk]:
    file.seek(4)
    end = 8 + int.from_bytes(_read_exactly(file, 4), "little")
    start = file.seek(_RIFF_HEADER_BYTES)
    while start < end:
        chunk_type, size = struct.unpack("<4sI", _read_exactly(file, 8))
        chunk = _Chunk(chunk_type, start, start + 8 + size + size % 2)
        yield chunk
        start = file.seek(chunk.end)


def _read_webp_metadata(file: BinaryIO) -> list[bytes]:
    return [_read_chunk(file, chunk) for chunk in _scan_webp_chunks(file) if chunk.type not in _WEBP_IMAGE_CHUNKS]


def _add_webp_chunks(path: Path, chunks: list[bytes], size: tuple[int, int]) -> None:
    with path.open("rb") as file:
        is_extended = next(_scan_webp_chunks(file)).type == b"VP8X"
    if not is_extended:  # libwebp writes a simple still if all frames are identical.
        canvas = b"".join((length - 1).to_bytes(3, "little") for length in size)
        insert_bytes(path, _RIFF_HEADER_BYTES, b"VP8X" + struct.pack("<II", 10, _WEBP_ALPHA_FLAG) + canvas)
    # The profile must precede the image data, and the other chunks follow it.
    insert_bytes(path, _RIFF_HEADER_BYTES + _VP8X_BYTES, b"".join(chunk for chunk in chunks if chunk[:4] == b"ICCP"))
    with path.open("r+b") as file:
        file.seek(0, 2)
        file.writelines(chunk for chunk in chunks if chunk[:4] != b"ICCP")
        riff_size = file.tell() - 8
        flags_offset = file.seek(_RIFF_HEADER_BYTES + 8)
        flags = file.read(1)[0] | sum({_WEBP_FLAGS.get(chunk[:4], 0) for chunk in chunks})
        file.seek(flags_offset)
        file.write(bytes([flags]))
        file.seek(4)
        file.write(riff_size.to_bytes(4, "little"))


def _scan_gif_blocks(file: BinaryIO) -> Iterator[_Chunk]:
    """Yield each image and extension. Its `type` is its first bytes, which identify an application extension."""

    def skip_palette(flags: int) -> None:
        file.seek(3 * 2 ** (1 + (flags & 7)) if flags & 0x80 else 0, 1)

    file.seek(0)
    skip_palette(_read_exactly(file, _GIF_HEADER_BYTES)[10])
    while (introducer := _read_exactly(file, 1)) != _GIF_TRAILER:
        if introducer not in (_GIF_IMAGE, _GIF_EXTENSION):
            continue  # Decoders skip stray bytes between blocks.
        start = file.tell() - 1
        if introducer == _GIF_IMAGE:
            skip_palette(_read_exactly(file, 9)[8])
        file.seek(1, 1)  # The LZW code size, or the extension's label.
        while size := _read_exactly(file, 1)[0]:
            file.seek(size, 1)
        end = file.tell()
        yield _Chunk(_read_chunk(file, _Chunk(b"", start, min(end, start + 14))), start, end)
        file.seek(end)


def _read_gif_metadata(file: BinaryIO) -> list[bytes]:
    skipped_prefixes = (_GIF_IMAGE, *_GIF_TIMING_PREFIXES)
    return [_read_chunk(file, block) for block in _scan_gif_blocks(file) if not block.type.startswith(skipped_prefixes)]


def _read_exactly(file: BinaryIO, size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise MoirekitError(TRUNCATION_ERROR)
    return data
