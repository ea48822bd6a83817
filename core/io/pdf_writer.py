"""Writing images as the pages of a new PDF."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pikepdf
from pikepdf import Name

from ..errors import wrap_file_errors
from .atomic import format_write_error, write_atomically
from .images.bit_depth import convert_bit_depth
from .images.decoded_image import DecodedImage, convert_to_vips
from .images.exif import read_capture_time
from .images.metadata import EXIF_FIELD, ICC_PROFILE_FIELD

# The longer side of a page is that of A4, at up to 220 pixels per inch.
_PAGE_SIZE_POINTS = 842
_MAX_IMAGE_SIZE = 2560
_MIN_PAGE_SIZE_POINTS = 3  # The smallest that PDF allows.
_JPEG_QUALITY = 80


@dataclass(frozen=True)
class PdfPage:
    """An sRGB JPEG without metadata, its size in pixels, and the result of `read_capture_time` for its photo."""

    jpeg: bytes
    width: int
    height: int
    capture_time: str


def encode_pdf_page(image: DecodedImage) -> PdfPage:
    """Downscale and compress a flattened `image`."""
    profile = image.metadata.get(ICC_PROFILE_FIELD)
    if not profile and (color_metadata := image.auxiliary_data.color_metadata):
        profile = color_metadata.build_icc_profile(image.pixels.shape[2] < 3)
    page = convert_to_vips(convert_bit_depth(image.pixels, "uint8"), {ICC_PROFILE_FIELD: profile} if profile else {})
    page = page.thumbnail_image(_MAX_IMAGE_SIZE, size="down", **{"output_profile": "srgb"} if profile else {})
    # Chroma subsampling would blur colored text.
    jpeg = page.colourspace("srgb").jpegsave_buffer(
        Q=_JPEG_QUALITY, subsample_mode="off", optimize_coding=True, keep="none"
    )
    return PdfPage(jpeg, page.width, page.height, read_capture_time(image.metadata.get(EXIF_FIELD, b"")))


def write_pdf(path: Path, pages: Iterable[PdfPage], source: Path | None = None) -> None:
    """Write `pages` atomically, creating the directory. `source` restricts the mode, as in `write_atomically`."""
    with pikepdf.new() as pdf, wrap_file_errors(path, (OSError,), format_write_error):
        for page in pages:
            image = pdf.make_stream(
                page.jpeg,
                Type=Name.XObject,
                Subtype=Name.Image,
                Width=page.width,
                Height=page.height,
                ColorSpace=Name.DeviceRGB,
                BitsPerComponent=8,
                Filter=Name.DCTDecode,
            )
            scale = _PAGE_SIZE_POINTS / max(page.width, page.height)
            width, height = (max(_MIN_PAGE_SIZE_POINTS, scale * length) for length in (page.width, page.height))
            pdf_page = pdf.add_blank_page(page_size=(width, height))
            pdf_page.add_resource(image, Name.XObject, Name.Photo)
            pdf_page.contents_add(f"q {width:.3f} 0 0 {height:.3f} 0 0 cm /Photo Do Q".encode())
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path, source) as temp_path, temp_path.open("wb") as file:
            pdf.save(file)
