"""The EBML elements of MKV and WebM files."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from ....errors import MoirekitError
from .common import TRUNCATION_ERROR, Inventory

_SEGMENT = 0x18538067
_SIMPLE_TAG = 0x67C8
_TAG_NAME = 0x45A3
_SECTION_NAMES = {0x1549A966: "segment", 0x1654AE6B: "track", 0x1043A770: "chapter", 0x1254C367: "tag"}
# TrackEntry, EditionEntry, ChapterAtom, ChapterDisplay, Tag and SimpleTag.
_MASTER_IDS = {0xAE, 0x45B9, 0xB6, 0x80, 0x7373, _SIMPLE_TAG}
# TagString, TagBinary and ChapString are compared by value, and the other elements by presence.
_VALUE_IDS = {0x4487, 0x4485, 0x85}
_BCP47_LANGUAGE_IDS = {0x22B59D, 0x437D, 0x447B}
_IGNORED_IDS = {
    *(0xEC, 0xBF),  # Void and CRC-32.
    *(0x2AD7B1, 0x4489, 0x4461, 0x4D80, 0x5741, 0x73A4),  # The segment's time scale, duration, date, writers and UID.
    *(0x9C, 0x6DE7, 0x6DF8, 0x23E383, 0x23314F, 0x55EE, 0x6D80, 0xB9, 0x88),  # A track's storage and default flags.
    *(0x63A2, 0x258688, 0x56AA, 0x56BB, 0xAA),  # The codec's configuration.
    *(0xE0, 0xE1, 0x22B59C),  # Video, Audio and Language, which FFmpeg exports.
    *(0x45BC, 0x45DB, 0x4598, 0x92, 0x437C, 0x437E),  # The UID, flags, end and language of editions and chapters.
    *(0x63C0, 0x447A, 0x4484),  # The target, language and default flag of a tag.
}
_MAX_DEPTH = 16


def check_complete(path: Path) -> None:
    """Raise a MoirekitError if the file ends inside an element."""
    with path.open("rb") as file:
        for _ in _scan_segment(file):
            pass


def list_content(path: Path, stale_tag_prefixes: tuple[str, ...]) -> Inventory:
    """List the descriptive elements, including the nested and binary ones that FFmpeg does not export.

    Args:
        path: An MKV or WebM file.
        stale_tag_prefixes: The lowercase prefixes of the names of tags to omit.
    """
    inventory: Inventory = {}

    def add_elements(data: bytes, section: str, depth: int) -> None:
        stream = BytesIO(data)
        elements = []
        while stream.tell() < len(data):
            element_id, size = _read_element_header(stream)
            elements.append((element_id, stream.read(size)))
        if dict(elements).get(_TAG_NAME, b"").decode(errors="replace").lower().startswith(stale_tag_prefixes):
            return
        for element_id, payload in elements:
            is_plain_language = element_id in _BCP47_LANGUAGE_IDS and b"-" not in payload
            if element_id in _MASTER_IDS and depth < _MAX_DEPTH:
                add_elements(payload, section, depth + 1)
            elif element_id in _VALUE_IDS and payload:
                inventory[element_id, payload.rstrip(b"\0")] = f"nested or binary {section}s"
            elif payload.strip(b"\0") and element_id not in _IGNORED_IDS | {_TAG_NAME} and not is_plain_language:
                inventory[element_id] = f"{section} element 0x{element_id:X}"

    with path.open("rb") as file:
        for element_id, size in _scan_segment(file):
            if element_id in _SECTION_NAMES:
                add_elements(file.read(size), _SECTION_NAMES[element_id], 0)
        if file.read(1):
            inventory["appended data"] = "appended data"
    return inventory


def _scan_segment(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """Yield the id and size of each child of the segment, with `file` at its payload. End with `file` after it."""
    end = file_size = file.seek(0, 2)
    position = file.seek(0)
    while position < end:
        element_id, size = _read_element_header(file)
        position = file.tell()
        if size is not None and position + size > file_size:
            raise MoirekitError(TRUNCATION_ERROR)
        if element_id == _SEGMENT and size is not None:
            end = position + size
        elif size is not None:  # A live recording has segments and clusters of unknown size, which are entered.
            yield element_id, size
            position = file.seek(position + size)


def _read_element_header(file: BinaryIO) -> tuple[int, int | None]:
    """Return an element's id, and its payload size or None if that is unknown."""
    element_id, size = _read_variable_integer(file), _read_variable_integer(file)
    marker = 1 << 7 * len(size)
    value = int.from_bytes(size) - marker
    return int.from_bytes(element_id), None if value == marker - 1 else value


def _read_variable_integer(file: BinaryIO) -> bytes:
    first = file.read(1)
    length = 9 - int.from_bytes(first).bit_length()
    data = first + file.read(length - 1)
    if len(data) < length or length > 8:
        raise MoirekitError("it is damaged or cut short")
    return data
