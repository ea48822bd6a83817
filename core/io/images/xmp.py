"""Updating an XMP packet so that it describes the output file."""

import re
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from .metadata import DEPTH_MAP, EXTENDED_XMP, GAIN_MAP, MOTION_CLIP

_ORIENTATION_PATTERN = re.compile(rb"""(tiff:Orientation\s*(?:>|=\s*["']))([1-8])""")
# The properties that refer to each auxiliary item, with their conventional namespace prefixes.
_PROPERTY_PATTERNS = {
    MOTION_CLIP: r"G?Camera:(MotionPhoto|MicroVideo)\w*",
    DEPTH_MAP: r"(GDepth|GImage|Device|depthData|apdi):\w+",
    EXTENDED_XMP: r"(xmpNote:HasExtendedXMP|(GDepth|GImage|Device):\w+)",
    GAIN_MAP: r"(hdrgm|HDRGainMap):\w+",
}
_THUMBNAILS_PATTERN = r"x[am]p:Thumbnails"
_DIRECTORY_PATTERN = r"G?Container:Directory"


def read_orientation(xmp: bytes) -> int:
    """Return the `tiff:Orientation` of `xmp`, from 1 to 8. The default is 1."""
    return int(match[2]) if (match := _ORIENTATION_PATTERN.search(xmp)) else 1


def find_appended_items(xmp: bytes) -> set[str]:
    """Return the names of the items, other than a gain map, that `xmp` declares to follow a JPEG's image data."""
    clip = re.search(rb"""Camera:(MotionPhoto|MicroVideo)(>|=["'])1""", xmp)
    depth = re.search(rb"""Item:Semantic(>|=["'])Depth|Device:DepthMaps""", xmp)
    return {name for name, match in ((MOTION_CLIP, clip), (DEPTH_MAP, depth)) if match}


def rewrite_xmp(xmp: bytes, dropped_metadata: set[str], gain_map: bytes) -> bytes | None:
    """Reset the orientation, and remove thumbnails and references to dropped items.

    Args:
        xmp: The input's packet.
        dropped_metadata: The names of the items that the output omits.
        gain_map: The output's gain map, or empty bytes.

    Returns:
        The new packet, or None if it needs changes but is not valid XML.
    """
    xmp = _ORIENTATION_PATTERN.sub(rb"\g<1>1", xmp)
    removal_pattern = "|".join(
        [_THUMBNAILS_PATTERN, *(pattern for name, pattern in _PROPERTY_PATTERNS.items() if name in dropped_metadata)]
    )
    if not re.search(f"{removal_pattern}|{_DIRECTORY_PATTERN}".encode(), xmp):
        return xmp
    try:
        document: Any = minidom.parseString(xmp.rstrip(b"\0"))
    except ExpatError:
        return None
    for element in document.getElementsByTagName("*"):
        if re.fullmatch(removal_pattern if gain_map else f"{removal_pattern}|{_DIRECTORY_PATTERN}", element.tagName):
            element.parentNode.removeChild(element)
        elif re.fullmatch(_DIRECTORY_PATTERN, element.tagName):
            _update_container_directory(element, len(gain_map))
        for name in [name for name, _ in element.attributes.items() if re.fullmatch(removal_pattern, name)]:
            element.removeAttribute(name)
    return "".join(node.toxml() for node in document.childNodes).encode()


def _update_container_directory(directory: Any, gain_map_size: int) -> None:
    """Keep only the primary image and the gain map in `directory`, and update the gain map's size."""
    for entry in directory.getElementsByTagName("rdf:li"):
        if "GainMap" in entry.toxml():
            for item in entry.getElementsByTagName("*"):
                if item.hasAttribute("Item:Length"):
                    item.setAttribute("Item:Length", str(gain_map_size))
                elif item.tagName == "Item:Length" and item.firstChild:
                    item.firstChild.data = str(gain_map_size)
        elif "Primary" not in entry.toxml():
            entry.parentNode.removeChild(entry)
