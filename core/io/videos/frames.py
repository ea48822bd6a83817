"""Conversion between a video frame's integer planes and an upright float tensor."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import av
import numpy as np

from ...errors import MoirekitError

if TYPE_CHECKING:
    import torch
    from torch import Tensor

# ITU-T H.273 code points.
IDENTITY_MATRIX = 0
BT709 = 1
UNSPECIFIED = 2
BT601 = 6
# FFmpeg's AVColorRange.
LIMITED_RANGE = 1
FULL_RANGE = 2

COLOR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
# The luma coefficients of red and blue, by H.273 matrix code point.
_LUMA_COEFFICIENTS = {
    BT709: (0.2126, 0.0722),
    4: (0.3, 0.11),
    5: (0.299, 0.114),
    BT601: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
    10: (0.2627, 0.0593),
}
_MAX_SD_HEIGHT = 576


@dataclass(frozen=True)
class Orientation:
    """The transform from stored to displayed pixels: an optional transpose, then a flip along `flipped_axes`.

    The axes are counted from the end, so -2 is vertical and -1 is horizontal.
    """

    is_transposed: bool = False
    flipped_axes: tuple[int, ...] = ()

    @staticmethod
    def from_frame(frame: av.VideoFrame) -> Orientation:
        """Return the multiple of 90° and the mirroring that are closest to the display matrix of `frame`."""
        if not (matrix := get_display_matrix(frame)):
            return Orientation()
        a, b, _, c, d = matrix[:5]  # The displayed position is (a·x + c·y, b·x + d·y).
        is_transposed = abs(b) > abs(a)
        scales = {-1: c, -2: b} if is_transposed else {-1: a, -2: d}
        return Orientation(is_transposed, tuple(axis for axis, scale in scales.items() if scale < 0))

    def orient_tensor(self, image: Tensor) -> Tensor:
        """Convert stored pixels, shape (..., H, W), to displayed ones."""
        image = image.mT if self.is_transposed else image
        return image.flip(self.flipped_axes) if self.flipped_axes else image

    def restore_tensor(self, image: Tensor) -> Tensor:
        """Invert `orient_tensor`."""
        image = image.flip(self.flipped_axes) if self.flipped_axes else image
        return image.mT if self.is_transposed else image

    def orient_array(self, pixels: np.ndarray) -> np.ndarray:
        """Convert stored pixels, shape (H, W, C), to displayed ones."""
        return np.flip(
            pixels.swapaxes(0, 1) if self.is_transposed else pixels, tuple(axis - 1 for axis in self.flipped_axes)
        )


@dataclass(frozen=True)
class DecodedFrame:
    """A planar YUV, RGB or grayscale frame of 8 to 16 bits, as a `MediaImage`."""

    frame: av.VideoFrame
    orientation: Orientation

    @property
    def seconds(self) -> float:
        """The presentation time."""
        return self.frame.time or 0.0

    def to_color_tensor(self, device: torch.device, allow_float16: bool = False) -> Tensor:
        """Return upright RGB, shape (1, 3, H, W), in [0, 1]. The planes are copied to `device` as integers."""
        import torch
        import torch.nn.functional as F

        self.frame.make_writable()  # The decoder predicts later frames from its own reference.
        first, *others = (_load_samples(plane, device) for plane in _get_color_planes(self.frame))
        height, width = first.shape
        samples = first[None]
        if others:
            others = F.interpolate(
                torch.stack(others)[None], scale_factor=get_subsampling(self.frame.format), mode="bilinear"
            )
            samples = torch.cat([samples, others[0, :, :height, :width]])
        to_rgb, black_level = _get_rgb_transform(self.frame)
        matrix, offset = (samples.new_tensor(values) for values in (to_rgb, to_rgb @ black_level))
        image = torch.addmm(-offset, samples.flatten(1).T, matrix.T).view(1, height, width, 3).permute(0, 3, 1, 2)
        return self.orientation.orient_tensor(image.clamp_(0, 1)).contiguous(memory_format=torch.channels_last)

    def replace_colors(self, original: Tensor, result: Tensor) -> DecodedFrame:
        """Return the frame that shows `result`, reusing this frame's memory if the size is unchanged.

        Only the residual is converted back, so unchanged pixels keep their samples, even those outside the RGB gamut.
        """
        if result.shape != original.shape:
            return self.create_frame(result)
        _add_rgb(self.frame, self.orientation.restore_tensor(result - original))
        return self

    def create_frame(self, image: Tensor) -> DecodedFrame:
        """Return a new, opaque frame of the upright (1, 3, H, W) `image`, with this one's format, tags and time."""
        frame = av.VideoFrame(image.shape[3], image.shape[2], self.frame.format.name)
        for name in ("pts", "time_base", "duration", "chroma_location", *COLOR_TAGS):
            setattr(frame, name, getattr(self.frame, name))
        frame.colorspace = self.frame.colorspace if self.frame.format.is_rgb else get_color_matrix(self.frame)
        levels = [*_get_rgb_transform(frame)[1], _get_max_sample(frame)]
        for plane, level in zip(frame.planes, levels, strict=False):
            _get_plane_view(frame, plane)[:] = level
        _add_rgb(frame, image)
        return DecodedFrame(frame, Orientation())

    def flatten(self) -> DecodedFrame:
        """Return this frame, which must be opaque."""
        alpha = self.frame.planes[3:]
        if alpha and _get_plane_view(self.frame, alpha[0]).min() < _get_max_sample(self.frame):
            raise MoirekitError("a video with transparency cannot be resized or warped; flatten it first")
        return self


def get_display_matrix(frame: av.VideoFrame) -> tuple[int, ...] | None:
    """Return FFmpeg's 3×3 fixed-point display matrix of `frame` in row-major order, or None."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return None if matrix is None else struct.unpack("=9i", bytes(matrix))


def get_color_matrix(frame: av.VideoFrame) -> int:
    """Return the H.273 matrix of `frame`. For an untagged frame it depends on the height, as in players."""
    if frame.colorspace in _LUMA_COEFFICIENTS:
        return frame.colorspace
    return BT709 if frame.height > _MAX_SD_HEIGHT else BT601


def is_rgb(format: av.VideoFormat) -> bool:
    """Return whether `format` stores RGB, directly or through a palette."""
    return format.is_rgb or format.has_palette


def is_full_range(frame: av.VideoFrame) -> bool:
    """Return whether black is 0 in `frame`. Untagged YUV has limited range, and untagged grayscale full range."""
    if len(frame.format.components) < 3 or frame.format.name.startswith("yuvj"):
        return frame.color_range != LIMITED_RANGE
    return frame.format.is_rgb or frame.color_range == FULL_RANGE


def get_subsampling(format: av.VideoFormat) -> list[int]:
    """Return the vertical and horizontal chroma subsampling factors of `format`."""
    return [4 // format.chroma_height(4), 4 // format.chroma_width(4)]


def convert_frame(
    frame: av.VideoFrame, format_name: str, *, full_range: bool, matrix: int | None = None
) -> av.VideoFrame:
    """Convert `frame` to a pixel format and range. The H.273 `matrix` defaults to its own, or BT.709 for RGB."""
    source_matrix = BT709 if is_rgb(frame.format) else get_color_matrix(frame)
    matrix = matrix or source_matrix
    has_format = frame.format.name.replace("yuvj", "yuv") == format_name
    if has_format and is_full_range(frame) == full_range and matrix == source_matrix:
        return frame
    target_range = FULL_RANGE if full_range else LIMITED_RANGE
    result = frame.reformat(
        format=format_name,
        src_colorspace=source_matrix,
        dst_colorspace=matrix,
        src_color_range=FULL_RANGE if is_full_range(frame) else LIMITED_RANGE,
        dst_color_range=target_range,
    )
    result.colorspace = IDENTITY_MATRIX if result.format.is_rgb else matrix
    result.color_range, result.duration = target_range, frame.duration
    return result


def _add_rgb(frame: av.VideoFrame, residual: Tensor) -> None:
    """Add the RGB `residual`, shape (1, 3, H, W), to the samples of `frame` in place."""
    import torch
    import torch.nn.functional as F

    height, width = residual.shape[2:]
    to_rgb = _get_rgb_transform(frame)[0]
    from_rgb = np.linalg.inv(to_rgb) if to_rgb.shape[1] == 3 else np.array([[0.2126, 0.7152, 0.0722]]) / to_rgb[0]
    residual = (residual.new_tensor(from_rgb) @ residual.permute(0, 2, 3, 1).reshape(-1, 3).T).view(-1, height, width)
    chroma = F.avg_pool2d(residual[1:], get_subsampling(frame.format), ceil_mode=True) if len(residual) > 1 else ()
    for plane, plane_residual in zip(_get_color_planes(frame), [residual[0], *chroma], strict=True):
        samples = _load_samples(plane, residual.device).add_(plane_residual).round_().clamp_(0, _get_max_sample(frame))
        plane.copy_(samples.to(torch.int32).to(plane.dtype))


def _get_max_sample(frame: av.VideoFrame) -> int:
    return 2 ** frame.format.components[0].bits - 1


def _get_plane_view(frame: av.VideoFrame, plane: Any) -> np.ndarray:
    dtype = np.uint8 if frame.format.components[0].bits == 8 else np.uint16
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]


def _get_color_planes(frame: av.VideoFrame) -> list[Tensor]:
    """Return tensors that share the frame's memory. 16-bit samples are viewed as int16, which every device supports."""
    import torch

    views = (_get_plane_view(frame, plane) for plane in frame.planes[:3])
    return [torch.from_numpy(view.view(np.int16) if view.itemsize == 2 else view) for view in views]


def _load_samples(plane: Tensor, device: torch.device) -> Tensor:
    plane = plane.to(device, non_blocking=True)
    return (plane.int().bitwise_and_(0xFFFF) if plane.dtype.is_signed else plane).float()


def _get_rgb_transform(frame: av.VideoFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return `matrix` and `black_level`, such that `matrix @ (samples - black_level)` is RGB in [0, 1]."""
    if frame.format.is_rgb:
        return np.eye(3)[[2, 0, 1]] / _get_max_sample(frame), np.zeros(3)  # The plane order is green, blue, red.
    scale = 2 ** (frame.format.components[0].bits - 8)
    red, blue = _LUMA_COEFFICIENTS[get_color_matrix(frame)]
    luma = np.array([red, 1 - red - blue, blue])
    to_yuv = np.stack([luma, (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)])
    spans = np.full(3, _get_max_sample(frame)) if is_full_range(frame) else np.array([219, 224, 224]) * scale
    black_level = np.array([0 if is_full_range(frame) else 16, 128, 128]) * scale
    plane_count = min(3, len(frame.planes))
    return np.linalg.inv(to_yuv * spans[:, None])[:, :plane_count], black_level[:plane_count]
