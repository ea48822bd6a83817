"""Evening out a page's light and color."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ..image_ops.filters import compute_bounded_size, resize_images
from .background import Background, estimate_background
from .edges import Array, Mask
from .text import find_words

_THUMBNAIL_SIZE = 768
_FIELD_SIZE = 170
_MIN_FIELD_SIZE = 8
_MIN_DIVISOR = 0.04
_FILL_STRIDE = 8

# A page is a document if the total width of its words, in page widths, times its background fraction is this large.
_MIN_TEXT_EVIDENCE = 0.15
_MIN_BACKGROUND_FRACTION = 0.15
# A page without legible words is a document if it has little but background and thin lines, inside its title bars.
_MIN_PLAIN_BACKGROUND_FRACTION = 0.5
_MAX_SOLID_FRACTION = 0.03
_MAX_SLIDE_SOLID_FRACTION = 0.1
_MIN_SLIDE_ASPECT_RATIO = 1.2
_BAR_FRACTION = 0.16
_MIN_SOLID_CONTRAST = 0.15
_MIN_SOLID_CELLS = 3
_MIN_PAPER_LEVEL = 0.25
# Projectors and white balance tint white this much. A more saturated background is the slide's own color.
_MAX_PAPER_SATURATION = 0.7
_MAX_DARK_LEVEL = 0.5

# Levels relative to the background.
_WHITE_POINT_RANGE = (0.92, 0.975)
_NOISE_PERCENTILE = 3
_INK_PERCENTILE = 0.2
_EDGE_FRACTION = 0.03
_BLACK_POINT_FRACTION = 0.75
_MAX_BLACK_POINT = 0.6

_DARK_PERCENTILE = 15
_MAX_GLARE_LEVEL = 0.3
_PHOTO_PERCENTILES = (0.1, 99.9)
_MAX_PHOTO_BLACK_POINT = 0.1
_MIN_PHOTO_WHITE_POINT = 0.5


@dataclass(frozen=True, eq=False)
class _ToneMap:
    """output = gain·input + offset. Each is a field of shape (1 or 3, rows, columns), at any resolution."""

    gain: Array
    offset: Array


def correct_illumination(page: Tensor, is_outside: Tensor | None, enhance: str) -> Tensor:
    """Even out the light and color of a page in place, and fill the part of it that lies outside the photo.

    Args:
        page: Shape (1, 3, H, W), in [0, 1].
        is_outside: A boolean mask of the pixels outside the photo, shape (1, 1, H, W), or None.
        enhance: A choice of `ENHANCE_SPEC`.

    Returns:
        `page`.
    """
    thumbnail = resize_images(page, *compute_bounded_size(page, _THUMBNAIL_SIZE)).cpu()
    cells = resize_images(thumbnail, *compute_bounded_size(thumbnail, _FIELD_SIZE))[0].contiguous().numpy()
    is_valid = np.ones(cells.shape[1:], bool)
    if is_outside is not None:
        is_valid = F.interpolate(is_outside.view(torch.uint8), is_valid.shape)[0, 0].cpu().numpy() == 0

    tone_map = None
    if enhance == "photo":
        tone_map = _stretch_levels(thumbnail.numpy())
    elif enhance != "none" and is_valid.any() and min(is_valid.shape) >= _MIN_FIELD_SIZE:
        tone_map = _choose_document_map(thumbnail, cells, is_valid, is_forced=enhance == "document")
    if tone_map:
        page.mul_(_resize_field(tone_map.gain, page)).add_(_resize_field(tone_map.offset, page)).clamp_(0, 1)
    if is_outside is not None:
        # Outside the photo the page repeats the photo's border, whose median is the least conspicuous color.
        border = page[0, :, ::_FILL_STRIDE, ::_FILL_STRIDE][:, is_outside[0, 0, ::_FILL_STRIDE, ::_FILL_STRIDE]]
        if border.numel():
            torch.where(is_outside, border.median(1).values[:, None, None], page, out=page)
    return page


def _choose_document_map(thumbnail: Tensor, cells: Array, is_valid: Mask, is_forced: bool) -> _ToneMap | None:
    """Return the map for a light or a dark document, or None for a photo or a colored slide, unless `is_forced`."""
    background = estimate_background(cells, is_valid)
    if background is None:
        return None
    gray, gray_field = thumbnail[0].mean(0).numpy(), _resize_field(background.field, thumbnail)[0].mean(0).numpy()
    ratios = gray / gray_field.clip(_MIN_DIVISOR)
    is_clear = F.interpolate(torch.from_numpy(background.is_visible).float()[None, None], gray.shape)[0, 0].numpy() > 0
    # The gaps between dark letters are bright strokes too, so each polarity is clipped at the background.
    dark_text_length = _measure_text_length((1 - ratios).clip(0), is_clear)
    bright_text_length = _measure_text_length((gray - gray_field).clip(0), is_clear)
    color = np.median(background.colors, 1)
    # Dilation restores the cells that only a neighboring stroke kept from being flat.
    fraction = ndimage.maximum_filter(background.is_visible, 3)[is_valid].mean()
    is_solid = np.abs(cells - background.field).max(0) > _MIN_SOLID_CONTRAST * color.max()
    is_solid = _crop_edges(ndimage.minimum_filter(is_solid & is_valid, _MIN_SOLID_CELLS), _BAR_FRACTION)
    is_slide = gray.shape[1] >= _MIN_SLIDE_ASPECT_RATIO * gray.shape[0]
    max_solid_fraction = _MAX_SLIDE_SOLID_FRACTION if is_slide else _MAX_SOLID_FRACTION
    is_plain = fraction >= _MIN_PLAIN_BACKGROUND_FRACTION and is_solid.mean() <= max_solid_fraction
    text_evidence = fraction * max(dark_text_length, bright_text_length)
    has_text = fraction >= _MIN_BACKGROUND_FRACTION and text_evidence >= _MIN_TEXT_EVIDENCE
    if not (is_forced or has_text or is_plain):
        return None
    is_saturated = color.min() < (1 - _MAX_PAPER_SATURATION) * color.max()
    if bright_text_length <= dark_text_length and color.max() >= _MIN_PAPER_LEVEL:
        if is_saturated and not is_forced:
            return None
        return _whiten_background(background, ratios, is_clear, has_picture=is_solid.mean() > _MAX_SOLID_FRACTION)
    return _remove_glare(background)


def _measure_text_length(contrast: Array, is_clear: Mask) -> float:
    """Return the total width, in page widths, of the words in `contrast` that are next to visible background."""
    length = 0
    for left, top, right, bottom in find_words(contrast).astype(int):
        margin = max(bottom - top, 2 * _THUMBNAIL_SIZE // _FIELD_SIZE)
        if is_clear[max(0, top - margin) : bottom + margin, max(0, left - margin) : right + margin].any():
            length += right - left
    return length / contrast.shape[1]


def _whiten_background(background: Background, ratios: Array, is_clear: Mask, has_picture: bool) -> _ToneMap:
    """Divide by the background, clip its noise to white, and darken washed-out ink unless the page `has_picture`."""
    white = np.clip(np.percentile(ratios[is_clear], _NOISE_PERCENTILE), *_WHITE_POINT_RANGE)
    ink_level = np.percentile(_crop_edges(ratios, _EDGE_FRACTION), _INK_PERCENTILE)
    black = 0 if has_picture else min(_BLACK_POINT_FRACTION * ink_level, _MAX_BLACK_POINT)
    gain = 1 / (background.field.clip(_MIN_DIVISOR) * (white - black))
    return _ToneMap(gain, np.full((1, 1, 1), -black / (white - black)))


def _remove_glare(background: Background) -> _ToneMap | None:
    """Subtract the light by which a dark background exceeds its darker parts, and keep white as it is."""
    color = np.percentile(background.colors, _DARK_PERCENTILE, axis=1)
    if color.max() > _MAX_DARK_LEVEL:
        return None
    glare = (background.field - color[:, None, None]).clip(0)
    # A soft limit, equal for all channels, leaves neither a contour nor a tint around a strong reflection.
    glare /= np.hypot(1, glare.max(0) / _MAX_GLARE_LEVEL)
    gain = 1 / (1 - glare / (1 - color[:, None, None]))
    return _ToneMap(gain, 1 - gain)


def _stretch_levels(thumbnail: Array) -> _ToneMap:
    """Stretch all channels alike over the whole page, which keeps the order of the tones and their hues."""
    black, white = np.percentile(thumbnail, _PHOTO_PERCENTILES)
    black = min(black, _MAX_PHOTO_BLACK_POINT)
    gain = np.full((1, 1, 1), 1 / (max(white, _MIN_PHOTO_WHITE_POINT) - black))
    return _ToneMap(gain, -black * gain)


def _crop_edges(image: np.ndarray, fraction: float) -> np.ndarray:
    top, left = (int(fraction * length) for length in image.shape)
    return image[top : image.shape[0] - top, left : image.shape[1] - left]


def _resize_field(field: Array, image: Tensor) -> Tensor:
    """Interpolate a field of shape (C, rows, columns) to the size of a 1×3×H×W image. A constant stays one value."""
    tensor = torch.from_numpy(field).to(image).contiguous()[None]
    return tensor if field.size == 1 else F.interpolate(tensor, image.shape[2:], mode="bilinear")
