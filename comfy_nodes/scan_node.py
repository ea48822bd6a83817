"""The node that turns photos of screens and slides into rectified pages."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from comfy_api.latest import io
from PIL import Image, ImageDraw
from torch import Tensor

from ..core.image_ops.progress import ProgressCallback
from ..core.pages.parameters import ENHANCE_SPEC, parse_corners
from ..core.parameters import REMOVE_SPECS, ParameterSpec
from .model_list import load_removal_models
from .notices import create_notice_output
from .runtime import convert_to_comfy_image, run_on_comfy_image
from .schema import create_model_input, create_schema, create_widgets

if TYPE_CHECKING:
    from ..core.models.descriptor import Model
    from ..core.pages.pipeline import ScanResult

_CORNERS_SPEC = ParameterSpec(
    "corners", "Corners", "", "Four x,y pairs in pixels, clockwise from the top left. Leave empty to detect the page."
)


class Scan(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return create_schema(
            "MoirekitScan",
            "Scan Page (Straighten, Demoiré)",
            aliases=["scan", "slide", "document", "rectify", "perspective correction", "keystone"],
            has_notice=True,
            description="Turns a photo of a screen or a slide into a page: removes moiré, rectifies and relights it.",
            inputs=[
                io.Image.Input("image", tooltip="Photos of screens or projected slides, as the camera took them."),
                create_model_input("model", "A remover"),
                create_model_input("finder", "A screen detector"),
                *create_widgets((ENHANCE_SPEC, _CORNERS_SPEC, *REMOVE_SPECS)),
            ],
            hidden=[io.Hidden.unique_id],
            outputs=[
                io.Image.Output(
                    display_name="pages", is_output_list=True, tooltip="One page per photo, as a list: sizes differ."
                ),
                io.Mask.Output(tooltip="White on the area of each photo that became its page."),
            ],
        )

    @classmethod
    def execute(
        cls,
        image: Tensor,
        model: "Model | None" = None,
        finder: "Model | None" = None,
        corners: str = "",
        **options: Any,
    ) -> io.NodeOutput:
        from ..core.pages.pipeline import ScanPipeline

        page_corners = parse_corners(corners, "corners") if corners.strip() else None

        def scan_batch(images: Tensor, progress: ProgressCallback, **pipeline_options: Any) -> "ScanResult":
            return ScanPipeline(**pipeline_options).process_batch(images, page_corners, progress)

        models = load_removal_models(model, finder, options.get("subject", "auto"))
        result = run_on_comfy_image(scan_batch, image, models=models, **options)
        height, width = image.shape[1:3]
        masks = torch.stack([_draw_page_mask(layout.corners, width, height) for layout in result.layouts])
        return io.NodeOutput(
            [convert_to_comfy_image(page[None]) for page in result.pages],
            convert_to_comfy_image(masks[:, None])[..., 0],
            ui=create_notice_output(cls.hidden.unique_id, result.format_notice("corners")),
        )


def _draw_page_mask(corners: np.ndarray | None, width: int, height: int) -> Tensor:
    """Return a (height, width) mask that is 1 inside the (4, 2) polygon `corners`, or everywhere if it is None."""
    if corners is None:
        return torch.ones(height, width)
    mask = Image.new("F", (width, height))
    ImageDraw.Draw(mask).polygon(corners.flatten().tolist(), fill=1)
    return torch.from_numpy(np.array(mask))
