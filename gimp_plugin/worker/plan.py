"""Splits a render request into an expensive core call, whose result is cached, and inexpensive post-processing."""

from typing import Any

from ...core.parameters import resolve_parameters
from ...core.synthesis.pipeline import has_camera_effects
from ..filters import FILTER_SPECS, FilterName
from .messages import RenderRequest


class RenderPlan:
    """The work that `request` requires.

    Raises:
        MoirekitError: If a value in `request.values` is invalid.
    """

    def __init__(self, request: RenderRequest) -> None:
        self.request = request
        self.filter_name = request.filter_name
        # Validate here, because GIMP 2.10 validates nothing and some values never reach the core.
        self.parameters = resolve_parameters(FILTER_SPECS[request.filter_name], request.values)

    @property
    def is_full_scale(self) -> bool:
        return self.request.size == self.request.area.size

    @property
    def is_pattern_filter(self) -> bool:
        return self.filter_name in (FilterName.PATTERN, FilterName.GRATINGS)

    @property
    def is_diffusion_pattern(self) -> bool:
        return self.filter_name is FilterName.PATTERN and self.parameters["engine"] == "diffusion"

    @property
    def uses_blend_layers(self) -> bool:
        return self.filter_name is FilterName.ADD and self.parameters["layers"]

    @property
    def has_camera_effects(self) -> bool:
        return self._uses_route("capture") and has_camera_effects(self.parameters)

    @property
    def refines_tone(self) -> bool:
        return self._uses_route("paper")

    @property
    def requires_full_layer(self) -> bool:
        """Whether the core must process the full layer at full resolution, because a crop's result would differ."""
        if self.filter_name is FilterName.REMOVE or self.has_camera_effects:
            return True
        # The generator and the tone refiner run at a fixed low resolution, so a downscaled layer is sufficient.
        if not self.is_full_scale:
            return False
        # A preview takes its tone from a thumbnail. The final result uses the full layer, as the command line does.
        return self.parameters.get("engine") == "diffusion" or (self.refines_tone and not self.request.is_preview)

    @property
    def mix_strength(self) -> float:
        """The part of `strength` that is applied to the cached result, so that changing it needs no core call."""
        strength = self.parameters["strength"]
        if self.filter_name is FilterName.REMOVE:  # A strength above 1 is an additional pass in the core.
            return 1 if self.request.show_mask else min(strength, 1)
        return strength if self.filter_name is FilterName.ADD and not self.has_camera_effects else 1

    @property
    def core_arguments(self) -> dict[str, Any]:
        """The parameters of the core call. The remaining parameters are applied to its result."""
        arguments = self.parameters.copy()
        if self.is_diffusion_pattern:
            return {"engine": "diffusion", "seed": arguments["seed"]}
        if self.filter_name is FilterName.REMOVE:
            del arguments["new_layer"]
            arguments["strength"] = max(arguments["strength"], 1)
        elif self.filter_name is FilterName.ADD and not self.has_camera_effects:
            del arguments["strength"]
        return arguments

    @property
    def cache_key(self) -> tuple[Any, ...]:
        """A value that is equal for all requests that the same core call serves."""
        view = None if self.requires_full_layer else (self.request.area, self.request.size)
        return self.filter_name, self.core_arguments, view

    def _uses_route(self, route: str) -> bool:
        return self.filter_name is FilterName.ADD and self.parameters["route"] == route and not self.uses_blend_layers
