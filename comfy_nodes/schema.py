"""Helpers that build node schemas and widgets from the core's parameter specs."""

from collections.abc import Iterable
from typing import Any

from comfy_api.latest import io

from ..core.parameters import SEED_SPEC, ParameterSpec

ModelSocket = io.Custom("MOIREKIT_MODEL")


def create_schema(
    node_id: str, display_name: str, *, aliases: list[str], has_notice: bool = False, **fields: Any
) -> io.Schema:
    """Create a schema in the pack's category.

    Args:
        node_id: The id that workflows store.
        display_name: The node's title. ComfyUI 0.3 searches only this and the id.
        aliases: Additional search terms.
        has_notice: Whether the node can show a notice, which ComfyUI must then resend when the node is cached.
        fields: Further arguments of `io.Schema`.
    """
    schema = io.Schema(node_id=node_id, display_name=display_name, category="image/moire", **fields)
    # ComfyUI 0.3's constructor does not accept these arguments.
    schema.search_aliases = ["moire", *aliases]
    schema.has_intermediate_output = has_notice
    return schema


def create_widgets(specs: Iterable[ParameterSpec]) -> list[io.Input]:
    """Create one widget per spec. All are optional, so an API prompt can omit those that keep their defaults."""
    return [_create_widget(spec) for spec in specs]


def create_mask_input() -> io.Input:
    return io.Mask.Input(
        "mask", optional=True, tooltip="The weight of the effect: white applies it fully, black keeps the input."
    )


def create_model_input(name: str, description: str) -> io.Input:
    return ModelSocket.Input(
        name, optional=True, tooltip=f"{description}, from Load Moiré Model. Default: the shipped model."
    )


def _create_widget(spec: ParameterSpec) -> io.Input:
    options = {"default": spec.default, "tooltip": spec.help, "optional": True}
    if spec.choices:
        return io.Combo.Input(spec.name, options=list(spec.choices), **options)
    if isinstance(spec.default, bool):
        return io.Boolean.Input(spec.name, **options)
    if isinstance(spec.default, str):
        return io.String.Input(spec.name, **options)
    options |= {"min": spec.minimum, "max": spec.maximum, "step": spec.step}
    if isinstance(spec.default, int):
        return io.Int.Input(spec.name, control_after_generate=spec.name == SEED_SPEC.name, **options)
    return io.Float.Input(spec.name, **options)
