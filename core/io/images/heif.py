"""HEIC and AVIF content that libvips omits: HEVC samples, color tags, the grayscale range and auxiliary images."""

from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image

from .bit_depth import convert_bit_depth
from .color_metadata import ColorMetadata
from .metadata import DEPTH_MAP, GAIN_MAP, OTHER_IMAGES, AuxiliaryData


def read_heif(path: Path, decoded: np.ndarray | None) -> tuple[np.ndarray, AuxiliaryData]:
    """Read a HEIC or AVIF file with libheif.

    Args:
        path: The file.
        decoded: The pixels that libvips decoded from an AVIF. None for HEIC, for which its wheels have no decoder.

    Returns:
        Full-range pixels, shape (H, W, C), and the auxiliary data.
    """
    file = pillow_heif.open_heif(path, convert_hdr_to_8bit=False)
    pixels = np.atleast_3d(np.array(file)) if decoded is None else decoded
    nclx = file.info.get("nclx_profile")
    # libheif expands a limited range only when it converts YCbCr to RGB.
    if "chroma" not in file.info and (not nclx["full_range_flag"] if nclx else _is_limited_range(path, decoded)):
        color_channel_count = 3 if pixels.shape[2] >= 3 else 1
        expanded = (convert_bit_depth(pixels[..., :color_channel_count], "float32") * 255 - 16) / 219
        pixels = np.dstack([convert_bit_depth(expanded, pixels.dtype.name), pixels[..., color_channel_count:]])
    dropped = {GAIN_MAP if "gainmap" in image_type else OTHER_IMAGES for image_type in file.info["aux"]}
    dropped |= {DEPTH_MAP} if file.info["depth_images"] else set()
    dropped |= {OTHER_IMAGES} if len(file) > 1 else set()
    with path.open("rb") as stream:
        dropped |= {GAIN_MAP} if b"tmap" in stream.read(64) else set()  # The brand of ISO 21496-1 gain maps.
    color_metadata = (
        ColorMetadata.from_cicp(nclx["color_primaries"], nclx["transfer_characteristics"]) if nclx else None
    )
    return pixels, AuxiliaryData(frozenset(dropped), color_metadata)


def _is_limited_range(path: Path, decoded: np.ndarray | None) -> bool:
    """Detect a limited range that only the AV1 stream declares, by comparing with Pillow's 8-bit decoding."""
    if decoded is None:
        return False
    with Image.open(path, formats=["AVIF"]) as image:
        displayed = np.asarray(image.getchannel(0))
    stored = convert_bit_depth(decoded[..., :1], "uint8")
    return max(abs(int(extremum(displayed)) - int(extremum(stored))) for extremum in (np.min, np.max)) > 1
