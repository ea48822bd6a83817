"""Runs inside GIMP 3's GUI and calls the functions whose names the test writes to a pipe."""

import os

import gi

gi.require_versions({"Gegl": "0.4", "Gimp": "3.0"})
from gi.repository import Gegl, Gimp, Gio

HOME = os.environ["HOME"]


def open_image():
    global image
    image = Gimp.file_load(Gimp.RunMode.NONINTERACTIVE, Gio.File.new_for_path(HOME + "/photo.png"))
    Gimp.Display.new(image)
    return b""


def read_pixels():
    visible = Gimp.Layer.new_from_visible(image, image, None)
    buffer = visible.get_buffer()
    pixels = buffer.get(buffer.get_extent(), 1.0, "R'G'B' u8", Gegl.AbyssPolicy.NONE)
    visible.delete()
    return pixels


def count_groups():
    return bytes([sum(layer.is_group() for layer in image.get_layers())])


def count_layers():
    return bytes([len(image.get_layers())])


def convert_to_indexed():
    image.convert_indexed(Gimp.ConvertDitherType.NONE, Gimp.ConvertPaletteType.WEB, 0, False, False, "")
    Gimp.displays_flush()
    return b""


with open(HOME + "/requests") as requests:
    for line in requests:
        with open(HOME + "/partial-reply", "wb") as reply:
            reply.write(globals()[line.strip()]())
        os.rename(HOME + "/partial-reply", HOME + "/reply")
