# -*- coding: utf-8 -*-
"""Operations on a layer, mask or channel that are common to GIMP 3 and 2.10."""

from client import PluginError

# GIMP enum values, which are equal in both versions.
LAYER_MODE_MULTIPLY = 30
LAYER_MODE_GRAIN_MERGE = 47
CLIP_TO_BACKDROP = 2
RGB_COMPONENTS = (0, 1, 2)
GRAY_COMPONENTS = (3,)


class Layer(object):
    """A drawable of `image`. `bounds` is its selected [x, y, width, height], or None if the selection misses it.

    The subclass for each GIMP version implements:

        call_procedure(name, *arguments)              calls gimp-NAME; `name` uses underscores
        get_geometry()                                x, y, width and height on the canvas
        get_format(drawable)                          the babl name of its pixel format
        read_pixels(drawable, area)
        write_pixels(drawable, area, pixels, shadow)
        create_group(), create_layer(width, height), get_encoded_color_space()
    """

    def __init__(self, image, drawable):
        self.image, self.drawable = image, drawable
        self.name = self.call_procedure("item_get_name", drawable)
        intersection = self.call_procedure("drawable_mask_intersect", drawable)
        self.bounds = list(intersection[1:]) if intersection[0] else None

    def check_editable(self, writes_pixels, adds_layers=False):
        """Raise PluginError if a filter that `writes_pixels` or `adds_layers` cannot be applied to this drawable."""
        call_procedure, drawable = self.call_procedure, self.drawable
        message = None
        if call_procedure("drawable_is_indexed", drawable):
            message = "%s has indexed colors. Choose Image > Mode > RGB first."
        elif call_procedure("item_is_group", drawable):
            message = "%s is a layer group. Select the layers inside it, or merge it first."
        elif adds_layers:
            if not call_procedure("item_is_layer", drawable) or call_procedure("layer_is_floating_sel", drawable):
                message = "%s is not an ordinary layer, so layers cannot be added above it. Filter it in place instead."
        elif writes_pixels and self.is_generated():
            message = "%s is a link or vector layer, which this would rasterize. Output to new layers, or rasterize it."
        elif writes_pixels and self._is_locked(drawable):
            message = "The pixels of %s are locked. Unlock them in the Layers dialog."
        if message:
            raise PluginError(message % ("“%s”" % self.name))

    def is_generated(self):
        """Return whether GIMP renders the pixels from a linked file or from paths."""
        return False

    def send_to_worker(self, worker):
        """Send the pixels, the selection and the active channels to `worker`."""
        call_procedure, drawable = self.call_procedure, self.drawable
        left, top, width, height = self.get_geometry()
        description = {"width": width, "height": height, "bounds": self.bounds, "format": self.get_format(drawable)}
        components = RGB_COMPONENTS if call_procedure("drawable_is_rgb", drawable) else GRAY_COMPONENTS
        description["active_channels"] = [
            not call_procedure("item_is_layer", drawable)
            or bool(call_procedure("image_get_component_active", self.image, component))
            for component in components
        ]
        blocks = [self.read_pixels(drawable, [0, 0, width, height])]
        if not call_procedure("selection_is_empty", self.image):
            selection = call_procedure("image_get_selection", self.image)
            description["selection_format"] = self.get_format(selection)
            blocks.append(self.read_pixels(selection, [left + self.bounds[0], top + self.bounds[1]] + self.bounds[2:]))
        worker.open_layer(description, blocks)

    def stage_pixels(self, pixels):
        """Write the new `pixels` for `bounds` to the shadow buffer, which is not displayed."""
        self.write_pixels(self.drawable, self.bounds, pixels, shadow=True)

    def commit_pixels(self, pixels):
        """Apply the staged `pixels` to the drawable and record an undo step."""
        # Merging the shadow buffer records the undo step, but it rounds to float32 and applies the selection a
        # second time. Overwrite its result with the exact pixels.
        self.call_procedure("drawable_merge_shadow", self.drawable, True)
        self.write_pixels(self.drawable, self.bounds, pixels, shadow=False)
        self.call_procedure("drawable_free_shadow", self.drawable)
        self.call_procedure("drawable_update", self.drawable, *self.bounds)

    def add_result_layer(self, pixels):
        """Insert a layer above this one, with `pixels` covering `bounds`."""
        call_procedure, image, drawable = self.call_procedure, self.image, self.drawable
        layer = self._create_layer_from_pixels(pixels, self.name + ", without moiré")
        position = call_procedure("image_get_item_position", image, drawable)
        call_procedure("image_insert_layer", image, layer, call_procedure("item_get_parent", drawable), position)

    def _create_layer_from_pixels(self, pixels, name):
        left, top = self.get_geometry()[:2]
        x, y, width, height = self.bounds
        layer = self.create_layer(width, height)
        self.write_pixels(layer, [0, 0, width, height], pixels, shadow=False)
        self.call_procedure("item_set_name", layer, name)
        self.call_procedure("layer_set_offsets", layer, left + x, top + y)
        return layer

    def add_blend_layers(self, blocks, opacities):
        """Move the layer into a new group, under a Multiply and a Grain merge layer that are clipped to it."""
        call_procedure, image, drawable = self.call_procedure, self.image, self.drawable
        group = self.create_group()
        call_procedure("item_set_name", group, "Moiré")
        for setting in ("mode", "blend_space", "composite_space", "composite_mode"):
            call_procedure("layer_set_" + setting, group, call_procedure("layer_get_" + setting, drawable))
        position = call_procedure("image_get_item_position", image, drawable)
        call_procedure("image_insert_layer", image, group, call_procedure("item_get_parent", drawable), position)
        call_procedure("image_reorder_item", image, drawable, group, 0)

        layer_modes = (("Moiré, multiply", LAYER_MODE_MULTIPLY), ("Moiré, grain merge", LAYER_MODE_GRAIN_MERGE))
        for (name, mode), pixels, opacity in zip(layer_modes, blocks, opacities):
            layer = self._create_layer_from_pixels(pixels, name)
            call_procedure("layer_set_mode", layer, mode)
            call_procedure("layer_set_opacity", layer, 100 * opacity)
            # `blend` operates on gamma-encoded values, whereas GIMP defaults to linear light.
            call_procedure("layer_set_blend_space", layer, self.get_encoded_color_space())
            call_procedure("layer_set_composite_space", layer, self.get_encoded_color_space())
            call_procedure("layer_set_composite_mode", layer, CLIP_TO_BACKDROP)
            call_procedure("image_insert_layer", image, layer, group, 0)

    def _is_locked(self, item):
        return bool(item) and (
            self.call_procedure("item_get_lock_content", item)
            or self._is_locked(self.call_procedure("item_get_parent", item))
        )
