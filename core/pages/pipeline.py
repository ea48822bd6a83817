"""The scan pipeline, and the public functions `scan` and `find_pages`."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..devices import Device
from ..errors import MoirekitError
from ..image_ops.batches import extract_color_channels
from ..image_ops.color import count_color_channels
from ..image_ops.conversion import accept_image_types
from ..image_ops.progress import ProgressCallback, split_progress
from ..image_ops.validation import check_batch_size, check_images
from ..models import ModelSource
from ..removal.pipeline import RemovalPipeline
from ..removal.subjects import DEFAULT_SUBJECT
from .edges import Array
from .geometry import is_convex_clockwise
from .illumination import correct_illumination
from .layout import PageLayout, find_page_corners, plan_layout
from .parameters import ENHANCE_SPEC
from .rectification import rectify_page

type Corners = Tensor | np.ndarray | Sequence[Any]

# How far given corners may lie outside the image, in image sizes.
_MAX_CORNER_OVERHANG = 0.5


class PageWarning(UserWarning):
    """`scan` found no page in an image and kept its geometry, or found several and kept one."""


class ScanResult(NamedTuple):
    """One page of shape (3, H, W) for each image, and the layout from which it was cut."""

    pages: list[Tensor]
    layouts: list[PageLayout]

    def format_notice(self, corners_name: str) -> str | None:
        """Return a message about the images with no page or with several, or None if there are none.

        Args:
            corners_name: What the front end calls the `corners` parameter.
        """

        def format_scope(count: int) -> str:
            return f" in {count} of {len(self.layouts)} images" if len(self.layouts) > 1 else ""

        notices = []
        if count := sum(layout.corners is None for layout in self.layouts):
            notices.append(f"no page was found{format_scope(count)}, so nothing was straightened or cropped there")
        if count := sum(layout.omitted_page_count > 0 for layout in self.layouts):
            notices.append(f"several pages were found{format_scope(count)}, and only the best was kept")
        return "; ".join([*notices, f"to choose the page, use {corners_name}"]) if notices else None


class ScanPipeline:
    """Runs the stages on each image: remove moiré, plan the layout, rectify, correct the illumination.

    Moiré is removed first, since resampling a pixel grid aliases it again. The arguments are those of `scan`.
    """

    def __init__(self, *, enhance: str = "auto", **removal_options: Any) -> None:
        self._enhance = ENHANCE_SPEC.validate_value(enhance)
        self._removal = RemovalPipeline(**removal_options)

    @torch.no_grad()
    def process_batch(
        self, images: Tensor, corners: Corners | None = None, progress: ProgressCallback | None = None
    ) -> ScanResult:
        """Scan a batch. `scan` describes the arguments."""
        check_images(images)
        given_corners = None if corners is None else _validate_corners(corners, images)
        result = ScanResult([], [])
        for index in range(len(images)):
            image = _convert_to_rgb(images[index : index + 1])
            removal = self._removal.process_batch(image, progress=split_progress(progress, index, len(images)))
            if given_corners is None:
                # A subject that skips detection declares the whole image a screen.
                screen_mask = removal.detections[0].cell_mask if removal.detections else torch.ones(1, 1, 1, 1)
                layout = plan_layout(removal.images, screen_mask)
            else:
                layout = PageLayout(given_corners[index % len(given_corners)])
            page, is_outside = removal.images, None
            if layout.corners is not None:
                page, is_outside = rectify_page(page, layout.corners)
            result.pages.append(correct_illumination(page, is_outside, self._enhance)[0].to(images))
            result.layouts.append(layout)
        return result


@accept_image_types("pages")
def scan(
    images: Tensor,
    *,
    corners: Corners | None = None,
    enhance: str = "auto",
    subject: str = DEFAULT_SUBJECT,
    strength: float = 1.0,
    model: ModelSource = None,
    finder: ModelSource = None,
    device: Device = None,
    dtype: torch.dtype | None = None,
    tile: int | None = None,
    progress: ProgressCallback | None = None,
) -> list[Tensor]:
    """Turn photos of screens and projected slides into pages: remove moiré, straighten, crop and even out the light.

    `subject` and the arguments after it are those of `remove`.

    Args:
        images: Floating-point images in [0, 1], shape (B, C, H, W) with 1 to 4 channels. Alpha is composited on white.
        corners: The page's (x, y) corners in pixels, clockwise from its top left, in place of detection. Shape (4, 2)
            for all images, or (B, 4, 2).
        enhance: "auto" evens out a document and leaves a photo as it is, "document" always evens out the background,
            "photo" only stretches the levels, and "none" keeps the tones.

    Returns:
        One page in [0, 1] for each image, shape (3, H', W'), with the dtype and device of `images`.

    Warns:
        PageWarning: If an image has no evidence of a page, and is therefore neither warped nor cropped; or if it shows
            several projections, of which the best is kept.
    """
    pipeline = ScanPipeline(
        enhance=enhance,
        subject=subject,
        strength=strength,
        model=model,
        finder=finder,
        device=device,
        dtype=dtype,
        tile=tile,
    )
    result = pipeline.process_batch(images, corners, progress)
    if notice := result.format_notice("corners"):
        warnings.warn(notice, PageWarning, stacklevel=3)  # Past the decorator.
    return result.pages


@accept_image_types("coordinates")
@torch.no_grad()
def find_pages(images: Tensor) -> list[Tensor]:
    """Find the screens and projected slides that have at least two sides in view. No network runs.

    Args:
        images: Floating-point images in [0, 1], shape (B, C, H, W) with 1 to 4 channels.

    Returns:
        For each image, float32 (x, y) corners in pixels on the device of `images`, shape (N, 4, 2): clockwise from the
        top left, and the best page first. The image's border stands in for a side that is out of view.
    """
    check_images(images)
    return [
        torch.from_numpy(find_page_corners(_convert_to_rgb(image[None]))).float().to(images.device) for image in images
    ]


def _convert_to_rgb(image: Tensor) -> Tensor:
    """Convert a (1, C, H, W) image to float32 RGB in [0, 1], composited on white."""
    colors = extract_color_channels(image)[1]
    if image.shape[1] > count_color_channels(image):
        colors = 1 + (colors - 1) * image[:, -1:].float().nan_to_num().clamp(0, 1)
    return colors.expand(-1, 3, -1, -1)


def _validate_corners(corners: Corners, images: Tensor) -> Array:
    """Return `corners` with shape (1 or B, 4, 2), or raise a MoirekitError that says what is wrong with them."""
    try:
        if isinstance(corners, Sequence):
            corners = [item.tolist() if isinstance(item, Tensor | np.ndarray) else item for item in corners]
        tensor = torch.as_tensor(corners).detach().cpu().double()
    except (TypeError, ValueError, RuntimeError) as error:
        raise MoirekitError(f"corners must be numbers of shape 4×2 or B×4×2 ({error})") from error
    if tensor.ndim not in (2, 3) or tensor.shape[-2:] != (4, 2):
        raise MoirekitError(f"corners must have the shape 4×2 or B×4×2, not {tuple(tensor.shape)}")
    tensor = tensor.reshape(-1, 4, 2)
    check_batch_size(tensor, len(images), "sets of corners")
    height, width = images.shape[2:]
    for page in tensor.numpy():
        values = " ".join(f"{x:g},{y:g}" for x, y in page)
        if not (np.abs(page / (width, height) - 0.5) <= 0.5 + _MAX_CORNER_OVERHANG).all():
            raise MoirekitError(f"corners must lie in or near the image of {width}×{height} pixels, not at {values}")
        if not is_convex_clockwise(page):
            raise MoirekitError(f"corners must run clockwise around a convex page, from its top left, not {values}")
    return tensor.numpy()
