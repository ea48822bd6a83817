"""Estimation of camera motion between two frames, invariant to flicker."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops.filters import apply_box_blur, compute_bounded_size, resize_images, sample_grid

_MAX_ESTIMATION_SIZE = 128
_MIN_ESTIMATION_SIZE = 8
_BLACK_OFFSET = 0.005
_HIGHPASS_SIZE = 5
_CONTRAST_WINDOW_SIZE = 7
_QUANTIZATION_CONTRAST = 0.002  # The contours of an 8-bit gradient move with the gain, and must be ignored.
_MIN_CONTRAST = 0.015
_MAX_SHIFTED_ERROR_RATIO = 0.9
_MIN_ALIGNED_CORRELATION = 0.3
_REFINEMENT_ITERATIONS = 4
_MAX_VALID_COORDINATE = 0.97
_OUTLIER_SCALE = 1.2  # Times the median error.
_NOISE_GRADIENT = 0.01  # Per pixel. Weaker texture than this hardly moves the estimate.
_OUTLIER_WINDOW_SIZE = 5


def extract_motion_features(frame: Tensor) -> Tensor:
    """Return a high-pass log brightness without row and column medians, to which flicker contributes almost nothing.

    Args:
        frame: In [0, 1], shape (1, C, H, W).

    Returns:
        Shape (1, 1, h, w), at most 128 pixels per side.
    """
    brightness = resize_images(frame.mean(1, keepdim=True), *compute_bounded_size(frame, _MAX_ESTIMATION_SIZE))
    features = (brightness + _BLACK_OFFSET).log()
    features -= apply_box_blur(features, _HIGHPASS_SIZE)
    for dim in (3, 2):
        features -= features.median(dim, keepdim=True).values
    # The blur removes aliased detail, which would bias subpixel motion toward 0.
    features = F.softshrink(apply_box_blur(features, 3), _QUANTIZATION_CONTRAST)
    # Normalize the contrast, so that a large background outweighs a high-contrast moving object.
    return features / (apply_box_blur(features.abs(), _CONTRAST_WINDOW_SIZE) + _MIN_CONTRAST)


def estimate_affine_motion(source: Tensor, target: Tensor) -> Tensor:
    """Estimate the dominant motion by phase correlation, refined by robust Lucas-Kanade iterations.

    Args:
        source: The previous frame's `extract_motion_features`, on the CPU.
        target: The current frame's.

    Returns:
        The (2, 3) matrix that maps the target's (x, y, 1) to the source's (x, y), in coordinates from -1 to 1.
    """
    height, width = target.shape[2:]
    affine = torch.eye(2, 3)
    if min(height, width) < _MIN_ESTIMATION_SIZE:
        return affine
    cross_spectrum = torch.fft.rfft2(source) * torch.fft.rfft2(target).conj()
    correlation = torch.fft.irfft2(cross_spectrum / (cross_spectrum.abs().sqrt() + 1e-6), (height, width))
    row, column = divmod(int(correlation.argmax()), width)
    shifted_error, static_error = (
        (target - frame).abs().mean() for frame in (source.roll((-row, -column), (2, 3)), source)
    )
    # Without texture the peak is arbitrary, and does not reduce the error.
    if shifted_error < _MAX_SHIFTED_ERROR_RATIO * static_error:
        for axis, (index, size) in enumerate(((column, width), (row, height))):
            affine[axis, 2] = 2 * ((index + size // 2) % size - size // 2) / size

    coordinates = _create_coordinates(height, width)
    gradient_y, gradient_x = (part.flatten() for part in torch.gradient(target[0, 0], spacing=(2 / height, 2 / width)))
    jacobian = torch.cat([gradient_x * coordinates, gradient_y * coordinates])
    damping = torch.eye(6) * height * width * (_NOISE_GRADIENT * max(height, width) / 2) ** 2
    for _ in range(_REFINEMENT_ITERATIONS):
        warped, is_valid = warp_frame(source, affine, max_coordinate=_MAX_VALID_COORDINATE)
        error = (target - warped).flatten()
        # Reject whole regions that move independently: single pixels of a moving object often match by chance.
        local_error = apply_box_blur(error.abs().view_as(target), _OUTLIER_WINDOW_SIZE).flatten()
        scale = _OUTLIER_SCALE * local_error[::7].median() + 1e-6
        weighted = jacobian * (is_valid.flatten() / (local_error / scale).square_().add_(1).square_().square_())
        affine += torch.linalg.solve(weighted @ jacobian.T + damping, weighted @ error).view(2, 3)
    # If the aligned frames still do not correlate, the features were noise: assume a static camera.
    aligned_correlation = F.cosine_similarity(warp_frame(source, affine)[0].flatten(), target.flatten(), dim=0)
    return affine if aligned_correlation > _MIN_ALIGNED_CORRELATION else torch.eye(2, 3)


@lru_cache(maxsize=4)
def _create_coordinates(height: int, width: int) -> Tensor:
    """Return each pixel's (x, y, 1), from -1 to 1, shape (3, height × width)."""
    grid = F.affine_grid(torch.eye(2, 3)[None], [1, 1, height, width], align_corners=False)
    return F.pad(grid, (0, 1), value=1).view(-1, 3).T.contiguous()


def warp_frame(
    source: Tensor, affine: Tensor, mode: str = "bilinear", max_coordinate: float = 1
) -> tuple[Tensor, Tensor]:
    """Warp `source`, shape (1, C, H, W), by a matrix from `estimate_affine_motion`.

    Returns:
        The warped frame, and a boolean (1, 1, H, W) mask of the pixels sampled from within ±`max_coordinate`.
    """
    height, width = source.shape[2:]
    grid = (affine @ _create_coordinates(height, width)).view(1, 2, height, width)
    is_valid = torch.maximum(*grid.abs().split(1, 1)) <= max_coordinate
    return sample_grid(source, grid.permute(0, 2, 3, 1), mode), is_valid
