"""The restoration stage: running a remover on the masked regions of an image."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil

import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops.tiles import Box, Tile
from ..models import Model
from ..networks.base import Remover
from ..networks.demosaic import UngatedDemosaicer
from ..networks.staged import get_demosaicer
from .bayer import find_cfa_samples, run_at_bayer_offset, run_bayer_aligned
from .dither import invert_ordered_dither
from .embossing import find_embossing_frequencies, remove_embossing
from .halftone import estimate_halftone_pitch, run_at_supported_pitch
from .subjects import Preprocessing, Stage, get_simulator_stages
from .tiling import TiledExecutor
from .wide_bands import add_upsampled_residual, can_remove_wide_bands, predict_wide_band_residual

_DEMOSAICER_TIME_FRACTION = 0.55
_FIRST_PASS_END_FRACTION = 0.85
# In a smaller image, a screen model takes a gradient for part of a band, and shifts its colors by several levels.
_MIN_SCREEN_SIZE = 128


class Restorer:
    """Runs a remover as its `InferenceConfig` specifies. Images are float32 in [0, 1], shape (1, 3, H, W).

    For a model without preprocessing, they may also be float16, and a batch.

    Args:
        model: The remover.
        executor: Runs the network in tiles, and reports progress.
        strength: In [0, 2]. The excess over 1 is the weight of a second restoration.
        pitch: The halftone pitch in pixels, or 0 to measure it.

    Attributes:
        measured_pitches: The halftone pitch of each region since the list was last cleared; None where none was found.
    """

    def __init__(self, model: Model[Remover], executor: TiledExecutor, strength: float, pitch: float = 0) -> None:
        self._model = model
        self._inference = model.config.use
        self._executor = executor
        self._strength = strength
        self._pitch = pitch
        self.measured_pitches: list[float | None] = []

    def restore_regions(self, images: Tensor, region_lists: Sequence[Sequence[Tile]]) -> Tensor:
        """Restore each region independently.

        Args:
            images: Shape (B, 3, H, W).
            region_lists: For each image, the regions that `find_mask_regions` returns.

        Returns:
            A new, unclipped tensor with the shape of `images`, and equal to it outside the regions' inner boxes.
        """
        frame = Box(0, 0, *images.shape[2:])
        if all([region.inner for region in regions] == [frame] for regions in region_lists):
            return self._restore_image(images)
        indices = self._executor.progress.iterate_spans(range(len(images)))
        results = [self._restore_parts(images[index : index + 1], region_lists[index]) for index in indices]
        return torch.cat(results) if len(results) > 1 else results[0]

    def _restore_parts(self, image: Tensor, regions: Sequence[Tile]) -> Tensor:
        if not regions:
            return image.clone()
        # The largest region is restored directly into the result, which saves a third tensor of about its size.
        regions = sorted(regions, key=lambda region: region.outer.crop_view(image).numel(), reverse=True)
        sizes = [region.outer.crop_view(image).numel() for region in regions]
        result = torch.empty_like(image, memory_format=torch.channels_last)
        for region in self._executor.progress.iterate_spans(regions, sizes):
            is_largest = region is regions[0]
            destination = region.outer.crop_view(result) if is_largest else None
            region.paste(self._restore_image(region.outer.crop_view(image), destination), result)
            if is_largest:
                _copy_outside_box(image, result, region.inner)
        return result

    def demosaic_samples(self, image: Tensor, cfa_offset: tuple[int, int]) -> Tensor:
        """Demosaic `image` from the sensor samples that it is known to hold. The model must have a demosaicer."""
        demosaicer = get_demosaicer(self._model.get_network(self._executor.config.device))
        assert demosaicer
        run_demosaicer = partial(self._restore_once, UngatedDemosaicer(demosaicer))
        if self._inference.cascade:
            return self._run_cascade(image, cfa_offset, run_demosaicer)
        return run_at_bayer_offset(image, cfa_offset, run_demosaicer)

    def _restore_image(self, image: Tensor, buffer: Tensor | None = None) -> Tensor:
        """Return the restored `image`, which may be stored in `buffer`, a tensor of the same shape."""
        match self._inference.preprocessing:
            case Preprocessing.HALFTONE_PITCH:
                return self._restore_print(image)
            case Preprocessing.BAYER_ALIGNMENT if self._inference.cascade:
                return self._restore_fabric(image)
            case Preprocessing.BAYER_ALIGNMENT:
                return run_bayer_aligned(image, self._restore_iteratively)
            case Preprocessing.NONE:
                return self._restore_iteratively(image, buffer=buffer)

    def _restore_print(self, image: Tensor) -> Tensor:
        """Invert an ordered dither, or remove any embossing, which would be measured as a halftone. Then descreen."""
        if not self._pitch and (continuous_tone := invert_ordered_dither(image)) is not None:
            return self._restore_iteratively(continuous_tone)
        if frequencies := find_embossing_frequencies(image):
            image = remove_embossing(image, frequencies).clamp_(0, 1)
        pitch = self._pitch or estimate_halftone_pitch(image)
        if not self._pitch:
            self.measured_pitches.append(pitch)
        return run_at_supported_pitch(image, pitch, self._inference.pitch, self._restore_iteratively)

    def _restore_fabric(self, image: Tensor) -> Tensor:
        demosaicer = get_demosaicer(self._model.get_network(self._executor.config.device))
        if demosaicer and (cfa_offset := find_cfa_samples(image)):
            return self._run_cascade(image, cfa_offset, partial(self._restore_once, demosaicer))
        return self._restore_iteratively(image)

    def _run_cascade(
        self, image: Tensor, cfa_offset: tuple[int, int], run_demosaicer: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Run the demosaicer, and then the network for the bands that exceed the demosaicer's receptive field."""
        with self._executor.progress.enter_span(0, _DEMOSAICER_TIME_FRACTION):
            demosaiced = run_at_bayer_offset(image, cfa_offset, run_demosaicer).clamp_(0, 1)
        with self._executor.progress.enter_span(_DEMOSAICER_TIME_FRACTION, 1):
            return self._restore_iteratively(demosaiced)

    def _restore_iteratively(
        self, image: Tensor, has_cfa_samples: bool = False, buffer: Tensor | None = None
    ) -> Tensor:
        """Restore once, and for a strength above 1 again: extrapolating one residual would invert the moiré."""
        network = self._model.get_network(self._executor.config.device)
        if has_cfa_samples:
            network = get_demosaicer(network) or network
        progress = self._executor.progress
        iteration_count = max(1, ceil(self._strength))
        with progress.enter_span(0, 1 / iteration_count):
            result = self._restore_once(network, image, buffer)
        if iteration_count > 1:
            with progress.enter_span(1 / iteration_count, 1):
                second_result = self._restore_once(network, result.clamp_(0, 1))
            result.lerp_(second_result.clamp_(0, 1), self._strength - 1)
        return result

    def _restore_once(self, network: Remover, image: Tensor, buffer: Tensor | None = None) -> Tensor:
        def run_passes(executor: TiledExecutor, network: Remover, pixels: Tensor) -> Tensor:
            # A CUDA graph has its own input and output tensors.
            return self._run_passes(executor, network, pixels, buffer if pixels is image else None)

        return self._executor.config.run_with_fallbacks(
            partial(self._executor.replay_or_run, run_passes, network, image), image, self._inference.half_precision
        )

    def _run_passes(self, executor: TiledExecutor, network: Remover, image: Tensor, buffer: Tensor | None) -> Tensor:
        """Run the network, and then the wide-band stage if the model has one."""
        downscale_factor = self._inference.second_pass
        if self._inference.finder and min(image.shape[2:]) < _MIN_SCREEN_SIZE:
            return _run_with_padding(partial(executor.run_remover, network), image)
        if not can_remove_wide_bands(image, downscale_factor):
            return executor.run_remover(network, image, buffer)
        with executor.progress.enter_span(0, _FIRST_PASS_END_FRACTION):
            result = executor.run_remover(network, image, buffer)
        removes_chroma_bands = Stage.CHROMA_BAND_REMOVAL in get_simulator_stages(self._inference.subject)
        with executor.progress.enter_span(_FIRST_PASS_END_FRACTION, 1):
            residual = predict_wide_band_residual(
                executor, network, image, result, downscale_factor, removes_chroma_bands
            )
        add_upsampled_residual(result, residual)
        return result


def _run_with_padding(restore: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
    """Call `restore` on `image` with its edges replicated to at least `_MIN_SCREEN_SIZE`, and crop the result."""
    height, width = image.shape[2:]
    top, left = (max(0, ceil((_MIN_SCREEN_SIZE - length) / 2)) for length in (height, width))
    restored = restore(F.pad(image, (left, left, top, top), mode="replicate"))
    return Box(top, left, top + height, left + width).crop_view(restored)


def _copy_outside_box(source: Tensor, destination: Tensor, box: Box) -> None:
    height, width = source.shape[2:]
    for margin in (
        Box(0, 0, box.top, width),
        Box(box.bottom, 0, height, width),
        Box(box.top, 0, box.bottom, box.left),
        Box(box.top, box.right, box.bottom, width),
    ):
        margin.crop_view(destination).copy_(margin.crop_view(source))
