"""Editing the raster images inside a PDF, one at a time. Every other object is written back unchanged."""

import json
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pikepdf
from pikepdf import Name

from ..errors import MoirekitError, wrap_file_errors
from .atomic import check_dropped_metadata, copy_file, format_write_error, write_atomically
from .images import IMAGE_FORMATS, DecodedImage, ImageHeader
from .images.cmyk import convert_cmyk_to_rgb, convert_rgb_to_cmyk
from .images.decoded_image import convert_to_vips
from .images.formats import PDF_FORMAT_NAME
from .images.probe import check_pixel_count
from .media import MediaOutput, MediaSource, SaveCallback
from .operations import ImageOperation

type PdfObject = Any  # pikepdf's objects are dynamically typed.

_READ_ERRORS = (
    pikepdf.PikepdfError,
    pikepdf.QpdfRuntimeError,
    OSError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
)
_DEVICE_COLOR_SPACES = {1: Name.DeviceGray, 3: Name.DeviceRGB, 4: Name.DeviceCMYK}
_CHANNEL_COUNTS = {"/DeviceGray": 1, "/CalGray": 1, "/DeviceRGB": 3, "/CalRGB": 3, "/DeviceCMYK": 4}
_PILLOW_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_LOSSY_FILTERS = {"/DCTDecode", "/JPXDecode"}
_MIN_IMAGE_SIZE = 8  # Thinner images are rules and gradients.
_EDGE_BLOCK_SIZE = 96
_EDGE_STRIP_HEIGHT = 3  # Bridges the blank rows between rows of small dots, but not those between lines of text.
_MIN_HALFTONE_EDGE_DENSITY = 0.06  # Black-white transitions per pixel of a row, about √2 / pitch in a halftone.
_PNG_UP_FILTER = 2
_PNG_UP_PREDICTOR = 12
_FLATE_LEVEL = 2


class PdfSource(MediaSource):
    """The images on the pages of a PDF, at their stored resolution and orientation.

    Raises:
        FileError: If the file is damaged, encrypted or signed, or has no image that can be edited.
    """

    def __init__(self, path: Path) -> None:
        with _open_pdf(path) as pdf, _wrap_read_errors(path):
            if _is_signed(pdf):
                raise MoirekitError(
                    "the PDF is signed, and any change would invalidate the signature; use an unsigned copy"
                )
            streams = [stream for stream in _find_images(pdf) if _is_editable(stream)]
            if not streams:
                raise MoirekitError("the PDF contains no gray, RGB or CMYK image to process")
            images = [pikepdf.PdfImage(stream) for stream in streams]
            for image in images:
                check_pixel_count(image.width, image.height)
            header = ImageHeader(PDF_FORMAT_NAME, *images[0].size, "uint8", False, False, len(pdf.pages))
        super().__init__(path, header, len(streams))

    def transform(self, operation: ImageOperation, output: MediaOutput) -> SaveCallback:
        if operation.changes_geometry:
            raise MoirekitError("the images of a PDF cannot be cropped or warped in place; export them first")
        with wrap_file_errors(output.path, (OSError,), format_write_error):
            output.path.parent.mkdir(parents=True, exist_ok=True)
        # The system's temporary directory may be in memory, so the encoded images are spooled next to the output.
        with (
            TemporaryDirectory(prefix=".partial-", dir=output.path.parent) as spool_directory,
            _open_pdf(self.path) as pdf,
        ):
            streams = _find_images(pdf)
            editable_streams = [stream for stream in streams if _is_editable(stream)]
            warning = check_dropped_metadata(output.path, self.path, ["damaged parts"] if _is_damaged(pdf) else [])
            if self._replace_images(pdf, editable_streams, operation, Path(spool_directory)):
                with (
                    wrap_file_errors(output.path, (OSError, pikepdf.PikepdfError), format_write_error),
                    write_atomically(output.path, self.path) as temp_path,
                    temp_path.open("wb") as file,
                ):
                    pdf.save(file, fix_metadata_version=False)
                    pdf.close()  # Windows cannot replace an open file.
            else:
                copy_file(self.path, output.path)
                warning = None
        if skipped_count := len(streams) - len(editable_streams):
            notice = (
                f"{self.path}: {skipped_count} of its images use spot colors, Lab or a color key, and are unchanged"
            )
            warning = f"{warning}; {notice}" if warning else notice
        return lambda: warning

    def _replace_images(
        self, pdf: pikepdf.Pdf, streams: list[PdfObject], operation: ImageOperation, spool_directory: Path
    ) -> int:
        """Apply `operation` to `streams`, and return the number of images that changed."""
        pending: deque[tuple[PdfObject, int]] = deque()

        def decode_images() -> Iterator[DecodedImage]:
            for stream in streams:
                with _wrap_read_errors(self.path):
                    image = _decode_image(stream)
                if stream.get(Name.BitsPerComponent) != 1 or _has_halftone(image):
                    pending.append((stream, zlib.crc32(image.pixels)))
                    yield image
                del image

        changed_count = 0
        for result in operation.apply(decode_images()):
            stream, original_checksum = pending.popleft()
            # An unchanged image keeps its bytes, which avoids another generation of JPEG loss.
            if zlib.crc32(np.ascontiguousarray(result.pixels)) != original_checksum:
                with wrap_file_errors(spool_directory.parent, (OSError,), format_write_error):
                    _replace_stream(pdf, stream, result, spool_directory / str(changed_count))
                changed_count += 1
            del result
        return changed_count


def _wrap_read_errors(path: Path) -> Any:
    return wrap_file_errors(
        path, _READ_ERRORS, lambda error: f"the PDF is damaged or unsupported ({' '.join(str(error).split())})"
    )


@contextmanager
def _open_pdf(path: Path) -> Iterator[pikepdf.Pdf]:
    encryption_error = MoirekitError("the PDF is encrypted; save a copy without its password or restrictions")
    with _wrap_read_errors(path):
        try:
            # With mmap, every image that has been read would stay in the resident set.
            pdf = pikepdf.open(path, access_mode=pikepdf.AccessMode.stream)
        except pikepdf.PasswordError:
            raise encryption_error from None
        if pdf.is_encrypted:
            pdf.close()
            raise encryption_error
    with pdf:
        yield pdf


def _is_signed(pdf: pikepdf.Pdf) -> bool:
    """Return whether any object is a signature dictionary, or a form field that holds one."""
    dictionaries = (item for item in pdf.objects if isinstance(item, pikepdf.Dictionary))
    return any(Name.ByteRange in item or item.get(pikepdf.NamePath.V.ByteRange) is not None for item in dictionaries)


def _is_damaged(pdf: pikepdf.Pdf) -> bool:
    """Return whether qpdf had to reconstruct the file, in which case objects may be missing."""
    return any("file is damaged" in warning for warning in pdf.get_warnings())


def _find_images(pdf: pikepdf.Pdf) -> list[PdfObject]:
    """Return each distinct image of the pages and their nested forms, in page order. Stencil masks are excluded."""
    images, visited_ids = [], set()
    stack: list[PdfObject] = [page.obj for page in reversed(pdf.pages)]
    while stack:
        item = stack.pop()
        if not isinstance(item, pikepdf.Dictionary | pikepdf.Stream) or item.objgen in visited_ids:
            continue
        visited_ids.add(item.objgen)
        if item.get(Name.Subtype) != Name.Image:
            stack += (child for _, child in item.get(pikepdf.NamePath.Resources.XObject, {}).items())
        elif not item.get(Name.ImageMask) and min(int(item.Width), int(item.Height)) >= _MIN_IMAGE_SIZE:
            images.append(item)
    return images


def _get_base_color_space(stream: PdfObject) -> PdfObject:
    """Return the color space of an image, or that of its palette. None for a JPEG 2000 image that embeds its own."""
    color_space = stream.get(Name.ColorSpace)
    return color_space[1] if isinstance(color_space, pikepdf.Array) and color_space[0] == Name.Indexed else color_space


def _count_channels(color_space: PdfObject) -> int | None:
    """Return the number of components of a gray, RGB or CMYK color space, and None for any other."""
    family = str(color_space[0] if isinstance(color_space, pikepdf.Array) else color_space)
    return int(color_space[1].N) if family == "/ICCBased" else _CHANNEL_COUNTS.get(family)


def _is_editable(stream: PdfObject) -> bool:
    color_space = _get_base_color_space(stream)
    # A color key selects transparent pixels by their exact values, which any edit changes.
    has_color_key = isinstance(stream.get(Name.Mask), pikepdf.Array) or bool(stream.get(Name.SMaskInData))
    return not has_color_key and (color_space is None or _count_channels(color_space) is not None)


def _decode_image(stream: PdfObject) -> DecodedImage:
    """Return the samples of an image in its base color space, with its decode array applied."""
    image = pikepdf.PdfImage(stream)
    channel_count = _count_channels(_get_base_color_space(stream))
    if image.bits_per_component == 16 and Name.Decode not in stream and not _LOSSY_FILTERS & set(image.filters):
        # Pillow has no 16-bit color modes.
        data = np.frombuffer(image.read_bytes(), ">u2", image.height * image.width * (channel_count or 0))
        samples = data.astype(np.uint16).reshape(image.height, image.width, -1)
    else:
        with image.as_pil_image(apply_mask=False) as decoded:
            mode = _PILLOW_MODES[channel_count or len(decoded.getbands())]
            is_converted = decoded.mode != mode and not decoded.mode.startswith("I;16")
            samples = np.atleast_3d(np.array(decoded.convert(mode) if is_converted else decoded))
    if samples.shape[2] == 4:
        return DecodedImage(convert_cmyk_to_rgb(samples), cmyk_samples=samples)
    return DecodedImage(samples)


def _has_halftone(image: DecodedImage) -> bool:
    """Return whether a one-bit `image` has a halftone.

    Glyph strokes and line spacing can give a pitch too. Unlike a halftone, text has nearly blank rows in every block.
    """
    import torch.nn.functional as F

    from ..removal.halftone import estimate_halftone_pitch

    tensor = image.to_tensor()[:, :1]
    block_size = min(_EDGE_BLOCK_SIZE, min(tensor.shape[2:]) - _EDGE_STRIP_HEIGHT)
    row_densities = F.avg_pool2d(tensor.diff(dim=3).abs_(), (_EDGE_STRIP_HEIGHT, block_size), (1, block_size))
    block_min_densities = -F.max_pool2d(-row_densities, (block_size, 1), (block_size // 2, 1))
    if block_min_densities.max() < _MIN_HALFTONE_EDGE_DENSITY:
        return False
    return estimate_halftone_pitch(tensor.expand(-1, 3, -1, -1)) is not None


def _replace_stream(pdf: pikepdf.Pdf, stream: PdfObject, image: DecodedImage, spool_path: Path) -> None:
    """Make `image` the content of `stream`. Its data stays in `spool_path` until `pdf` is saved."""
    samples = image.pixels if image.cmyk_samples is None else convert_rgb_to_cmyk(image.pixels, image.cmyk_samples)
    height, width, channel_count = samples.shape
    source = pikepdf.PdfImage(stream)
    # A descreened one-bit scan is a photograph with no exact values to preserve.
    is_lossy = bool(_LOSSY_FILTERS & set(source.filters)) or source.bits_per_component == 1
    color_space = _get_base_color_space(stream)
    stream.ColorSpace = _DEVICE_COLOR_SPACES[channel_count] if color_space is None else color_space
    stream.Width, stream.Height, stream.BitsPerComponent = width, height, 8 * samples.itemsize
    for key in Name.Decode, Name.DecodeParms:
        if key in stream:
            del stream[key]
    jpeg = IMAGE_FORMATS["jpg"]
    if is_lossy and samples.dtype.name in jpeg.dtypes and max(height, width) <= jpeg.max_dimension:
        vips_image = convert_to_vips(samples, {}, is_cmyk=channel_count == 4)
        spool_path.write_bytes(vips_image.jpegsave_buffer(keep="none", **jpeg.options))
        stream.Filter = Name.DCTDecode
        if channel_count == 4:
            stream.Decode = [1, 0] * channel_count  # libvips stores CMYK inverted, as Adobe does.
    else:
        spool_path.write_bytes(_encode_flate(samples))
        stream.Filter = Name.FlateDecode
        stream.DecodeParms = pikepdf.Dictionary(
            Predictor=_PNG_UP_PREDICTOR, Colors=channel_count, Columns=width, BitsPerComponent=8 * samples.itemsize
        )
    # `Stream.write` would hold the data in memory. qpdf's JSON interface can refer to a file instead.
    content = {"dict": json.loads(stream.stream_dict.to_json()), "datafile": str(spool_path)}
    update = {"qpdf": [{"jsonversion": 2}, {"obj:{} {} R".format(*stream.objgen): {"stream": content}}]}
    pdf.update_from_qpdf_json(BytesIO(json.dumps(update, ensure_ascii=False).encode()))


def _encode_flate(samples: np.ndarray) -> bytes:
    """Compress `samples`, shape (H, W, C), as big-endian rows with PNG's Up filter."""
    rows = samples.astype(samples.dtype.newbyteorder(">"), order="C").reshape(len(samples), -1).view(np.uint8)
    differences = np.diff(rows, axis=0, prepend=np.uint8(0))
    return zlib.compress(np.insert(differences, 0, _PNG_UP_FILTER, axis=1), _FLATE_LEVEL)
