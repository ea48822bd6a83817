import os
import zipfile
from random import Random

import numpy as np
import pillow_heif
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from moirekit.core.errors import MoirekitError
from moirekit.training.data.content.bank import load_bank
from moirekit.training.data.content.collection import open_collection
from moirekit.training.data.content.materials import MATERIALS
from moirekit.training.data.content.photos import render_photo
from moirekit.training.data.content.screens import render_screen
from moirekit.training.data.content.surfaces import Axis
from moirekit.training.data.content.text import render_page
from moirekit.training.data.content.textures import render_dead_leaves, render_material, render_texture

quick_settings = settings(max_examples=40, deadline=None, derandomize=True, database=None)
sizes = st.tuples(st.integers(1, 300), st.integers(1, 300))


def test_bank_depends_on_seed_but_not_core_count(tmp_path, monkeypatch):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)).save(tmp_path / "a.png")

    def load_with_cores(seed, cores, device="cpu"):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
        return load_bank(tmp_path, size=48, count=35, seed=seed, device=device)

    first = load_with_cores(0, 2)
    assert first.shape == (35, 3, 48, 48) and first.dtype == torch.uint8
    assert first.flatten(1).any(1).all() and len(first.unique(dim=0)) >= 34  # Two screens may be plain white.
    assert torch.equal(first, load_with_cores(0, 1)) and not torch.equal(first, load_with_cores(1, 1))
    assert load_with_cores(0, 1, "meta").is_meta


def test_collection_finds_symlinked_and_heif_images(tmp_path):
    image, image_directory = Image.new("RGB", (64, 64), (200, 60, 30)), tmp_path / "own"
    for directory in (image_directory, tmp_path / "elsewhere"):
        directory.mkdir()
    (image_directory / "linked").symlink_to(tmp_path / "elsewhere")
    image.save(image_directory / "linked/a.jfif", "JPEG")
    for name in ("b.heif", "c.jpg"):
        pillow_heif.from_pillow(image).save(image_directory / name, enc_params={"preset": "ultrafast"})
    collection = open_collection(image_directory)
    assert collection.names == ["b.heif", "c.jpg", "linked/a.jfif"]
    for name in collection.names:
        assert np.abs(np.asarray(collection.read(name, 64)) - np.array([200, 60, 30])).max() < 8


def test_invalid_source_error_names_cause(tmp_path):
    def get_error_message(source):
        with pytest.raises(MoirekitError) as error:
            load_bank(source, size=32, count=40, seed=0, device="cpu")
        return str(error.value)

    assert "no images" in get_error_message(tmp_path)
    assert "neither a directory" in get_error_message(tmp_path / "missing.zip")
    zipfile.ZipFile(tmp_path / "holiday.zip", "w").close()
    assert "holiday.zip has no sources.json" in get_error_message(tmp_path / "holiday.zip")
    (tmp_path / "notes.png").write_text("no picture")
    assert "notes.png is damaged" in get_error_message(tmp_path)


@quick_settings
@given(seed=st.integers(0, 2**32), square_size=st.integers(16, 260), size=sizes)
def test_renderers_fill_square_for_any_source_size(seed, square_size, size):
    rng, photos = Random(seed), [Image.new("RGB", size, (200, 140, 160))]
    assert np.asarray(render_photo(rng, square_size, photos)).max(2).min() > 0
    for square in (
        render_screen(rng, square_size, photos, {}),
        render_texture(rng, square_size, photos),
        render_dead_leaves(rng, square_size, photos),
    ):
        assert (square.mode, square.size) == ("RGB", (square_size, square_size))


@quick_settings
@given(period=st.floats(1, 8), duty=st.floats(0.1, 0.9))
def test_rendered_bars_are_not_aliased(period, duty):
    position = np.arange(2048, dtype=np.float32)[None].repeat(2, 0) / np.float32(period)
    row = Axis(position, softness=0.25).render_bars(duty)[0]
    amplitudes = np.abs(np.fft.rfft((row - duty) * np.hanning(len(row)))) * 4 / len(row)
    beats = np.fft.rfftfreq(len(row)) < 0.9 / period
    assert amplitudes[2:][beats[2:]].max() < 0.01


@pytest.mark.parametrize("name", MATERIALS)
def test_material_has_approximately_requested_period(name):
    periods = []
    for seed in range(5):
        swatch = render_material(Random(seed), Image.new("RGB", (96, 96), "grey"), MATERIALS[name], period=8)
        levels = np.asarray(swatch, float).sum(2)
        frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(96), np.fft.fftfreq(96)))
        spectrum = np.abs(np.fft.fft2(levels * np.outer(np.hanning(96), np.hanning(96)))) * (frequency > 0.03)
        periods.append(1 / frequency.flat[spectrum.argmax()])
    assert 4 <= np.median(periods) <= 24


def test_page_line_count_matches_text():
    page, text = render_page((300, 200), font_size=16, seed=1)
    has_ink = (np.asarray(page.convert("L")) < 128).any(1)
    assert np.count_nonzero(has_ink[1:] & ~has_ink[:-1]) == len(text.splitlines()) == 5
    assert text == render_page((300, 200), font_size=16, seed=1)[1] != render_page((300, 200), font_size=16, seed=2)[1]
