"""The processor of `moirekit blend`. Importing this module imports torch."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...core.devices import select_device
from ...core.errors import FileError
from ...core.io.images import DecodedImage, read_image
from ...core.io.videos.formats import is_video
from ...core.synthesis.blend import blend
from ...core.synthesis.patterns import sample_pattern
from .processors import FileProcessor, InputImage, JobContext
from .synthesis import resolve_batch_mode, resolve_job_settings


class BlendProcessor(FileProcessor):
    """Blends a pattern over one file.

    Args:
        context: The job.
        device: The compute device.
        pattern: The user's pattern in [0, 1], shape (1, C, h, w), or None to generate one.
        pattern_settings: The command's keyword arguments for `moirekit.sample_pattern`.
        blend_settings: The keyword arguments for `moirekit.blend`.
    """

    def __init__(
        self,
        context: JobContext,
        device: torch.device,
        pattern: Tensor | None,
        pattern_settings: dict[str, Any],
        blend_settings: dict[str, Any],
    ) -> None:
        super().__init__(context, device)
        self._pattern = pattern
        self._pattern_settings = resolve_job_settings(self.job, pattern_settings)
        self._blend_settings = blend_settings

    def process_images(self, inputs: Iterator[InputImage]) -> Iterator[Tensor]:
        settings, is_clip = self._pattern_settings, self.job.source.is_video
        is_constant = self._pattern is not None or (is_clip and settings["batch"] == "still" and not settings["bend"])
        pattern = self._pattern
        for index, (image, mask, progress) in enumerate(inputs):
            if pattern is None or not is_constant:
                pattern = _generate_pattern(
                    image, settings | {"first_frame": index} if is_clip else settings, self.device
                )
            yield blend(image, pattern, mask=mask, device=self.device, progress=progress, **self._blend_settings)


def load_blend_processor(
    pattern_path: Path | None, pattern_settings: dict[str, Any], blend_settings: dict[str, Any], device_name: str | None
) -> Callable[[JobContext], FileProcessor]:
    """Read the pattern or validate its settings, so that an error is reported once and not for every file."""
    device = select_device(device_name)
    pattern = None
    if pattern_path is None:
        _generate_pattern(torch.ones(1, 3, 1, 1), resolve_batch_mode(pattern_settings), device)
    elif is_video(pattern_path):
        raise FileError(f"{pattern_path}: --pattern must be a still image, got a video")
    else:
        pattern = DecodedImage(read_image(pattern_path).to_srgb8()).to_tensor().to(device)
    return lambda context: BlendProcessor(context, device, pattern, pattern_settings, blend_settings)


def _generate_pattern(image: Tensor, settings: dict[str, Any], device: torch.device) -> Tensor:
    """Generate a pattern of the size of `image`, which displaces the top grating if `bend` is nonzero."""
    arguments: dict[str, Any] = settings | {"picture": image}
    if not settings["bend"]:
        del arguments["bend"], arguments["picture"]
    return sample_pattern(image.shape[3], image.shape[2], device=device, **arguments)
