"""Rendering the frames of one call with the engine that its parameters select."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..errors import MoirekitError
from ..image_ops.color import compute_luma
from ..image_ops.progress import ProgressCallback
from ..image_ops.tiles import Box
from ..image_ops.validation import check_size
from ..parameters import SEED_COUNT, ParameterSpec
from .coordinates import AnimationTime, FrameWindow
from .gratings.designs import resolve_design
from .gratings.presets import GratingDesign
from .gratings.raster import rasterize_design
from .gratings.shapes import DisplacementMap
from .parameters import DEFAULT_FRAME_RATE, DESIGN_SPEC, FRAME_RATE_SPEC, PRESET_SPEC
from .physical.camera_effects import apply_camera_effects
from .physical.moire_params import resolve_moire_params
from .physical.presets import CameraEffects, MoireParams
from .physical.renderer import render_screen_photo

if TYPE_CHECKING:
    from ..models.descriptor import ModelSource

_MAX_FRAME_INDEX = 2**31 - 1
_FIRST_FRAME_SPEC = ParameterSpec(
    "first_frame", "First frame", 0, "The index of the batch's first frame.", maximum=_MAX_FRAME_INDEX
)
_LOOP_FRAMES_SPEC = ParameterSpec(
    "loop_frames", "Loop frames", 1, "The number of frames in a loop.", minimum=1, maximum=_MAX_FRAME_INDEX
)


def check_generator(generator: "ModelSource", settings: Mapping[str, Any]) -> None:
    """Raise a MoirekitError if a `generator` is given but the engine in `settings` would ignore it."""
    if generator and (engine := settings["engine"]) != "diffusion":
        raise MoirekitError(
            f"a generator model requires the diffusion engine, got {engine}; set engine to diffusion, or omit the model"
        )


def adjust_diffusion_sample(sample: Tensor, box: Box, settings: Mapping[str, Any]) -> Tensor:
    """Crop a diffusion sample, and scale its saturation and contrast.

    Args:
        sample: The full frame in [0, 1], shape (1, 3, H, W).
        box: The region to return.
        settings: Resolved parameters, of which `colourfulness` and `strength` are used.

    Returns:
        A new tensor in [0, 1], shape (1, 3, box height, box width).
    """
    crop = box.crop_view(sample)
    saturated = torch.lerp(compute_luma(crop), crop, settings["colourfulness"])
    return torch.lerp(sample.mean(), saturated, settings["strength"], out=saturated).clamp_(0, 1)


class FrameRenderer:
    """Renders the frames of one batch. Its methods take a frame's index in that batch.

    Args:
        settings: Resolved parameters.
        count: The number of frames in the batch.
        width: The width of each frame, in pixels.
        height: The height of each frame, in pixels.
        first_frame: The index of the batch's first frame in a longer sequence.
        window: The position of the frames in a larger frame, if they are crops.
        device: The compute device.
        loop_frames: The period of a looping animation, in frames. By default, `count`.
        frame_rate: Frames per second, which converts frame indices to time.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        count: int,
        width: int,
        height: int,
        first_frame: int,
        window: FrameWindow | None,
        device: torch.device,
        loop_frames: int | None = None,
        frame_rate: float = DEFAULT_FRAME_RATE,
    ) -> None:
        check_size(width, height)
        window = FrameWindow(*window) if window else FrameWindow(0, 0, width, height)
        if not (0 <= window.left <= window.frame_width - width and 0 <= window.top <= window.frame_height - height):
            raise MoirekitError(f"window must place the {width}×{height} image inside its frame, got {window}")
        engine, preset, batch = settings["engine"], settings["preset"], settings["batch"]
        self._is_animated = batch in ("drifting", "looping")
        if engine == "diffusion" and self._is_animated:
            raise MoirekitError(f"batch must be varied or still for the diffusion engine, got {batch}")
        if preset not in (DESIGN_SPEC if engine == "gratings" else PRESET_SPEC).choices:
            required_engine = "physical" if engine == "gratings" else "gratings"
            raise MoirekitError(
                f"preset {preset} is not available for engine {engine}; set engine to {required_engine}"
            )
        period_frames = _LOOP_FRAMES_SPEC.validate_value(loop_frames or max(count, 1))
        self._period_frames = period_frames if batch == "looping" else 0
        self._first_frame = _FIRST_FRAME_SPEC.validate_value(first_frame)
        self._frame_rate = FRAME_RATE_SPEC.validate_value(frame_rate)
        self._settings = settings
        self._count = count
        self._size = (height, width)
        self._window = window
        self._device = device
        self._cached_sample: Tensor | None = None  # A still batch needs only one diffusion sample.

    def with_full_frame(self, width: int, height: int) -> "FrameRenderer":
        """Return a renderer of the same frames, uncropped and scaled to `width`×`height` pixels."""
        renderer = copy(self)
        renderer._size = (height, width)
        renderer._window = FrameWindow(0, 0, width, height)
        renderer._cached_sample = None
        return renderer

    def get_seed(self, index: int) -> int:
        """Return the seed of frame `index`. It depends on the index only in a varied batch."""
        offset = self._first_frame + index if self._settings["batch"] == "varied" else 0
        return (self._settings["seed"] + offset) % SEED_COUNT

    def get_moire_params(self, index: int) -> MoireParams:
        """Return the physical engine's parameters for frame `index`."""
        return resolve_moire_params(self._settings, self.get_seed(index))

    def render_photo(self, index: int, image: Tensor, params: MoireParams, progress: ProgressCallback) -> Tensor:
        """Simulate a photo of a screen with the physical engine.

        Args:
            index: The frame's index.
            image: The screen's content in [0, 1], shape (1, 3, H, W), on the compute device.
            params: The frame's parameters.
            progress: Called after each tile.

        Returns:
            A new tensor like `image`. A `strength` other than 1 is applied as by `apply_camera_effects`.
        """
        seed, time, strength = self.get_seed(index), self._get_time(index), self._settings["strength"]

        def add_moire(content: Tensor) -> Tensor:
            return render_screen_photo(torch.empty_like(content), content, params, seed, time, self._window, progress)

        if params.camera_effects == CameraEffects() and strength == 1:
            return add_moire(image)
        if self._window != (0, 0, *self._size[::-1]):
            raise MoirekitError(f"camera effects require the full image, so window must be omitted, got {self._window}")
        return apply_camera_effects(image, params.camera_effects, seed, time, strength, add_moire)

    def get_design(self, index: int, images: Tensor | None) -> tuple[GratingDesign, float, DisplacementMap | None]:
        """Resolve the gratings of one frame.

        Args:
            index: The frame's index.
            images: One image, or one per frame, that displaces the top grating; shape (B, C, h, w), in [0, 1].

        Returns:
            The design, its opacity in [0, 1], and the top grating's displacement if `images` is given.
        """
        design = resolve_design(self._settings, self.get_seed(index), self._get_time(index))
        displacement = None
        if images is not None:
            image = images[index % len(images), None]
            displacement = DisplacementMap(image, self._settings["bend"], design.gratings[-1], *self._window[2:])
        return design, min(self._settings["strength"], 1), displacement

    def render_pattern(
        self,
        index: int,
        model: "ModelSource" = None,
        progress: ProgressCallback | None = None,
        displacement_images: Tensor | None = None,
    ) -> Tensor:
        """Render one pattern with the selected engine.

        Args:
            index: The frame's index.
            model: The diffusion engine's generator.
            progress: Called after each tile or sampling step.
            displacement_images: See `get_design`.

        Returns:
            A pattern in [0, 1] on the compute device, shape (1, 3 or 4, H, W). It may be cached, so do not modify it.
        """
        if self._settings["engine"] == "gratings":
            design, opacity, displacement = self.get_design(index, displacement_images)
            return rasterize_design(design, self._size, self._window, opacity, displacement, self._device, progress)
        seed = self.get_seed(index)
        if self._settings["engine"] == "physical":
            params, strength = self.get_moire_params(index), self._settings["strength"]
            params = replace(params, contrast=params.contrast * strength, grid_contrast=params.grid_contrast * strength)
            output = torch.empty(1, 3, *self._size, dtype=torch.float32, device=self._device)
            return render_screen_photo(output, None, params, seed, self._get_time(index), self._window, progress)
        if self._cached_sample is not None:
            return self._cached_sample
        pattern = self._sample_diffusion(seed, model, progress)
        if self._settings["batch"] == "still" and self._count > 1:
            self._cached_sample = pattern
        return pattern

    def _get_time(self, index: int) -> AnimationTime:
        seconds_per_frame = self._settings["drift"] / self._frame_rate if self._is_animated else 0.0
        return AnimationTime((self._first_frame + index) * seconds_per_frame, self._period_frames * seconds_per_frame)

    def _sample_diffusion(self, seed: int, model: "ModelSource", progress: ProgressCallback | None) -> Tensor:
        from .diffusion.sampler import sample_diffusion  # Deferred: the other engines need no network.

        left, top, *frame_size = self._window
        sample = sample_diffusion(*frame_size, seed=seed, model=model, device=self._device, progress=progress)
        box = Box(top, left, top + self._size[0], left + self._size[1])
        return adjust_diffusion_sample(sample, box, self._settings).to(self._device)
