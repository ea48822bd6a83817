"""Decoding and encoding of image files.

Images are read upright and completely, and every failure is a MoirekitError that names the file. This package imports
pyvips but not torch, so that a command rejects an invalid file before the slow torch import.
"""

from .decoded_image import DecodedImage
from .formats import IMAGE_FORMATS, ImageFormat, find_image_files, get_image_format
from .probe import ImageHeader
from .reader import read_header, read_image, read_mask, read_pages, read_rgb
from .writer import write_image, write_pages

__all__ = [
    "IMAGE_FORMATS",
    "DecodedImage",
    "ImageFormat",
    "ImageHeader",
    "find_image_files",
    "get_image_format",
    "read_header",
    "read_image",
    "read_mask",
    "read_pages",
    "read_rgb",
    "write_image",
    "write_pages",
]
