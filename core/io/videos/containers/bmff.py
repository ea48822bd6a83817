"""The boxes of MP4 and MOV files (the ISO base media file format): listing them, and copying the descriptive ones."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ....errors import MoirekitError
from .common import COPY_BLOCK_BYTES, TRUNCATION_ERROR, Inventory, format_fourcc, insert_bytes


def _split_types(types: str) -> frozenset[bytes]:
    return frozenset(types.encode("latin-1").split())


_CONTAINER_TYPES = _split_types("moov trak mdia minf stbl udta ilst")
# The boxes that only describe how the samples are stored. The muxer writes its own. Every other box is content.
_STRUCTURAL_TYPES = _split_types(
    "ftyp styp mdat wide moof mfra sidx ssix pdin mvhd iods mvex tkhd tapt load edts tref mdhd hdlr keys vmhd smhd "
    "nmhd sthd gmhd dinf stts ctts cslg stss stps sdtp stsc stsz stz2 stco co64 sgpd sbgp subs chpl "
    "avcC hvcC av1C vpcC glbl d263 esds btrt fiel pasp chrm ACLR ADHR APRG ARES "
    "wave chan chnl dac3 dec3 dOps dfLa alac pcmC damr srat"
)
_PADDING_TYPES = _split_types("free skip")
# The boxes that contain no file offsets and do not depend on the encoding, so that a copy is valid.
_METADATA_TYPES = _split_types("udta meta uuid")
_SAMPLE_METADATA_TYPES = _split_types("st3d sv3d vexu hfov mdcv clli SmDm CoLL amve gama logs clap colr SA3D SAND")
# The tags that FFmpeg exports, but not verbatim.
_EXPORTED_TYPES = _split_types("trkn disk cpil rtng pgap covr gnre stik hdvd tves tvsn pcst akID loci yrrc ©too ©xyz")
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_SPHERICAL_UUID = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")
_ITEM_NAMES = {
    **dict.fromkeys((b"XMP_", _XMP_UUID), "XMP"),
    **dict.fromkeys((b"sv3d", _SPHERICAL_UUID), "360° projection"),
    **dict.fromkeys((b"st3d", b"vexu", b"hfov"), "stereo 3D metadata"),
    **dict.fromkeys((b"dvcC", b"dvvC"), "Dolby Vision data"),
    b"lhvC": "second view",
    b"covr": "cover art",
    b"colr": "ICC profile",
    b"sefd": "Samsung data, such as slow motion",
    b"": "appended data",
}
# These are compared through FFmpeg, since a video stream can store them too.
_SIDE_DATA_TYPES = _split_types("mdcv clli SmDm CoLL amve")
_VIDEO_ENTRY_HEADER_BYTES = 78
_AUDIO_ENTRY_HEADER_BYTES = {0: 28, 1: 44, 2: 64}  # By version.
_MAX_DEPTH = 10
_MAX_32_BIT = 2**32 - 1


class _Span(NamedTuple):
    """The position of a box. Bytes that are not a box have an empty `type`."""

    type: bytes
    start: int
    payload_start: int
    end: int


@dataclass
class _Box:
    """A parsed box. `payload` is the part before its `children`."""

    type: bytes
    payload: bytes = b""
    children: list[_Box] = field(default_factory=list)

    def find_boxes(self, *path: bytes) -> list[_Box]:
        boxes: list[_Box] = [self]
        for box_type in path:
            boxes = [child for box in boxes for child in box.children if child.type == box_type]
        return boxes

    def serialize(self) -> bytes:
        content = self.payload + b"".join(child.serialize() for child in self.children)
        return struct.pack(">I4s", len(content) + 8, self.type) + content if self.type else content


def check_complete(path: Path) -> None:
    """Raise a MoirekitError if the file ends inside its media data or its index."""
    with path.open("rb") as file:
        last = list(_scan_boxes(file))[-1]
        file.seek(last.start + 4)
        if not last.type and file.read(4) in (b"mdat", b"moov", b"moof"):
            raise MoirekitError(TRUNCATION_ERROR)


def list_content(path: Path, exported_tags: Mapping[str, str] | None = None) -> Inventory:
    """List every box that is not structural.

    Args:
        path: An MP4 or MOV file.
        exported_tags: For a comparison with another container, the tags that FFmpeg reads. Their boxes are omitted.
    """
    inventory: Inventory = {}
    values = tuple(value.encode(errors="surrogateescape") for value in (exported_tags or {}).values() if value)

    def add_children(parent: _Box, key_names: list[bytes]) -> None:
        for keys in parent.find_boxes(b"keys"):
            key_names = [key.payload for key in _parse_boxes(keys.payload[8:], b"keys")]
        for box in parent.children:
            index = int.from_bytes(box.type) - 1
            key = key_names[index] if parent.type == b"ilst" and 0 <= index < len(key_names) else box.type
            if box.type in _CONTAINER_TYPES | {b"meta", b"stsd"} or parent.type == b"stsd":
                add_children(box, key_names)
            elif _is_content(box):
                is_exported = exported_tags is not None and (
                    key in _EXPORTED_TYPES
                    or key.decode("latin-1") in exported_tags
                    or box.payload.rstrip(b"\0").endswith(values)
                )
                if not is_exported:
                    inventory[key, box.payload] = _get_item_name(key, box.payload)

    with path.open("rb") as file:
        add_children(_read_movie(file)[1], [])
        for span in _list_top_level_content(file):
            file.seek(span.payload_start)
            name = _get_item_name(span.type, file.read(len(_XMP_UUID)))
            inventory[span.type, tuple(sha256(block).digest() for block in _read_blocks(file, span))] = name
    return inventory


def finalize_movie(
    path: Path,
    source_path: Path | None,
    source_track_ids: list[int],
    extra_tags: Mapping[str, str],
    *,
    is_trimmed: bool = False,
) -> None:
    """Add the metadata that FFmpeg's muxer omits, and move the index before the media data for streaming.

    Args:
        path: A file that FFmpeg wrote, whose last box is the index.
        source_path: The MP4 or MOV whose metadata boxes replace those of `path`, or None.
        source_track_ids: For each of the first tracks of `path`, the id of the track that it was made from.
        extra_tags: Tags to add as QuickTime metadata.
        is_trimmed: Whether `path` is a time range of the source. Vendor data, which may contain times, is then omitted.
    """
    with path.open("r+b") as file:
        span, movie = _read_movie(file)
        header_size = next(_scan_boxes(file)).end
        file.truncate(span.start)
        file.seek(span.start)
        if source_path:
            with source_path.open("rb") as source_file:
                _copy_movie_metadata(_read_movie(source_file)[1], movie, source_track_ids)
                for source_span in _list_top_level_content(source_file):
                    if _is_relocatable(source_file, source_span) and (source_span.type == b"uuid" or not is_trimmed):
                        file.writelines(_read_blocks(source_file, source_span))
    if extra_tags:
        movie.children.append(_create_tags_box(extra_tags))
    _shift_chunk_offsets(movie, span.start)
    insert_bytes(path, header_size, movie.serialize())


def _scan_boxes(file: BinaryIO) -> Iterator[_Span]:
    start, file_size = 0, file.seek(0, 2)
    while start < file_size:
        file.seek(start)
        size, box_type, large_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        header_size = 16 if size == 1 else 8
        size = {0: file_size - start, 1: large_size}.get(size, size)
        if not header_size <= size <= file_size - start or not any(box_type):
            yield _Span(b"", start, start, file_size)
            return
        yield _Span(box_type, start, start + header_size, start + size)
        start += size


def _parse_boxes(data: bytes, parent_type: bytes, handler: bytes = b"", depth: int = 0) -> list[_Box]:
    boxes = []
    for span in _scan_boxes(BytesIO(data)):
        payload = data[span.payload_start : span.end]
        if span.type == b"hdlr" and parent_type == b"mdia":
            handler = payload[8:12]
        offset = _get_children_offset(span.type, payload, parent_type, handler) if depth < _MAX_DEPTH else len(payload)
        boxes.append(_Box(span.type, payload[:offset], _parse_boxes(payload[offset:], span.type, handler, depth + 1)))
    return boxes


def _get_children_offset(box_type: bytes, payload: bytes, parent_type: bytes, handler: bytes) -> int:
    if parent_type == b"stsd" and handler == b"vide":
        return _VIDEO_ENTRY_HEADER_BYTES
    if parent_type == b"stsd" and handler == b"soun":
        return _AUDIO_ENTRY_HEADER_BYTES.get(int.from_bytes(payload[8:10]), len(payload))
    if box_type == b"meta":
        return 0 if payload[4:8] == b"hdlr" else 4  # QuickTime omits the version field.
    return 8 if box_type == b"stsd" else 0 if box_type in _CONTAINER_TYPES else len(payload)


def _read_movie(file: BinaryIO) -> tuple[_Span, _Box]:
    span = next((span for span in _scan_boxes(file) if span.type == b"moov"), None)
    if not span:
        raise MoirekitError("it is damaged: it has no moov box")
    file.seek(span.payload_start)
    return span, _Box(b"moov", children=_parse_boxes(file.read(span.end - span.payload_start), b"moov"))


def _read_blocks(file: BinaryIO, span: _Span) -> Iterator[bytes]:
    for start in range(span.start, span.end, COPY_BLOCK_BYTES):
        file.seek(start)
        yield file.read(min(COPY_BLOCK_BYTES, span.end - start))


def _list_top_level_content(file: BinaryIO) -> list[_Span]:
    """Return the boxes beside the index and the media data. Dashboard cameras store GPS data in padding boxes."""

    def is_empty(span: _Span) -> bool:
        return not any(block.strip(b"\0") for block in _read_blocks(file, span._replace(start=span.payload_start)))

    spans = [span for span in _scan_boxes(file) if span.type not in _STRUCTURAL_TYPES | {b"moov"}]
    return [span for span in spans if not is_empty(span)]


def _is_relocatable(file: BinaryIO, span: _Span) -> bool:
    """An item location box may contain absolute file offsets."""
    return span.type != b"meta" or not any(b"iloc" in block for block in _read_blocks(file, span))


def _is_content(box: _Box) -> bool:
    if box.type == b"colr":
        return box.payload[:4] in (b"prof", b"rICC")  # The other kinds repeat the stream's color tags.
    is_ignored = box.type in _STRUCTURAL_TYPES | _PADDING_TYPES | _SIDE_DATA_TYPES
    return not is_ignored and bool(box.payload.strip(b"\0"))


def _get_item_name(key: bytes, payload: bytes) -> str:
    return _ITEM_NAMES.get(payload[: len(_XMP_UUID)] if key == b"uuid" else key, f"metadata {format_fourcc(key)}")


def _copy_movie_metadata(source: _Box, movie: _Box, source_track_ids: list[int]) -> None:
    chapters = movie.find_boxes(b"udta", b"chpl")
    _replace_children(source, movie, _METADATA_TYPES)
    for user_data in movie.find_boxes(b"udta"):  # Chapter times depend on the time range, so the muxer's are kept.
        user_data.children = chapters + [box for box in user_data.children if box.type != b"chpl"]
        chapters = []
    source_tracks = {_get_track_id(track): track for track in source.find_boxes(b"trak")}
    for track, track_id in zip(movie.find_boxes(b"trak"), source_track_ids, strict=False):
        if source_track := source_tracks.get(track_id):
            _replace_children(source_track, track, _METADATA_TYPES)
            for source_entry, entry in zip(_get_sample_entries(source_track), _get_sample_entries(track), strict=False):
                _copy_sample_metadata(source_entry, entry)


def _copy_sample_metadata(source_entry: _Box, entry: _Box) -> None:
    types = _SAMPLE_METADATA_TYPES - {b"colr"}
    if source_entry.find_boxes(b"lhvC"):  # These would describe a second view, which is not encoded.
        types -= {b"vexu", b"hfov"}
    _replace_children(source_entry, entry, types)
    entry.children[:0] = filter(_is_content, source_entry.find_boxes(b"colr"))


def _replace_children(source: _Box, target: _Box, types: frozenset[bytes]) -> None:
    copies = [box for box in source.children if box.type in types and not box.find_boxes(b"iloc")]
    replaced_types = {box.type for box in copies}
    # QuickTime may end a list of boxes with four zero bytes, which must stay last.
    children = [box for box in target.children if box.type not in replaced_types] + copies
    target.children = sorted(children, key=lambda box: not box.type)


def _get_track_id(track: _Box) -> int | None:
    for header in track.find_boxes(b"tkhd"):
        return int.from_bytes(header.payload[20:24] if header.payload[:1] == b"\1" else header.payload[12:16])
    return None


def _get_sample_entries(track: _Box) -> list[_Box]:
    return [entry for table in track.find_boxes(b"mdia", b"minf", b"stbl", b"stsd") for entry in table.children]


def _create_tags_box(tags: Mapping[str, str]) -> _Box:
    keys, items = [], []
    for index, (name, value) in enumerate(tags.items(), 1):
        keys.append(_Box(b"mdta", name.encode(errors="surrogateescape")))
        data = _Box(b"data", struct.pack(">II", 1, 0) + value.encode(errors="surrogateescape"))  # Type 1 is UTF-8.
        items.append(_Box(index.to_bytes(4), children=[data]))
    handler = _Box(b"hdlr", bytes(8) + b"mdta" + bytes(13))
    return _Box(b"meta", children=[handler, _Box(b"keys", len(keys).to_bytes(8), keys), _Box(b"ilst", children=items)])


def _shift_chunk_offsets(movie: _Box, media_end: int) -> None:
    """Add the size of `movie` to its chunk offsets, widening them to 64 bits if they could overflow."""
    tables = [
        box
        for table in movie.find_boxes(b"trak", b"mdia", b"minf", b"stbl")
        for box in table.children
        if box.type in (b"stco", b"co64")
    ]
    offsets = [
        np.frombuffer(box.payload[8:], ">u4" if box.type == b"stco" else ">u8").astype(np.uint64) for box in tables
    ]
    is_large = media_end + 2 * len(movie.serialize()) > _MAX_32_BIT

    def write_offsets(shift: int) -> None:
        for box, values in zip(tables, offsets, strict=True):
            box.type = b"co64" if is_large else b"stco"
            box.payload = box.payload[:8] + (values + shift).astype(">u8" if is_large else ">u4").tobytes()

    write_offsets(0)  # Fixes the size of `movie`.
    write_offsets(len(movie.serialize()))
