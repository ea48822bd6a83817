"""The outputs of `--compare` and `--save-mask` that are written beside a result, for images and for videos."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.io.images import DecodedImage
from ...core.io.media import FrameSource, MediaSource

if TYPE_CHECKING:
    from torch import Tensor

    from ...core.io.operations import MediaImage, ResultObserver

_MASK_QUALITY = 100


@contextmanager
def open_comparison_video(path: Path, source: FrameSource, quality: int) -> Iterator[ResultObserver]:
    """Yield an observer that encodes each frame before and after an operation, side by side."""
    import torch

    from ...core.io.videos.frames import DecodedFrame
    from ...core.io.videos.writer import open_frame_writer

    def write_comparison(image: MediaImage, original: Tensor, result: Tensor) -> None:
        assert isinstance(image, DecodedFrame)
        write_frame(image.create_frame(torch.cat([original, result], dim=3)).frame)

    with open_frame_writer(path, source, quality) as write_frame:
        yield write_comparison


@contextmanager
def open_mask_writer(path: Path, source: MediaSource) -> Iterator[Callable[[MediaImage, Tensor], None]]:
    """Yield a function that appends the mask of an image of `source`, shape (1, 1, H, W) in [0, 1], to `path`."""
    if not isinstance(source, FrameSource):
        from ...core.io.images import write_pages

        pages: list[DecodedImage] = []
        yield lambda _, mask: pages.append(DecodedImage.from_tensor(mask))
        write_pages(path, pages, source.path)
        return

    import av

    from ...core.io.videos.frames import DecodedFrame
    from ...core.io.videos.writer import open_frame_writer

    def write_mask(image: MediaImage, mask: Tensor) -> None:
        assert isinstance(image, DecodedFrame)
        frame = av.VideoFrame.from_ndarray(DecodedImage.from_tensor(mask).to_rgb8(), "rgb24")
        frame.pts, frame.time_base, frame.duration = image.frame.pts, image.frame.time_base, image.frame.duration
        write_frame(frame)

    with open_frame_writer(path, source, _MASK_QUALITY) as write_frame:
        yield write_mask
