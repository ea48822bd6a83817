"""The processors of `moirekit add`. Importing this module imports torch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...core.devices import select_device
from ...core.io.images import DecodedImage
from ...core.io.media import PageSource, SaveCallback
from ...core.models.loader import load_model
from ...core.parameters import SEED_COUNT
from ...core.synthesis import pipeline
from .clips import StillClipSource
from .jobs import Job
from .pairs import write_pair
from .processors import FileProcessor, InputImage, JobContext


class SynthesisProcessor(FileProcessor):
    """Adds moiré to one file. `settings` are the command's keyword arguments for `moirekit.add`."""

    def __init__(self, context: JobContext, device: torch.device, settings: dict[str, Any]) -> None:
        super().__init__(context, device)
        self.settings = resolve_job_settings(self.job, settings)

    def process_images(self, inputs: Iterator[InputImage]) -> Iterator[Tensor]:
        for index, (image, mask, progress) in enumerate(inputs):
            if self.job.source.is_video:
                self.settings["first_frame"] = index
            yield pipeline.add(image, mask=mask, device=self.device, progress=progress, **self.settings)


class PairProcessor(SynthesisProcessor):
    """Writes one training pair in 8-bit RGB."""

    def process_file(self) -> SaveCallback:
        target = _read_rgb_still(self.job)
        (degraded,) = self.create_operation().apply([target])
        return partial(write_pair, self.job, target, degraded, self.settings, self.context.options.mask)


class SimulatorPairProcessor(FileProcessor):
    """Writes one pair from a training simulator. `settings` holds `simulator`, `crop` and `seed`."""

    def __init__(self, context: JobContext, device: torch.device, settings: dict[str, Any]) -> None:
        super().__init__(context, device)
        self.settings = settings | {"seed": (settings["seed"] + self.job.index) % SEED_COUNT}

    def process_images(self, inputs: Iterator[InputImage]) -> Iterator[Tensor]:
        """Yield each degraded crop concatenated with its target, shape (1, 6, crop, crop)."""
        from ...training.data.simulated import simulate_pair_from_image

        simulator, crop_size, seed = (self.settings[name] for name in ("simulator", "crop", "seed"))
        for image, _, _ in inputs:
            yield simulate_pair_from_image(simulator, image, crop_size, seed, self.device)

    def process_file(self) -> SaveCallback:
        (pair,) = self._transform_tensors(iter([_read_rgb_still(self.job).to_tensor()]))
        degraded, target = map(DecodedImage.from_tensor, pair.chunk(2, 1))
        return partial(write_pair, self.job, target, degraded, self.settings, None)


def load_synthesis_processor(
    settings: dict[str, Any], device_name: str | None
) -> Callable[[JobContext], FileProcessor]:
    """Validate `settings` and load their models, so that an error is reported once and not for every file."""
    device = select_device(device_name)
    if "simulator" in settings:
        return lambda context: SimulatorPairProcessor(context, device, settings)
    pipeline.add(torch.empty(0, 3, 1, 1), device=device, **resolve_batch_mode(settings))
    for source, kind in ((settings["generator"], "generator"), (settings["tone_model"], "tone")):
        if source:
            load_model(source, kind)
    return lambda context: (PairProcessor if context.options.pairs else SynthesisProcessor)(context, device, settings)


def _read_rgb_still(job: Job) -> DecodedImage:
    assert isinstance(job.source, PageSource)
    return DecodedImage(next(job.source.read_pages()).to_rgb8())


def resolve_batch_mode(settings: dict[str, Any], default: str = "still") -> dict[str, Any]:
    """Return `settings` with the batch mode `auto` replaced by `default`."""
    return settings | {"batch": default} if settings["batch"] == "auto" else settings


def resolve_job_settings(job: Job, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the engine's arguments for `job`. The batch is one video's frames, or else all the inputs."""
    seed = (settings["seed"] + job.index) % SEED_COUNT
    if isinstance(job.source, StillClipSource):
        timing = {"loop_frames": job.source.image_count, "frame_rate": float(job.source.frame_rate)}
        return resolve_batch_mode(settings, "drifting") | timing | {"seed": seed}
    if job.source.is_video:
        return resolve_batch_mode(settings) | {"seed": seed, "loop_frames": job.source.image_count}
    if settings["batch"] in ("auto", "varied"):
        return settings | {"seed": seed, "batch": "still"}
    return settings | {"first_frame": job.index, "loop_frames": job.input_count}
