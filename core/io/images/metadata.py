"""An image file's metadata: the fields that libvips carries, and the auxiliary data that it omits."""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyvips

from .color_metadata import ColorMetadata

type Metadata = dict[str, Any]
"""Values by libvips field name."""

ICC_PROFILE_FIELD = "icc-profile-data"
EXIF_FIELD = "exif-data"
XMP_FIELD = "xmp-data"
IPTC_FIELD = "iptc-data"
BIT_DEPTH_FIELD = "bits-per-sample"
MAKER_NOTE_FIELD = "exif-ifd2-MakerNote"
SENSOR_NOISE_FIELD = "has-sensor-noise"  # Not a libvips field: True for a developed raw file.
MILLIMETERS_PER_INCH = 25.4

# The names of auxiliary data, as they appear in warnings.
GAIN_MAP = "HDR gain map"
DEPTH_MAP = "depth map"
MOTION_CLIP = "motion clip"
OTHER_IMAGES = "other images"
EXTENDED_XMP = "extended XMP"
MAKER_NOTES = "maker notes"
COMMENTS = "comments"
TEXT = "text fields"
COLOR_CHUNKS = "color chunks"

_COPIED_FIELD_PATTERN = re.compile(r"(icc-profile|exif|xmp|iptc|photoshop)-data|[xy]res|resolution-unit")
_PHOTOSHOP_THUMBNAIL_IDS = (0x0409, 0x040C)
_DEFAULT_PIXELS_PER_MILLIMETER = 72 / MILLIMETERS_PER_INCH


@dataclass(frozen=True)
class AuxiliaryData:
    """The content of a file other than its main image and its libvips fields.

    Attributes:
        dropped: The names of the items that no output can store.
        color_metadata: A color space that is declared without an ICC profile.
        gain_map: A complete JPEG with the orientation of the main image.
        segments: JPEG (marker, payload) pairs, by item name.
        chunks: PNG (type, payload) pairs, by item name. Those of `COLOR_CHUNKS` are equivalent to `color_metadata`.
    """

    dropped: frozenset[str] = frozenset()
    color_metadata: ColorMetadata | None = None
    gain_map: bytes = b""
    segments: dict[str, list[tuple[str, bytes]]] = field(default_factory=dict)
    chunks: dict[str, list[tuple[bytes, bytes]]] = field(default_factory=dict)

    def get_dropped_metadata(self, format_name: str) -> set[str]:
        """Return the names of the items that an output in the format `format_name` omits."""
        dropped = set(self.dropped)
        if format_name != "JPEG":
            dropped |= self.segments.keys() | ({GAIN_MAP} if self.gain_map else set())
        if format_name != "PNG":
            dropped |= self.chunks.keys() - {COLOR_CHUNKS}
        return dropped

    def drop_aligned_data(self) -> "AuxiliaryData":
        """Mark the items that a resize or a warp invalidates as dropped. Extended XMP may contain a depth map."""
        aligned = (self.segments.keys() & {EXTENDED_XMP}) | ({GAIN_MAP} if self.gain_map else set())
        segments = {name: segments for name, segments in self.segments.items() if name not in aligned}
        return replace(self, dropped=self.dropped | aligned, gain_map=b"", segments=segments)


def get_field(image: Any, name: str, default: Any = None) -> Any:
    """Return the field `name` of a libvips image, or `default` if it is absent."""
    return image.get(name) if image.get_typeof(name) else default


def extract_metadata(image: Any) -> Metadata:
    """Return the ICC profile, EXIF, XMP, IPTC data and resolution of a libvips image."""
    metadata = {name: image.get(name) for name in image.get_fields() if _COPIED_FIELD_PATTERN.fullmatch(name)}
    if get_field(image, BIT_DEPTH_FIELD) == 10:  # Other bit depths follow from the sample type.
        metadata[BIT_DEPTH_FIELD] = 10
    if metadata["xres"] == metadata["yres"] == 1:  # Unset in libvips. Some formats store a resolution only in EXIF.
        is_metric = get_field(image, "exif-ifd0-ResolutionUnit", "").startswith("3")
        millimeters_per_unit = 10 if is_metric else MILLIMETERS_PER_INCH
        for axis in "xy":
            ratio = re.match(r"([1-9]\d*)/([1-9]\d*)", get_field(image, f"exif-ifd0-{axis.upper()}Resolution", ""))
            resolution = int(ratio[1]) / int(ratio[2]) / millimeters_per_unit if ratio else 1
            metadata[f"{axis}res"] = _DEFAULT_PIXELS_PER_MILLIMETER if resolution == 1 else resolution
    return metadata


def strip_thumbnails(resources: bytes, blocks: Mapping[int, Any]) -> bytes:
    """Remove the thumbnails from Photoshop's image `resources`, given the `blocks` that Pillow parsed from them."""
    for resource_id in blocks.keys() & _PHOTOSHOP_THUMBNAIL_IDS:
        serialized = b"8BIM" + struct.pack(">H2xI", resource_id, len(blocks[resource_id])) + blocks[resource_id]
        before, _, after = resources.partition(serialized)
        resources = before + after[len(serialized) % 2 :]
    return resources


def attach_metadata(image: Any, metadata: Metadata) -> Any:
    """Return a copy of an upright libvips image with `metadata` and orientation 1. A None value removes its field."""
    image = image.copy()
    for name, value in metadata.items():
        if isinstance(value, bytes):
            image.set_type(pyvips.GValue.blob_type, name, value)
        elif isinstance(value, str):
            image.set_type(pyvips.GValue.refstr_type, name, value)
    # libvips has parsed the EXIF block into fields. Its thumbnail would show the unedited, unrotated image.
    for name in ["jpeg-thumbnail-data", *(name for name, value in metadata.items() if value is None)]:
        image.remove(name)
    image.set_type(pyvips.GValue.gint_type, "orientation", 1)
    return image.copy(**{name: metadata[name] for name in ("xres", "yres") if name in metadata})
