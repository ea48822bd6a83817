"""Screen detection, and restoration under a mask."""

from math import ceil
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import moirekit
from moirekit.benchmarks.subjects import SUIT_SLOPES, simulate_suit
from moirekit.core.image_ops.progress import ProgressReporter
from moirekit.core.removal.detection import compute_cell_logits
from moirekit.core.removal.execution import ExecutionConfig
from moirekit.core.removal.masks import find_mask_regions
from moirekit.core.removal.sparse_detection import sample_windows
from moirekit.core.removal.tiling import TiledExecutor
from moirekit.training.data.content.materials import MATERIALS
from moirekit.training.data.content.textures import render_material

fast_settings = settings(max_examples=40, deadline=None, derandomize=True, database=None)
SCREEN_REGION = np.s_[..., 544:928, 800:1312]


def to_tensor(pixels):
    return torch.from_numpy(np.array(pixels)).permute(2, 0, 1)[None] / 255


def render_texture(name, size, period, seed=0):
    return to_tensor(render_material(Random(seed), Image.new("RGB", size), MATERIALS[name], period=period))


def create_negative_images():
    y, x = torch.arange(320)[:, None], torch.arange(416)
    slope = (0.3 + x / 1000 + y / 2000).expand(1, 3, -1, -1)
    dither_matrix = torch.tensor([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])[y % 4, x % 4]
    return {
        "white": torch.ones(1, 3, 64, 64),
        "black, one pixel": torch.zeros(1, 3, 1, 1),
        "graph paper": torch.where((x % 8 == 0) | (y % 8 == 0), torch.tensor([0.6, 0.75, 0.9])[:, None, None], 1)[None],
        "grain": slope + 0.03 * torch.randn(1, 1, 320, 416, generator=torch.Generator().manual_seed(0)),
        "gray with alpha": slope[:, :2],
        "dither": (slope * 5 + dither_matrix / 16).floor() / 5,
        **{name: render_texture(name, (416, 320), 7) for name in ("bricks", "weave", "knit", "windows")},
    }


@pytest.mark.parametrize(("name", "image"), create_negative_images().items(), ids=list(create_negative_images()))
def test_image_without_screen_is_unchanged_and_warns(name, image):
    with pytest.warns(moirekit.NoScreenWarning, match='no screen was found.*subject="screen"'):
        assert torch.equal(moirekit.remove(image, strength=2), image)
    assert not moirekit.find_screens(image).any()


@pytest.mark.parametrize("slope", SUIT_SLOPES.values(), ids=list(SUIT_SLOPES))
def test_suit_is_not_a_screen(slope):
    suit = simulate_suit(np.full((384, 384, 3), 0.6), slope, 3)
    assert not moirekit.find_screens(to_tensor(suit.photo * 255).float()).any()


@pytest.fixture(scope="module")
def screen_on_wall(screen_photo):
    """A screen in a sixteenth of a brick wall."""
    wall = render_texture("bricks", (2048, 1536), 14)
    wall[SCREEN_REGION] = to_tensor(screen_photo)
    return wall


def compute_gain_db(photo, result):
    """The screen's content is constant along each column, so all vertical variation is moiré."""
    return float(20 * (photo.std(2).mean() / result.std(2).mean()).log10())


def test_mask_of_small_screen_excludes_brick_wall(screen_on_wall):
    masks = moirekit.find_screens(screen_on_wall)
    assert masks.sum() < 2 * 384 * 512


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="the remover leaves a rim where a screen meets texture")
def test_small_screen_gains_as_much_as_its_crop(screen_on_wall):
    screen, result = screen_on_wall[SCREEN_REGION], moirekit.remove(screen_on_wall)[SCREEN_REGION]
    assert compute_gain_db(screen, result) > 0.85 * compute_gain_db(screen, moirekit.remove(screen)) > 15


def test_small_screen_is_restored_and_unmasked_pixels_are_unchanged(screen_on_wall):
    masks, result = moirekit.find_screens(screen_on_wall), moirekit.remove(screen_on_wall)
    assert compute_gain_db(screen_on_wall[SCREEN_REGION], result[SCREEN_REGION]) > 15
    assert masks.shape == (1, 1, 1536, 2048) and masks[SCREEN_REGION].mean() > 0.98 and not masks.all()
    assert torch.equal(result * (masks == 0), screen_on_wall * (masks == 0))
    assert max(masks.diff(dim=dim).abs().max() for dim in (2, 3)) < 0.03, "the residual fades out gradually"


def test_masked_regions_match_restored_crops(screen_on_wall):
    mask, expected = torch.zeros(1536, 2048), screen_on_wall.clone()
    for region in SCREEN_REGION, np.s_[..., :200, :300]:
        mask[region], expected[region] = 1, moirekit.remove(screen_on_wall[region], subject="screen")
    torch.testing.assert_close(moirekit.remove(screen_on_wall, mask=mask), expected)
    assert torch.equal(moirekit.remove(screen_on_wall, mask=mask * 0), screen_on_wall)


def test_batch_items_are_detected_independently(screen_photo):
    batch = torch.cat([torch.full((1, 3, 384, 512), 0.5), to_tensor(screen_photo)]).double()
    fractions = []
    with pytest.warns(moirekit.NoScreenWarning, match="in 1 of 2 images"):
        results = moirekit.remove(batch, progress=lambda done, total: fractions.append(done / total))
    assert torch.equal(results[0], batch[0]) and compute_gain_db(batch[1:], results[1:]) > 15
    assert fractions == sorted(fractions) and fractions[-1] == 1
    masks = moirekit.find_screens(batch)
    assert masks.dtype == torch.float64 and masks.mean((1, 2, 3)).tolist() == [0, 1]


@fast_settings
@given(st.lists(st.tuples(*[st.integers(0, 899)] * 2, *[st.integers(1, 300)] * 2), max_size=6))
def test_regions_cover_mask_once_within_bounds(rectangles):
    mask, covered = torch.zeros(2, 1, 1, 700, 900)
    for top, left, height, width in rectangles:
        mask[..., top : top + height, left : left + width] = 0.1
    for tile in find_mask_regions(mask, *mask.shape[2:]):
        inner, outer = tile.inner, tile.outer
        assert 0 <= outer.top <= inner.top < inner.bottom <= outer.bottom <= 700
        assert 0 <= outer.left <= inner.left < inner.right <= outer.right <= 900
        inner.crop_view(covered).add_(1)
    assert covered.max() <= 1 and covered[mask > 0].all()


@pytest.mark.parametrize("size", [(1, 1), (20, 70), (200, 300), (730, 1290)])
def test_detector_gives_same_logits_in_tiles_at_any_size(size):
    torch.manual_seed(0)
    detector, image = moirekit.load_model("finder"), torch.rand(1, 3, *size)
    untiled, tiled = (
        compute_cell_logits(
            detector, image, TiledExecutor(ExecutionConfig.from_options("cpu", torch.float32, tile), ProgressReporter())
        )
        for tile in (None, 128)
    )
    assert untiled.shape == (1, 2, ceil(size[0] / 32), ceil(size[1] / 32))
    torch.testing.assert_close(tiled, untiled, atol=1e-4, rtol=0)


def test_clip_is_detected_every_fifth_frame_and_after_a_cut(screen_photo, monkeypatch):
    frame, detected_count = to_tensor(screen_photo)[..., :128, :128], 0

    def count_detections(*arguments):
        nonlocal detected_count
        detected_count += 1
        return compute_cell_logits(*arguments)

    monkeypatch.setattr("moirekit.core.removal.pipeline.compute_cell_logits", count_detections)
    frames = torch.cat([*[frame] * 7, torch.ones_like(frame)])
    with pytest.warns(moirekit.NoScreenWarning, match="in 1 of 8"):
        results = moirekit.remove(frames, video=True)
    assert detected_count == 3
    assert compute_gain_db(frames[4:5], results[4:5]) > 10


@pytest.mark.parametrize(("screen_width", "encoded_fraction"), [(0, 0.25), (512, 1.25), (1024, 0.25)])
def test_all_pixels_are_encoded_only_for_a_partial_screen(screen_photo, screen_width, encoded_fraction):
    image, detector, value_counts = render_texture("bricks", (1024, 1024), 14), moirekit.load_model("finder"), []
    image[..., :screen_width] = to_tensor(screen_photo).tile(3, 2)[..., :1024, :screen_width]
    with detector.network.body[0].register_forward_pre_hook(lambda _, inputs: value_counts.append(inputs[0].numel())):
        mask = moirekit.find_screens(image, finder=detector, device="cpu")
    assert sum(value_counts) == encoded_fraction * image.numel()
    assert mask.mean() == pytest.approx(screen_width / 1024, abs=0.25 if encoded_fraction > 1 else 0.01)


@fast_settings
@given(st.integers(384, 3000))
def test_sampled_windows_are_aligned_and_leave_no_large_gap(width):
    mosaic = sample_windows(torch.arange(width).expand(1, 1, 384, -1))
    windows = mosaic[0, 0, 0].view(-1, 64)
    assert mosaic.shape[2] == 192 and (windows.diff() == 1).all() and not (windows[:, 0] % 16).any()
    gaps = torch.cat([windows[:, 0], torch.tensor([width])]) - torch.cat([torch.tensor([-1]), windows[:, -1]])
    assert gaps.min() > 0 and gaps.max() <= 112


def test_small_remover_restores_a_screen(screen_photo):
    photo = to_tensor(screen_photo)
    assert compute_gain_db(photo, moirekit.remove(photo, model="unet")) > 10
