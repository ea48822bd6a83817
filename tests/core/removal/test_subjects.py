"""The subjects `print` and `fabric`, on halftones and demosaics that share no code with the simulators."""

import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import moirekit
from moirekit.core.models import save_model
from moirekit.core.removal.bayer import estimate_bayer_offset
from moirekit.core.removal.dither import invert_ordered_dither
from moirekit.core.removal.embossing import find_embossing_frequencies
from moirekit.core.removal.halftone import estimate_halftone_pitch
from moirekit.core.removal.pipeline import format_pitch_report, run_removal
from moirekit.training.data.content.text import render_page

benchmark = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/subjects.py")))
SAMPLE_CROPS = {"chelsea": np.s_[60:220, 120:280], "coffee": np.s_[40:340, 150:450], "rocket": np.s_[100:292, 200:392]}


@cache
def load_sample(name):
    from skimage import data

    return getattr(data, name)()[SAMPLE_CROPS[name]] / 255


def to_tensor(pixels):
    return torch.from_numpy(np.array(pixels)).float().permute(2, 0, 1)[None]


def render_text(size, font_size):
    return np.asarray(render_page(size, font_size=font_size, seed=0)[0]) / 255


@pytest.mark.requires("skimage")
@pytest.mark.parametrize(("pitch", "screen"), list(zip((3, 4, 5.5, 7), benchmark.HALFTONE_SCREENS, strict=True)))
def test_print_beats_best_blur(pitch, screen):
    blur_psnr, restored_psnr = benchmark.compute_print_scores(load_sample("chelsea"), pitch, screen)
    assert restored_psnr > blur_psnr + 0.3


@pytest.mark.requires("skimage")
@pytest.mark.parametrize(("pitch", "screen"), [(4, "CMYK, round"), (10, "gray, lines"), (17, "CMY, round")])
def test_halftone_pitch_is_estimated(pitch, screen):
    assert estimate_halftone_pitch(
        to_tensor(benchmark.simulate_halftone(load_sample("coffee"), pitch, screen))
    ) == pytest.approx(pitch, rel=0.05)


def test_text_lines_and_stripes_are_not_coarse_halftones():
    assert (estimate_halftone_pitch(to_tensor(render_text((400, 400), 12))) or 0) < 8
    y, x = np.mgrid[:260, :260]
    windows = np.dstack([0.5 + 0.4 * np.sin((x + 0.4 * y) / 3.3)] * 3)
    assert estimate_halftone_pitch(to_tensor(benchmark.simulate_halftone(windows, 3, "CMY, round"))) == pytest.approx(
        3, rel=0.05
    )


@pytest.mark.requires("skimage")
def test_coarse_halftone_is_removed_and_text_stays_sharp():
    gray = np.dstack(
        [np.asarray(Image.fromarray(load_sample("chelsea")[..., 1]).resize((384, 384), Image.Resampling.BILINEAR))] * 3
    )
    text_image = render_text((256, 384), 36)
    result = benchmark.restore_image(
        np.hstack([benchmark.simulate_halftone(gray, 14, "gray, round"), text_image]), "print"
    )
    assert benchmark.compute_psnr(result[:, :384], gray) > 27 and abs(result[:, :384].mean() - gray.mean()) < 0.01
    assert benchmark.compute_psnr(result[:, 400:], text_image[:, 16:]) > 30


def test_pitch_is_reported_and_can_be_set():
    scan = to_tensor(benchmark.simulate_halftone(np.full((128, 128, 3), 0.5), 16, "gray, round"))
    measured = run_removal(scan, subject="print")
    assert measured.measured_pitches == pytest.approx([16], rel=0.07)
    (pitch,) = measured.measured_pitches
    assert format_pitch_report([pitch, None]) == f"the halftone pitch is {pitch:.1f} pixels"
    assert torch.equal(moirekit.remove(scan, subject="print", pitch=pitch), measured.images)

    too_small_to_measure = scan[..., :48, :48]
    assert "no halftone pitch" in format_pitch_report(run_removal(too_small_to_measure, subject="print")[2])
    unset, given_pitch = (moirekit.remove(too_small_to_measure, subject="print", pitch=value) for value in (0, 16))
    assert given_pitch[..., 8:-8, 8:-8].std() < 0.5 * unset[..., 8:-8, 8:-8].std()
    assert moirekit.remove(scan[..., :2, :3], subject="print", pitch=100).shape == (1, 3, 2, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subject": "fabric", "pitch": 4}, "no effect while subject is fabric"),
        ({"subject": "print", "pitch": -1}, "from 0 to 100"),
        ({"subject": "print", "pitch": 4, "model": "fabric"}, "not trained on halftones"),
    ],
)
def test_invalid_pitch_is_rejected(options, message):
    with pytest.raises(moirekit.MoirekitError, match=message):
        moirekit.remove(torch.zeros(1, 3, 8, 8), **options)


@pytest.mark.requires("skimage")
@pytest.mark.parametrize("bit_count", [2, 3, 4])
def test_ordered_dither_beats_best_blur(bit_count):
    blur_psnr, restored_psnr = benchmark.compute_dither_scores(load_sample("coffee"), bit_count)
    assert restored_psnr > blur_psnr


@pytest.mark.requires("skimage")
def test_dither_inversion_handles_color_and_preserves_adjacent_text():
    photo, text_image = load_sample("chelsea"), render_text((160, 160), 24).round()
    page = to_tensor(np.hstack([benchmark.simulate_ordered_dither(photo, 3), text_image]))
    result = invert_ordered_dither(page)[0].permute(1, 2, 0).numpy()
    assert benchmark.compute_psnr(result[:, :160], photo) > 25
    assert np.array_equal(result[:, 176:-16], text_image[:, 16:-16])


@pytest.mark.requires("skimage")
def test_other_one_bit_images_are_not_ordered_dithers():
    photo = load_sample("chelsea")
    error_diffusion = np.asarray(Image.fromarray((photo * 255).astype(np.uint8)).convert("1").convert("RGB")) / 255
    clustered_dots = benchmark.simulate_halftone(photo, 32**0.5, "gray, round").round()
    for page in photo, error_diffusion, clustered_dots, render_text((160, 160), 12).round(), np.ones((64, 64, 3)):
        assert invert_ordered_dither(to_tensor(page)) is None


@pytest.mark.requires("skimage")
@pytest.mark.parametrize(("pitch", "angle"), [(5, 0), (10, 0.4), (14, 1)])
def test_embossing_is_removed_without_loss_of_detail(pitch, angle):
    assert benchmark.compute_embossing_gain(load_sample("coffee"), pitch, angle) > 5


@pytest.mark.requires("skimage")
def test_photos_halftones_text_and_graph_paper_are_not_embossed():
    photo = load_sample("coffee")
    graph_paper = np.full((256, 256, 3), 0.95)
    graph_paper[::12] = graph_paper[:, ::12] = 0.7
    halftones = [benchmark.simulate_halftone(photo, 6, screen) for screen in ("CMYK, round", "gray, round")]
    for page in photo, graph_paper, render_text((400, 400), 12), *halftones:
        assert find_embossing_frequencies(to_tensor(page)) == []


@pytest.mark.requires("skimage")
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["bilinear", "malvar", "edges"]), st.integers(0, 60), st.integers(0, 60), st.booleans())
def test_bayer_offset_follows_crop_and_transpose(method, top, left, is_transposed):
    photo = to_tensor(benchmark.simulate_demosaicing(load_sample("chelsea"), method))[..., top:, left:]
    offset = [top % 2, (left + 1) % 2]
    assert estimate_bayer_offset(photo.mT if is_transposed else photo).tolist() == [
        offset[::-1] if is_transposed else offset
    ]


@pytest.mark.requires("skimage")
@pytest.mark.parametrize("size", [(1, 1), (5, 40), (6, 6), (7, 9), (17, 6), (33, 65)])
def test_fabric_accepts_any_size(size):
    photo = to_tensor(benchmark.simulate_demosaicing(load_sample("chelsea"), "bilinear"))[..., : size[0], : size[1]]
    assert (moirekit.remove(photo, subject="fabric") - photo).abs().mean() < 0.04


@pytest.mark.requires("skimage")
@pytest.mark.parametrize("method", ["bilinear", "malvar", "edges"])
def test_fabric_beats_best_chroma_blur(method):
    blur_psnr, restored_psnr = benchmark.compute_fabric_scores(load_sample("chelsea"), method)
    assert restored_psnr > blur_psnr + 2


@pytest.mark.requires("skimage")
def test_fabric_corrects_false_color_and_preserves_clean_image():
    scene = load_sample("rocket")
    input_psnr = benchmark.compute_psnr(
        benchmark.compute_chroma(benchmark.simulate_demosaicing(scene, "bilinear")), benchmark.compute_chroma(scene)
    )
    assert benchmark.compute_fabric_scores(scene, "bilinear")[1] > input_psnr + 1
    assert (
        benchmark.compute_psnr(benchmark.restore_image(load_sample("chelsea"), "fabric"), load_sample("chelsea")) > 42
    )


@pytest.mark.requires("skimage")
def test_text_added_after_demosaicing_keeps_color():
    text_image = 1 - (1 - render_text((160, 160), 12)) * [0, 1, 1]
    result = benchmark.restore_image(
        np.hstack([benchmark.simulate_demosaicing(load_sample("chelsea"), "bilinear"), text_image]), "fabric"
    )
    assert (
        benchmark.compute_psnr(result[:, :160], load_sample("chelsea")) > 38
        and benchmark.compute_psnr(result[:, 168:], text_image[:, 8:]) > 40
    )


@pytest.mark.requires("skimage")
def test_cascade_runs_network_on_demosaicer_output(tmp_path):
    fabric = moirekit.load_model("fabric")
    for name, changes in ("cascade", {"cascade": True}), ("network", {"mosaic": False}):
        save_model(
            tmp_path / name, replace(fabric.config, use=replace(fabric.config.use, **changes)), fabric.network, ""
        )
    options = {"subject": "fabric", "dtype": torch.float32}
    photo = to_tensor(benchmark.simulate_demosaicing(load_sample("chelsea"), "malvar"))
    demosaiced = moirekit.remove(photo, model=fabric, **options)
    expected = moirekit.remove(demosaiced, model=tmp_path / "network", **options)
    assert not torch.allclose(expected, demosaiced, atol=1e-3)
    assert torch.allclose(moirekit.remove(photo, model=tmp_path / "cascade", **options), expected, atol=1e-5)


@pytest.mark.requires("skimage")
def test_demosaicer_is_invariant_to_tiling_and_cropping():
    photo = to_tensor(benchmark.simulate_demosaicing(load_sample("coffee"), "malvar"))
    untiled, tiled = (moirekit.remove(photo, subject="fabric", dtype=torch.float32, tile=tile) for tile in (None, 128))
    assert (untiled - tiled).abs().max() < 1e-4
    cropped = moirekit.remove(photo[..., 1:, 1:], subject="fabric", dtype=torch.float32)
    assert (cropped - untiled[..., 1:, 1:]).std() < 0.2 * (photo - untiled).std()


@pytest.mark.parametrize(
    ("encode", "min_gain_db", "max_error_ratio"),
    [(lambda photo: photo, 10, 0.5), (benchmark.compress_jpeg, 3, 0.7)],
    ids=["png", "jpeg"],
)
def test_fabric_preserves_weave_and_stripes_and_respects_mask(encode, min_gain_db, max_error_ratio):
    y, x = np.mgrid[:128, :192]
    warped_x = x + 3 * np.sin(x / 40 + y / 70)
    weave = 0.5 + 0.2 * np.cos(warped_x * 2.5)[..., None]
    cloth = weave * np.where((warped_x % 48 < 8)[..., None], [1.2, 0.5, 0.5], 1)
    photo = encode(benchmark.simulate_demosaicing(cloth, "malvar"))
    assert (
        benchmark.compute_psnr(benchmark.restore_image(photo, "fabric"), cloth)
        > benchmark.compute_psnr(photo, cloth) + min_gain_db
    )
    masked = moirekit.remove(to_tensor(photo), subject="fabric", mask=torch.arange(192).expand(128, -1) < 96)
    assert torch.equal(masked[..., 96:], to_tensor(photo)[..., 96:])
    assert (masked - to_tensor(cloth))[..., :90].std() < max_error_ratio * (to_tensor(photo) - to_tensor(cloth))[
        ..., :90
    ].std()
    assert (masked - moirekit.remove(to_tensor(photo), subject="fabric"))[..., :64].std() < 0.01


@pytest.mark.requires("skimage")
@pytest.mark.parametrize("pitch", [4, 7])
def test_halftone_under_default_subject_suggests_print(pitch):
    scan = to_tensor(benchmark.simulate_halftone(load_sample("coffee"), pitch, "CMYK, round"))
    with pytest.warns(moirekit.NoScreenWarning, match='looks like a halftone, which subject="print" removes'):
        assert torch.equal(moirekit.remove(scan), scan)


@pytest.mark.parametrize("seed", [1, 2])
def test_fabric_removes_bands_from_suit_and_preserves_tie(seed):
    suit = benchmark.simulate_suit(np.full((256, 256, 3), 0.6), benchmark.SUIT_SLOPES["medium"], seed)
    restored = moirekit.remove(suit.photo, subject="fabric")
    scores = benchmark.compute_suit_scores(suit, restored)
    assert scores.false_color < 0.5 and scores.weave > 0.9 and scores.background_gain > -0.2
