"""Reading a collection of clean images: any directory, or the directory or pack that `moirekit pictures` writes.

A written collection holds pictures/, fonts/<role>/, licences/ and sources.json. A pack is a ZIP file of the same.
Images are decoded with Pillow, because packs serve machines without libvips, and libvips is not fork-safe.
"""

import json
import zipfile
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from PIL import Image, ImageOps

from ....core.errors import MoirekitError
from ....core.io import RAW_SUFFIXES

MANIFEST_FILE = "sources.json"


@dataclass(frozen=True)
class ImageCollection:
    """A collection's path, image names and fonts. An image with weight N appears N times in `names`."""

    source: Path
    names: list[str]
    fonts: dict[str, list[bytes]]

    def read(self, name: str, min_size: int) -> Image.Image:
        """Decode the image `name` as `decode_image` does."""
        if self.source.is_dir():
            return decode_image((self.source / name).read_bytes(), self.source / name, min_size)
        # Reopen on each call, because forked processes share a file descriptor's offset.
        with zipfile.ZipFile(self.source) as pack:
            return decode_image(pack.read(name), self.source / name, min_size)


def open_collection(source: Path) -> ImageCollection:
    """List a collection's images and load its fonts.

    Args:
        source: A directory or a pack.

    Returns:
        The collection.

    Raises:
        MoirekitError: If `source` is neither, has no images, or has an invalid manifest.
    """
    if not source.is_dir() and not zipfile.is_zipfile(source):
        raise MoirekitError(f"{source} is neither a directory of images nor a pack; `moirekit pictures` makes both")
    root = source if source.is_dir() else zipfile.Path(source)
    weights: dict[str, int] = {}
    fonts: dict[str, list[bytes]] = {}
    if (root / MANIFEST_FILE).is_file() or not source.is_dir():
        try:
            manifest = json.loads((root / MANIFEST_FILE).read_bytes())
            weights = {row["file"]: row["weight"] for row in manifest["pictures"]}
            for font in manifest["fonts"]:
                fonts.setdefault(font["role"], []).append((root / font["file"]).read_bytes())
        except (OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile) as error:
            raise MoirekitError(
                f"{source} has no {MANIFEST_FILE} and fonts as `moirekit pictures` writes them"
            ) from error
    # Search a directory instead of reading its manifest, so that users can add and remove images.
    names = [path.relative_to(source).as_posix() for path in list_image_files(source)] if source.is_dir() else weights
    return ImageCollection(source, [name for name in names for _ in range(weights.get(name, 1))], fonts)


def list_image_files(directory: Path) -> list[Path]:
    """Return the image files under `directory`, recursively. Raises `MoirekitError` if there are none."""
    from ....core.io.images import find_image_files  # Imported lazily: a pack must open without libvips.

    if not (paths := find_image_files(directory, recursive=True)):
        raise MoirekitError(
            f"found no images in {directory}: training reads JPEG, PNG, WebP, AVIF, TIFF, HEIC, GIF, BMP and raw"
        )
    return paths


def decode_image(data: bytes, name: Path | str, min_size: int) -> Image.Image:
    """Decode an image, apply its EXIF orientation and composite it on white.

    Args:
        data: The file's bytes.
        name: The file's name, for error messages.
        min_size: The image is downscaled by the largest integer factor that keeps its short side at least this long.

    Returns:
        An 8-bit RGB image.

    Raises:
        MoirekitError: If `data` cannot be decoded.
    """
    if data[4:8] == b"ftyp" and data[8:12] != b"avif":  # Detect HEIC by content, not by extension.
        import pillow_heif  # Imported lazily: a pack must open with Pillow alone.

        pillow_heif.register_heif_opener()
    try:
        if Path(name).suffix.lower() in RAW_SUFFIXES:  # Pillow would decode only the thumbnail.
            from ....core.io.images.raw import develop_half_size

            image = Image.fromarray(develop_half_size(data))
        else:
            image = Image.open(BytesIO(data))
        image.draft(None, (2 * min_size, 2 * min_size))
        image = ImageOps.exif_transpose(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise MoirekitError(f"{name} is damaged, too large or not an image; remove it from the directory") from error
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grayscale to white.
        image = image.convert("I").point(lambda value: value / 257)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    factor = max(1, min(image.size) // min_size)
    # Use Lanczos, because cheaper filters would alias fine texture into moiré.
    return image.convert("RGB").resize((image.width // factor, image.height // factor), Image.Resampling.LANCZOS)
