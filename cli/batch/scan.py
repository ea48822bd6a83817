"""The processor of `moirekit scan`. Importing this module imports torch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...core.devices import select_device
from ...core.image_ops.color import compute_luma
from ...core.pages.layout import PageLayout
from ...core.pages.pipeline import Corners, ScanPipeline, ScanResult
from .processors import FileProcessor, InputImage, JobContext


class ScanProcessor(FileProcessor):
    """Turns each image of one file into a page."""

    changes_geometry = True

    def __init__(
        self, context: JobContext, device: torch.device, pipeline: ScanPipeline, corners: Corners | None
    ) -> None:
        super().__init__(context, device)
        self._pipeline = pipeline
        self._corners = corners
        self._layouts: list[PageLayout] = []

    def process_images(self, inputs: Iterator[InputImage]) -> Iterator[Tensor]:
        for image, _, progress in inputs:
            (page,), layouts = self._pipeline.process_batch(image, self._corners, progress)
            self._layouts += layouts
            # A gray file keeps its color profile, so it must stay gray.
            yield page[None] if image.shape[1] == 3 else compute_luma(page[None])

    def get_report(self) -> str | None:
        return ScanResult([], self._layouts).format_notice("--corners")


def load_scan_processor(
    controls: dict[str, Any],
    corners: Corners | None,
    remover_source: str | None,
    detector_source: str | None,
    device_name: str | None,
) -> Callable[[JobContext], FileProcessor]:
    """Load the models once, and return the factory of processors that share them."""
    device = select_device(device_name)
    pipeline = ScanPipeline(model=remover_source, finder=detector_source, device=device, **controls)
    return partial(ScanProcessor, device=device, pipeline=pipeline, corners=corners)
