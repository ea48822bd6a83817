"""Where `find_pages` and `scan` put a page's corners."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy import ndimage

import moirekit

from .photos import (
    MARKER_COLOR,
    PHOTO_SIZE,
    convert_to_tensor,
    draw_landscape,
    draw_slide,
    paste_slide,
    photograph_slide,
    project_corners,
)

pytestmark = pytest.mark.filterwarnings("error::moirekit.PageWarning", "error::RuntimeWarning")


def scan_geometry(photo, **options):
    (page,) = moirekit.scan(photo, enhance="none", strength=0, **options)
    return page


def draw_markers(slide, centers):
    for center in centers:
        ImageDraw.Draw(slide).circle(center, 9, MARKER_COLOR)
    return slide


def find_markers(page):
    """Return the (x, y) centers of the red markers, sorted by y."""
    is_marker = (page[0] > 2 * page[1] + 0.1).numpy()
    labels, count = ndimage.label(is_marker)
    return np.array(ndimage.center_of_mass(is_marker, labels, range(1, count + 1)))[:, ::-1]


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.tuples(st.integers(-20, 20), st.integers(-30, 30), st.integers(-12, 12)), st.sampled_from([4 / 3, 16 / 9]))
def test_find_pages_locates_corners_at_any_angle(angles, aspect_ratio):
    expected = project_corners(aspect_ratio, angles, width=380)
    (pages,) = moirekit.find_pages(photograph_slide(draw_slide((960, round(960 / aspect_ratio))), expected))
    assert pages.shape == (1, 4, 2) and np.abs(pages[0].numpy() - expected).max() < 2


@pytest.mark.parametrize("bar_color", [(30, 60, 220), (40, 40, 40)], ids=["colored", "dark"])
def test_page_includes_title_bar(bar_color):
    slide, expected = draw_slide(), project_corners(16 / 9)
    ImageDraw.Draw(slide).rectangle((0, 0, 960, 46), bar_color)
    ImageDraw.Draw(slide).text((40, 2), "Sampling and aliasing", "white", font_size=36)
    (pages,) = moirekit.find_pages(photograph_slide(slide, expected, wall=(40, 40, 40)))
    assert np.abs(pages[0].numpy() - expected).max() < 5


def test_find_pages_locates_dark_slide_on_bright_wall():
    expected = project_corners(16 / 9)
    (pages,) = moirekit.find_pages(photograph_slide(draw_slide(background="#202028", ink="white"), expected, "#ddd"))
    assert np.abs(pages[0].numpy() - expected).max() < 2


def test_find_pages_locates_small_slide_in_bright_room():
    expected = project_corners(4 / 3, width=170)
    photo = photograph_slide(draw_slide(line_count=0), expected, "#b4b4b4", is_light_uneven=False)
    assert np.abs(moirekit.find_pages(photo)[0][0].numpy() - expected).max() < 2


def test_two_projections_give_larger_page_and_warning():
    large, small = (project_corners(4 / 3, (5, 5, 0), width) + (shift, 0) for width, shift in ((270, 150), (230, -160)))
    room = Image.new("RGB", PHOTO_SIZE, "#222")
    photo = convert_to_tensor(paste_slide(paste_slide(room, draw_slide(), large), draw_slide(), small))
    (pages,) = moirekit.find_pages(photo)
    assert np.abs(pages.numpy() - [large, small]).max() < 2
    with pytest.warns(moirekit.PageWarning, match="several pages were found"):
        assert scan_geometry(photo).shape[2] < 320


@pytest.mark.parametrize("aspect_ratio", [4 / 3, 16 / 9, 1.5, 0.9])
def test_scan_recovers_aspect_ratio(aspect_ratio):
    corners = project_corners(aspect_ratio, (15, 30, 2), width=330)
    page = scan_geometry(photograph_slide(draw_slide((960, round(960 / aspect_ratio))), corners))
    assert page.shape[2] / page.shape[1] == pytest.approx(aspect_ratio, rel=0.02)


@pytest.mark.parametrize("angles", [(6, 12, 4), (-10, -8, -7)])
def test_scan_straightens_text_with_all_corners_out_of_view(angles):
    slide = draw_markers(draw_slide((960, 720), line_count=13), [(260, 236), (700, 236), (260, 476)])
    photo = photograph_slide(slide, project_corners(4 / 3, angles, width=900))
    markers = find_markers(scan_geometry(photo))
    top_left, top_right = sorted(markers[:2], key=lambda marker: marker[0])
    (x_dx, x_dy), (y_dx, y_dy) = top_right - top_left, markers[2] - top_left
    assert np.degrees(np.abs([x_dy / x_dx, y_dx / y_dy])).max() < 1


def test_scan_keeps_text_beside_bright_window():
    desktop = Image.new("RGB", (960, 540), "#181818")
    desktop.paste(draw_slide((560, 400), line_count=7), (360, 70))
    ImageDraw.Draw(desktop).text((20, 250), "minimum phase filter", "white", font_size=30)
    draw_markers(desktop, [(60, 266)])
    page = scan_geometry(photograph_slide(desktop, project_corners(16 / 9, width=520), "#181818"))
    assert len(find_markers(page)) >= 1 and page.shape[2] / page.shape[1] > 2


@pytest.mark.parametrize("seed", range(3))
def test_picture_without_page_is_returned_unchanged_with_warning(seed):
    photo = convert_to_tensor(draw_landscape(seed=seed))
    assert moirekit.find_pages(photo)[0].shape == (0, 4, 2)
    with pytest.warns(moirekit.PageWarning, match="no page was found.*corners"):
        assert torch.equal(moirekit.scan(photo)[0], photo[0])


def test_corners_override_detection():
    photo = convert_to_tensor(draw_landscape())
    page = scan_geometry(photo, corners=[(100, 50), (300, 50), (300, 250), (100, 250)])
    assert torch.allclose(page, photo[0, :, 50:250, 100:300], atol=1e-3)


def test_first_corner_becomes_top_left():
    photo = convert_to_tensor(draw_landscape())
    page = scan_geometry(photo, corners=[(300, 50), (300, 250), (100, 250), (100, 50)])
    assert torch.allclose(page, photo[0, :, 50:250, 100:300].rot90(1, (1, 2)), atol=1e-3)


@pytest.mark.parametrize(
    ("corners", "message"),
    [
        ([(0, 0), (9, 0), (9, 9)], "shape 4×2"),
        ("corners", "must be numbers"),
        ([(0, 0), (0, 9), (9, 9), (9, 0)], "clockwise"),
        ([(0, 0), (9, 0), (0, 9), (9, 9)], "clockwise"),
        ([(0, 0), (9000, 0), (9, 9), (0, 9)], "near the image of 20×10"),
        ([(0, 0), (float("nan"), 0), (9, 9), (0, 9)], "near the image"),
        (torch.ones(2, 4, 2), "2 sets of corners for 1"),
    ],
)
def test_invalid_corners_are_rejected(corners, message):
    with pytest.raises(moirekit.MoirekitError, match=message):
        moirekit.scan(torch.zeros(1, 3, 10, 20), corners=corners)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.tuples(st.integers(1, 2), st.integers(1, 4), *[st.sampled_from([1, 2, 9, 48, 70, 150])] * 2),
    st.sampled_from([torch.rand, torch.zeros, torch.ones]),
    st.sampled_from(["auto", "document", "photo", "none"]),
    st.sampled_from([torch.float16, torch.float32, torch.float64]),
)
def test_any_batch_gives_valid_pages_and_is_not_modified(shape, create_images, enhance, dtype):
    torch.manual_seed(0)
    images = create_images(shape, dtype=dtype)
    original = images.clone()
    with warnings.catch_warnings(action="ignore", category=moirekit.PageWarning):
        pages = moirekit.scan(images, enhance=enhance)
    assert torch.equal(images, original) and len(pages) == len(moirekit.find_pages(images)) == len(images)
    assert all(len(page) == 3 and page.dtype == dtype and 0 <= page.min() <= page.max() <= 1 for page in pages)


def test_page_includes_dark_title_bar():
    photo = Image.open(Path(moirekit.__file__).parent / "example_workflows/samples/moirekit-slide.jpg")
    np.testing.assert_allclose(moirekit.find_pages(photo)[0], [[68, 15], [1234, 215], [1161, 857], [46, 889]], atol=10)
