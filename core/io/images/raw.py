"""Developing camera raw files with LibRaw.

LibRaw applies the camera's white balance and orientation, and demosaics. The camera's color matrix is applied here, as
a separate step: it mixes the channels, so only the image before it still holds the sensor's samples.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyvips
from PIL import ExifTags, Image

from ...errors import MoirekitError
from .bit_depth import iterate_row_slices
from .color_metadata import apply_srgb_eotf
from .decoded_image import DecodedImage
from .exif import reject_corrupt_exif
from .metadata import EXIF_FIELD, ICC_PROFILE_FIELD, MILLIMETERS_PER_INCH, SENSOR_NOISE_FIELD
from .tiff_tags import copy_descriptive_tags

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_WHITE_LEVEL = 65535
_DEVELOP_OPTIONS = {
    "use_camera_wb": True,
    "no_auto_bright": True,  # It would clip highlights, and give each shot of a series another exposure.
    "gamma": (2.4, 12.92),  # The exponent and toe slope of sRGB.
}
_SRGB_TO_XYZ = np.array([[0.412453, 0.35758, 0.180423], [0.212671, 0.71516, 0.072169], [0.019334, 0.119193, 0.950227]])
_PIXELS_PER_MILLIMETER = 300 / MILLIMETERS_PER_INCH
# The bits of LibRaw's `flip`. The transposition applies last.
_MIRROR_COLUMNS_FLAG = 1
_MIRROR_ROWS_FLAG = 2
_TRANSPOSE_FLAG = 4
_EXIF_SRGB_COLOR_SPACE = 1
# These describe the sensor data or the camera's preview, not the developed image.
_STALE_EXIF_TAGS = (
    ExifTags.Base.MakerNote,
    ExifTags.Base.CFAPattern,
    ExifTags.Base.ExifImageWidth,
    ExifTags.Base.ExifImageHeight,
)
# A CR3 file stores each EXIF directory as a TIFF in its own box, near the start of the file.
_CR3_BOX_PATTERN = re.compile(rb"(CMT[124])(?=II\*\0)")
_CR3_DIRECTORIES = {b"CMT2": ExifTags.IFD.Exif, b"CMT4": ExifTags.IFD.GPSInfo}
_CR3_HEADER_BYTES = 2**20
_TIFF_HEADERS = {b"II": b"II*\0", b"MM": b"MM\0*"}


@dataclass(frozen=True, eq=False, kw_only=True)
class BayerImage(DecodedImage):
    """A developed raw file of a Bayer sensor, with the data to develop it again.

    Attributes:
        camera_pixels: White-balanced camera RGB with the sRGB transfer function, uint16, shape (H, W, 3). One channel
            of each pixel is the sensor's own sample.
        camera_to_srgb: The 3×3 matrix from linear camera RGB to linear sRGB.
        red_offset: The row and column of the first red site, each 0 or 1.
        edits_camera_pixels: Whether an operation receives `camera_pixels`, and its result is then converted to sRGB.
    """

    camera_pixels: np.ndarray
    camera_to_srgb: np.ndarray
    red_offset: tuple[int, int]
    edits_camera_pixels: bool = False

    def to_color_tensor(self, device: torch.device, allow_float16: bool = False) -> Tensor:
        return DecodedImage(self.camera_pixels if self.edits_camera_pixels else self.pixels).to_tensor()

    def replace_colors(self, original: Tensor, result: Tensor) -> DecodedImage:
        pixels = DecodedImage.from_tensor(result, "uint16").pixels
        if self.edits_camera_pixels:
            pixels = _apply_color_matrix(pixels, self.camera_to_srgb)
        return DecodedImage(pixels, self.metadata)


def read_raw_size(path: Path) -> tuple[int, int]:
    """Return the upright width and height of a raw file, without decoding it."""
    with _open_raw(path) as raw:
        sizes = raw.sizes
        return (sizes.height, sizes.width) if sizes.flip & _TRANSPOSE_FLAG else (sizes.width, sizes.height)


def develop_raw(path: Path) -> DecodedImage:
    """Develop a raw file with the camera's white balance and orientation, at the sensor's exposure.

    Args:
        path: The raw file.

    Returns:
        A 16-bit sRGB image with its profile and EXIF. It is a `BayerImage` unless the sensor has another layout.
    """
    import rawpy

    with _open_raw(path) as raw:
        red_offset = _find_red_offset(raw)
        camera_to_srgb = _compute_color_matrix(raw) if red_offset else None
        pixels = raw.postprocess(
            **_DEVELOP_OPTIONS,
            output_color=rawpy.ColorSpace.sRGB if camera_to_srgb is None else rawpy.ColorSpace.raw,
            output_bps=16,
        )
        exif_block = _read_exif(path, raw)
    metadata = {
        "xres": _PIXELS_PER_MILLIMETER,
        "yres": _PIXELS_PER_MILLIMETER,
        "resolution-unit": "in",
        SENSOR_NOISE_FIELD: True,
    }
    if pixels.shape[2] == 3:  # A monochrome sensor gives one channel.
        metadata[ICC_PROFILE_FIELD] = pyvips.Operation.call("profile_load", "srgb")
    if exif_block:
        metadata[EXIF_FIELD] = exif_block
    if camera_to_srgb is None or red_offset is None:
        return DecodedImage(pixels, metadata)
    developed = _apply_color_matrix(pixels, camera_to_srgb)
    return BayerImage(developed, metadata, camera_pixels=pixels, camera_to_srgb=camera_to_srgb, red_offset=red_offset)


def develop_half_size(data: bytes) -> np.ndarray:
    """Develop the raw file `data` to uint8 sRGB with one pixel per 2×2 sites, which has no demosaicing artifacts."""
    with _open_raw(BytesIO(data)) as raw:
        return raw.postprocess(**_DEVELOP_OPTIONS, half_size=True).squeeze()


@contextmanager
def _open_raw(source: Path | BytesIO) -> Iterator[Any]:
    import rawpy

    try:
        with rawpy.imread(str(source) if isinstance(source, Path) else source) as raw:
            yield raw
    except rawpy.LibRawError as error:
        raise MoirekitError(
            f"the raw file is truncated, damaged or from a camera that LibRaw does not support ({type(error).__name__})"
        ) from error


def _find_red_offset(raw: Any) -> tuple[int, int] | None:
    """Return the first red site of the upright image, or None unless its pixels are the sites of a Bayer array."""
    pattern, sizes = raw.raw_pattern, raw.sizes
    if raw.num_colors != 3 or pattern is None or pattern.shape != (2, 2) or sizes.pixel_aspect != 1:
        return None
    colors = raw.raw_colors_visible
    if sizes.flip & _MIRROR_COLUMNS_FLAG:
        colors = colors[:, ::-1]
    if sizes.flip & _MIRROR_ROWS_FLAG:
        colors = colors[::-1]
    if sizes.flip & _TRANSPOSE_FLAG:
        colors = colors.T
    row, column = divmod(int(colors[:2, :2].argmin()), 2)
    return (row, column) if raw.color_desc[colors[1 - row, 1 - column]] == ord("B") else None


def _compute_color_matrix(raw: Any) -> np.ndarray | None:
    """Return the matrix that LibRaw would apply: the file's own, or else the camera model's. None if it has neither."""
    if raw.color_matrix.any():
        return raw.color_matrix[:, :3]
    if not raw.rgb_xyz_matrix.any():
        return None
    srgb_to_camera = raw.rgb_xyz_matrix[:3] @ _SRGB_TO_XYZ
    # Each row sums to 1, so that white stays white.
    return np.linalg.inv(srgb_to_camera / srgb_to_camera.sum(1, keepdims=True))


@cache
def _create_transfer_tables() -> tuple[np.ndarray, np.ndarray]:
    """Return lookup tables from 16-bit sRGB codes to linear levels in [0, 65535], and from those levels to codes."""
    levels = np.arange(_WHITE_LEVEL + 1)
    decoding = _WHITE_LEVEL * apply_srgb_eotf(levels / _WHITE_LEVEL)
    return decoding.astype(np.float32), np.interp(levels, decoding, levels).round().astype(np.uint16)


def _apply_color_matrix(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Multiply uint16 `pixels`, shape (H, W, 3), by `matrix` in linear light."""
    decoding, encoding = _create_transfer_tables()
    result = np.empty(pixels.shape, np.uint16)
    for rows in iterate_row_slices(pixels):
        linear = decoding.take(pixels[rows]) @ matrix.T.astype(np.float32)
        linear += 0.5
        encoding.take(linear.astype(np.intp), mode="clip", out=result[rows])
    return result


def _read_exif(path: Path, raw: Any) -> bytes | None:
    """Return the descriptive EXIF tags of a raw file as a block, or None if it has none."""
    import rawpy

    data, exif = path.read_bytes(), Image.Exif()
    with reject_corrupt_exif():
        if header := _TIFF_HEADERS.get(data[:2]):
            exif.load(header + data[len(header) :])  # ORF and RW2 are TIFFs with another magic number.
        elif boxes := list(_CR3_BOX_PATTERN.finditer(data, 0, _CR3_HEADER_BYTES)):
            for box in boxes:
                directory = Image.Exif()
                directory.load(data[box.end() : _CR3_HEADER_BYTES])
                exif.update({_CR3_DIRECTORIES[box[1]]: dict(directory)} if box[1] in _CR3_DIRECTORIES else directory)
            exif.load(exif.tobytes())
        else:
            # RAF and the other containers keep their EXIF in the JPEG preview.
            with suppress(rawpy.LibRawError):
                if (preview := raw.extract_thumb()).format == rawpy.ThumbFormat.JPEG:
                    exif = Image.open(BytesIO(preview.data), formats=["JPEG"]).getexif()
        exif = copy_descriptive_tags(exif)
        if photo_tags := exif.get(ExifTags.IFD.Exif):
            photo_tags[ExifTags.Base.ColorSpace] = _EXIF_SRGB_COLOR_SPACE
            for tag in _STALE_EXIF_TAGS:
                photo_tags.pop(tag, None)
        return exif.tobytes() if exif else None
