"""The file given as `--mask`: an image, or a video that is synchronized with each input by time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import MoirekitError
from ...core.io.images import read_mask
from ...core.io.media import FrameSource, MediaSource, open_media
from ...core.io.videos.formats import is_video

if TYPE_CHECKING:
    import numpy as np

type MaskReader = Callable[[float], np.ndarray | None]
"""Returns the mask for each successive timestamp in seconds, shape (H, W) at the mask's own size, in [0, 1]."""

# A mask counts as rotated if its aspect ratio is the inverse of the image's, and the image is not square.
_ASPECT_RATIO_TOLERANCE = 0.01
_SQUARE_TOLERANCE = 0.05
# Editors differ in whether an exported range includes its last frame.
_FRAME_COUNT_TOLERANCE = 1


class MaskFile:
    """An optional mask. Like the inputs, it is oriented as a viewer displays it."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._video = open_media(path) if path and is_video(path) else None
        self._values = read_mask(path) if path and not self._video else None

    @contextmanager
    def open_reader(self, source: MediaSource) -> Iterator[MaskReader]:
        """Yield the reader of the masks for `source`.

        A mask video covers either all of `source` or, if it has that many frames, only its selected time range.

        Raises:
            MoirekitError: If the mask is a video and `source` is not, or if the mask ends before `source`.
        """
        if not isinstance(self._video, FrameSource):
            yield lambda _: self._values
            return
        if not isinstance(source, FrameSource):
            raise MoirekitError(f"it is an image, but the mask {self.path} is a video")
        from ...core.io.videos.mattes import Matte

        covers_range = abs(self._video.image_count - source.image_count) <= _FRAME_COUNT_TOLERANCE
        with closing(Matte(self._video.path, 0 if covers_range else source.skipped_seconds)) as matte:
            yield matte.read_mask

    def check_orientation(self, mask: np.ndarray, width: int, height: int) -> None:
        """Raise a MoirekitError if `mask` appears rotated by 90° relative to an upright image of that size."""
        mask_height, mask_width = mask.shape
        is_transposed = abs(mask_width * width / (mask_height * height) - 1) < _ASPECT_RATIO_TOLERANCE
        if is_transposed and abs(width / height - 1) > _SQUARE_TOLERANCE:
            raise MoirekitError(
                f"the image is {width}×{height} when upright, but the mask {self.path} is {mask_width}×{mask_height}; "
                "rotate the mask to match"
            )
