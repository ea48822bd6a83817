"""The protocol between a plug-in and the worker. A message is one line of JSON followed by binary blocks.

Requests, with their blocks in brackets:

    {"open": {"width", "height", "format", "bounds", "active_channels", "selection_format"}}  [pixels, selection]
    {"render": {"filter_name", "values", "area", "size", "is_preview", "show_mask"}, "id"}

Replies to a render request that has not been superseded:

    {"id", "progress"}                    a fraction in [0, 1]; sent any number of times
    {"id", "area", "size", "is_draft"}    [an approximate preview]; the final reply follows
    {"id", "error"}                       final
    {"id", "area", "size"}                final: [`area` downscaled to `size`], with alpha if it is for a new layer
    {"id", "area", "size", "opacities"}   final: [a Multiply layer, a Grain merge layer], both with alpha

A final reply can include a "notice" for the user. Pixels are in GIMP's storage format, identified by a babl name such
as "R'G'B'A u8". An area is [x, y, width, height] in layer coordinates. The selection is optional and covers `bounds`.
"""

import json

# Increment this when a message changes. Installed plug-ins then ask to be reinstalled.
PROTOCOL_VERSION = 2


def write_message(stream, header, blocks=()):
    """Write the JSON-serializable `header` and the byte strings `blocks` to `stream`, and flush it."""
    stream.write((json.dumps([header, [len(block) for block in blocks]]) + "\n").encode("ascii"))
    for block in blocks:
        stream.write(block)
    stream.flush()


def read_message(stream):
    """Return the next message's header and list of blocks. Raises EOFError if `stream` ends first."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header, sizes = json.loads(line.decode("ascii"))
    blocks = [stream.read(size) for size in sizes]
    if [len(block) for block in blocks] != sizes:
        raise EOFError
    return header, blocks
