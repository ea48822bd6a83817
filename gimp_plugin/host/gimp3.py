#!/usr/bin/env python3
"""The GIMP 3 entry point, which registers and runs the procedures."""

import os
import sys

try:
    import gi
except ImportError:
    # GIMP was started from a shell whose first python3 is a virtual environment's, such as moirekit's own.
    if sys.executable == "/usr/bin/python3":
        raise
    os.execv("/usr/bin/python3", ["/usr/bin/python3", *sys.argv])

gi.require_versions({"Babl": "0.1", "Gegl": "0.4", "Gimp": "3.0"})

from client import PluginError, Worker, load_settings
from filter_runner import apply_filter, is_parameter_active
from gi.repository import Gegl, Gimp, GLib, GObject
from gimp3_layers import Gimp3Layer

SETTINGS = load_settings()
FILTERS = {description["procedure"]: description for description in SETTINGS["filters"]}


def add_argument(procedure: Gimp.Procedure, parameter: dict) -> None:
    names, default = (parameter["argument"], parameter["label"], parameter["help"]), parameter["default"]
    flags = GObject.ParamFlags.READWRITE
    if parameter["choices"]:
        choice = Gimp.Choice.new()
        for index, (name, label) in enumerate(zip(parameter["choices"], parameter["choice_labels"])):
            choice.add(name, index, label, "")
        procedure.add_choice_argument(*names, choice, default, flags)
    elif isinstance(default, bool):
        procedure.add_boolean_argument(*names, default, flags)
    elif isinstance(default, str):
        procedure.add_string_argument(*names, default, flags)
    else:
        add_number_argument = procedure.add_int_argument if isinstance(default, int) else procedure.add_double_argument
        add_number_argument(*names, parameter["minimum"], parameter["maximum"], default, flags)


def run_procedure(
    procedure: Gimp.Procedure,
    mode: Gimp.RunMode,
    image: Gimp.Image,
    drawables: list[Gimp.Drawable],
    config: Gimp.ProcedureConfig,
    _data: None,
) -> Gimp.ValueArray:
    description = FILTERS[procedure.get_name()]
    Gegl.init(None)

    def get_values() -> dict:
        values = {
            parameter["name"]: config.get_property(parameter["argument"]) for parameter in description["parameters"]
        }
        values = {name: "" if value is None else value for name, value in values.items()}  # Script-Fu's empty string.
        if mode == Gimp.RunMode.NONINTERACTIVE:
            return values
        # Send defaults for disabled widgets, which keep their values. A script that sets one gets an error instead.
        return values | {
            parameter["name"]: parameter["default"]
            for parameter in description["parameters"]
            if not is_parameter_active(parameter, values)
        }

    def get_layers() -> list[Gimp3Layer]:
        # The dialog is not modal: the layers and the selection may have changed while it was open.
        selected = drawables or image.get_selected_drawables()
        if not selected or not all(drawable.is_valid() for drawable in selected):
            raise PluginError("There is no layer to work on. Select one in the Layers dialog.")
        return [Gimp3Layer(image, drawable) for drawable in selected]

    try:
        with Worker(SETTINGS) as worker:
            if mode == Gimp.RunMode.INTERACTIVE:
                from gimp3_dialog import run_dialog

                if not run_dialog(procedure, config, description, get_values, worker, get_layers()):
                    return procedure.new_return_values(Gimp.PDBStatusType.CANCEL, None)
            apply_filter(worker, description, get_values(), get_layers())
    except PluginError as error:
        return procedure.new_return_values(Gimp.PDBStatusType.EXECUTION_ERROR, GLib.Error(error.text))
    return procedure.new_return_values(Gimp.PDBStatusType.SUCCESS, None)


class MoirekitPlugIn(Gimp.PlugIn):
    def do_set_i18n(self, _name: str) -> bool:
        return False

    def do_query_procedures(self) -> list[str]:
        return list(FILTERS)

    def do_create_procedure(self, name: str) -> Gimp.Procedure:
        description = FILTERS[name]
        procedure = Gimp.ImageProcedure.new(self, name, Gimp.PDBProcType.PLUGIN, run_procedure, None)
        procedure.set_image_types("RGB*, GRAY*")
        sensitivity = Gimp.ProcedureSensitivityMask
        procedure.set_sensitivity_mask(sensitivity.DRAWABLE | sensitivity.DRAWABLES)
        procedure.set_menu_label(description["label"])
        procedure.add_menu_path(description["menu"])
        procedure.set_documentation(description["blurb"], description["blurb"], name)
        procedure.set_attribution("moirekit", "moirekit", "")
        for parameter in description["parameters"]:
            add_argument(procedure, parameter)
        return procedure


Gimp.main(MoirekitPlugIn.__gtype__, sys.argv)
