"""The worker's main loop. It serves `host/protocol.py` on stdin and stdout, and exits when stdin closes."""

import os
import sys
import threading
import time
from queue import SimpleQueue
from typing import TYPE_CHECKING, BinaryIO, NoReturn

from ...core.errors import MoirekitError, is_out_of_memory
from ...core.runtime import configure_torch_environment
from ..filters import compute_compatibility_hash
from ..host.protocol import read_message, write_message
from .messages import OpenRequest, RenderRequest, parse_request

if TYPE_CHECKING:
    from .renderer import Renderer

_PROGRESS_INTERVAL_SECONDS = 0.05
_OUT_OF_MEMORY_MESSAGE = "moirekit ran out of memory. Close other programs, or scale the layer down."


class _RequestSupersededError(Exception):
    """A newer request has made the render in progress obsolete."""


class _RequestReader:
    """Reads requests on a background thread, so that the process exits at end of input even during a render."""

    latest_render: RenderRequest

    def __init__(self, stream: BinaryIO) -> None:
        self.queue: SimpleQueue[OpenRequest | RenderRequest] = SimpleQueue()
        threading.Thread(target=self._read_requests, args=[stream], daemon=True).start()

    def _read_requests(self, stream: BinaryIO) -> NoReturn:
        try:
            while True:
                request = parse_request(*read_message(stream))
                if isinstance(request, RenderRequest):
                    self.latest_render = request
                self.queue.put(request)
        finally:
            os._exit(0)


def main() -> NoReturn:
    """Run the worker. The only command-line argument is the installed plug-in's compatibility hash."""
    if sys.argv[1:] != [compute_compatibility_hash()]:
        sys.exit("the filters in GIMP are from another version of moirekit")
    # Move the protocol to private descriptors: a library's output must not corrupt a reply, and on Windows loading a
    # DLL can deadlock while another thread reads stdin.
    request_stream = os.fdopen(os.dup(0), "rb")
    reply_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    configure_torch_environment()
    reader = _RequestReader(request_stream)

    from .renderer import Renderer  # Importing torch takes seconds, during which the reader receives the layer.

    renderer = Renderer()
    while True:
        request = reader.queue.get()
        if isinstance(request, OpenRequest):
            renderer.open_layer(request)
        elif request is reader.latest_render:
            _handle_render_request(request, renderer, reader, reply_stream)


def _handle_render_request(
    request: RenderRequest, renderer: "Renderer", reader: _RequestReader, reply_stream: BinaryIO
) -> None:
    last_report_time = 0.0

    def report_progress(done: int, total: int) -> None:
        nonlocal last_report_time
        if reader.latest_render is not request and not renderer.shares_active_call(reader.latest_render):
            raise _RequestSupersededError
        if time.monotonic() - last_report_time > _PROGRESS_INTERVAL_SECONDS:
            last_report_time = time.monotonic()
            write_message(reply_stream, {"id": request.request_id, "progress": done / total})

    try:
        for render in (renderer.render_draft, renderer.render):
            if reply := render(request, report_progress):
                write_message(reply_stream, reply.to_header(), reply.blocks)
    except _RequestSupersededError:
        pass
    except MoirekitError as error:
        write_message(reply_stream, {"id": request.request_id, "error": f"moirekit: {error}."})
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        write_message(reply_stream, {"id": request.request_id, "error": _OUT_OF_MEMORY_MESSAGE})
