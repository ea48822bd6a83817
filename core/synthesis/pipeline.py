"""Adding moiré to images, by a simulated capture or by UniDemoiré's blending and tone refinement."""

from collections.abc import Mapping
from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..devices import Device, select_device
from ..errors import MoirekitError
from ..image_ops.batches import extract_color_channels, transform_images
from ..image_ops.color import match_color
from ..image_ops.conversion import accept_image_types
from ..image_ops.progress import ProgressCallback, split_progress
from ..image_ops.validation import check_images
from ..parameters import STRENGTH_SPEC, resolve_parameters
from .blend import blend, sample_multiply_weight
from .coordinates import FrameWindow
from .frame_renderer import FrameRenderer, check_generator
from .parameters import ADD_BATCH_SPECS, ADD_SPECS, CAMERA_EFFECT_SPECS, DEFAULT_FRAME_RATE
from .physical.moire_params import resolve_moire_params
from .physical.presets import CameraEffects
from .physical.renderer import CONTEXT_MARGIN

if TYPE_CHECKING:
    from ..models.descriptor import ModelSource
    from ..networks.trn import ToneRefiner

__all__ = ["CONTEXT_MARGIN", "TONE_THUMBNAIL_SIZE", "add", "has_camera_effects", "refine_tone"]

# Exposure matching is iterated because each correction clips bright bands, which lowers the mean again.
_EXPOSURE_ITERATIONS = 3
# Twice the tone refiner's input size. A larger thumbnail changes the result by about 0.1 of an 8-bit level.
TONE_THUMBNAIL_SIZE = 256


@accept_image_types("images")
def add(
    images: Tensor,
    *,
    mask: Tensor | None = None,
    keep_exposure: bool = False,
    first_frame: int = 0,
    loop_frames: int | None = None,
    frame_rate: float = DEFAULT_FRAME_RATE,
    window: FrameWindow | None = None,
    thumbnail: Tensor | None = None,
    generator: "ModelSource" = None,
    tone_model: "ModelSource" = None,
    device: Device = None,
    progress: ProgressCallback | None = None,
    **parameters: float | str,
) -> Tensor:
    """Add moiré to images.

    Args:
        images: Values in [0, 1], shape (B, C, H, W), with 1 to 4 channels.
        mask: Where to add moiré, in [0, 1], shape (h, w), (B, h, w) or (B, 1, h, w).
        keep_exposure: For training pairs: undo the camera's exposure, color cast and vignette, and disable the
            preset's perspective and surround.
        first_frame: The index of the first image in a longer sequence.
        loop_frames: The period of a looping animation, in frames. By default, B.
        frame_rate: Frames per second. An animation's speed per second does not depend on it.
        window: (left, top, frame_width, frame_height), if `images` are crops of larger frames. A capture then equals
            that crop of the full result, except within `CONTEXT_MARGIN` pixels of the crop's border.
        thumbnail: With `window` and `route="paper"`, the full frame downscaled to about `TONE_THUMBNAIL_SIZE` pixels,
            shape (1, C, h, w). The tone is then that of the full frame. Without it, the tone depends on the crop.
        generator: The diffusion engine's model, for `route="paper"`.
        tone_model: The tone refiner, for `route="paper"`.
        device: The compute device. By default, the fastest available.
        progress: Called with the completed and the total amount of work.
        **parameters: `seed`, `preset`, `strength`, `route` and the rest of `ADD_SPECS`, `ADD_BATCH_SPECS` and
            `CAMERA_EFFECT_SPECS`.

    Returns:
        A new tensor like `images`. It is pixel-aligned with them unless there is perspective or a surround.
    """
    settings = resolve_parameters(ADD_SPECS + ADD_BATCH_SPECS + CAMERA_EFFECT_SPECS, parameters)
    is_capture = settings["route"] == "capture"
    if is_capture and settings["engine"] != "physical":
        raise MoirekitError(f"route capture requires the physical engine, got {settings['engine']}; set route to paper")
    if is_capture and tone_model:
        raise MoirekitError("tone_model has no effect while route is capture; set route to paper, or omit the model")
    if thumbnail is not None:
        if is_capture or not window:
            raise MoirekitError(f"thumbnail requires window and route paper, got {window} and {settings['route']}")
        check_images(thumbnail, "thumbnail")
    check_generator(generator, settings)
    check_images(images)
    device = select_device(device)
    if keep_exposure and (settings["perspective"] > 0 or settings["surround"] not in ("preset", "none")):
        raise MoirekitError(
            "a pair must stay aligned, so perspective must be at most 0 and surround must be none, "
            f"got {settings['perspective']:g} and {settings['surround']}"
        )
    # Strength scales the entire residual. With camera effects the renderer applies it, because interpolating with the
    # unwarped input would leave a ghost image.
    if is_capture and has_camera_effects(settings):
        render_settings, strength = settings, 1
    else:
        render_settings, strength = settings | {"strength": 1.0}, settings["strength"]
    height, width = images.shape[2:]
    renderer = FrameRenderer(
        render_settings, len(images), width, height, first_frame, window, device, loop_frames, frame_rate
    )

    def simulate_capture(image: Tensor, index: int, image_progress: ProgressCallback) -> Tensor:
        params = renderer.get_moire_params(index)
        if keep_exposure:
            params = replace(params, camera_effects=replace(params.camera_effects, perspective=0, surround="none"))
        return renderer.render_photo(index, image, params, image_progress)

    def blend_and_refine(image: Tensor, index: int, image_progress: ProgressCallback) -> Tensor:
        weight = sample_multiply_weight(Random(f"weight {renderer.get_seed(index)}"))
        pattern = renderer.render_pattern(index, generator, split_progress(image_progress, 0, 2))
        blended = blend(image, pattern, weight=weight, device=device)
        del pattern  # Frees a full-size tensor before the network runs.
        if thumbnail is None or not window:
            return refine_tone(blended, model=tone_model, device=device, progress=split_progress(image_progress, 1, 2))
        color = extract_color_channels(thumbnail[:1], device)[1].expand(-1, 3, -1, -1)
        pattern = renderer.with_full_frame(color.shape[3], color.shape[2]).render_pattern(index, generator)
        blended_thumbnail = blend(color, pattern, weight=weight, device=device)
        return _load_tone_refiner(tone_model, device).refine_crop(blended, blended_thumbnail, window)

    def degrade_image(image: Tensor, index: int, image_progress: ProgressCallback) -> Tensor:
        degraded = (simulate_capture if is_capture else blend_and_refine)(image, index, image_progress)
        return _restore_exposure(degraded, image) if keep_exposure else degraded

    return transform_images(images, degrade_image, strength=strength, mask=mask, device=device, progress=progress)


@accept_image_types("images")
def refine_tone(
    images: Tensor,
    *,
    strength: float = 1.0,
    mask: Tensor | None = None,
    model: "ModelSource" = None,
    device: Device = None,
    progress: ProgressCallback | None = None,
) -> Tensor:
    """Give blended images the tone of photos of a screen: the last stage of UniDemoiré's synthesis.

    Each image is refined independently, from its global statistics, so refining does not commute with cropping.

    Args:
        images: Blends of an image and a pattern in [0, 1], shape (B, C, H, W).
        strength: The factor on the residual, in [0, 2].
        mask: Where to refine, in [0, 1], shape (h, w), (B, h, w) or (B, 1, h, w).
        model: The tone refiner. By default, the shipped one.
        device: The compute device. By default, the fastest available.
        progress: Called with the completed and the total amount of work.

    Returns:
        A new tensor like `images`.
    """
    strength = STRENGTH_SPEC.validate_value(strength)
    device = select_device(device)
    network = _load_tone_refiner(model, device)
    return transform_images(
        images, lambda image, *_: network(image), strength=strength, mask=mask, device=device, progress=progress
    )


def has_camera_effects(settings: Mapping[str, Any]) -> bool:
    """Return whether the resolved `settings` enable any camera effect. These require the full image, not a crop."""
    return resolve_moire_params(settings, 0).camera_effects != CameraEffects()


def _load_tone_refiner(model: "ModelSource", device: torch.device) -> "ToneRefiner":
    from ..models.loader import load_model  # Deferred: a capture needs no network.

    return load_model(model, "tone").get_network(device)


def _restore_exposure(degraded: Tensor, clean: Tensor) -> Tensor:
    """Subtract the color map and shading that best explain `degraded` from `clean`, in place."""
    for _ in range(_EXPOSURE_ITERATIONS):
        degraded.sub_(match_color(clean, degraded, fit_shading=True)).add_(clean).clamp_(0, 1)
    return degraded
