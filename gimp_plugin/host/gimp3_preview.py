"""The live preview of GIMP 3's dialog."""

from collections.abc import Callable

from client import PluginError, Worker
from gi.repository import GLib, Gtk, Pango
from gimp3_canvas import ZOOM_TO_FIT, Canvas
from gimp3_layers import Gimp3Layer

_ZOOM_LEVELS = {"Fi_t": ZOOM_TO_FIT, "_100%": 1, "_200%": 2, "_400%": 4}
_CENTER_SPLIT = 0.5
_PULSE_INTERVAL_MS = 100


class Preview(Gtk.Box):
    """Shows the layer, and the filter's result as soon as the worker returns it."""

    def __init__(self, worker: Worker, layer: Gimp3Layer, description: dict, get_values: Callable[[], dict]) -> None:
        super().__init__(orientation=Gtk.Orientation.VERTICAL, spacing=6)
        self._worker = worker
        self._layer = layer
        self._filter_name = description["name"]
        self._get_values = get_values
        self._pending_request_id = 0
        self._is_refresh_queued = False
        self._is_stopped = False
        shows_comparison = description["shows_comparison"]
        self._canvas = Canvas(
            layer, 1 if shows_comparison else ZOOM_TO_FIT, _CENTER_SPLIT if shows_comparison else 0, self.refresh
        )

        toolbar = Gtk.Box(spacing=12)
        self._preview_toggle = _add_toggle(
            toolbar, "_Preview", True, "Turn off, or click and hold the image, to see the original."
        )
        split_toggle = _add_toggle(
            toolbar, "Spl_it", shows_comparison, "The original on the left, the result on the right. Drag the line."
        )
        self._mask_toggle = (
            _add_toggle(toolbar, "_Marks", False, "Tint the area that will be restored.")
            if shows_comparison
            else Gtk.CheckButton()
        )
        for toggle in (self._preview_toggle, self._mask_toggle):
            toggle.connect("toggled", lambda _: self.refresh())
        split_toggle.connect("toggled", self._on_split_toggled)
        self._progress_bar = Gtk.ProgressBar(valign=Gtk.Align.CENTER, opacity=0, show_text=True, text="Working…")
        toolbar.pack_start(self._progress_bar, True, True, 0)
        toolbar.pack_start(self._create_zoom_buttons(), False, False, 0)
        self._message = Gtk.Label(xalign=0, wrap=True, wrap_mode=Pango.WrapMode.WORD_CHAR, selectable=True)
        self._message.set_max_width_chars(60)
        self._message.set_no_show_all(True)

        self.pack_start(Gtk.Frame(child=self._canvas, shadow_type=Gtk.ShadowType.IN), True, True, 0)
        self.pack_start(toolbar, False, False, 0)
        self.pack_start(self._message, False, False, 0)
        self.connect("destroy", self._on_destroy)
        worker.on_reply = lambda: GLib.idle_add(self._receive_replies)
        GLib.idle_add(self._receive_replies)
        GLib.timeout_add(_PULSE_INTERVAL_MS, self._pulse_progress_bar)

    def refresh(self) -> None:
        """Schedule a render. Calls before the next idle callback are coalesced."""
        if not self._is_refresh_queued:
            self._is_refresh_queued = True
            GLib.idle_add(self._request_render)

    def _create_zoom_buttons(self) -> Gtk.Box:
        box, button = Gtk.Box(tooltip_text="When zoomed in, drag the image to pan."), None
        box.get_style_context().add_class("linked")
        for label, zoom in _ZOOM_LEVELS.items():
            button = Gtk.RadioButton(label=label, use_underline=True, draw_indicator=False, group=button)
            button.set_active(zoom == self._canvas.zoom)
            box.add(button)
        for button, zoom in zip(box.get_children(), _ZOOM_LEVELS.values()):
            button.connect("toggled", self._on_zoom_toggled, zoom)
        return box

    def _on_zoom_toggled(self, button: Gtk.RadioButton, zoom: int) -> None:
        if button.get_active():
            self._canvas.zoom = zoom
            self._canvas.update_view()

    def _on_split_toggled(self, toggle: Gtk.CheckButton) -> None:
        self._canvas.split_fraction = _CENTER_SPLIT if toggle.get_active() else 0
        self._canvas.redraw()

    def _request_render(self) -> None:
        self._is_refresh_queued, canvas = False, self._canvas
        if self._is_stopped or not canvas.view:
            return
        if not self._preview_toggle.get_active():
            self._show_result(None, "")
        elif not canvas.is_pressed:
            self._pending_request_id = self._worker.request_render(
                self._filter_name, self._get_values(), *canvas.view, self._mask_toggle.get_active()
            )
        canvas.redraw()

    def _receive_replies(self) -> None:
        try:
            while not self._is_stopped and (reply := self._worker.receive_reply()):
                self._handle_reply(*reply)
        except PluginError as error:
            self._show_result(None, error.text)
            self._is_stopped = True

    def _handle_reply(self, header: dict, blocks: list[bytes]) -> None:
        is_latest = header["id"] == self._pending_request_id
        if "progress" in header:
            self._progress_bar.set_fraction(header["progress"])
        elif "error" in header:
            if is_latest:
                self._show_result(None, header["error"])
        elif (header["area"], header["size"]) == self._canvas.view and self._preview_toggle.get_active():
            self._canvas.result = self._layer.convert_to_display_pixels(blocks[0], header["size"])
            if is_latest and not header.get("is_draft"):
                self._show_result(self._canvas.result, header.get("notice", ""))
            else:
                self._canvas.redraw()

    def _show_result(self, result: bytes | None, message: str) -> None:
        self._canvas.result, self._pending_request_id = result, 0
        self._progress_bar.set_opacity(0)
        self._progress_bar.set_fraction(0)
        self._message.set_text(message)
        self._message.set_visible(bool(message))
        self._canvas.redraw()

    def _pulse_progress_bar(self) -> bool:
        if self._pending_request_id and not self._is_stopped:
            self._progress_bar.set_opacity(1)
            if not self._progress_bar.get_fraction():
                self._progress_bar.pulse()
        return not self._is_stopped

    def _on_destroy(self, _widget: Gtk.Widget) -> None:
        self._is_stopped = True
        self._worker.on_reply = lambda: None


def _add_toggle(toolbar: Gtk.Box, label: str, active: bool, tooltip: str) -> Gtk.CheckButton:
    toggle = Gtk.CheckButton(label=label, use_underline=True, active=active, tooltip_text=tooltip)
    toolbar.pack_start(toggle, False, False, 0)
    return toggle
