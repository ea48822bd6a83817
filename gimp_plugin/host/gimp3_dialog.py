"""GIMP 3's dialog: a preview and the parameter widgets. GIMP adds Reset, presets and the last used values."""

from collections.abc import Callable

import gi

gi.require_versions({"Gdk": "3.0", "GdkPixbuf": "2.0", "GimpUi": "3.0", "Gtk": "3.0"})

from client import PluginError, Worker
from filter_runner import is_parameter_active
from gi.repository import Gimp, GimpUi, Gtk
from gimp3_layers import Gimp3Layer
from gimp3_preview import Preview
from gimp3_widgets import create_parameter_row


def run_dialog(
    procedure: Gimp.Procedure,
    config: Gimp.ProcedureConfig,
    description: dict,
    get_values: Callable[[], dict],
    worker: Worker,
    layers: list[Gimp3Layer],
) -> bool:
    """Show a dialog that edits `config` and previews the first selected layer. Return whether the user pressed OK."""
    for layer in layers:
        layer.check_editable(writes_pixels=not description["shows_comparison"])
    previewed_layer = next((layer for layer in layers if layer.bounds), None)
    if not previewed_layer:
        raise PluginError("The selection does not touch the layer. Choose Select > None, or select another layer.")
    worker.start()
    previewed_layer.send_to_worker(worker)

    GimpUi.init("moirekit")
    dialog = GimpUi.ProcedureDialog.new(procedure, config, description["title"])
    preview = Preview(worker, previewed_layer, description, get_values)
    body = Gtk.Box(spacing=12)
    body.set_margin_bottom(6)
    body.pack_start(preview, True, True, 0)
    body.pack_start(_create_parameter_panel(config, description, get_values), False, False, 0)
    dialog.get_content_area().pack_start(body, True, True, 0)
    body.show_all()
    if help_button := dialog.get_widget_for_response(Gtk.ResponseType.HELP):
        help_button.hide()  # GIMP's manual has no page for these filters.

    handler_id = config.connect("notify", lambda *_: preview.refresh())
    try:
        return dialog.run()
    finally:
        config.disconnect(handler_id)
        dialog.destroy()
        # The main loop has ended. Process pending events, or the window remains visible while the filter runs.
        while Gtk.events_pending():
            Gtk.main_iteration()


def _create_parameter_panel(
    config: Gimp.ProcedureConfig, description: dict, get_values: Callable[[], dict]
) -> Gtk.Widget:
    """Build the widgets, with advanced parameters in an expander. Parameters without an effect are disabled."""
    basic_box, advanced_box = (Gtk.Box(orientation=Gtk.Orientation.VERTICAL, spacing=6) for _ in range(2))
    labels, rows = Gtk.SizeGroup(mode=Gtk.SizeGroupMode.HORIZONTAL), {}
    expander = Gtk.Expander(label="Mor_e", use_underline=True, child=advanced_box)
    for parameter in description["parameters"]:
        rows[parameter["name"]] = row = create_parameter_row(config, parameter, description["name"], labels)
        (advanced_box if parameter["is_advanced"] else basic_box).pack_start(row, False, False, 0)
        if parameter["is_advanced"] and config.get_property(parameter["argument"]) != parameter["default"]:
            expander.set_expanded(True)
    advanced_box.set_margin_top(6)
    basic_box.pack_start(expander, False, False, 0)

    def update_sensitivity(*_: object) -> None:
        for parameter in description["parameters"]:
            rows[parameter["name"]].set_sensitive(is_parameter_active(parameter, get_values()))

    update_sensitivity()
    handler_id = config.connect("notify", update_sensitivity)
    basic_box.connect("destroy", lambda _: config.disconnect(handler_id))
    scrolled = Gtk.ScrolledWindow(child=basic_box, hscrollbar_policy=Gtk.PolicyType.NEVER, width_request=340)
    scrolled.set_overlay_scrolling(False)
    return scrolled
