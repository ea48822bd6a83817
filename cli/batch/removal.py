"""The processor of `moirekit remove`. Importing this module imports torch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...core.devices import select_device
from ...core.models import load_model
from ...core.networks.staged import get_demosaicer
from ...core.removal.execution import LOW_MEMORY_PIXELS
from ...core.removal.pipeline import RemovalPipeline, format_pitch_report, load_remover
from ...core.runtime import limit_heap_fragmentation
from .processors import FileProcessor, InputImage, JobContext


class RemovalProcessor(FileProcessor):
    """Removes moiré from one file. `settings` are the keyword arguments of `moirekit.remove`."""

    def __init__(self, context: JobContext, device: torch.device, settings: dict[str, Any]) -> None:
        super().__init__(context, device)
        self._settings = settings
        remover = load_remover(settings["model"], settings["subject"], self.job.source.is_video, device)
        self.uses_cfa_samples = bool(self.job.source.cfa_offset and remover and get_demosaicer(remover.network))
        self.accepts_float16 = bool(remover and not remover.config.use.has_preprocessing)
        self._notices: set[str | None] = set()
        self._measured_pitches: list[float | None] = []

    def process_images(self, inputs: Iterator[InputImage]) -> Iterator[Tensor]:
        pipeline = RemovalPipeline(video=self.job.source.is_video, device=self.device, **self._settings)
        cfa_offset = self.job.source.cfa_offset if self.uses_cfa_samples else None
        for result in pipeline.process_stream(map(_limit_memory_if_large, inputs), cfa_offset):
            self._notices.add(result.format_notice("--subject {}", "--mask"))
            self._measured_pitches += result.measured_pitches
            if self.context.options.saved_mask:
                # A remover that runs without the detector restores the whole image.
                self.record_mask(
                    result.detections[0].upsample_mask(result.images)
                    if result.detections
                    else torch.ones_like(result.images[:, :1])
                )
            yield result.images
            del result  # Otherwise it would add to the next image's peak memory.

    def get_report(self) -> str | None:
        return format_pitch_report(self._measured_pitches)

    def get_unchanged_notice(self) -> str | None:
        if not self._notices:
            return "it has only one-bit images without a halftone, so nothing changed"
        return None if None in self._notices else next(iter(self._notices))


def _limit_memory_if_large(item: InputImage) -> InputImage:
    if item.image.shape[2:].numel() > LOW_MEMORY_PIXELS:
        limit_heap_fragmentation()
    return item


def load_removal_processor(
    controls: dict[str, Any], remover_source: str | None, detector_source: str | None, device_name: str | None
) -> Callable[[JobContext], FileProcessor]:
    """Load the named models once, and return the factory of processors that share them."""
    remover = load_model(remover_source, "remover", controls["subject"]) if remover_source else None
    device = select_device(device_name)
    detector = load_model(detector_source, "finder") if detector_source else None
    return partial(RemovalProcessor, device=device, settings=controls | {"model": remover, "finder": detector})
