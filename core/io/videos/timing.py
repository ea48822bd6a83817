"""Turning decoded frames into progressive frames with strictly increasing timestamps."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import av
from av.error import BlockingIOError, EOFError  # noqa: A004
from av.filter import Graph

from ...errors import MoirekitError


def normalize_timestamps[ItemT](items: Iterator[ItemT]) -> Iterator[ItemT]:
    """Fill in missing frame timestamps, and delay a repeated one by one tick. Other items pass through."""
    previous_input = previous_output = None
    previous_duration = 0
    for item in items:
        if isinstance(item, av.VideoFrame):
            timestamp = item.pts
            if timestamp is None:  # AVI stores no presentation times, so FFmpeg has none for the last B-frames.
                timestamp = 0 if previous_output is None else previous_output + previous_duration
            if previous_input is not None and timestamp < previous_input:
                raise MoirekitError("its timestamps go backwards; it is damaged, or several recordings were joined")
            item.pts = timestamp if previous_output is None else max(timestamp, previous_output + 1)
            previous_input, previous_output, previous_duration = timestamp, item.pts, item.duration
        yield item


def deinterlace_frames[ItemT](items: Iterator[ItemT]) -> Iterator[ItemT | av.VideoFrame]:
    """Replace each interlaced frame by one frame per field, with FFmpeg's bwdif. Other items pass through."""
    graph: Any = None
    time_base = None

    def filter_frame(frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
        graph.push(frame)
        with suppress(BlockingIOError, EOFError):
            while True:
                result = graph.pull()
                # The filter halves the time base, which must not change after progressive frames.
                if time_base and result.time_base != time_base:
                    scale = result.time_base / time_base
                    result.pts, result.duration = round(result.pts * scale), round(result.duration * scale)
                    result.time_base = time_base
                yield result

    for item in items:
        if not isinstance(item, av.VideoFrame):
            yield item
        elif graph or item.interlaced_frame:
            graph = graph or _create_deinterlacer(item)
            yield from filter_frame(item)
        else:
            time_base = item.time_base
            yield item
    if graph:
        yield from filter_frame(None)


def _create_deinterlacer(frame: av.VideoFrame) -> Graph:
    graph = Graph()
    buffer = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=f"{frame.time_base.numerator}/{frame.time_base.denominator}",
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    graph.link_nodes(buffer, graph.add("bwdif", "mode=send_field:deint=interlaced"), graph.add("buffersink"))
    graph.configure()
    return graph
