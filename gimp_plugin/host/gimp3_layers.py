"""The `Layer` implementation for GIMP 3."""

from typing import Any

from gi.repository import Babl, Gegl, Gimp
from layers import Layer

_DISPLAY_FORMAT = "R'G'B'A u8"


class Gimp3Layer(Layer):
    def call_procedure(self, name: str, *arguments: Any) -> Any:
        class_name, _, method = name.partition("_")
        function = getattr(Gimp, name, None) or getattr(getattr(Gimp, class_name.title()), method)
        return function(*arguments)

    def is_generated(self) -> bool:
        predicates = (
            getattr(self.drawable, name, None) for name in ("is_link_layer", "is_vector_layer")
        )  # From GIMP 3.2.
        return any(predicate and predicate() for predicate in predicates) and not self.drawable.is_rasterized()

    def get_geometry(self) -> tuple[int, int, int, int]:
        return (*self.drawable.get_offsets()[1:], self.drawable.get_width(), self.drawable.get_height())

    def get_format(self, drawable: Gimp.Drawable) -> str:
        return Babl.format_get_encoding(drawable.get_format())

    def read_pixels(self, drawable: Gimp.Drawable, area: list[int]) -> bytes:
        return drawable.get_buffer().get(Gegl.Rectangle.new(*area), 1.0, None, Gegl.AbyssPolicy.NONE)

    def write_pixels(self, drawable: Gimp.Drawable, area: list[int], pixels: bytes, shadow: bool) -> None:
        buffer = drawable.get_shadow_buffer() if shadow else drawable.get_buffer()
        # The full format name includes the color space, which prevents a conversion.
        buffer.set(Gegl.Rectangle.new(*area), Babl.get_name(drawable.get_format()), pixels)
        buffer.flush()

    def create_group(self) -> Gimp.GroupLayer:
        return Gimp.GroupLayer.new(self.image, None)

    def create_layer(self, width: int, height: int) -> Gimp.Layer:
        image_type = self.drawable.type_with_alpha()
        return Gimp.Layer.new(self.image, None, width, height, image_type, 100, Gimp.LayerMode.NORMAL)

    def get_encoded_color_space(self) -> Gimp.LayerColorSpace:
        spaces = Gimp.LayerColorSpace
        return spaces.RGB_NON_LINEAR if "'" in self.get_format(self.drawable) else spaces.RGB_PERCEPTUAL

    def read_display_pixels(self, area: list[int], size: list[int]) -> bytes:
        """Return `area` of the layer, downscaled to `size`, as 8-bit sRGB with alpha."""
        scale = max(size[0] / area[2], size[1] / area[3])
        box = Gegl.Rectangle.new(round(area[0] * scale), round(area[1] * scale), *size)
        return self.drawable.get_buffer().get(box, scale, _DISPLAY_FORMAT, Gegl.AbyssPolicy.CLAMP)

    def convert_to_display_pixels(self, pixels: bytes, size: list[int]) -> bytes:
        """Convert `pixels` from the layer's format to 8-bit sRGB with alpha."""
        format_name, box = Babl.get_name(self.drawable.get_format()), Gegl.Rectangle.new(0, 0, *size)
        buffer = Gegl.Buffer.new(format_name, 0, 0, *size)
        buffer.set(box, format_name, pixels)
        return buffer.get(box, 1.0, _DISPLAY_FORMAT, Gegl.AbyssPolicy.NONE)
