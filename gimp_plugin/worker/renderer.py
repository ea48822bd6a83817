"""Renders a filter on a layer. The core's result is cached, so changing the strength only repeats an interpolation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.errors import MoirekitError
from ...core.image_ops.batches import transform_images
from ...core.image_ops.color import compute_luma
from ...core.image_ops.filters import resize_images
from ...core.image_ops.progress import ProgressCallback
from ...core.image_ops.tiles import Box
from ...core.parameters import resolve_parameters
from ...core.synthesis.blend import blend
from ...core.synthesis.frame_renderer import adjust_diffusion_sample
from ...core.synthesis.parameters import BLEND_SPECS
from ..filters import FilterName
from .dispatch import FilterResult, run_filter
from .messages import OpenRequest, Rectangle, RenderReply, RenderRequest
from .pixels import LayerBuffer
from .plan import RenderPlan

# Post-processing runs on strips of this size, which stay in the CPU cache and avoid copies of the full layer.
_STRIP_PIXEL_COUNT = 2**17
_DRAFT_MARGIN_PIXELS = 96
_MAX_DRAFT_AREA_FRACTION = 0.4
_MASK_TINT_COLOR = torch.tensor([0.1, 1, 0.3]).view(3, 1, 1)
_MASK_TINT_OPACITY = 0.4
_MIN_GRAIN_MERGE_OPACITY = 1e-4
_TRANSPARENT_LAYER_NOTICE = (
    "The layer is fully transparent, and the filter preserves alpha. Fill the layer with any color first."
)


class _CacheSlot[Value]:
    """A cache for the value of the most recent key. Keys need not be hashable."""

    def __init__(self) -> None:
        self._entry: tuple[Any, Value] | None = None

    def __contains__(self, key: Any) -> bool:
        return self._entry is not None and self._entry[0] == key

    def get_or_compute(self, key: Any, compute_value: Callable[[], Value]) -> Value:
        if self._entry is None or key not in self:
            self._entry = None  # Release the previous value first: it can take gigabytes.
            self._entry = key, compute_value()
        return self._entry[1]


class Renderer:
    """Renders requests on the most recently opened layer."""

    _layer: LayerBuffer

    def __init__(self) -> None:
        self._open_request: OpenRequest | None = None
        self._active_cache_key: tuple[Any, ...] | None = None

    def open_layer(self, request: OpenRequest) -> None:
        """Use the layer in `request` for subsequent renders."""
        # OK sends the layer again, since it can be edited while the dialog is open. Keep the caches if it is unchanged.
        if request != self._open_request:
            self._open_request = request
            self._set_layer(LayerBuffer.from_request(request))

    def shares_active_call(self, request: RenderRequest) -> bool:
        """Return whether the core call in progress also serves `request`."""
        try:
            return RenderPlan(request).cache_key == self._active_cache_key
        except MoirekitError:  # Reported when the request is rendered.
            return False

    @torch.no_grad()
    def render_draft(self, request: RenderRequest, progress: ProgressCallback) -> RenderReply | None:
        """Render an approximate removal preview from `request.area` and a margin, instead of the full layer.

        Returns:
            The draft, or None if it would not be much faster than `render`.
        """
        plan = RenderPlan(request)
        self._active_cache_key = plan.cache_key
        if request.filter_name is not FilterName.REMOVE or not request.is_preview or plan.cache_key in self._result:
            return None
        crop, inner_area = self._layer.crop_with_margin(request.area, _DRAFT_MARGIN_PIXELS)
        if crop.pixels.size > _MAX_DRAFT_AREA_FRACTION * self._layer.pixels.size:
            return None
        crop_renderer = Renderer()
        crop_renderer._set_layer(crop)
        blocks = crop_renderer.render(replace(request, area=inner_area), progress).blocks
        return RenderReply(request, blocks, is_draft=True)

    @torch.no_grad()
    def render(self, request: RenderRequest, progress: ProgressCallback) -> RenderReply:
        """Render `request`, and report the core's progress to `progress`.

        Returns:
            A reply with `request.size` pixels in the layer's format.

        Raises:
            MoirekitError: If the request's values or the layer's pixels are invalid.
        """
        plan = RenderPlan(request)
        self._active_cache_key = plan.cache_key
        view = self._view.get_or_compute(
            (request.area, request.size), lambda: self._layer.crop(*request.area).resize(request.size)
        )
        result = self._result.get_or_compute(plan.cache_key, lambda: run_filter(plan, self._layer, view, progress))
        image = self._extract_view(plan, result, view)

        width, height = request.size
        row_count = max(1, _STRIP_PIXEL_COUNT // width)
        strips = [
            _composite_strip(plan, view.crop(0, top, width, row_count), image[:, :, top : top + row_count])
            for top in range(0, height, row_count)
        ]
        adds_blend_layers = plan.uses_blend_layers and not request.is_preview
        is_invisible = plan.is_pattern_filter and view.format.has_alpha and not self._layer.pixels[..., -1].any()
        notice = result.notice or (result.report if request.is_preview else "")
        return RenderReply(
            request,
            [b"".join(map(np.ndarray.tobytes, block)) for block in zip(*strips, strict=True)],
            opacities=_compute_layer_opacities(plan.mix_strength) if adds_blend_layers else None,
            notice=_TRANSPARENT_LAYER_NOTICE if is_invisible else notice,
        )

    def _set_layer(self, layer: LayerBuffer) -> None:
        self._layer = layer
        self._view = _CacheSlot[LayerBuffer]()
        self._result = _CacheSlot[FilterResult]()
        self._resized_result = _CacheSlot[Tensor]()

    def _extract_view(self, plan: RenderPlan, result: FilterResult, view: LayerBuffer) -> Tensor:
        """Return the requested area of `result` at the requested size, or `view` tinted by the screen mask."""
        area, size = plan.request.area, plan.request.size
        x, y, width, height = area if plan.requires_full_layer else Rectangle(0, 0, *size)
        box = Box(y, x, y + height, x + width)

        def crop_and_resize(image: Tensor) -> Tensor:
            return resize_images(box.crop_view(image), size.height, size.width)

        if plan.request.show_mask:
            if result.detection is None:
                mask = torch.ones_like(result.image[:, :1])
            else:
                mask = result.detection.upsample_mask(result.image)
            rgb = view.to_image().expand(-1, 3, -1, -1)
            return rgb.lerp(_MASK_TINT_COLOR, _MASK_TINT_OPACITY * crop_and_resize(mask))
        if plan.is_diffusion_pattern:
            return adjust_diffusion_sample(result.image, box, plan.parameters)
        if plan.requires_full_layer:
            key = (plan.cache_key, area, size)
            return self._resized_result.get_or_compute(key, lambda: crop_and_resize(result.image))
        return result.image


def _composite_strip(plan: RenderPlan, strip: LayerBuffer, result: Tensor) -> list[np.ndarray]:
    """Combine a `strip` of the layer with the same strip of the core's `result`; return one array per reply block."""
    original = strip.to_image()
    if result.shape[1] == 4:  # Gratings with a transparent background are composited over the layer.
        result = original.expand(-1, 3, -1, -1).lerp(result[:, :3], result[:, 3:])
    pattern = compute_luma(result) if result.shape[1] > original.shape[1] else result
    if plan.is_pattern_filter:
        return [strip.apply_residual(original, pattern)]

    def get_full_strength_result(image: Tensor, *_: object) -> Tensor:
        return blend(image, result, device="cpu") if plan.uses_blend_layers else result.expand_as(image).clone()

    filtered = transform_images(original, get_full_strength_result, strength=plan.mix_strength, check_range=False)
    if plan.parameters.get("new_layer") and not plan.request.is_preview:
        return [strip.encode_new_layer(filtered, strip.get_alpha())]
    if plan.request.is_preview or not plan.uses_blend_layers:
        return [strip.apply_residual(original, filtered)]

    # `blend` applies both modes to the original and clips grain merge. In GIMP's layer stack, grain merge applies to
    # the multiply result and is not clipped. So the grain merge layer encodes the residual that multiply leaves.
    multiply_opacity, merge_opacity = _compute_layer_opacities(plan.mix_strength)
    residual = filtered - torch.lerp(original, original * pattern, multiply_opacity)
    merge_layer = residual / merge_opacity + 0.5 if merge_opacity > _MIN_GRAIN_MERGE_OPACITY else pattern
    return [strip.encode_new_layer(pattern), strip.encode_new_layer(merge_layer)]


def _compute_layer_opacities(strength: float) -> tuple[float, float]:
    """Return the Multiply and Grain merge opacities. If the first would exceed 1, the second layer compensates."""
    defaults = resolve_parameters(BLEND_SPECS, {})
    multiply_opacity = strength * defaults["weight"] * defaults["multiply_opacity"]
    merge_opacity = strength * (1 - defaults["weight"]) * defaults["grain_merge_opacity"]
    return (multiply_opacity, merge_opacity) if multiply_opacity <= 1 else (1.0, 1.0)
