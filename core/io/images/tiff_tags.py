"""What libvips leaves unread and unwritten in a TIFF's directories: EXIF, pages, previews and kinds of colour."""

import struct
import warnings
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from PIL import ExifTags, Image, TiffImagePlugin

from ...errors import MoirekitError
from .exif import copy_tags, reject_corrupt_exif

_TAGS = ExifTags.Base
# The other tags of the first directory describe the samples, which are written anew.
_DESCRIPTIVE = {
    *(_TAGS.ImageDescription, _TAGS.Make, _TAGS.Model, _TAGS.Software, _TAGS.DateTime, _TAGS.Artist),
    *(_TAGS.Copyright, _TAGS.XPTitle, _TAGS.XPComment, _TAGS.XPAuthor, _TAGS.XPKeywords, _TAGS.XPSubject),
    *(_TAGS.Rating, ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo),
}
_ENTRY_SIZE = 12
_YCBCR, _JPEG_COMPRESSIONS = 6, (6, 7)
_NOT_CARRIED = {37724: "layers", 285: "page names", **dict.fromkeys((33550, 33922, 34264, 34735), "map coordinates")}
_LAB, _MOSAICS = (8, 9, 10), (32803, 34892)
_RAW = "it is a camera's raw file, or starts with a preview as those do; export it as JPEG or TIFF first"

# Pillow warns of each tag that it has to skip, and goes on with the rest, which is all that can be done.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


@reject_corrupt_exif()
def find_full_resolution_pages(path: Path) -> dict[int, set[int]]:
    """The tags of each page that is a picture of its own, by its number: scanners and pyramids add reduced copies.

    Refuses by name what libvips would call damaged, or would misread.
    """
    pages, seen = {}, set()
    with path.open("rb") as file:
        directory = _first_directory(head := file.read(16))
        if head[8:10] == b"CR":
            raise MoirekitError(_RAW)
        while directory.next and directory.next not in seen:
            seen.add(directory.next)
            file.seek(directory.next)
            directory.load(file)
            if not directory.get(_TAGS.NewSubfileType, 0) & 1:
                _check_samples(directory)
                pages[len(seen) - 1] = set(directory)
            elif not pages:
                raise MoirekitError(_RAW)
    return pages


def find_dropped_metadata(path: Path) -> frozenset[str]:
    pages = list(find_full_resolution_pages(path).values())
    lost = {name for tags in pages for tag, name in _NOT_CARRIED.items() if tag in tags}
    return frozenset(lost | {"later pages' descriptions" for tags in pages[1:] if _TAGS.ImageDescription in tags})


def _check_samples(directory: TiffImagePlugin.ImageFileDirectory_v2) -> None:
    meaning = directory.get(_TAGS.PhotometricInterpretation)
    if meaning in _LAB:
        raise MoirekitError("its colours are Lab; save it as RGB")
    if meaning in _MOSAICS:
        raise MoirekitError(_RAW)
    # libvips would hand over luma and chroma as if they were RGB. It converts only JPEG or subsampled ones.
    unconverted = directory.get(_TAGS.Compression) not in _JPEG_COMPRESSIONS
    if meaning == _YCBCR and unconverted and directory.get(_TAGS.YCbCrSubSampling) == (1, 1):
        raise MoirekitError("its samples are YCbCr; save it as RGB")


def read_photoshop_blocks(path: Path) -> dict[int, bytes]:
    with suppress(SyntaxError, OSError), TiffImagePlugin.TiffImageFile(path) as tiff:
        return {kind: block["data"] for kind, block in tiff.get_photoshop_blocks().items()}
    return {}


def join_pages(pages: list[bytes]) -> bytes:
    """One TIFF from TIFFs of one page each."""
    stream = BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(stream) as writer:
        for page in pages:
            writer.write(page)
            writer.newFrame()
    return stream.getvalue()


@reject_corrupt_exif()
def read_exif(path: Path) -> bytes | None:
    """A TIFF's descriptive tags as the EXIF block of the other formats."""
    with path.open("rb") as file:
        if _is_big(file.read(4)):  # Pillow's EXIF reader knows only classic TIFF.
            return None
        file.seek(0)
        exif = Image.Exif()
        exif.load_from_fp(file)
        return _descriptive(exif).tobytes() if _DESCRIPTIVE & exif.keys() else None


@reject_corrupt_exif()
def insert_exif(tiff: bytes, block: bytes) -> bytes:
    """A one-page TIFF with the descriptive tags of an EXIF block added to its directory."""
    order = "<" if tiff.startswith(b"II") else ">"
    exif = Image.Exif()
    exif.load(block)
    added = _descriptive(exif)
    added.endian = order
    # Entries point at their values from the start of the file. So the added ones are serialised for their place
    # at its end, and a last directory lists them together with the old ones.
    end = len(tiff) + len(tiff) % 2
    tail = bytes(len(tiff) % 2) + added.tobytes(end).removeprefix(b"Exif\0\0")[8:]
    entries = _entries(tail, len(tiff) % 2, order) | _entries(tiff, _first_directory(tiff[:16]).next, order)
    tail += bytes((len(tiff) + len(tail)) % 2)
    directory = struct.pack(order + "H", len(entries)) + b"".join(entries[tag] for tag in sorted(entries)) + bytes(4)
    start = struct.pack(order + "I", len(tiff) + len(tail))
    return b"".join([tiff[:4], start, memoryview(tiff)[8:], tail, directory])


def _descriptive(exif: Image.Exif) -> Image.Exif:
    return copy_tags(exif, _DESCRIPTIVE & exif.keys())


def _is_big(head: bytes) -> bool:
    return b"+" in head[2:4]


def _first_directory(head: bytes) -> TiffImagePlugin.ImageFileDirectory_v2:
    return TiffImagePlugin.ImageFileDirectory_v2(head if _is_big(head) else head[:8])


def _entries(data: bytes, start: int, order: str) -> dict[int, bytes]:
    (count,) = struct.unpack_from(order + "H", data, start)
    places = range(start + 2, start + 2 + count * _ENTRY_SIZE, _ENTRY_SIZE)
    return {struct.unpack_from(order + "H", data, place)[0]: data[place : place + _ENTRY_SIZE] for place in places}
