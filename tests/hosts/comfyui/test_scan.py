"""The Scan Page node."""

import pytest
import torch
from PIL import Image

import moirekit

from ...core.pages.photos import draw_landscape, draw_slide, photograph_slide, project_corners
from .scene import convert_from_pillow

SCAN = "MoirekitScan"
PHOTO = photograph_slide(draw_slide(), project_corners(16 / 9))


def test_batch_returns_pages_of_different_sizes_and_notice_for_photo_without_page(comfy):
    photos = torch.cat([PHOTO, convert_from_pillow(draw_landscape())])
    torch.save(photos.movedim(1, -1), path := comfy.base_directory / "scan-batch.pt")
    outcome = comfy.run(
        {
            "load": ("ProbeLoad", {"path": str(path)}),
            "scan": (SCAN, {"image": ["load", 0]}),
            "save": ("SaveImage", {"images": ["scan", 0], "filename_prefix": "page"}),
        }
    )
    outputs = {message["node"]: message["output"] for message in outcome.filter_messages("executed")}
    assert "no page was found in 1 of 2 images" in outputs["scan"]["moirekit_notice"][0]
    with pytest.warns(moirekit.PageWarning):
        expected_pages = moirekit.scan(photos, device="cpu")
    assert expected_pages[0].shape != expected_pages[1].shape
    for file, expected in zip(outputs["save"]["images"], expected_pages, strict=True):
        page = convert_from_pillow(Image.open(comfy.base_directory / "output" / file["filename"]))
        torch.testing.assert_close(page[0], expected, atol=1.5 / 255, rtol=0)


def test_parameters_reach_core(comfy):
    options = {"enhance": "photo", "subject": "screen", "strength": 0.5}
    page = comfy.get_image(SCAN, image=PHOTO.movedim(1, -1), corners="10,20 300,30 280,200 15,180", **options)
    corners = [(10, 20), (300, 30), (280, 200), (15, 180)]
    [expected] = moirekit.scan(PHOTO, corners=corners, device="cpu", **options)
    torch.testing.assert_close(page[0], expected.movedim(0, -1), atol=1 / 255, rtol=0)


@pytest.mark.parametrize(
    ("corners", "message"), [("10,20 300", "eight numbers"), ("10,20 15,180 280,200 300,30", "clockwise")]
)
def test_invalid_corners_are_rejected(comfy, corners, message):
    assert message in comfy.get_error(SCAN, image=PHOTO.movedim(1, -1), corners=corners)[1]
