"""One streaming interface for stills, multi-page documents and videos.

`open_media` probes a file without importing torch. `MediaSource.transform` then decodes its images one at a time,
passes them through an `ImageOperation` and encodes the results.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from .atomic import copy_file
from .images import DecodedImage, ImageHeader, get_image_format, read_header, read_pages, write_pages
from .images.formats import PDF_SUFFIX
from .images.raw import BayerImage
from .operations import ImageOperation
from .videos.formats import (
    CONTAINER_FORMATS,
    DEFAULT_QUALITY,
    READ_ONLY_CONTAINERS,
    WHOLE_VIDEO,
    TimeRange,
    get_container_format,
    is_video,
)

if TYPE_CHECKING:
    from .videos.reader import VideoSource

type SaveCallback = Callable[[], str | None]
"""Finishes writing an output, in any thread. Returns a warning for the user, if there is one."""


@dataclass(frozen=True)
class MediaOutput:
    """Where and how the results are written.

    Attributes:
        path: The output file. Its suffix selects the format.
        quality: The video quality, from 0 to 100.
        is_unchanged: Called after the last image. If it returns True and the formats match, the input is copied.
        codec: One of `CODEC_CHOICES`, or None for the video codec that preserves the most.
    """

    path: Path
    quality: int = DEFAULT_QUALITY
    is_unchanged: Callable[[], bool] = lambda: False
    codec: str | None = None


class MediaSource(ABC):
    """A file of one or more images.

    Attributes:
        path: The input file.
        header: The format, size and channels of the first image.
        image_count: The number of pages or frames.
        is_video: Whether the images are frames in time, not independent pages.
        cfa_offset: After `prefetch`, the first red site of a Bayer raw file. None for any other file.
    """

    is_video = False
    cfa_offset: tuple[int, int] | None = None

    def __init__(self, path: Path, header: ImageHeader, image_count: int) -> None:
        self.path = path
        self.header = header
        self.image_count = image_count

    def prefetch(self) -> None:  # noqa: B027  Prefetching is optional.
        """Start decoding. May run in another thread, before `transform`."""

    @abstractmethod
    def transform(self, operation: ImageOperation, output: MediaOutput) -> SaveCallback:
        """Stream every image through `operation` into `output`, which is complete once the returned callback ran."""


class PageSource(MediaSource):
    """A still image, or the pages of a document."""

    def __init__(self, path: Path, header: ImageHeader) -> None:
        super().__init__(path, header, header.page_count)
        self._prefetched_pages: Iterator[DecodedImage] | None = None

    def prefetch(self) -> None:
        pages = self.read_pages()
        first_page = next(pages)
        self.cfa_offset = first_page.red_offset if isinstance(first_page, BayerImage) else None
        self._prefetched_pages = chain([first_page], pages)

    def read_pages(self) -> Iterator[DecodedImage]:
        """Return an iterator that decodes one page at a time."""
        pages, self._prefetched_pages = self._prefetched_pages, None
        return pages or read_pages(self.path)

    def transform(self, operation: ImageOperation, output: MediaOutput) -> SaveCallback:
        def can_copy_input() -> bool:
            return output.is_unchanged() and get_image_format(output.path).name == self.header.format_name

        def select_color_space(page: DecodedImage) -> DecodedImage:
            if isinstance(page, BayerImage):
                return replace(page, edits_camera_pixels=operation.uses_cfa_samples)
            return page

        pages = operation.apply(map(select_color_space, self.read_pages()))
        if self.image_count > 1:
            warning = write_pages(output.path, pages, self.path, can_copy_source=can_copy_input)
            return lambda: warning
        # A single image is encoded by the callback, so that encoding overlaps the next file's computation.
        results = list(pages)
        if can_copy_input():
            return partial(copy_file, self.path, output.path)
        return partial(write_pages, output.path, results, self.path)


class FrameSource(MediaSource):
    """A video or an animation.

    Attributes:
        time_range: Selects the frames, which `image_count` counts.
        skipped_seconds: The time from the file's first frame to the first selected frame.
        frame_rate: The nominal rate in frames per second.
        sample_aspect_ratio: The width of an upright pixel divided by its height, if it is declared.
    """

    is_video = True
    time_range = WHOLE_VIDEO
    skipped_seconds = 0.0
    frame_rate = Fraction(25)
    sample_aspect_ratio: Fraction | None = None

    def open_frames(self) -> AbstractContextManager[VideoSource]:
        """Open the frames for decoding. A subclass may generate them instead."""
        from .videos.reader import open_video

        return open_video(self.path, self.time_range)

    def get_default_suffix(self, codec: str | None) -> str:
        """Return the input's suffix, or else that of a container that stores `codec` and, if possible, its audio."""
        own_container = get_container_format(self.path)
        if own_container and own_container.supports_codec(codec):
            return self.path.suffix
        from .videos.tracks import can_store_audio

        names = READ_ONLY_CONTAINERS.get(self.path.suffix.lower(), ("mp4", "mov", "mkv"))
        containers = [CONTAINER_FORMATS[name] for name in names if CONTAINER_FORMATS[name].supports_codec(codec)]
        with self.open_frames() as video:
            return min(containers, key=lambda container: not can_store_audio(container, video)).suffixes[0]

    def transform(self, operation: ImageOperation, output: MediaOutput) -> SaveCallback:
        from .videos.writer import write_video

        container = get_container_format(output.path)
        assert container
        with self.open_frames() as video:
            warning = write_video(
                output.path,
                video,
                operation,
                quality=output.quality,
                codec=output.codec,
                source_path=self.path,
                can_copy_source=lambda: output.is_unchanged() and container.name == self.header.format_name,
            )
        return lambda: warning


def open_media(path: Path, time_range: TimeRange = WHOLE_VIDEO) -> MediaSource:
    """Probe an image or video file without decoding it.

    Args:
        path: The file.
        time_range: Selects the frames of a video. It does not apply to images.

    Returns:
        A `FrameSource` for a video or an animation, a `PdfSource` for a PDF, and otherwise a `PageSource`.

    Raises:
        FileError: If the header shows that the file cannot be read.
    """
    if path.suffix.lower() == PDF_SUFFIX:
        from .pdf import PdfSource  # pikepdf is slow to import.

        return PdfSource(path)
    if not is_video(path):
        return PageSource(path, read_header(path))
    from .videos.reader import open_video

    container = get_container_format(path)
    format_name = container.name if container else path.suffix[1:].upper()
    with open_video(path, time_range) as video:
        header = ImageHeader(format_name, *video.size, "uint8", video.has_alpha, is_cmyk=False, page_count=1)
        source = FrameSource(path, header, max(1, video.count_frames()))
        source.time_range, source.skipped_seconds = time_range, float(video.skipped_seconds)
        source.frame_rate = video.frame_rate
        if ratio := video.sample_aspect_ratio:
            source.sample_aspect_ratio = 1 / ratio if video.is_transposed else ratio
        return source
