"""The node classes. Each imports its core module on first execution, which keeps ComfyUI's startup fast."""

from typing import TYPE_CHECKING, Any

import torch
from comfy_api.latest import io
from torch import Tensor

from ..core.parameters import PITCH_SPEC, REMOVE_SPECS, TONE_SPECS, VIDEO_SPEC, ParameterSpec
from ..core.synthesis.parameters import (
    ADD_BATCH_SPECS,
    ADD_SPECS,
    BLEND_SPECS,
    CAMERA_EFFECT_SPECS,
    DESIGN_SPEC,
    GRATING_PATTERN_SPECS,
    PATTERN_BATCH_SPECS,
    PATTERN_SPECS,
    PRESET_SPEC,
)
from .model_list import (
    compute_model_fingerprint,
    list_models,
    load_core_model,
    load_model_if_required,
    load_removal_models,
    load_selected_model,
)
from .notices import create_notice_output
from .runtime import (
    convert_from_comfy_image,
    convert_to_comfy_image,
    run_core_function,
    run_on_comfy_image,
    transform_comfy_image,
)
from .schema import ModelSocket, create_mask_input, create_model_input, create_schema, create_widgets

if TYPE_CHECKING:
    from ..core.models.descriptor import Model

# The limits are those of ComfyUI's own nodes.
_DEFAULT_SIZE = 1024
_MAX_SIZE = 16384
_MAX_BATCH_SIZE = 4096
_SHAPE_SPECS = (
    ParameterSpec(
        "width",
        "Width",
        _DEFAULT_SIZE,
        "In pixels, unless an image is connected.",
        minimum=1,
        maximum=_MAX_SIZE,
        step=1,
    ),
    ParameterSpec(
        "height",
        "Height",
        _DEFAULT_SIZE,
        "In pixels, unless an image is connected.",
        minimum=1,
        maximum=_MAX_SIZE,
        step=1,
    ),
    ParameterSpec(
        "count", "Count", 1, "The number of patterns or animation frames.", minimum=1, maximum=_MAX_BATCH_SIZE, step=1
    ),
)
_GRATING_ONLY_PRESETS = frozenset(DESIGN_SPEC.choices) - frozenset(PRESET_SPEC.choices)


class Demoire(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return create_schema(
            "MoirekitDemoire",
            "Remove Moire, Descreen Fabric/Halftone (FC3DNet Demoiré)",
            aliases=["demoire", "remove moire", "descreen", "clean screen photo", "halftone", "fabric"],
            has_notice=True,
            description="Removes moiré from photos and videos of screens, from scans of print, and from fabric.",
            inputs=[
                io.Image.Input("image", tooltip="Photos or video frames, as the camera took them."),
                create_mask_input(),
                create_model_input("model", "A remover"),
                *create_widgets((*REMOVE_SPECS, VIDEO_SPEC, PITCH_SPEC)),
                create_model_input("finder", "A screen detector"),
            ],
            hidden=[io.Hidden.unique_id],
            outputs=[
                io.Image.Output(tooltip="The images without moiré."),
                io.Mask.Output(tooltip="White on the restored area: by default, the detected screens."),
            ],
        )

    @classmethod
    def execute(
        cls, image: Tensor, model: "Model | None" = None, finder: "Model | None" = None, **options: Any
    ) -> io.NodeOutput:
        from ..core.image_ops.batches import resize_mask
        from ..core.removal.pipeline import format_pitch_report, run_removal

        images = convert_from_comfy_image(image)
        subject = options.get("subject", "auto")
        mask = options.get("mask")
        models = load_removal_models(model, finder, subject, options.get("video", False))
        removal = run_on_comfy_image(run_removal, image, models=models, **options)
        if removal.detections:
            masks = torch.cat([detection.upsample_mask(images) for detection in removal.detections])
        elif mask is not None and mask.any():
            masks = torch.cat([resize_mask(mask, index, images) for index in range(len(images))])
        else:
            masks = torch.ones_like(images[:, :1])
        notice = removal.format_notice("the subject {}", "a mask") or format_pitch_report(removal.measured_pitches)
        ui_output = create_notice_output(cls.hidden.unique_id, notice)
        return io.NodeOutput(
            convert_to_comfy_image(removal.images), convert_to_comfy_image(masks.float())[..., 0], ui=ui_output
        )


class ScreenPhoto(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return create_schema(
            "MoirekitScreenPhoto",
            "Add Moire (Screen Photo)",
            aliases=["add moire", "moire effect", "photo of a monitor", "lcd", "crt", "recapture"],
            description="Makes images look like photos of a screen, with realistic moiré.",
            inputs=[
                io.Image.Input("image", tooltip="What the screen shows."),
                create_mask_input(),
                create_model_input("tone_model", "The paper route's tone refiner"),
                create_model_input("generator", "The diffusion engine's generator"),
                *create_widgets(ADD_SPECS + ADD_BATCH_SPECS + CAMERA_EFFECT_SPECS),
            ],
            outputs=[io.Image.Output(tooltip="The photos. Without perspective, they are aligned with the images.")],
        )

    @classmethod
    def execute(
        cls, image: Tensor, tone_model: "Model | None" = None, generator: "Model | None" = None, **options: Any
    ) -> io.NodeOutput:
        from ..core.synthesis.pipeline import add

        is_paper_route = options.get("route") == "paper"
        models = {
            "tone_model": load_model_if_required(tone_model, "tone", is_paper_route),
            "generator": load_model_if_required(
                generator, "generator", is_paper_route and options.get("engine") == "diffusion"
            ),
        }
        return io.NodeOutput(transform_comfy_image(add, image, models=models, **options))


class PatternSampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return create_schema(
            "MoirekitPatternSampler",
            "Moiré Pattern Sampler",
            aliases=["moire pattern sampler", "moire texture", "moire animation", "interference"],
            description="Makes moiré patterns, which are photos of a white screen: one, a batch or an animation.",
            inputs=[
                io.Image.Input("image", optional=True, tooltip="An image that sets the patterns' size."),
                create_model_input("model", "The diffusion engine's generator"),
                *create_widgets(_SHAPE_SPECS + PATTERN_SPECS + PATTERN_BATCH_SPECS),
            ],
            outputs=[io.Image.Output(display_name="pattern", tooltip="The patterns, or the animation's frames.")],
        )

    @classmethod
    def execute(
        cls,
        image: Tensor | None = None,
        model: "Model | None" = None,
        width: int = _DEFAULT_SIZE,
        height: int = _DEFAULT_SIZE,
        **options: Any,
    ) -> io.NodeOutput:
        from ..core.synthesis.patterns import sample_pattern

        if image is not None:
            height, width = convert_from_comfy_image(image).shape[2:]
        if options.get("preset") in _GRATING_ONLY_PRESETS and options.get("engine", "physical") == "physical":
            options["engine"] = "gratings"
        models = {"model": load_model_if_required(model, "generator", options.get("engine") == "diffusion")}
        patterns = run_core_function(
            sample_pattern, width, height, pixel_count=width * height, models=models, **options
        )
        return io.NodeOutput(convert_to_comfy_image(patterns))


class Gratings(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return create_schema(
            "MoirekitGratings",
            "Moiré Gratings (Op Art)",
            aliases=["gratings", "op art", "interference lines", "rings"],
            description="Draws crisp lines, rings, rays, dots or waves that interfere: one, a batch or an animation.",
            inputs=[
                io.Image.Input("image", optional=True, tooltip="An image that sets the size and displaces a grating."),
                *create_widgets(_SHAPE_SPECS + GRATING_PATTERN_SPECS + PATTERN_BATCH_SPECS),
            ],
            outputs=[io.Image.Output(display_name="pattern", tooltip="The patterns; with alpha if paper is none.")],
        )

    @classmethod
    def execute(cls, image: Tensor | None = None, **options: Any) -> io.NodeOutput:
        if image is not None:
            options |= {"picture": convert_from_comfy_image(image)} | ({"count": len(image)} if len(image) > 1 else {})
        return PatternSampler.execute(image, engine="gratings", **options)


class Blender(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return create_schema(
            "MoirekitBlender",
            "Grain-Merge/Multiply Blender",
            aliases=["moire blend", "grain merge", "multiply", "overlay pattern"],
            description="Blends a moiré pattern over images, using a mix of multiply and grain merge.",
            inputs=[
                io.Image.Input("image", tooltip="The clean images."),
                io.Image.Input(
                    "pattern", optional=True, tooltip="Stretched to fit. Default: the Moiré Pattern Sampler's default."
                ),
                create_mask_input(),
                *create_widgets(BLEND_SPECS),
            ],
            outputs=[io.Image.Output(tooltip="The blends.")],
        )

    @classmethod
    def execute(cls, image: Tensor, pattern: Tensor | None = None, **options: Any) -> io.NodeOutput:
        from ..core.synthesis.blend import blend

        patterns = convert_from_comfy_image(PatternSampler.execute(image)[0] if pattern is None else pattern)
        return io.NodeOutput(transform_comfy_image(blend, image, patterns, models={}, **options))


class ToneRefiner(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return create_schema(
            "MoirekitToneRefiner",
            "Tone Refiner",
            aliases=["moire tone", "trn", "unidemoire"],
            description="Adjusts the tone of an image and pattern blend to match a real photo of a screen.",
            inputs=[
                io.Image.Input("image", tooltip="Blends, from the Grain-Merge/Multiply Blender."),
                create_mask_input(),
                create_model_input("model", "A tone refiner"),
                *create_widgets(TONE_SPECS),
            ],
            outputs=[io.Image.Output(tooltip="The refined images.")],
        )

    @classmethod
    def execute(cls, image: Tensor, model: "Model | None" = None, **options: Any) -> io.NodeOutput:
        from ..core.synthesis.pipeline import refine_tone

        return io.NodeOutput(
            transform_comfy_image(refine_tone, image, models={"model": load_core_model(model, "tone")}, **options)
        )


class LoadModel(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return create_schema(
            "MoirekitLoadModel",
            "Load Moiré Model",
            aliases=["load moire model", "demoire model", "esdnet", "mbcnn"],
            description="Loads a remover, screen detector, tone refiner or generator to replace the shipped one.",
            inputs=[
                io.Combo.Input(
                    "name",
                    options=list(list_models()),
                    optional=True,
                    tooltip="A shipped model, or a directory in models/moirekit.",
                ),
                io.String.Input(
                    "repository",
                    default="",
                    optional=True,
                    tooltip="owner/repo or owner/repo@revision on the Hugging Face Hub. If given, name is ignored.",
                ),
            ],
            outputs=[ModelSocket.Output(display_name="model", tooltip="For the model input of another moirekit node.")],
        )

    @classmethod
    def fingerprint_inputs(cls, name: str | None = None, **_: Any) -> Any:
        return compute_model_fingerprint(name)

    @classmethod
    def execute(cls, name: str | None = None, repository: str = "") -> io.NodeOutput:
        return io.NodeOutput(load_selected_model(name, repository))
