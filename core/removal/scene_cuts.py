"""Detection of scene cuts, at which mask tracking discards its state."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops.filters import resize_images

_THUMBNAIL_SIZE = 24
_MIN_CUT_DIFFERENCE = 0.03
_MAX_CUT_CORRELATION = 0.6
_BLACK_OFFSET = 0.05


class SceneCutDetector:
    """Compares each frame's thumbnail with the previous frame's."""

    def __init__(self) -> None:
        self._thumbnail: Tensor | None = None
        self._frame_shape = torch.Size()

    def detect_cut(self, frame: Tensor) -> bool:
        """Return whether the next `frame`, in [0, 1] with shape (1, 3, H, W), starts a shot."""
        thumbnail = resize_images(frame[..., ::2, ::2], _THUMBNAIL_SIZE, _THUMBNAIL_SIZE).float()
        is_cut = self._thumbnail is None or frame.shape != self._frame_shape or _is_cut(self._thumbnail, thumbnail)
        self._thumbnail = thumbnail
        self._frame_shape = frame.shape
        return is_cut


def _is_cut(previous: Tensor, current: Tensor) -> bool:
    if (current - previous).abs().mean() < _MIN_CUT_DIFFERENCE:
        return False
    thumbnails = torch.cat([previous, current])
    # Flicker bands add a constant to each row or column of the log image, so compare without either's means too.
    log_thumbnails = (thumbnails + _BLACK_OFFSET).log()
    variants = [thumbnails - thumbnails.mean((1, 2, 3), keepdim=True)]
    variants += [log_thumbnails - log_thumbnails.mean(dim, keepdim=True) for dim in (2, 3)]
    return all(F.cosine_similarity(*variant.flatten(1), dim=0) < _MAX_CUT_CORRELATION for variant in variants)
