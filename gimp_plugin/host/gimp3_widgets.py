"""The widgets of GIMP 3's dialog, by parameter type."""

import os
import random

from gi.repository import GdkPixbuf, Gimp, GimpUi, GObject, Gtk

_THUMBNAILS_PER_ROW = 4
_RANDOM_SEED_LIMIT = 1_000_000


def create_parameter_row(
    config: Gimp.ProcedureConfig, parameter: dict, filter_name: str, label_size_group: Gtk.SizeGroup
) -> Gtk.Widget:
    """Return a widget bound to `parameter` in `config`. Its label joins `label_size_group` for alignment."""
    name, default, step = parameter["argument"], parameter["default"], parameter["step"]
    if isinstance(default, bool):
        return GimpUi.prop_check_button_new(config, name, "_" + parameter["label"])
    if isinstance(default, float):
        return GimpUi.prop_spin_scale_new(config, name, step, 10 * step, len(f"{step:g}".partition(".")[2]))

    row = Gtk.Box(spacing=6, tooltip_text=parameter["help"])
    label = Gtk.Label(label=parameter["label"], xalign=0)
    label_size_group.add_widget(label)
    row.pack_start(label, False, False, 0)
    if name == "preset":
        row.pack_start(_create_preset_combo(config, parameter, filter_name), True, True, 0)
    elif parameter["choices"]:
        row.pack_start(GimpUi.prop_choice_combo_box_new(config, name), True, True, 0)
    elif isinstance(default, int):
        row.pack_start(GimpUi.prop_spin_button_new(config, name, step, 10 * step, 0), True, True, 0)
        button = Gtk.Button(label="_New Seed", use_underline=True)
        button.connect("clicked", lambda _: config.set_property(name, random.randrange(_RANDOM_SEED_LIMIT)))
        row.pack_start(button, False, False, 0)
    else:
        is_model = name == "model"
        row.pack_start(
            _create_text_entry(config, name, "Built in, or owner/repo" if is_model else "Automatic"), True, True, 0
        )
        button = Gtk.Button(label="Browse…" if is_model else "Pick…")
        button.connect("clicked", _choose_directory if is_model else _choose_color, config, name)
        row.pack_start(button, False, False, 0)
    return row


def _create_preset_combo(config: Gimp.ProcedureConfig, parameter: dict, filter_name: str) -> Gtk.ComboBox:
    """Return a preset menu with thumbnails, which are cropped from a horizontal strip in preset order."""
    strip = GdkPixbuf.Pixbuf.new_from_file(os.path.join(os.path.dirname(__file__), f"{filter_name}-presets.jpg"))
    width = strip.get_width() // len(parameter["choices"])
    store = Gtk.ListStore(str, str, GdkPixbuf.Pixbuf)
    for index, (choice, label) in enumerate(zip(parameter["choices"], parameter["choice_labels"])):
        store.append([choice, label, strip.new_subpixbuf(index * width, 0, width, strip.get_height())])
    combo = Gtk.ComboBox(model=store, id_column=0, wrap_width=_THUMBNAILS_PER_ROW)
    for cell, attribute, column in (Gtk.CellRendererPixbuf(), "pixbuf", 2), (Gtk.CellRendererText(xpad=6), "text", 1):
        combo.pack_start(cell, attribute == "text")
        combo.add_attribute(cell, attribute, column)
    binding_flags = GObject.BindingFlags.BIDIRECTIONAL | GObject.BindingFlags.SYNC_CREATE
    config.bind_property(parameter["argument"], combo, "active-id", binding_flags)
    return combo


def _create_text_entry(config: Gimp.ProcedureConfig, name: str, placeholder: str) -> Gtk.Entry:
    """Return an entry that commits on Enter or focus loss, so that a partial model name starts no download."""
    entry = Gtk.Entry(text=config.get_property(name), placeholder_text=placeholder)
    config.connect(f"notify::{name}", lambda *_: entry.set_text(config.get_property(name)))

    def commit_text(*_: object) -> None:
        if entry.get_text().strip() != config.get_property(name):
            config.set_property(name, entry.get_text().strip())

    for signal in ("activate", "focus-out-event", "unmap"):
        entry.connect(signal, commit_text)
    return entry


def _choose_directory(button: Gtk.Button, config: Gimp.ProcedureConfig, name: str) -> None:
    action = Gtk.FileChooserAction.SELECT_FOLDER
    chooser = Gtk.FileChooserNative.new("Select a Model Directory", button.get_toplevel(), action, None, None)
    if chooser.run() == Gtk.ResponseType.ACCEPT:
        config.set_property(name, chooser.get_filename())
    chooser.destroy()


def _choose_color(button: Gtk.Button, config: Gimp.ProcedureConfig, name: str) -> None:
    chooser = Gtk.ColorChooserDialog(transient_for=button.get_toplevel(), use_alpha=False)
    if chooser.run() == Gtk.ResponseType.OK:
        config.set_property(name, chooser.get_rgba().to_string())
    chooser.destroy()
