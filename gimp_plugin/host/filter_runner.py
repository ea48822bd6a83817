"""Applies a filter to layers atomically, as one undo step."""

from client import to_native_str


def is_parameter_active(parameter, values):
    """Return whether `parameter` has an effect when the other parameters have `values`."""
    return all(
        values.get(parameter_name, allowed[0]) in allowed for parameter_name, allowed in parameter["dependencies"]
    )


def apply_filter(worker, description, values, layers):
    """Run a filter and write its result to the image.

    Args:
        worker: The `Worker`, which is started if necessary.
        description: The filter's entry in the settings.
        values: Parameter values by name.
        layers: `Layer` objects that all belong to one image.

    Raises:
        PluginError: If a layer cannot be edited or the worker fails. The image is then unchanged.
    """
    adds_layers = values.get("layers") or values.get("new_layer")
    for layer in layers:
        layer.check_editable(writes_pixels=not adds_layers, adds_layers=adds_layers)
    layers = [layer for layer in layers if layer.bounds]
    if not layers:
        return
    call_procedure, image = layers[0].call_procedure, layers[0].image
    worker.start()

    # GIMP's Cancel button kills this process, so modify the image only after the progress bar has closed.
    call_procedure("progress_init", to_native_str(description["title"]))
    try:
        results = [_render_layer(worker, description["name"], values, layers, index) for index in range(len(layers))]
    finally:
        call_procedure("progress_end")

    call_procedure("image_undo_group_start", image)
    try:
        for layer, (header, blocks) in zip(layers, results):
            if "opacities" in header:
                layer.add_blend_layers(blocks, header["opacities"])
            elif adds_layers:
                layer.add_result_layer(blocks[0])
            else:
                layer.commit_pixels(blocks[0])
    finally:
        call_procedure("image_undo_group_end", image)
    call_procedure("displays_flush")
    for notice in {header["notice"] for header, _ in results if "notice" in header}:
        call_procedure("message", to_native_str(notice))


def _render_layer(worker, name, values, layers, index):
    layer = layers[index]

    def report_progress(fraction):
        if fraction is None:
            layer.call_procedure("progress_pulse")
        else:
            layer.call_procedure("progress_update", (index + fraction) / float(len(layers)))

    layer.send_to_worker(worker)
    header, blocks = worker.wait_for_result(worker.request_render(name, values, layer.bounds), report_progress)
    if "opacities" not in header and not values.get("new_layer"):
        layer.stage_pixels(blocks[0])
    return header, blocks
