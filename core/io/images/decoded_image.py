"""A decoded image, and its conversion to and from a float tensor."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyvips

from .bit_depth import convert_bit_depth
from .cmyk import convert_rgb_to_cmyk
from .metadata import ICC_PROFILE_FIELD, AuxiliaryData, Metadata, attach_metadata

if TYPE_CHECKING:
    import torch
    from torch import Tensor

# The libvips operation cache would keep decoded images in memory and their files open.
pyvips.cache_set_max(0)

# The libvips interpretations of color and of grayscale samples.
_INTERPRETATIONS = {"uint8": ("srgb", "b-w"), "uint16": ("rgb16", "grey16"), "float32": ("scrgb", "b-w")}
_MAX_FLOAT32_PIXELS = 16_000_000


@dataclass(frozen=True, eq=False)
class DecodedImage:
    """A still image or one page, as a `MediaImage`.

    Attributes:
        pixels: Upright samples of uint8, uint16 or float32, shape (H, W, C): gray or RGB, then alpha if C is even.
        metadata: The fields that libvips carries.
        cmyk_samples: The original samples of a CMYK file, whose `pixels` are then their RGB reflectance.
        auxiliary_data: The file's other content.
    """

    pixels: np.ndarray
    metadata: Metadata = field(default_factory=dict)
    cmyk_samples: np.ndarray | None = None
    auxiliary_data: AuxiliaryData = field(default_factory=AuxiliaryData)

    @staticmethod
    def from_tensor(image: Tensor, dtype: str = "uint8") -> DecodedImage:
        """Convert a (1, C, H, W) or (C, H, W) tensor in [0, 1] to an image of `dtype` without metadata."""
        import torch

        values = image.detach().reshape(image.shape[-3:]).permute(1, 2, 0)
        values = values if values.dtype == torch.float16 else values.float()
        return DecodedImage(convert_bit_depth(values.cpu().numpy(), dtype))

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2] % 2 == 0

    def to_tensor(self) -> Tensor:
        """Return a channels-last float32 tensor, shape (1, C, H, W), in [0, 1]. A float file may exceed that range."""
        import torch

        return torch.from_numpy(convert_bit_depth(self.pixels, "float32"))[None].permute(0, 3, 1, 2)

    def to_color_tensor(self, device: torch.device, allow_float16: bool = False) -> Tensor:
        """Return `to_tensor()` without alpha. It stays on the CPU, since a large image may not fit `device`."""
        colors = DecodedImage(self.pixels[..., :-1] if self.has_alpha else self.pixels).to_tensor()
        is_large = colors.shape[2:].numel() > _MAX_FLOAT32_PIXELS
        return colors.half() if allow_float16 and is_large and self.pixels.dtype == np.uint8 else colors

    def replace_colors(self, original: Tensor, result: Tensor) -> DecodedImage:
        """Return this image with the (1, C, H, W) `result` as its color channels, at the same bit depth."""
        pixels = DecodedImage.from_tensor(result, self.pixels.dtype.name).pixels
        return replace(self, pixels=np.dstack([pixels, self.pixels[..., -1]]) if self.has_alpha else pixels)

    def flatten(self) -> DecodedImage:
        """Return this image as gray or RGB, composited on white and without its gain map."""
        image = self.convert_cmyk_to_srgb()
        pixels = convert_bit_depth(image._composite_on_white(), image.pixels.dtype.name)
        return replace(image, pixels=pixels, auxiliary_data=image.auxiliary_data.drop_aligned_data())

    def convert_cmyk_to_srgb(self) -> DecodedImage:
        """Convert a CMYK image to sRGB through its ICC profile. Any other image is returned unchanged."""
        if self.cmyk_samples is None:
            return self
        pixels = self.pixels
        if ICC_PROFILE_FIELD in self.metadata:
            cmyk = convert_to_vips(convert_rgb_to_cmyk(pixels, self.cmyk_samples), self.metadata, is_cmyk=True)
            pixels = convert_from_vips(cmyk.icc_transform("srgb", embedded=True, depth=8 * pixels.itemsize))
        metadata = {name: value for name, value in self.metadata.items() if name != ICC_PROFILE_FIELD}
        return replace(self, pixels=pixels, metadata=metadata, cmyk_samples=None)

    def to_rgb8(self) -> np.ndarray:
        """Return uint8 RGB, shape (H, W, 3), composited on white."""
        pixels = convert_bit_depth(self.convert_cmyk_to_srgb()._composite_on_white(), "uint8")
        return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)

    def to_srgb8(self) -> np.ndarray:
        """Return uint8 sRGB, converted from any ICC profile; shape (H, W, 3), or (H, W, 4) with transparency."""
        image = self.convert_cmyk_to_srgb()
        pixels = image.pixels
        if ICC_PROFILE_FIELD in image.metadata and pixels.dtype.kind == "u":
            pixels = convert_from_vips(
                convert_to_vips(pixels, image.metadata).icc_transform("srgb", embedded=True, depth=8)
            )
        pixels = convert_bit_depth(pixels, "uint8")
        channels = [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]
        if image.has_alpha and pixels[..., -1].min() < 255:
            channels.append(-1)
        return pixels[..., channels]

    def _composite_on_white(self) -> np.ndarray:
        if not self.has_alpha:
            return self.pixels
        values = convert_bit_depth(self.pixels, "float32")
        return 1 + (values[..., :-1] - 1) * values[..., -1:]


def convert_from_vips(image: Any) -> np.ndarray:
    """Decode a libvips image to an array of shape (H, W, C)."""
    return image.numpy().reshape(image.height, image.width, image.bands)


def convert_to_vips(pixels: np.ndarray, metadata: Metadata, *, is_cmyk: bool = False) -> Any:
    """Create a libvips image from `pixels` of shape (H, W, C), with `metadata` attached."""
    color, gray = _INTERPRETATIONS[pixels.dtype.name]
    interpretation = "cmyk" if is_cmyk else gray if pixels.shape[2] < 3 else color
    image = pyvips.Image.new_from_array(np.ascontiguousarray(pixels), interpretation=interpretation)
    return attach_metadata(image, metadata)
