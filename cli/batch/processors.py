"""The per-file part of a command, which is the same for stills, pages and frames."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...core.io.images import DecodedImage, write_image
from ...core.io.media import FrameSource, MediaOutput, SaveCallback
from ...core.io.operations import ImageOperation, MediaImage, ResultObserver
from .extra_outputs import open_comparison_video, open_mask_writer
from .jobs import BatchOptions, Job
from .masks import MaskFile

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from ...core.image_ops.progress import ProgressCallback


class InputImage(NamedTuple):
    """One page or frame.

    Attributes:
        image: Shape (1, C, H, W), in [0, 1].
        mask: Shape (H', W'), in [0, 1], or None without `--mask`.
        progress: Reports progress within this image. None for a video frame.
    """

    image: Tensor
    mask: Tensor | None
    progress: ProgressCallback | None


@dataclass(frozen=True)
class JobContext:
    """What the runner provides for one job. `progress` covers all of the job's images."""

    job: Job
    options: BatchOptions
    mask_file: MaskFile
    progress: ProgressCallback


class FileProcessor(ABC):
    """Processes one job. A command subclasses it and implements `process_images`.

    Attributes:
        changes_geometry: Whether `process_images` resizes or warps its inputs.
        uses_cfa_samples: Whether `process_images` receives a Bayer raw file in camera RGB instead of sRGB.
        accepts_float16: Whether `process_images` saves memory if a large input is float16.
    """

    changes_geometry = False
    uses_cfa_samples = False
    accepts_float16 = False

    def __init__(self, context: JobContext, device: torch.device) -> None:
        self.context = context
        self.job = context.job
        self.device = device
        self._detected_masks: deque[Tensor] = deque()
        self._input_seconds = 0.0

    @abstractmethod
    def process_images(self, inputs: Iterator[InputImage]) -> Iterator[Tensor]:
        """Yield one (1, C, H', W') result in [0, 1] for each of `inputs`, in order. May read ahead."""

    def get_unchanged_notice(self) -> str | None:
        """After the last image, return why no image was changed, or None if any was."""
        return None

    def get_report(self) -> str | None:
        """After the last image, return what was measured in the file, or None."""
        return None

    def record_mask(self, mask: Tensor) -> None:
        """With `--save-mask`, call this before yielding each result. `mask` has shape (1, 1, H, W), in [0, 1]."""
        self._detected_masks.append(mask)

    def process_file(self) -> SaveCallback:
        """Process the job's input, and return the callback that finishes writing its outputs."""
        job, options = self.job, self.context.options
        comparison = _ComparisonImage()
        output = MediaOutput(job.outputs[0], options.quality, lambda: bool(self.get_unchanged_notice()), options.codec)
        with ExitStack() as exit_stack:
            observers: list[ResultObserver] = []
            if options.compare and isinstance(job.source, FrameSource):
                writer = open_comparison_video(job.outputs[1], job.source, options.quality)
                observers.append(exit_stack.enter_context(writer))
            elif options.compare:
                observers.append(comparison.observe)
            if options.saved_mask:
                write_mask = exit_stack.enter_context(open_mask_writer(options.saved_mask, job.source))
                observers.append(lambda image, _original, _result: write_mask(image, self._detected_masks.popleft()))

            def notify_observers(image: MediaImage, original: Tensor, result: Tensor) -> None:
                for observer in observers:
                    observer(image, original, result)

            save_result = job.source.transform(self.create_operation(notify_observers), output)

        def save_outputs() -> str:
            warning, notice = save_result(), self.get_unchanged_notice() or self.get_report()
            if comparison.image:
                write_image(job.outputs[1], comparison.image, job.source.path)
            return "; ".join(filter(None, [notice and f"{job.source.path}: {notice}", warning]))

        return save_outputs

    def create_operation(self, observer: ResultObserver | None = None) -> ImageOperation:
        """Return `process_images` as an operation, with masks attached and progress reported."""
        return ImageOperation(
            self._transform_tensors,
            self.device,
            self.changes_geometry,
            observer,
            self.uses_cfa_samples,
            self.accepts_float16,
            input_observer=self._observe_input,
        )

    def _observe_input(self, image: MediaImage) -> None:
        self._input_seconds = getattr(image, "seconds", 0.0)  # Only a video frame has a time.

    def _attach_masks(self, images: Iterator[Tensor]) -> Iterator[InputImage]:
        import torch

        from ...core.image_ops.progress import split_progress

        source, mask_file = self.job.source, self.context.mask_file

        def create_input(image: Tensor, index: int) -> InputImage:
            mask = read_mask(self._input_seconds)
            if mask is not None:
                mask_file.check_orientation(mask, image.shape[3], image.shape[2])
            progress = None if source.is_video else split_progress(self.context.progress, index, source.image_count)
            return InputImage(image, None if mask is None else torch.from_numpy(mask), progress)

        with mask_file.open_reader(source) as read_mask:
            yield from map(create_input, images, count())

    def _transform_tensors(self, images: Iterator[Tensor]) -> Iterator[Tensor]:
        source, progress = self.job.source, self.context.progress
        inputs = self._attach_masks(images)
        completed_count = 0
        for result in self.process_images(inputs):
            completed_count += 1  # noqa: SIM113  `enumerate` would keep a reference to the previous result.
            progress(completed_count, max(completed_count, source.image_count))
            yield result
            del result


class _ComparisonImage:
    """Captures the first page before and after an operation, side by side."""

    def __init__(self) -> None:
        self.image: DecodedImage | None = None

    def observe(self, image: MediaImage, original: Tensor, result: Tensor) -> None:
        if self.image is None:
            if isinstance(image, DecodedImage):
                halves = [image, image.replace_colors(original, result)]
            else:
                halves = [DecodedImage.from_tensor(original), DecodedImage.from_tensor(result)]
            self.image = DecodedImage(np.hstack([half.to_rgb8() for half in halves]))
