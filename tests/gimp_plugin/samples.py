"""Test pixels in GIMP's formats, and the filters' expected results, computed independently of the worker."""

import numpy as np
import torch

import moirekit


def get_white_level(dtype):
    return np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else 1


def generate_pixels(width, height, channels, dtype, seed=0):
    """Return colored bands and noise that use every bit of `dtype`. Alpha includes 0, 1 and partial values."""
    rng = np.random.default_rng(seed)
    y, x, channel = np.ogrid[:height, :width, :channels]
    values = 0.5 + 0.3 * np.sin(x / 4 + y / 9 + 2 * channel) + rng.uniform(-0.19, 0.19, (height, width, channels))
    if channels in (2, 4):
        values[..., -1] = rng.uniform(-0.2, 1.6, (height, width)).clip(0, 1)
    return (values * get_white_level(dtype)).astype(dtype)


def get_color_channels(pixels):
    return pixels[..., : 3 if pixels.shape[2] >= 3 else 1]


def convert_to_encoded(pixels, is_linear):
    """Return the gamma-encoded color channels as float64, with white at 1."""
    values = get_color_channels(pixels).astype(np.float64) / get_white_level(pixels.dtype)
    return (
        np.where(values > 0.0031308, 1.055 * abs(values) ** (1 / 2.4) - 0.055, 12.92 * values) if is_linear else values
    )


def compute_expected(filter_name, values, pixels, is_linear, mask=None):
    """Return the Python API's result in the format of `convert_to_encoded`. `mask` has shape (H, W, 1)."""
    original = convert_to_encoded(pixels, is_linear)
    image = torch.from_numpy(original).float().permute(2, 0, 1)[None]
    values = dict(values)
    if filter_name == "remove":
        filtered = moirekit.remove(image, mask=None if mask is None else torch.from_numpy(mask[..., 0] > 0), **values)
    elif filter_name in ("pattern", "gratings"):
        values |= {"engine": filter_name, "picture": image} if filter_name == "gratings" else {}
        filtered = moirekit.sample_pattern(*original.shape[1::-1], **values)
        if original.shape[2] == 1:
            filtered = (filtered * torch.tensor([0.299, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True)
    elif values.pop("layers", False):
        strength = values.pop("strength", 1)
        blended = moirekit.blend(image, moirekit.sample_pattern(*original.shape[1::-1], **values))
        filtered = (
            torch.lerp(image, blended, strength) if strength <= 1 else torch.lerp(image, blended, strength).clip(0, 1)
        )
    else:
        filtered = moirekit.add(image, **values)
    return original + (filtered[0].permute(1, 2, 0).numpy() - original) * (1 if mask is None else mask)


def assert_filtered(result, filter_name, values, pixels, is_linear, mask=None):
    """Assert that `result` matches the API within its precision, and that alpha and unselected pixels are bit-exact."""
    color_count = get_color_channels(pixels).shape[2]
    assert np.array_equal(result[..., color_count:], pixels[..., color_count:])
    if mask is not None:
        outside = mask[..., 0] == 0
        assert np.array_equal(result[outside], pixels[outside])
    expected = compute_expected(filter_name, values, pixels, is_linear, mask)
    quantization_step = (
        np.spacing(result.dtype.type(2)) if result.dtype.kind == "f" else 1 / get_white_level(result.dtype)
    )
    # The remover may run in bfloat16, where the input's last bit can change a rounding.
    compute_error = 4e-3 if filter_name == "remove" and (is_linear or result.itemsize > 2) else 2e-5
    tolerance = float(quantization_step) * (6.5 if is_linear else 0.51) + compute_error
    np.testing.assert_allclose(convert_to_encoded(result, is_linear), expected, rtol=0, atol=tolerance)
    assert abs(expected - convert_to_encoded(pixels, is_linear)).max() > tolerance, (
        "the filter's effect is within the tolerance"
    )
