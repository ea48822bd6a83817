"""The removal pipeline, and the public function that runs it."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..devices import Device
from ..errors import MoirekitError
from ..image_ops.batches import check_mask, resize_mask, transform_images
from ..image_ops.conversion import accept_image_types
from ..image_ops.progress import ProgressCallback, ProgressReporter, split_progress
from ..image_ops.tiles import Box, Tile
from ..image_ops.validation import check_images
from ..models import InferenceConfig, Model, ModelSource, load_model
from ..networks.base import Remover
from ..parameters import PITCH_SPEC, STILL_SUBJECT_SPEC, STRENGTH_SPEC, SUBJECT_SPEC, VIDEO_SPEC, resolve_parameters
from .deflicker import Deflicker
from .detection import ScreenDetection, compute_cell_logits
from .execution import ExecutionConfig
from .halftone import estimate_halftone_pitch
from .masks import MaskTracker, find_mask_regions, logits_to_mask
from .restoration import Restorer
from .scene_cuts import SceneCutDetector
from .subjects import DEFAULT_SUBJECT, SUBJECTS, Stage, get_simulator_stages
from .tiling import TiledExecutor

# The operations around the networks are also faster on a GPU. A larger image stays where it is, to save GPU memory.
_MAX_DEVICE_RESIDENT_PIXELS = 4096 * 2304
_DETECTION_TIME_FRACTION = 0.2


class NoScreenWarning(UserWarning):
    """`remove` detected no screen in an image, and returned it unchanged."""


class RemovalResult(NamedTuple):
    """The restored `images`, and one detection per image, or none if the detection stage did not run."""

    images: Tensor
    detections: list[ScreenDetection]
    measured_pitches: Sequence[float | None] = ()
    """The halftone pitch in pixels of each region in which it was measured, or None where there was no halftone."""

    def format_notice(self, subject_format: str, mask_name: str) -> str | None:
        """Return a message about the images in which no screen was detected, or None if there are none.

        Args:
            subject_format: How the front end spells a choice of subject, such as "--subject {}".
            mask_name: What the front end calls a mask.
        """
        undetected_count = sum(not detection for detection in self.detections)
        if not undetected_count:
            return None
        scope = f" in {undetected_count} of {len(self.detections)} images" if len(self.detections) > 1 else ""
        has_halftone = any(detection.has_halftone for detection in self.detections)
        names = [name for name in STILL_SUBJECT_SPEC.choices if name != DEFAULT_SUBJECT]
        first, *others, last = (name for name in names if not (has_halftone and name == "print"))
        subjects = f"{', '.join([subject_format.format(first), *others])} or {last}"
        hint = "to clean it anyway,"
        if has_halftone:
            hint = f"it looks like a halftone, which {subject_format.format('print')} removes; if it is not one,"
        return f"no screen was found{scope}, so nothing changed there; {hint} use {subjects}, or {mask_name}"


def format_pitch_report(pitches: Sequence[float | None]) -> str | None:
    """Return a message that states the range of `RemovalResult.measured_pitches`, or None if it is empty."""
    if not pitches:
        return None
    if not (found := [pitch for pitch in pitches if pitch]):
        return "no halftone pitch was found; if coarse dots remain, set the pitch"
    bounds = dict.fromkeys(f"{pitch:.1f}" for pitch in (min(found), max(found)))
    return f"the halftone pitch is {' to '.join(bounds)} pixels"


class RemovalPipeline:
    """Runs the stages on each image: detect, restore regions, remove wide bands, composite, filter over time.

    The arguments are those of `remove`. With `video`, a pipeline processes one clip.
    """

    def __init__(
        self,
        *,
        subject: str = DEFAULT_SUBJECT,
        strength: float = 1.0,
        video: bool = False,
        pitch: float = 0,
        model: ModelSource = None,
        finder: ModelSource = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
        tile: int | None = None,
    ) -> None:
        self._subject = SUBJECT_SPEC.validate_value(subject)
        self._strength = STRENGTH_SPEC.validate_value(strength)
        pitch = resolve_parameters((SUBJECT_SPEC, PITCH_SPEC), {"subject": subject, "pitch": pitch})["pitch"]
        self._is_video = VIDEO_SPEC.validate_value(video)
        self._config = ExecutionConfig.from_options(device, dtype, tile)
        self._progress = ProgressReporter()
        self._executor = TiledExecutor(self._config, self._progress)

        self.remover = load_remover(model, subject, self._is_video, self._config.device)
        inference = self.remover.config.use if self.remover else InferenceConfig()
        if pitch and not inference.pitch:
            raise MoirekitError(f"pitch is {pitch:g}, but the model was not trained on halftones; leave it at 0")
        self._restorer = Restorer(self.remover, self._executor, self._strength, pitch) if self.remover else None
        # A remover that was trained with global pooling needs the whole image, even under a mask.
        self._restores_regions = inference.finder or inference.pool > 0
        self._detects_screens = Stage.DETECTION in SUBJECTS[subject].stages and inference.finder
        self._detector = load_model(finder, "finder") if finder else None

        self._scene_cuts = SceneCutDetector()
        self._mask_tracker = MaskTracker()
        stages = get_simulator_stages(inference.subject) if self.remover else SUBJECTS[subject].stages
        self._deflicker = Deflicker(
            Stage.DEFLICKER in stages, Stage.TEMPORAL_SMOOTHING in stages, min(self._strength, 1)
        )

    def process_batch(
        self,
        images: Tensor,
        mask: Tensor | None = None,
        progress: ProgressCallback | None = None,
        cfa_offset: tuple[int, int] | None = None,
    ) -> RemovalResult:
        """Process a batch, which with `video` is a whole clip. `remove` describes the other arguments.

        `cfa_offset` is the first red site of images that hold a sensor's samples. Their demosaicing is replaced.
        """
        check_images(images)
        if SUBJECTS[self._subject].requires_video:
            if len(images) == 1:
                raise MoirekitError(f"subject {self._subject} needs a video or a batch of frames, not a still image")
            self._is_video = True
        if not self._is_video:
            return self._process_independently(images, mask, progress, cfa_offset)
        if mask is not None:
            check_mask(mask, len(images))
        masks = [None] if mask is None else mask.reshape(-1, *mask.shape[-2:])
        inputs = (
            (images[index : index + 1], masks[index % len(masks)], split_progress(progress, index, len(images)))
            for index in range(len(images))
        )
        frames, detections, pitches = torch.empty_like(images), [], []
        for index, result in enumerate(self.process_stream(inputs)):
            frames[index] = result.images[0]
            detections += result.detections
            pitches += result.measured_pitches
        return RemovalResult(frames, detections, pitches)

    def process_stream(
        self,
        inputs: Iterable[tuple[Tensor, Tensor | None, ProgressCallback | None]],
        cfa_offset: tuple[int, int] | None = None,
    ) -> Iterator[RemovalResult]:
        """Process images lazily. With `video` they are a clip, which is read up to `LOOKAHEAD_FRAMES` frames ahead.

        Args:
            inputs: For each image, shape (1, C, H, W): the image, its mask or None, and its progress callback or None.
            cfa_offset: As for `process_batch`.

        Yields:
            One result for each input, in order.
        """
        if not self._is_video:
            yield from starmap(partial(self.process_batch, cfa_offset=cfa_offset), inputs)
            return
        pending_results: deque[RemovalResult] = deque()

        def restore_frames() -> Iterator[tuple[Tensor, Tensor | None]]:
            for image, mask, progress in inputs:
                pending_results.append(self._process_independently(image, mask, progress))
                frame, detections, _ = pending_results[-1]
                if mask is not None:
                    yield frame, mask.reshape(1, 1, *mask.shape[-2:]).float().clamp(0, 1)
                elif detections and detections[0].cell_mask.min() < 1:
                    yield frame, detections[0].upsample_mask(frame)
                else:
                    yield frame, None

        for frame in self._deflicker.filter_frames(restore_frames()):
            yield pending_results.popleft()._replace(images=frame)

    def _process_independently(
        self,
        images: Tensor,
        mask: Tensor | None,
        progress: ProgressCallback | None,
        cfa_offset: tuple[int, int] | None = None,
    ) -> RemovalResult:
        """Run the stages that need no later frames on each image, and composite."""
        detections: list[ScreenDetection] = []
        measured_pitches = self._restorer.measured_pitches if self._restorer else []
        measured_pitches.clear()

        def transform_chunk(chunk: Tensor, index: int, chunk_progress: ProgressCallback) -> Tensor:
            user_mask = resize_mask(mask, index, chunk) if mask is not None and self._restores_regions else None
            with self._progress.report_to(chunk_progress):
                if cfa_offset and self._restorer:
                    return self._restorer.demosaic_samples(chunk, cfa_offset)
                result, chunk_detections = self._process_chunk(chunk, user_mask)
            detections.extend(chunk_detections)
            return result

        pixel_count = images.shape[-2:].numel()
        is_resident = pixel_count <= _MAX_DEVICE_RESIDENT_PIXELS
        is_direct = bool(self.remover and not self.remover.config.use.has_preprocessing)
        results = transform_images(
            images,
            transform_chunk,
            strength=min(self._strength, 1),
            mask=mask,
            device=self._config.device if self._restorer and is_resident else None,
            progress=progress,
            chunk_size=self._config.get_chunk_size(pixel_count) if is_direct and mask is None else 1,
            keep_float16=is_direct and not is_resident,
        )
        return RemovalResult(results, detections, tuple(measured_pitches))

    def _process_chunk(self, images: Tensor, user_mask: Tensor | None) -> tuple[Tensor, list[ScreenDetection]]:
        """Detect and restore in `images`, shape (B, 3, H, W). B is 1 in a clip, or with a `user_mask`.

        The caller composites by `user_mask`.
        """
        if not self._restorer:
            return images.clone(), []
        if self._is_video and self._detects_screens and self._scene_cuts.detect_cut(images):
            self._mask_tracker.reset_state()

        height, width = images.shape[2:]
        detections: list[ScreenDetection] = []
        if user_mask is not None:
            region_lists = [find_mask_regions(user_mask, height, width)]
        elif self._detects_screens:
            with self._progress.enter_span(0, _DETECTION_TIME_FRACTION):
                detections = self._detect_screens(images)
            region_lists = [detection.find_regions(height, width) for detection in detections]
        else:
            frame = Box(0, 0, height, width)
            region_lists = [[Tile(frame, frame)]] * len(images)

        with self._progress.enter_span(_DETECTION_TIME_FRACTION if detections else 0, 1):
            results = self._restorer.restore_regions(images, region_lists)
        for index, detection in enumerate(detections):
            if detection and detection.cell_mask.min() < 1:
                detection.composite_result(images[index : index + 1], results[index : index + 1])
        return results, detections

    def _detect_screens(self, images: Tensor) -> list[ScreenDetection]:
        self._detector = self._detector or load_model(None, "finder")
        compute_logits = partial(compute_cell_logits, self._detector, images, self._executor)
        if self._is_video:
            return [ScreenDetection(self._mask_tracker.track_frame(compute_logits))]
        cell_masks = [logits_to_mask(logits) for logits in compute_logits().split(1)]
        return [
            ScreenDetection(cell_mask, not cell_mask.any() and estimate_halftone_pitch(image) is not None)
            for cell_mask, image in zip(cell_masks, images.split(1), strict=True)
        ]


def load_remover(source: ModelSource, subject: str, is_video: bool, device: torch.device) -> Model[Remover] | None:
    """Return the remover `source`, or the default for the other arguments, which is None if no network runs."""
    if not source and is_video and device.type == "cpu":
        source = SUBJECTS[subject].cpu_video_model
    return load_model(source, "remover", subject) if source or SUBJECTS[subject].default_model else None


def run_removal(
    images: Tensor, *, mask: Tensor | None = None, progress: ProgressCallback | None = None, **options: Any
) -> RemovalResult:
    """Run a new `RemovalPipeline(**options)` on `images`. Unlike `remove`, return the detections and do not warn."""
    return RemovalPipeline(**options).process_batch(images, mask, progress)


@accept_image_types("images")
def remove(
    images: Tensor,
    *,
    subject: str = DEFAULT_SUBJECT,
    strength: float = 1.0,
    video: bool = False,
    pitch: float = 0,
    mask: Tensor | None = None,
    model: ModelSource = None,
    finder: ModelSource = None,
    device: Device = None,
    dtype: torch.dtype | None = None,
    tile: int | None = None,
    progress: ProgressCallback | None = None,
) -> Tensor:
    """Remove moiré from images.

    Args:
        images: Floating-point images in [0, 1], shape (B, C, H, W) with 1 to 4 channels.
        subject: "auto" restores the screens that `finder` detects, "screen" restores the whole image, "print"
            descreens a scan, and "fabric" removes false color and bands from fine texture. "flicker" runs no network:
            it removes flicker and rolling bands from the whole frame, and implies `video`.
        strength: In [0, 2]. Below 1 it scales the residual, and above 1 it blends in a second restoration.
        video: Whether the images are consecutive frames, to be filtered over time.
        pitch: For the subject "print", the distance between rows of halftone dots in pixels. 0 measures it.
        mask: Weights in [0, 1] that replace detection, shape (H, W), (B, H, W) or (B, 1, H, W), at any resolution.
        model: The remover: a bundled model's name, a directory, `owner/repo[@revision]` or a loaded model. The
            default for screens is `fc3dnet-fast`, or the faster `unet` for a video on a CPU.
        finder: The screen detector, in the same forms as `model`.
        device: The compute device. Defaults to the fastest.
        dtype: The networks' precision. Defaults to the fastest on `device`.
        tile: The tile size in pixels, at least 128. Defaults to the fastest on `device`.
        progress: Called as `progress(done, total)` after each tile. Raise in it to cancel.

    Returns:
        A new tensor with the shape, dtype and device of `images`.

    Warns:
        NoScreenWarning: If detection finds no screen in an image, which is then returned unchanged.
    """
    pipeline = RemovalPipeline(
        subject=subject,
        strength=strength,
        video=video,
        pitch=pitch,
        model=model,
        finder=finder,
        device=device,
        dtype=dtype,
        tile=tile,
    )
    result = pipeline.process_batch(images, mask, progress)
    if notice := result.format_notice('subject="{}"', "a mask"):
        warnings.warn(notice, NoScreenWarning, stacklevel=3)  # Past the decorator.
    return result.images
