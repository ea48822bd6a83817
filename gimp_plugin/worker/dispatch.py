"""Maps each filter to its core function."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...core.devices import get_gpu_error
from ...core.image_ops.filters import compute_bounded_size, resize_images
from ...core.image_ops.progress import ProgressCallback
from ...core.image_ops.tiles import Box
from ...core.removal.detection import ScreenDetection
from ...core.removal.pipeline import format_pitch_report, run_removal
from ...core.synthesis.coordinates import FrameWindow
from ...core.synthesis.parameters import SCREEN_PATTERN_SPECS
from ...core.synthesis.patterns import sample_pattern
from ...core.synthesis.pipeline import CONTEXT_MARGIN, add
from ..filters import FilterName
from .pixels import LayerBuffer
from .plan import RenderPlan

_MAX_DISPLACEMENT_IMAGE_SIZE = 1024


class FilterResult(NamedTuple):
    image: Tensor
    """Shape (1, C, H, W). It covers the layer if `plan.requires_full_layer`, and otherwise the view."""
    notice: str | None = None
    detection: ScreenDetection | None = None
    report: str | None = None
    """A measurement. Only the preview shows it, because a notice for the final result opens a message box."""


def run_filter(plan: RenderPlan, layer: LayerBuffer, view: LayerBuffer, progress: ProgressCallback) -> FilterResult:
    """Call the core function for `plan`.

    Args:
        plan: The validated request.
        layer: The full layer.
        view: The requested area of the layer, at the requested size.
        progress: Receives the core's progress.

    Returns:
        The core's image, and any notices for the user as complete sentences.
    """
    if plan.filter_name is FilterName.REMOVE:
        result = _run_remove_filter(plan.core_arguments, layer, progress)
    else:
        result = FilterResult(_run_synthesis_filter(plan, layer, view, progress))
    return result._replace(
        notice=_join_sentences(result.notice, get_gpu_error()), report=_join_sentences(result.report)
    )


def _join_sentences(*messages: str | None) -> str:
    return " ".join(f"{message[0].upper()}{message[1:]}." for message in messages if message)


def _run_remove_filter(arguments: dict[str, Any], layer: LayerBuffer, progress: ProgressCallback) -> FilterResult:
    """A selection replaces the detector. Its partial coverage is applied later, during compositing."""
    arguments["model"] = arguments["model"] or None
    mask = None if layer.selection is None else layer.selection > 0
    removal = run_removal(layer.to_image().clamp_(0, 1), mask=mask, progress=progress, **arguments)
    notice = removal.format_notice('the subject "{}"', "a selection")
    detection = next(iter(removal.detections), None)
    return FilterResult(removal.images, notice, detection, format_pitch_report(removal.measured_pitches))


def _run_synthesis_filter(
    plan: RenderPlan, layer: LayerBuffer, view: LayerBuffer, progress: ProgressCallback
) -> Tensor:
    arguments = plan.core_arguments
    area = plan.request.area
    window = None
    if plan.requires_full_layer:
        view = layer
    elif plan.is_full_scale:
        window = FrameWindow(area.x, area.y, *layer.size)

    width, height = view.size
    if plan.filter_name is FilterName.GRATINGS:
        arguments |= {"engine": "gratings", "picture": _create_displacement_image(layer)}
        return sample_pattern(width, height, window=window, progress=progress, **arguments)
    if plan.filter_name is FilterName.PATTERN or arguments.pop("layers"):
        arguments = {spec.name: arguments[spec.name] for spec in SCREEN_PATTERN_SPECS if spec.name in arguments}
        return sample_pattern(width, height, window=window, progress=progress, **arguments)
    if not window:
        return add(view.to_image().clamp_(0, 1), progress=progress, **arguments)
    if plan.refines_tone:  # Blending and the tone curve are pointwise, so the view needs no margin.
        return add(
            view.to_image().clamp_(0, 1), window=window, thumbnail=layer.thumbnail, progress=progress, **arguments
        )
    padded, (x, y, width, height) = layer.crop_with_margin(area, CONTEXT_MARGIN)
    window = window._replace(left=area.x - x, top=area.y - y)
    result = add(padded.to_image().clamp_(0, 1), window=window, progress=progress, **arguments)
    return Box(y, x, y + height, x + width).crop_view(result)


def _create_displacement_image(layer: LayerBuffer) -> Tensor:
    """Return a downscaled copy of the layer with alpha, which displaces a grating."""
    image = torch.cat([layer.to_image(), layer.get_alpha()], 1)
    return resize_images(image, *compute_bounded_size(image, _MAX_DISPLACEMENT_IMAGE_SIZE))
