"""The temporal stage: removing flicker from a stream of frames, with a fixed look-ahead."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from math import inf

import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops.color import count_color_channels
from ..image_ops.filters import apply_box_blur, compute_bounded_size, resize_images
from .flicker_estimation import estimate_correction
from .flicker_measurement import MAX_RESPONSE, GainChange, measure_gain_change
from .gain_maps import apply_gain_map, downscale_frame
from .motion import estimate_affine_motion, extract_motion_features
from .temporal import TemporalSmoother

LOOKAHEAD_FRAMES = 16
_HISTORY_FRAMES = 24
_MAX_ANALYSIS_SIZE = 256
_MAX_LOG_GAIN = 1.0
_RESPONSE_RADIUS_FRAMES = 3
_RESPONSE_PRIOR_WEIGHT = 0.005  # Pulls a cell's response toward 1, relative to the mean evidence of a cell.
_RESPONSE_TOLERANCE = 0.15  # A smaller deviation from 1 is noise.
_RESPONSE_NEIGHBORHOODS = ((3, 4.0), (7, 0.2))  # Window size in cells, and weight.
_MIN_SMOOTHED_VALUE = 0.05
# A residual this much above the previous frame's indicates a cut between similar scenes.
_CUT_RESIDUAL_RATIO = 4
_CUT_RESIDUAL_MARGIN = 0.015


@dataclass(frozen=True)
class _BufferedFrame:
    image: Tensor
    mask: Tensor | None
    small: Tensor | None
    """The downscaled color channels on the CPU. None if `mask` is empty."""
    affine: Tensor | None
    """The motion from the previous frame. None if they are not comparable."""


@dataclass(frozen=True)
class Deflicker:
    """Multiplies each frame by a smooth gain map, which is estimated at low resolution. Detail is never mixed.

    Attributes:
        removes_flicker: Whether to equalize the gains of whole frames, rows and columns.
        smooths_residue: Whether to also apply a `TemporalSmoother`, for what a remover leaves differently per frame.
        strength: Scales the correction, in [0, 1].
    """

    removes_flicker: bool
    smooths_residue: bool
    strength: float = 1.0

    def filter_frames(self, frames: Iterable[tuple[Tensor, Tensor | None]]) -> Iterator[Tensor]:
        """Filter a clip, reading at most `LOOKAHEAD_FRAMES` frames beyond the one that is yielded.

        Args:
            frames: Pairs of an image, shape (1, C, H, W), and a mask in [0, 1], shape (1, 1, h, w) at any resolution,
                or None for the whole image. Pixels where the mask is 0 are neither measured nor changed.

        Yields:
            Each image, modified in place.
        """
        lookahead = LOOKAHEAD_FRAMES if self.removes_flicker else 0
        pending: deque[_BufferedFrame] = deque()
        changes: deque[GainChange | None] = deque(maxlen=_HISTORY_FRAMES + lookahead)
        smoother = TemporalSmoother() if self.smooths_residue else None
        for frame, change in self._analyze_frames(frames):
            pending.append(frame)
            changes.append(change)
            if len(pending) > lookahead:
                yield self._correct_frame(pending.popleft(), changes, len(pending), smoother)
        while pending:
            yield self._correct_frame(pending.popleft(), changes, len(pending), smoother)

    def _analyze_frames(
        self, frames: Iterable[tuple[Tensor, Tensor | None]]
    ) -> Iterator[tuple[_BufferedFrame, GainChange | None]]:
        previous: tuple[Tensor, Tensor] | None = None
        max_residual = inf
        for image, mask in frames:
            small = affine = change = None
            if self.strength == 0 or (mask is not None and not mask.any()):
                previous = None
            else:
                small = downscale_frame(_get_color_view(image), *self._compute_analysis_size(image))
                features = extract_motion_features(small)
                if previous and previous[0].shape == small.shape:
                    affine = estimate_affine_motion(previous[1], features)
                    region = (
                        None if mask is None else resize_images(mask, *small.shape[2:]).cpu() > mask.max().cpu() / 2
                    )
                    change = measure_gain_change(previous[0], small, affine, region)
                previous = small, features
            if change and change.median_residual > max_residual:
                change = None
            max_residual = _CUT_RESIDUAL_RATIO * change.median_residual + _CUT_RESIDUAL_MARGIN if change else inf
            yield _BufferedFrame(image, mask, small, affine if change else None), change

    def _compute_analysis_size(self, image: Tensor) -> list[int]:
        # Smoothing at more than half the resolution would mix fine detail between frames.
        max_size = min(_MAX_ANALYSIS_SIZE, max(image.shape[2:]) / 2) if self.smooths_residue else _MAX_ANALYSIS_SIZE
        return compute_bounded_size(image, max_size)

    def _correct_frame(
        self,
        frame: _BufferedFrame,
        changes: deque[GainChange | None],
        future_count: int,
        smoother: TemporalSmoother | None,
    ) -> Tensor:
        """Correct the frame that precedes the last `future_count` of `changes`."""
        if frame.small is None:
            return frame.image
        past_count = len(changes) - future_count
        past = _take_until_cut(islice(reversed(changes), future_count, None))[::-1]
        future = _take_until_cut(islice(changes, past_count, None))
        gain = _compute_gain_map(past, future) if self.removes_flicker else None
        if smoother:
            corrected = frame.small if gain is None else frame.small * gain
            residual = smoother.compute_residual(corrected, frame.affine)
            if residual is not None:
                smoothing_gain = 1 + residual / corrected.clamp(min=_MIN_SMOOTHED_VALUE)
                gain = smoothing_gain if gain is None else gain * smoothing_gain
        if gain is not None:
            image = _get_color_view(frame.image)
            mask = None if frame.mask is None else resize_images(frame.mask.to(image.device), *image.shape[2:])
            apply_gain_map(image, (gain - 1) * self.strength, mask)
        return frame.image


def _take_until_cut(changes: Iterable[GainChange | None]) -> list[GainChange]:
    return [change for change in takewhile(bool, changes) if change]


def _get_color_view(image: Tensor) -> Tensor:
    return image[:, : count_color_channels(image)]


def _compute_gain_map(past: list[GainChange], future: list[GainChange]) -> Tensor | None:
    """Return the gains for the frame between `past` and `future`, shape (1, C, h, w), or None if it has no flicker."""
    correction = estimate_correction(past + future, len(past))
    if correction is None:
        return None
    row_gains, column_gains = (torch.from_numpy(gains.T).float() for gains in correction)
    log_gain = (row_gains[:, :, None] + column_gains[:, None]).clamp_(-_MAX_LOG_GAIN, _MAX_LOG_GAIN)
    # Scale the correction by the local response, so that areas under a steady light do not start to flicker.
    nearby_changes = past[-_RESPONSE_RADIUS_FRAMES:] + future[:_RESPONSE_RADIUS_FRAMES]
    cell_sums = torch.cat([change.response_sums for change in nearby_changes]).sum(0, keepdim=True)
    # A cell with little evidence, such as one behind a moving object, follows ever wider neighborhoods.
    sums = cell_sums.clone()
    for window_size, weight in _RESPONSE_NEIGHBORHOODS:
        sums.add_(apply_box_blur(cell_sums, window_size), alpha=weight)
    sums += _RESPONSE_PRIOR_WEIGHT * sums[:, 1].mean() + 1e-12
    response = (sums[:, :1] / sums[:, 1:]).clamp_(0, MAX_RESPONSE)
    response = 1 + F.softshrink(response - 1, _RESPONSE_TOLERANCE) / (1 - _RESPONSE_TOLERANCE)
    return (log_gain * resize_images(response, *log_gain.shape[1:])).exp_()
