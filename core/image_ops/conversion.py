"""PIL images and NumPy arrays as the arguments and results of the public calls."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, cast, overload

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..errors import MoirekitError
from .color import count_color_channels
from .validation import check_size

type _Image = Image.Image | np.ndarray
type Images = _Image | Sequence[_Image]
"""One image, an array of shape (B, H, W, C), or a list of images with equal shapes."""

type ResultKind = Literal["images", "masks", "pages", "coordinates", "other"]

_MAX_CHANNELS = 4
_NATIVE_MODES = ("L", "LA", "RGB", "RGBA", "F", "I;16", "I;16L", "I;16B")
_INTEGER_DTYPES = (np.uint8, np.uint16)


class ImageFunction[**P, R](Protocol):
    """A function with the signature `P` on tensors, which also accepts other image types."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, images: Images, *args: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, *args: Any, picture: Images, **kwargs: Any) -> R: ...


def accept_image_types[**P, R](result_kind: ResultKind) -> Callable[[Callable[P, R]], ImageFunction[P, R]]:
    """Create a decorator that converts the arguments `images`, `patterns`, `picture` and `mask` to tensors.

    Args:
        result_kind: What the function returns, which is converted to the type of `images`. `images` and `masks` are
            (B, C, H, W) tensors, `pages` is a list of (C, H, W) tensors, and `coordinates` is a list of tensors that
            become NumPy arrays. `other` is not converted.

    Returns:
        The decorator. Tensors pass through it unchanged.
    """

    def decorate(function: Callable[P, R]) -> ImageFunction[P, R]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def call_with_tensors(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            arguments, input_format = bound.arguments, None
            for name in ("images", "patterns", "picture"):
                if _is_convertible(arguments.get(name)):
                    arguments[name], image_format = _convert_images(arguments[name], name)
                    input_format = image_format if name == "images" else input_format
            if _is_convertible(arguments.get("mask")):
                arguments["mask"] = _convert_mask(arguments["mask"])
            if input_format and isinstance(arguments.get("mask"), Tensor):
                input_format.check_mask_orientation(arguments["mask"])
            result = function(*bound.args, **bound.kwargs)
            return input_format.convert_result(result, result_kind) if input_format else result

        return cast(ImageFunction[P, R], call_with_tensors)

    return decorate


@dataclass(frozen=True)
class _InputFormat:
    """What is needed to convert a result back to the type of an argument.

    Attributes:
        container: Whether the argument was one image, a list, or an array with a batch dimension.
        dtype: The type of its samples.
        has_channel_axis: False for grayscale images of shape (H, W).
        pil_info: The `info` of each PIL image. Empty for arrays.
        stored_size: The (height, width) before the EXIF orientation was applied, if that differs.
    """

    container: Literal["single", "list", "array"]
    dtype: np.dtype
    has_channel_axis: bool
    pil_info: list[dict[Any, Any]]
    stored_size: tuple[int, int] | None = None

    def check_mask_orientation(self, mask: Tensor) -> None:
        if tuple(mask.shape[-2:]) == self.stored_size:
            raise MoirekitError(
                f"mask must match the upright image, but it has the size before the EXIF rotation, "
                f"{mask.shape[-1]}×{mask.shape[-2]}; create it from PIL.ImageOps.exif_transpose(image)"
            )

    def convert_result(self, result: Any, kind: ResultKind) -> Any:
        if kind == "other":
            return result
        if kind == "coordinates":
            items: list[Any] = [points.cpu().numpy() for points in result]
        else:
            items = [self._convert_image(image, index, kind) for index, image in enumerate(result)]
        if self.container == "single" and len(items) == 1:
            return items[0]
        if self.container == "list" or self.pil_info or kind in ("pages", "coordinates"):
            return items
        return np.stack(items)

    def _convert_image(self, image: Tensor, index: int, kind: ResultKind) -> _Image:
        dtype = np.dtype(np.uint8) if self.pil_info and kind != "images" else self.dtype
        if dtype.type in _INTEGER_DTYPES:
            image = image.clamp(0, 1).mul_(np.iinfo(dtype).max).round_()
        pixels = image.permute(1, 2, 0).cpu().numpy().astype(dtype, order="C", copy=False)
        if pixels.shape[2] == 1 and (kind == "masks" or not self.has_channel_axis):
            pixels = pixels[..., 0]
        if not self.pil_info:
            return pixels
        pil_image = Image.fromarray(pixels)
        info = self.pil_info[index % len(self.pil_info)]
        if kind == "images":
            pil_image.info = info.copy()
        elif kind == "pages" and self.has_channel_axis and "icc_profile" in info:
            pil_image.info["icc_profile"] = info["icc_profile"]
        return pil_image


def _is_convertible(value: object) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(item, Image.Image | np.ndarray) for item in value)
    return isinstance(value, Image.Image | np.ndarray)


def _convert_images(value: Images, name: str) -> tuple[Tensor, _InputFormat]:
    """Convert the argument `name` to a channels-last float32 tensor, shape (B, C, H, W)."""
    if isinstance(value, np.ndarray) and value.ndim == 4:
        container, items = "array", list(value)
    elif isinstance(value, Image.Image | np.ndarray):
        container, items = "single", [value]
    else:
        container, items = "list", value
    if not items:
        raise MoirekitError(f"{name} must contain at least one image, got an empty array")
    batch, dtype, pil_info, stored_size = None, None, [], None
    for index, item in enumerate(items):
        if isinstance(item, Image.Image):
            upright = _normalize_pil_image(item, name)
            stored_size = stored_size if upright.size == item.size else (item.height, item.width)
            pil_info.append(upright.info)
            item = np.asarray(upright)
        _check_array(item, name)
        if batch is None:
            batch, dtype = np.empty((len(items), *item.shape), np.float32), item.dtype
        elif (item.shape, item.dtype) != (batch.shape[1:], dtype):
            raise MoirekitError(
                f"{name} must all have the shape {batch.shape[1:]} and the dtype {dtype} of the first, but image "
                f"{index} has {item.shape} and {item.dtype}; make one call for each"
            )
        white_level = np.iinfo(item.dtype).max if item.dtype.type in _INTEGER_DTYPES else 1
        np.divide(item, white_level, out=batch[index, ...], dtype=np.float32)
    assert batch is not None and dtype is not None
    has_channel_axis = batch.ndim == 4
    tensor = torch.from_numpy(batch if has_channel_axis else batch[..., None]).permute(0, 3, 1, 2)
    return tensor, _InputFormat(container, dtype, has_channel_axis, pil_info, stored_size)


def _normalize_pil_image(image: Image.Image, name: str) -> Image.Image:
    """Return an upright copy in a grayscale or RGB mode, with any transparency as an alpha channel."""
    check_size(*image.size)
    if image.mode == "I":
        raise MoirekitError(f"{name} must have a defined white level, got the PIL mode I; convert it to I;16 or L")
    image = ImageOps.exif_transpose(image)
    has_color_key = image.mode in ("L", "RGB") and image.has_transparency_data
    if image.mode in _NATIVE_MODES and not has_color_key:
        return image
    color_mode = "L" if image.mode in ("1", "L", "La") else "RGB"
    converted = image.convert(f"{color_mode}A" if image.has_transparency_data else color_mode)
    if image.mode == "CMYK":
        converted.info.pop("icc_profile", None)  # It does not describe the RGB samples.
    return converted


def _check_array(pixels: np.ndarray, name: str) -> None:
    if pixels.dtype.type not in _INTEGER_DTYPES and pixels.dtype.kind != "f":
        raise MoirekitError(f"{name} must have the dtype uint8, uint16 or a float in [0, 1], got {pixels.dtype}")
    if not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= _MAX_CHANNELS)):
        raise MoirekitError(
            f"{name} must be channels-last, H×W, H×W×C or B×H×W×C with 1 to {_MAX_CHANNELS} channels, "
            f"got an image of shape {pixels.shape}"
        )
    check_size(pixels.shape[1], pixels.shape[0])


def _convert_mask(mask: Images) -> Tensor:
    """Convert to shape (B, 1, H, W): the mean of the color channels, multiplied by alpha."""
    if isinstance(mask, np.ndarray) and mask.ndim == 3 and mask.shape[2] > _MAX_CHANNELS:
        mask = mask[..., None]  # One mask per image.
    if isinstance(mask, np.ndarray):
        mask = _convert_binary_mask(mask)
    elif not isinstance(mask, Image.Image):
        mask = [_convert_binary_mask(item) if isinstance(item, np.ndarray) else item for item in mask]
    tensor, _ = _convert_images(mask, "mask")
    color_count = count_color_channels(tensor)
    values = tensor[:, :color_count].mean(1, keepdim=True)
    return values * tensor[:, color_count:] if tensor.shape[1] > color_count else values


def _convert_binary_mask(mask: np.ndarray) -> np.ndarray:
    """Booleans, and integers that are all 0 or 1, are labels and not samples of an 8-bit or 16-bit image."""
    return mask.astype(np.float32) if mask.dtype.kind in "biu" and mask.max(initial=0) <= 1 else mask
