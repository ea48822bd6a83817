"""Runs in either GIMP's batch interpreter: builds each case's image, calls the filter, and writes out the pixels."""

import glob
import json
import os
import sys
import time

HOME = os.environ["HOME"]


class Gimp3(object):
    def __init__(self):
        global Babl, Gegl, Gimp
        import gi

        gi.require_versions({"Babl": "0.1", "Gegl": "0.4", "Gimp": "3.0"})
        from gi.repository import Babl, Gegl, Gimp

        Gegl.init(None)

    def __getattr__(self, name):
        class_name, _, method = name.partition("_")
        return getattr(getattr(Gimp, class_name.title()), method)

    def create_layer(self, image, width, height, image_type):
        return Gimp.Layer.new(image, "photo", width, height, image_type, 100, Gimp.LayerMode.NORMAL)

    def create_group(self, image):
        return Gimp.GroupLayer.new(image, "group")

    def get_children(self, item):
        return item.get_layers() if isinstance(item, Gimp.Image) else item.get_children() if item.is_group() else []

    def read(self, drawable):
        buffer = drawable.get_buffer()
        return buffer.get(buffer.get_extent(), 1.0, None, Gegl.AbyssPolicy.NONE)

    def write(self, drawable, pixels):
        buffer = drawable.get_buffer()
        buffer.set(buffer.get_extent(), Babl.get_name(drawable.get_format()), pixels)
        buffer.flush()

    def use_wide_profile(self, image):
        image.set_color_profile(Gimp.ColorProfile.new_rgb_adobe())

    def run_filter(self, name, image, drawables, values):
        procedure = Gimp.get_pdb().lookup_procedure("plug-in-moirekit-" + name)
        config = procedure.create_config()
        config.set_property("image", image)
        config.set_core_object_array("drawables", drawables)
        for key, value in values.items():
            config.set_property(key.replace("_", "-"), value)
        result = procedure.run(config)
        return None if result.index(0) == Gimp.PDBStatusType.SUCCESS else Gimp.get_pdb().get_last_error()


class Gimp2(object):
    def __init__(self):
        global gimp
        import gimp

        gimp.pdb.gimp_plugin_enable_precision()

    def __getattr__(self, name):
        return getattr(gimp.pdb, "gimp_" + name)

    def create_layer(self, image, width, height, image_type):
        return gimp.Layer(image, "photo", width, height, image_type, 100, 28)

    def create_group(self, image):
        return self.layer_group_new(image)

    def get_children(self, item):
        return item.layers if isinstance(item, gimp.Image) else item.children

    def read(self, drawable):
        drawable = gimp.Item.from_id(drawable.ID)  # The existing object caches stale tiles.
        return drawable.get_pixel_rgn(0, 0, drawable.width, drawable.height, False, False)[:, :]

    def write(self, drawable, pixels):
        drawable.get_pixel_rgn(0, 0, drawable.width, drawable.height, True, False)[:, :] = pixels
        drawable.flush()

    def use_wide_profile(self, image):
        """GIMP 2.10 never converts the pixels that it hands to plug-ins."""

    def run_filter(self, name, image, drawables, values):
        """GIMP 2.10 has no default arguments, so fill in the dialog's defaults."""
        with open(os.path.join(HOME, "profile/plug-ins/moirekit/moirekit-settings.json")) as file:
            filters = [entry for entry in json.load(file)["filters"] if entry["name"] == name]
        description = next(
            entry for entry in filters if set(values) <= {parameter["name"] for parameter in entry["parameters"]}
        )
        parameters = description["parameters"]
        arguments = [values.get(parameter["name"], parameter["default"]) for parameter in parameters]
        arguments = [
            parameter["choices"].index(value) if parameter["choices"] else value
            for parameter, value in zip(parameters, arguments)
        ]
        try:
            getattr(gimp.pdb, description["procedure"].replace("-", "_"))(image, drawables[0], *arguments)
        except RuntimeError as error:
            return str(error)


def build_image(host, case):
    is_gray = case["layers"][0][2] < 3
    image = host.image_new_with_precision(case["canvas"][0], case["canvas"][1], int(is_gray), case["precision"])
    if case["preparation"] == "wide profile":
        host.use_wide_profile(image)
    layers = []
    for index, (height, width, channels) in enumerate(case["layers"]):
        layer = host.create_layer(image, width, height, {3: 0, 4: 1, 1: 2, 2: 3}[channels])
        host.image_insert_layer(image, layer, None, index)
        host.layer_set_offsets(layer, *case["offsets"])
        with open("%s.%d" % (case["stem"], index), "rb") as file:
            host.write(layer, file.read())
        layers.append(layer)
    if case["ellipse"]:
        host.image_select_ellipse(image, 2, *case["ellipse"])
        host.selection_feather(image, 12)
    return image, layers


def prepare_image(host, name, image, layers):
    """Apply the preparation step `name`, and return the drawables to filter."""
    if name == "indexed":
        host.image_convert_indexed(image, 0, 2, 0, False, False, "")
    elif name == "red off":
        host.image_set_component_active(image, 0, False)
    elif name == "mask":
        mask = host.layer_create_mask(layers[0], 0)
        host.layer_add_mask(layers[0], mask)
        host.write(mask, host.read(layers[0]))
        layers[0] = mask
    elif name in ("group", "locked group"):
        group = host.create_group(image)
        host.image_insert_layer(image, group, None, 0)
        host.image_reorder_item(image, layers[0], group, 0)
        host.item_set_lock_content(group, name == "locked group")
        return [group] if name == "group" else layers
    return layers


def describe_layer_tree(host, item):
    return [
        [host.item_get_name(child), int(host.layer_get_mode(child)), describe_layer_tree(host, child)]
        for child in host.get_children(item)
    ]


def count_workers():
    """Count this GIMP's worker processes, waiting up to 3 seconds for them to exit."""
    for _ in range(30):
        count = 0
        for process in glob.glob("/proc/[0-9]*"):
            try:
                with open(process + "/cmdline", "rb") as command, open(process + "/environ", "rb") as environment:
                    count += b"gimp_plugin.worker" in command.read() and HOME.encode() in environment.read()
            except EnvironmentError:
                pass
        if not count:
            break
        time.sleep(0.1)
    return count


def run_case(host, case):
    image, layers = build_image(host, case)
    drawables = prepare_image(host, case["preparation"], image, layers)
    os.remove(HOME + "/python")
    os.symlink(case["worker_script"], HOME + "/python")
    start = time.time()
    error = host.run_filter(case["filter_name"], image, drawables, case["values"])
    report = {
        "seconds": time.time() - start,
        "error": error,
        "layer_tree": describe_layer_tree(host, image),
        "remaining_worker_count": count_workers(),
    }
    with open(case["stem"] + ".json", "w") as file:
        json.dump(report, file)

    results = dict(enumerate(layers))
    if case["ellipse"]:
        results["selection"] = host.image_get_selection(image)
    if case["values"].get("layers") or case["values"].get("new_layer"):
        results["visible"] = host.layer_new_from_visible(image, image, "visible")
        host.image_insert_layer(image, results["visible"], None, 0)
    for suffix, drawable in results.items():
        with open("%s.%s" % (case["stem"], suffix), "wb") as file:
            file.write(host.read(drawable))
    host.image_delete(image)


if __name__ == "__main__":
    host = Gimp3() if sys.version_info[0] == 3 else Gimp2()
    with open(HOME + "/cases/cases.json") as file:
        for case in json.load(file):
            run_case(host, case)
    os.remove(HOME + "/python")
    os.symlink("real-python", HOME + "/python")
    print("all cases ran")
