"""The tones of the pages that `scan` returns."""

import pytest
import torch
import torch.nn.functional as F

import moirekit

from .photos import convert_to_tensor, draw_landscape, draw_slide, photograph_slide, project_corners

CORNERS = project_corners(16 / 9, width=500)


def scan_slide(slide, enhance="auto", **photo_options):
    """Return the page of a photo of `slide`, resized to the slide and in levels from 0 to 255."""
    photo = photograph_slide(slide, CORNERS, **photo_options)
    (page,) = moirekit.scan(photo, corners=CORNERS, enhance=enhance, strength=0)
    return 255 * F.interpolate(page[None], slide.size[::-1], mode="bilinear")[0]


def select_background(page, slide):
    """Return the pixels of `page` that are far from the slide's content and edges, shape (3, N)."""
    pixels = convert_to_tensor(slide)
    is_content = (pixels != pixels[..., :1, :1]).any(1).float()
    return page[:, F.max_pool2d(F.pad(is_content, [10] * 4, value=1), 21, 1)[0] == 0]


@pytest.mark.parametrize("line_count", [0, 1, 9])
def test_white_slide_becomes_evenly_white(line_count):
    slide = draw_slide(line_count=line_count)
    assert select_background(scan_slide(slide, "none"), slide).max() < 185
    page = scan_slide(slide)
    background = select_background(page, slide)
    assert background.quantile(0.001) >= 250
    assert not line_count or page[:, 50:90, 70:400].min() < 80


def test_faint_text_keeps_its_contrast():
    slide = draw_slide(ink="#d0d0d0")
    before, after = (scan_slide(slide, enhance)[:, 50:90, 70:400].mean(0) for enhance in ("none", "auto"))
    assert after.std() > 1.5 * before.std()


def test_dark_theme_stays_dark():
    slide = draw_slide(background="#303038", ink="white")
    before, after = (scan_slide(slide, enhance) for enhance in ("none", "auto"))
    assert select_background(after, slide).mean() <= select_background(before, slide).mean() < 40
    assert after.max() >= before.max() - 5


def test_saturated_slide_keeps_its_color():
    slide = draw_slide(background="#ffd000")
    assert torch.equal(scan_slide(slide), scan_slide(slide, "none"))


def test_picture_on_white_slide_gets_its_own_tones():
    slide, picture = draw_slide(line_count=3), draw_landscape((400, 280))
    slide.paste(picture, (450, 220))
    errors = scan_slide(slide)[:, 220:500, 450:850] - 255 * convert_to_tensor(picture)[0]
    assert errors.abs().median() < 10


def test_picture_that_fills_screen_keeps_its_tones():
    picture = draw_landscape((960, 540))
    assert torch.equal(scan_slide(picture), scan_slide(picture, "none"))


def test_photo_mode_stretches_all_tones_alike():
    before, after = (scan_slide(draw_landscape((960, 540)), enhance).flatten() for enhance in ("none", "photo"))
    assert after.max() > 250 > 170 > before.max() and torch.corrcoef(torch.stack([before, after]))[0, 1] > 0.999
