"""Reading a video as a sequence of masks."""

from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np

from ...errors import MoirekitError
from .frames import Orientation, convert_frame
from .reader import open_video

# A matte may end this many frames before its clip, since editors differ in whether a range includes its last frame.
_MAX_MISSING_FRAMES = 1


class Matte:
    """A mask video, decoded in step with a clip.

    Args:
        path: The video.
        offset_seconds: The time from its first frame to the first frame of the clip.
    """

    def __init__(self, path: Path, offset_seconds: float) -> None:
        self._path = path
        self._exit_stack = ExitStack()
        video = self._exit_stack.enter_context(open_video(path))
        self._frames = (item for item in video.items if isinstance(item, av.VideoFrame))
        self._frame_seconds = float(1 / video.frame_rate)
        self._frame = next(self._frames)
        self._next_frame = next(self._frames, None)
        self._origin = self._frame.time or 0
        self._offset_seconds = offset_seconds
        self._clip_origin: float | None = None
        self._mask: np.ndarray | None = None

    def read_mask(self, clip_seconds: float) -> np.ndarray:
        """Return the mask for the clip's frame with the timestamp `clip_seconds`, which must not decrease.

        Returns:
            The mean of the color channels multiplied by alpha: upright float32, shape (H, W), in [0, 1].
        """
        if self._clip_origin is None:
            self._clip_origin = clip_seconds
        seconds = self._origin + self._offset_seconds + clip_seconds - self._clip_origin
        # Advance to a frame that starts slightly later, to absorb rounded timestamps and a variable frame rate.
        while self._next_frame and (self._next_frame.time or 0) - seconds < min(
            self._frame_seconds / 2, seconds - (self._frame.time or 0)
        ):
            self._frame, self._next_frame, self._mask = self._next_frame, next(self._frames, None), None
        end = (self._frame.time or 0) + max(self._frame_seconds, float(self._frame.duration * self._frame.time_base))
        if not self._next_frame and seconds >= end + (_MAX_MISSING_FRAMES - 0.25) * self._frame_seconds:
            raise MoirekitError(f"the mask {self._path} ends at {end - self._origin:.2f} s, before the video does")
        if self._mask is None:
            self._mask = _convert_to_mask(self._frame)
        return self._mask

    def close(self) -> None:
        self._exit_stack.close()


def _convert_to_mask(frame: av.VideoFrame) -> np.ndarray:
    pixels = Orientation.from_frame(frame).orient_array(convert_frame(frame, "rgba", full_range=True).to_ndarray())
    red, green, blue, alpha = np.moveaxis(pixels, 2, 0)
    return np.ascontiguousarray((red.astype(np.float32) + green + blue) * alpha / np.float32(3 * 255 * 255))
