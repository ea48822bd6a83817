"""Conversion between GIMP's pixel formats and the core's gamma-encoded float images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...core.image_ops.color import convert_linear_to_srgb, convert_srgb_to_linear
from ...core.image_ops.filters import compute_bounded_size, resize_images
from ...core.synthesis.pipeline import TONE_THUMBNAIL_SIZE
from .messages import OpenRequest, Rectangle, Size

_BABL_DTYPES = {
    "u8": "uint8",
    "u16": "uint16",
    "u32": "uint32",
    "half": "float16",
    "float": "float32",
    "double": "float64",
}


@dataclass(frozen=True)
class PixelFormat:
    """The sample type, channels and transfer function of a babl format."""

    dtype: np.dtype
    color_channel_count: int
    has_alpha: bool
    is_linear: bool

    @classmethod
    def parse(cls, name: str) -> "PixelFormat":
        """Parse a babl format name, such as "R'G'B'A u8", "Y~ half" or "RGB float" (linear light)."""
        color_model, sample_type = name.split()
        return cls(
            np.dtype(_BABL_DTYPES[sample_type]),
            3 if "R" in color_model else 1,
            "A" in color_model,
            not {"'", "~"} & set(color_model),
        )

    @property
    def white_level(self) -> int:
        return np.iinfo(self.dtype).max if self.dtype.kind == "u" else 1

    def view_as_array(self, block: bytes, width: int, height: int) -> np.ndarray:
        """Return a read-only view of `block` with shape (height, width, C)."""
        return np.frombuffer(block, self.dtype).reshape(height, width, self.color_channel_count + self.has_alpha)

    def normalize(self, samples: np.ndarray) -> Tensor:
        """Convert (H, W, C) `samples` to a new (1, C, H, W) float32 tensor in which white is 1."""
        return torch.from_numpy(np.divide(samples, self.white_level, dtype=np.float32)).permute(2, 0, 1)[None]

    def quantize(self, normalized: Tensor, base: np.ndarray | None = None) -> np.ndarray:
        """Convert (1, C, H, W) `normalized` values to (H, W, C) samples, adding the samples `base` before rounding."""
        # float32 cannot represent every uint32 or float64 sample.
        working_dtype = np.float32 if self.dtype.itemsize < 4 or self.dtype == np.float32 else np.float64
        values = np.multiply(normalized[0].permute(1, 2, 0).numpy(), self.white_level, dtype=working_dtype)
        if base is not None:
            values += base
        if self.dtype.kind == "u":
            np.rint(values, out=values).clip(0, self.white_level, out=values)
        return values.astype(self.dtype, copy=False)


@dataclass(frozen=True, eq=False)
class LayerBuffer:
    """A layer's pixels in GIMP's storage format.

    Attributes:
        format: The format of `pixels`.
        pixels: Samples, shape (H, W, C).
        selection: Coverage in [0, 1], shape (1, 1, H, W), or None if nothing is selected.
        active_channels: Whether each color channel may be modified.
    """

    format: PixelFormat
    pixels: np.ndarray
    selection: Tensor | None
    active_channels: Sequence[bool]

    @classmethod
    def from_request(cls, request: OpenRequest) -> "LayerBuffer":
        """Wrap the pixels of `request` without copying them, and expand its selection to the layer's size."""
        coverage = None
        if request.selection:
            x, y, width, height = request.selection.bounds
            selection_format = PixelFormat.parse(request.selection.format)
            samples = selection_format.view_as_array(request.selection.pixels, width, height)
            coverage = torch.zeros(1, 1, request.size.height, request.size.width)
            coverage[..., y : y + height, x : x + width] = selection_format.normalize(samples)
        pixel_format = PixelFormat.parse(request.format)
        return cls(
            pixel_format, pixel_format.view_as_array(request.pixels, *request.size), coverage, request.active_channels
        )

    @property
    def size(self) -> Size:
        return Size(self.pixels.shape[1], self.pixels.shape[0])

    @cached_property
    def thumbnail(self) -> Tensor:
        """The gamma-encoded color channels in [0, 1], downscaled for the tone refiner."""
        image = self.to_image().clamp_(0, 1)
        return resize_images(image, *compute_bounded_size(image, TONE_THUMBNAIL_SIZE))

    def crop(self, x: int, y: int, width: int, height: int) -> "LayerBuffer":
        rows, columns = slice(y, y + height), slice(x, x + width)
        selection = None if self.selection is None else self.selection[..., rows, columns]
        return replace(self, pixels=self.pixels[rows, columns], selection=selection)

    def crop_with_margin(self, area: Rectangle, margin: int) -> tuple["LayerBuffer", Rectangle]:
        """Return a crop of `area` with up to `margin` pixels on each side, and `area` in the crop's coordinates."""
        inner = area._replace(x=min(area.x, margin), y=min(area.y, margin))
        width, height = inner.x + area.width + margin, inner.y + area.height + margin
        return self.crop(area.x - inner.x, area.y - inner.y, width, height), inner

    def resize(self, size: Size) -> "LayerBuffer":
        if size == self.size:
            return self
        width, height = size
        pixels = self.format.quantize(resize_images(self.format.normalize(self.pixels), height, width))
        return replace(
            self,
            pixels=pixels,
            selection=None if self.selection is None else resize_images(self.selection, height, width),
        )

    def to_image(self) -> Tensor:
        """Return the gamma-encoded color channels as a new (1, C, H, W) tensor."""
        image = self.format.normalize(self.pixels[..., : self.format.color_channel_count])
        return convert_linear_to_srgb(image) if self.format.is_linear else image

    def get_alpha(self) -> Tensor:
        """Return alpha in [0, 1], shape (1, 1, H, W). A layer without alpha is opaque."""
        is_opaque = not self.format.has_alpha
        return torch.ones(1, 1, *self.pixels.shape[:2]) if is_opaque else self.format.normalize(self.pixels[..., -1:])

    def apply_residual(self, original: Tensor, filtered: Tensor) -> np.ndarray:
        """Return the pixels plus `filtered - original`, weighted by the selection. Both are (1, C, H, W) images.

        Only the residual is converted, so pixels with a zero residual stay bit-exact.
        """
        if self.selection is not None:
            filtered = torch.lerp(original, filtered, self.selection)
        residual = self._apply_transfer_function(filtered) - self._apply_transfer_function(original)
        color_count = self.format.color_channel_count
        if not all(self.active_channels):
            residual *= torch.tensor(self.active_channels)[:, None, None]
        colors = self.format.quantize(residual, self.pixels[..., :color_count])
        return np.concatenate([colors, self.pixels[..., color_count:]], axis=2) if self.format.has_alpha else colors

    def encode_new_layer(self, image: Tensor, opacity: Tensor | float = 1) -> np.ndarray:
        """Return `image` in this layer's format, with the selection times `opacity` as its alpha channel."""
        alpha = torch.ones_like(image[:, :1]) if self.selection is None else self.selection
        return self.format.quantize(torch.cat([self._apply_transfer_function(image), alpha * opacity], dim=1))

    def _apply_transfer_function(self, image: Tensor) -> Tensor:
        return convert_srgb_to_linear(image) if self.format.is_linear else image
