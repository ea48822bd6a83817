"""EXIF data that libvips would corrupt: maker notes, and blocks larger than a JPEG segment."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from PIL import ExifTags, Image

from ...errors import MoirekitError

_TAGS = ExifTags.Base
# Other maker notes use offsets from the start of the EXIF block, which rewriting the block invalidates.
_RELOCATABLE_NOTE_PREFIXES = (
    b"Apple iOS",
    b"Nikon\0\x02",
    b"FUJIFILM",
    b"OLYMPUS\0",
    b"OM SYSTEM",
    b"PENTAX ",
    b"HDRP",
)


@contextmanager
def reject_corrupt_exif() -> Iterator[None]:
    """Convert Pillow's EXIF parsing errors to a MoirekitError."""
    try:
        yield
    except (SyntaxError, TypeError, AttributeError, struct.error) as error:
        raise MoirekitError("the image's EXIF is damaged; remove its metadata and try again") from error


def has_unrelocatable_maker_notes(block: bytes) -> bool:
    """Return whether the EXIF `block` has maker notes that would be invalid in a rewritten block."""
    with suppress(MoirekitError), reject_corrupt_exif():
        return _is_unrelocatable(_parse_exif(block).get_ifd(ExifTags.IFD.Exif).get(_TAGS.MakerNote))
    return False


def read_capture_time(block: bytes) -> str:
    """Return the local time at which a photo was taken, as text that sorts chronologically, or "" if it is unknown."""
    with suppress(MoirekitError), reject_corrupt_exif():
        tags = _parse_exif(block).get_ifd(ExifTags.IFD.Exif)
        time = str(tags.get(_TAGS.DateTimeOriginal, ""))
        if time.strip("0: \0"):  # A camera without a clock writes zeros or spaces.
            return f"{time}.{tags.get(_TAGS.SubsecTimeOriginal, '')}"
    return ""


@reject_corrupt_exif()
def rewrite_exif(block: bytes, max_value_bytes: int | None = None) -> bytes:
    """Remove the orientation, thumbnail, unrelocatable maker notes and values over `max_value_bytes`."""
    exif = _parse_exif(block)
    return copy_tags(exif, exif.keys() - {_TAGS.Orientation}, max_value_bytes).tobytes()


def copy_tags(exif: Image.Exif, tags: Iterable[int], max_value_bytes: int | None = None) -> Image.Exif:
    """Copy `tags` of `exif`, except unrelocatable maker notes and values longer than `max_value_bytes`."""

    def filter_values(values: dict[int, object]) -> dict[int, object]:
        return {
            tag: _preserve_text_encoding(value)
            for tag, value in values.items()
            if tag != ExifTags.IFD.Interop
            and not (tag == _TAGS.MakerNote and _is_unrelocatable(value))
            and not (max_value_bytes and isinstance(value, str | bytes) and len(value) > max_value_bytes)
        }

    copy, sub_directories = Image.Exif(), (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
    copy.update(
        filter_values({tag: filter_values(exif.get_ifd(tag)) if tag in sub_directories else exif[tag] for tag in tags})
    )
    return copy


def _parse_exif(block: bytes) -> Image.Exif:
    exif = Image.Exif()
    exif.load(block)
    return exif


def _is_unrelocatable(notes: object) -> bool:
    return isinstance(notes, bytes) and bool(notes.strip(b"\0")) and not notes.startswith(_RELOCATABLE_NOTE_PREFIXES)


def _preserve_text_encoding(value: object) -> object:
    # Pillow reads text as Latin-1 but writes it as ASCII, which replaces UTF-8 characters by question marks.
    return value.encode("latin-1") if isinstance(value, str) and not value.isascii() else value
