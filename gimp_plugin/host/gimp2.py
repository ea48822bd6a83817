#!/usr/bin/env python2
# -*- coding: utf-8 -*-
"""The GIMP 2.10 entry point. gimpfu registers the procedures and builds their dialogs."""

import sys

import gimp
import gimpfu
from client import PluginError, Worker, load_settings, to_native_str
from filter_runner import apply_filter
from gimpfu import pdb
from layers import Layer

SETTINGS = load_settings()


class Gimp2Layer(Layer):
    def call_procedure(self, name, *arguments):
        if name == "progress_init":
            arguments += (None,)  # The `display` argument.
        return getattr(pdb, "gimp_" + name)(*arguments)

    def get_geometry(self):
        return self.drawable.offsets + (self.drawable.width, self.drawable.height)

    def get_format(self, drawable):
        return pdb.gimp_drawable_get_format(drawable)

    def read_pixels(self, drawable, area):
        x, y, width, height = area
        return drawable.get_pixel_rgn(x, y, width, height, False, False)[x : x + width, y : y + height]

    def write_pixels(self, drawable, area, pixels, shadow):
        x, y, width, height = area
        drawable.get_pixel_rgn(x, y, width, height, True, shadow)[x : x + width, y : y + height] = pixels
        drawable.flush()

    def create_group(self):
        return pdb.gimp_layer_group_new(self.image)

    def create_layer(self, width, height):
        return gimp.Layer(self.image, "", width, height, self.drawable.type_with_alpha, 100, gimpfu.NORMAL_MODE)

    def get_encoded_color_space(self):
        return gimpfu.LAYER_COLOR_SPACE_RGB_PERCEPTUAL


def declare_parameter(parameter):
    """Return the tuple that declares `parameter` to `gimpfu.register`."""
    name, label, default = to_native_str(parameter["name"]), to_native_str(parameter["label"]), parameter["default"]
    limits = (parameter["minimum"], parameter["maximum"], parameter["step"])
    if parameter["choices"]:
        return (
            gimpfu.PF_OPTION,
            name,
            label,
            parameter["choices"].index(default),
            map(to_native_str, parameter["choice_labels"]),
        )
    if isinstance(default, bool):
        return gimpfu.PF_TOGGLE, name, label, default
    if isinstance(default, int):
        return gimpfu.PF_SPINNER, name, label, default, limits
    if isinstance(default, float):
        return gimpfu.PF_SLIDER, name, label, default, limits
    return gimpfu.PF_STRING, name, label, to_native_str(default)


def format_parameter_help(parameter):
    """Return a help line for the Procedure Browser, since gimpfu shows only a parameter's label."""
    choice_list = ", ".join("%s (%d)" % (choice, index) for index, choice in enumerate(parameter["choices"]))
    return "%s: %s %s" % (parameter["name"], parameter["help"], choice_list and "{ %s }" % choice_list)


def parse_argument(parameter, argument):
    """Convert gimpfu's `argument` to the type of `parameter`. The worker rejects an out-of-range choice index."""
    choices, default = parameter["choices"], parameter["default"]
    if choices:
        return choices[argument] if 0 <= argument < len(choices) else argument
    return (argument or "").decode("utf-8") if default == "" else type(default)(argument)


def run_procedure(name, parameters):
    # gimpfu's dialog disables Cancel while its function runs. So that function only records its arguments,
    # and the filter runs after the dialog has closed, with GIMP's own progress bar and Cancel button.
    gimpfu._run(name, parameters)
    if not received_arguments:
        return
    if "gimpui" in sys.modules:
        sys.modules["gtk"].gdk.flush()  # Otherwise the closed dialog remains visible.
    description = next(
        procedure for procedure in SETTINGS["filters"] if procedure["procedure"] == name.replace("_", "-")
    )
    image, drawable = received_arguments[:2]
    values = {
        parameter["name"]: parse_argument(parameter, argument)
        for parameter, argument in zip(description["parameters"], received_arguments[2:])
    }
    pdb.gimp_plugin_enable_precision()  # Otherwise GIMP converts high-bit-depth layers to 8 bits.
    try:
        with Worker(SETTINGS) as worker:
            apply_filter(worker, description, values, [Gimp2Layer(image, drawable)])
    except PluginError as error:
        gimpfu.fail(str(error))


received_arguments = []
for procedure in SETTINGS["filters"]:
    gimpfu.register(
        to_native_str(procedure["procedure"]),
        to_native_str(procedure["blurb"]),
        to_native_str("\n".join(map(format_parameter_help, procedure["parameters"]))),
        "moirekit",
        "moirekit",
        "",
        to_native_str(procedure["label"]),
        "RGB*, GRAY*",
        [(gimpfu.PF_IMAGE, "image", "Image", None), (gimpfu.PF_DRAWABLE, "drawable", "Layer", None)]
        + map(declare_parameter, procedure["parameters"]),
        [],
        lambda *arguments: received_arguments.extend(arguments),
        menu=to_native_str(procedure["menu"]),
    )
gimp.main(None, None, gimpfu._query, run_procedure)
