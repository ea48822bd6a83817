"""The image area of GIMP 3's preview: zoom, panning, and the split between the original and the result."""

from collections.abc import Callable

from gi.repository import Gdk, GdkPixbuf, Gimp, GimpUi, GLib, Gtk
from gimp3_layers import Gimp3Layer

ZOOM_TO_FIT = 0
_SPLIT_GRAB_DISTANCE_PIXELS = 12  # The maximum distance from the split line at which a click drags it.
_BACKGROUND_COLOR = (48, 48, 48)
_OUTLINE_COLOR = (30, 30, 30)
_HANDLE_COLOR = (255, 255, 255)


class Canvas(Gtk.EventBox):
    """Draws the original layer left of the split line, and `result` (the filtered pixels of `view`) right of it.

    `view` is (area in layer coordinates, size in pixels). `on_view_change` is called when a new result is required.
    """

    def __init__(self, layer: Gimp3Layer, zoom: int, split_fraction: float, on_view_change: Callable[[], None]) -> None:
        super().__init__()
        self.view = self.result = None
        self.zoom, self.split_fraction, self.is_pressed = zoom, split_fraction, False
        self._layer, self._on_view_change, self._layer_size = layer, on_view_change, layer.get_geometry()[2:]
        x, y, width, height = layer.bounds
        self._center = [x + width / 2, y + height / 2]
        self._pointer = self._original = None

        self._area = GimpUi.PreviewArea()
        self._area.set_size_request(640, 480)
        self._area.set_color_config(Gimp.get_color_configuration())
        self._area.connect_after("size-allocate", lambda *_: self.update_view())
        self.add(self._area)
        self.add_events(Gdk.EventMask.POINTER_MOTION_MASK)
        self.connect("button-press-event", self._on_button_press)
        self.connect("motion-notify-event", self._on_pointer_motion)
        self.connect("button-release-event", self._on_button_release)

    def update_view(self) -> None:
        """Recompute the visible area of the layer and its size on screen."""
        if self.zoom == ZOOM_TO_FIT:
            scale = min(
                1, *(available / length for available, length in zip(self._get_allocated_size(), self._layer_size))
            )
            view = [0, 0, *self._layer_size], [max(1, round(length * scale)) for length in self._layer_size]
        else:
            size = [
                min(max(1, available // self.zoom), length)
                for available, length in zip(self._get_allocated_size(), self._layer_size)
            ]
            for axis, (visible, length) in enumerate(zip(size, self._layer_size)):
                self._center[axis] = min(max(self._center[axis], visible / 2), length - visible / 2)
            view = [int(center - visible / 2) for center, visible in zip(self._center, size)] + size, size
        if view != self.view:
            self.view, self.result, self._original = view, None, None
            self._on_view_change()
        GLib.idle_add(self.redraw)

    def redraw(self) -> None:
        if not self.view or not self._area.get_realized():
            return
        self._original = self._original or self._layer.read_display_pixels(*self.view)
        left, top, width, height = self._get_image_rectangle()
        original_width = width if self.is_pressed or not self.result else round(self.split_fraction * width)
        self._area.fill(0, 0, *self._get_allocated_size(), *_BACKGROUND_COLOR)
        for pixels, visible_width in (
            (self.result, width if original_width < width else 0),
            (self._original, original_width),
        ):
            if visible_width:
                self._area.draw(
                    left, top, visible_width, height, Gimp.ImageType.RGBA_IMAGE, self._upscale_pixels(pixels), 4 * width
                )
        if self.split_fraction and not self.is_pressed:
            split_x = left + round(self.split_fraction * width)
            self._area.fill(split_x - 2, top, 4, height, *_OUTLINE_COLOR)
            self._area.fill(split_x - 1, top, 2, height, *_HANDLE_COLOR)
            self._area.fill(split_x - 5, top + height // 2 - 16, 10, 32, *_OUTLINE_COLOR)
            self._area.fill(split_x - 4, top + height // 2 - 15, 8, 30, *_HANDLE_COLOR)

    def _upscale_pixels(self, pixels: bytes) -> bytes:
        if self.zoom <= 1:
            return pixels
        (width, height), rgb = self.view[1], GdkPixbuf.Colorspace.RGB
        pixbuf = GdkPixbuf.Pixbuf.new_from_bytes(GLib.Bytes.new(pixels), rgb, True, 8, width, height, 4 * width)
        return pixbuf.scale_simple(*self._get_image_rectangle()[2:], GdkPixbuf.InterpType.NEAREST).get_pixels()

    def _get_allocated_size(self) -> tuple[int, int]:
        return self._area.get_allocated_width(), self._area.get_allocated_height()

    def _get_image_rectangle(self) -> tuple[int, int, int, int]:
        width, height = (length * max(1, self.zoom) for length in self.view[1])
        return (
            (self._get_allocated_size()[0] - width) // 2,
            (self._get_allocated_size()[1] - height) // 2,
            width,
            height,
        )

    def _is_on_split(self, x: float) -> bool:
        left, _, width, _ = self._get_image_rectangle()
        return bool(self.split_fraction) and abs(x - left - self.split_fraction * width) < _SPLIT_GRAB_DISTANCE_PIXELS

    def _on_button_press(self, _widget: Gtk.Widget, event: Gdk.EventButton) -> None:
        if event.button == Gdk.BUTTON_PRIMARY and self.view:
            self._pointer, self.is_pressed = (event.x, event.y), not self._is_on_split(event.x)
            self.redraw()

    def _on_pointer_motion(self, _widget: Gtk.Widget, event: Gdk.EventMotion) -> None:
        if not self._pointer:
            cursor = "col-resize" if self.view and self._is_on_split(event.x) else "grab"
            self.get_window().set_cursor(Gdk.Cursor.new_from_name(self.get_display(), cursor))
        elif not self.is_pressed:
            left, _, width, _ = self._get_image_rectangle()
            self.split_fraction = min(max((event.x - left) / width, 0.01), 0.99)
            self.redraw()
        elif self.zoom != ZOOM_TO_FIT:
            for axis, (previous, current) in enumerate(zip(self._pointer, (event.x, event.y))):
                self._center[axis] += (previous - current) / self.zoom
            self._pointer = event.x, event.y
            self.update_view()

    def _on_button_release(self, *_: object) -> None:
        self._pointer, self.is_pressed = None, False
        self.redraw()
        if not self.result:
            self._on_view_change()
