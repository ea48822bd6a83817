import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from moirekit import MoirekitError, blend

UNIT_FLOATS = st.floats(0, 1)


def create_constant_image(*values, size=(2, 3)):
    return torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1).expand(-1, -1, *size)


def create_noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))


# Outputs of UniDemoiré's own blender, which clips grain merge before it applies the opacity.
@pytest.mark.parametrize(
    ("pattern", "image", "weight", "expected"),
    [
        (1, 1, 0.7, 1),
        (0, 0, 0.7, 0),
        (1, 0, 0.7, 0.12),
        (0, 1, 0.7, 0.18),
        (0.9, 0.8, 0.65, 0.804),
        (0.1, 0.2, 0.7, 0.026),
        (0.25, 0.6, 0.72, 0.22),
        (0.75, 0.75, 0.74, 0.66325),
    ],
)
def test_mix_matches_reference_outputs(pattern, image, weight, expected):
    assert (
        blend(create_constant_image(image), create_constant_image(pattern), weight=weight).sub(expected).abs().max()
        < 1e-6
    )


@settings(derandomize=True, deadline=None, max_examples=60)
@given(UNIT_FLOATS, UNIT_FLOATS, UNIT_FLOATS, UNIT_FLOATS, UNIT_FLOATS)
def test_each_mode_matches_its_formula(image, pattern, weight, multiply_opacity, merge_opacity):
    multiply = image + multiply_opacity * (image * pattern - image)
    merge = image + merge_opacity * (min(max(image + pattern - 0.5, 0), 1) - image)
    parameters = {"weight": weight, "multiply_opacity": multiply_opacity, "grain_merge_opacity": merge_opacity}
    for mode, expected in {
        "multiply": multiply,
        "grain-merge": merge,
        "mix": merge + weight * (multiply - merge),
    }.items():
        assert (
            blend(create_constant_image(image), create_constant_image(pattern), mode=mode, **parameters)
            .sub(expected)
            .abs()
            .max()
            < 1e-6
        )


@pytest.mark.parametrize("size", [(1, 1), (7, 90), (900, 700)])
def test_pattern_is_resized_to_image(size):
    images = create_noise(1, 3, 800, 700)
    torch.testing.assert_close(blend(images, create_constant_image(0.5, size=size), mode="multiply"), images / 2)


def test_pattern_alpha_is_opacity_and_image_alpha_is_preserved():
    images = create_noise(1, 4, 5, 6)
    result = blend(images, create_constant_image(0, 0, 0, 0.25), mode="multiply")
    torch.testing.assert_close(result[:, :3], images[:, :3] * 0.75)
    assert torch.equal(result[:, 3], images[:, 3])


def test_mask_restricts_blending():
    images, patterns, mask = (
        create_noise(2, 3, 4, 6),
        create_noise(1, 3, 9, 9),
        torch.arange(6).expand(4, 6).lt(3).float(),
    )
    result = blend(images, patterns, mask=mask)
    torch.testing.assert_close(result[..., :3], blend(images, patterns)[..., :3])
    assert torch.equal(result[..., 3:], images[..., 3:])


@pytest.mark.parametrize(("image_count", "pattern_count"), [(3, 1), (1, 3), (3, 3)])
def test_single_image_or_pattern_is_broadcast(image_count, pattern_count):
    images, patterns = create_noise(image_count, 3, 4, 5), create_noise(pattern_count, 3, 6, 6)
    assert torch.equal(blend(images, patterns)[2:], blend(images[-1:], patterns[-1:]))


@pytest.mark.parametrize(
    ("patterns", "parameters", "message"),
    [
        (create_noise(2, 3, 4, 4), {}, "2 patterns for 3 images"),
        (create_constant_image(float("nan")), {}, "pattern 0 has NaN"),
        (create_constant_image(1), {"weight": 1.5}, "weight must be from 0 to 1"),
        (create_constant_image(1), {"mode": "screen"}, "one of mix, multiply, grain-merge"),
    ],
)
def test_invalid_arguments_are_rejected(patterns, parameters, message):
    with pytest.raises(MoirekitError, match=message):
        blend(create_noise(3, 3, 4, 4), patterns, **parameters)
