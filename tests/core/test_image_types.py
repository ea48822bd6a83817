"""PIL images and NumPy arrays in the public calls."""

import inspect

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

import moirekit

PIXELS = np.random.default_rng(0).integers(40, 216, (24, 32, 4), np.uint8)
RGB = PIXELS[..., :3]
IMAGE_CALLS = {
    "remove": lambda images: moirekit.remove(images, subject="screen"),
    "add": moirekit.add,
    "blend": lambda images: moirekit.blend(images, images),
    "refine_tone": moirekit.refine_tone,
}


def convert_to_tensor(pixels):
    return torch.from_numpy(np.atleast_3d(pixels) / np.float32(255)).permute(2, 0, 1)[None]


def assert_matches_tensor(actual, expected):
    assert np.abs(np.atleast_3d(actual) - 255 * expected[0].permute(1, 2, 0).numpy()).max() < 0.51


def test_every_public_call_with_images_accepts_pil():
    functions = [getattr(moirekit, name) for name in dir(moirekit) if not name.startswith("_")]
    calls = [call for call in functions if inspect.isfunction(call) and "images" in inspect.signature(call).parameters]
    assert len(calls) >= 7
    for call in calls:
        patterns = [RGB] if "patterns" in inspect.signature(call).parameters else []
        with pytest.raises(moirekit.MoirekitError, match="got the PIL mode I"):
            call(Image.new("I", (8, 8)), *patterns)


@pytest.mark.parametrize("name", IMAGE_CALLS)
def test_result_has_type_of_input_and_values_of_tensor_call(name):
    call = IMAGE_CALLS[name]
    expected = call(convert_to_tensor(RGB))
    pil_result, array_result = call(Image.fromarray(RGB)), call(RGB)
    assert (pil_result.mode, array_result.dtype) == ("RGB", np.uint8)
    assert_matches_tensor(np.asarray(pil_result), expected)
    assert_matches_tensor(array_result, expected)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    st.sampled_from(["u1", "u2", ">u2", "f2", "f4"]),
    st.sampled_from([(5, 7), (5, 7, 1), (5, 7, 2), (3, 3, 3), (1, 1, 4), (2, 5, 7, 3), (1, 5, 7, 1)]),
)
def test_zero_strength_returns_equal_array(dtype, shape):
    white_level = np.iinfo(dtype).max if "u" in dtype else 1
    pixels = (np.random.default_rng(0).random(shape) * white_level).astype(dtype)[..., ::-1]
    pixels.flags.writeable = False
    result = moirekit.add(pixels, strength=0)
    assert result.dtype.name == pixels.dtype.name and np.array_equal(result, pixels)


@pytest.mark.parametrize(
    ("mode", "expected_mode"),
    [*((mode, mode) for mode in ("L", "LA", "RGBA", "I;16")), ("P", "RGBA"), ("1", "L"), ("CMYK", "RGB")],
)
def test_pil_modes_are_preserved_or_expanded(mode, expected_mode):
    image = (
        Image.fromarray(PIXELS[..., 0] * np.uint16(257)) if mode == "I;16" else Image.fromarray(PIXELS).convert(mode)
    )
    image.info["icc_profile"] = b"profile"
    result = moirekit.add(image, strength=0)
    assert result.mode == expected_mode and np.array_equal(result, image.convert(expected_mode))
    assert ("icc_profile" in result.info) == (mode != "CMYK")


def test_list_is_one_batch():
    results = moirekit.add([Image.fromarray(RGB)] * 2, batch="varied")
    assert isinstance(results, list) and np.array_equal(results[1], moirekit.add(RGB, seed=1))
    assert moirekit.blend(RGB, [RGB, RGB]).shape == (2, *RGB.shape)


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        result = moirekit.add(image)
        with pytest.raises(moirekit.MoirekitError, match="before the EXIF rotation"):
            moirekit.add(image, mask=Image.new("L", image.size))
    assert np.array_equal(result, moirekit.add(RGB)) and ExifTags.Base.Orientation not in result.getexif()


LEFT_HALF = np.broadcast_to(np.arange(32) < 16, (24, 32))


@pytest.mark.parametrize(
    "mask",
    [
        LEFT_HALF,
        LEFT_HALF[None],
        LEFT_HALF.astype(np.int64),
        LEFT_HALF.astype(np.uint8),
        LEFT_HALF * np.uint8(255),
        Image.fromarray(LEFT_HALF),
        Image.fromarray(np.dstack([np.full_like(RGB, 255), LEFT_HALF * np.uint8(255)])),
    ],
    ids=["bool", "batch", "int64", "binary-uint8", "uint8", "pil-1", "pil-alpha"],
)
def test_mask_types_are_equivalent(mask):
    assert np.array_equal(moirekit.add(RGB, mask=mask), np.where(LEFT_HALF[..., None], moirekit.add(RGB), RGB))


def test_screen_mask_has_type_of_input():
    assert moirekit.find_screens(Image.fromarray(RGB)).mode == "L"
    assert moirekit.find_screens(RGB[None]).shape == (1, 24, 32)


def test_pages_and_corners_have_type_of_input():
    photo = np.full((240, 320, 3), 20, np.uint8)
    photo[40:190, 60:260] = 230
    corners = moirekit.find_pages(Image.fromarray(photo))
    np.testing.assert_allclose(corners[0], [(60, 40), (260, 40), (260, 190), (60, 190)], atol=2)
    options = {"corners": corners[0], "enhance": "none", "strength": 0}
    page = moirekit.scan(Image.fromarray(photo), **options)
    assert page.mode == "RGB" and page.size == pytest.approx((200, 150), abs=4) and np.median(page) == 230
    (array_page,) = moirekit.scan(photo[None], **options)
    assert np.array_equal(array_page, page)


def test_warning_points_at_caller():
    with pytest.warns(moirekit.NoScreenWarning) as warnings:
        moirekit.remove(Image.new("RGB", (64, 64), "gray"))
    assert warnings[0].filename == __file__


def test_picture_argument_accepts_pil():
    actual, expected = (
        moirekit.sample_pattern(48, 32, engine="gratings", pitch=8, picture=image)
        for image in (Image.fromarray(RGB), convert_to_tensor(RGB))
    )
    assert torch.equal(actual, expected)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (RGB.astype(np.int64), "got int64"),
        (RGB.transpose(2, 0, 1), "must be channels-last"),
        (RGB.astype(np.float32), "divide it by 255"),
        ([RGB, RGB[1:]], r"image 1 has \(23, 32, 3\)"),
        (RGB[None][:0], "at least one image"),
    ],
)
def test_ambiguous_arrays_are_rejected(images, message):
    with pytest.raises(moirekit.MoirekitError, match=message):
        moirekit.add(images)
