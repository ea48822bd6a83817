"""The page of `moirekit evaluate`, opened from disk in the Chromium that is on PATH."""

import shutil
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import sync_playwright

from moirekit.cli.main import run_cli
from moirekit.core.models.descriptor import ModelConfig
from moirekit.core.models.serialization import save_model
from moirekit.core.networks import NETWORKS

NAMES = ['<img src=x onerror="document.title=1">', "a&amp;b #1?%20 'é' 写真", "<script>document.title=2<!--"]
MODEL = "<b>bold&lt;"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    for subdirectory in ("photo", "target"):
        (directory / subdirectory).mkdir()
    for index, name in enumerate(NAMES):
        Image.new("RGB", (900, 300), (250, 10, 10)).save(directory / "photo" / f"{name}.png")
        Image.effect_noise((900, 300), 10 + 20 * index).save(directory / "target" / f"{name}.png")
    # With zero weights ESDNet outputs black, which is easy to distinguish from the red photos.
    config = ModelConfig("esdnet", {"width": 4, "decoder_width": 4, "growth": 2})
    network = NETWORKS["esdnet"](**config.arguments)
    for parameter in network.parameters():
        torch.nn.init.zeros_(parameter)
    save_model(directory / MODEL, config, network, "")
    assert run_cli(["evaluate", str(directory), "--model", str(directory / MODEL), "-o", str(directory / "out")]) == 0
    return directory / "out" / "index.html"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.fail("these tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, report):
    page, errors = browser.new_page(viewport={"width": 640, "height": 600}), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("requestfailed", lambda request: errors.append(request.url))
    page.on("request", lambda request: request.url.startswith("file:") or errors.append(request.url))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert not errors


def measure_photo_fraction(pair):
    pixels = np.asarray(Image.open(BytesIO(pair.screenshot())).convert("RGB"), int)
    return (pixels[..., 0] - pixels[..., 1] > 100).mean()


def test_names_are_escaped(page):
    assert sorted(page.locator("h2").all_text_contents()) == sorted(NAMES)
    assert page.locator("h1").text_content().endswith(MODEL) and page.title().endswith(f"{MODEL}: evaluation")
    assert page.locator("b, body script").count() == 0
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [900] * 6


def test_slider_responds_to_mouse_and_keyboard(page):
    first, second = page.locator(".pair").all()[:2]
    assert measure_photo_fraction(first) == pytest.approx(0.5, abs=0.02)
    box = first.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.2, box["y"] + 30)
    page.mouse.up()
    assert measure_photo_fraction(first) == pytest.approx(0.2, abs=0.03)
    page.keyboard.press("End")
    assert measure_photo_fraction(first) > 0.97
    assert measure_photo_fraction(second) == pytest.approx(0.5, abs=0.02)


def test_images_fit_window_or_show_at_actual_size(page):
    def get_image_sizes():
        return [(box["width"], box["height"]) for box in (page.locator("img").nth(n).bounding_box() for n in (0, 1))]

    result, photo = get_image_sizes()
    assert (
        result == pytest.approx(photo, abs=0.5)
        and result[0] < 640
        and result[0] / result[1] == pytest.approx(3, abs=0.01)
    )
    page.get_by_label("Actual size").check()
    assert get_image_sizes() == [(900, 300)] * 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 640


def test_changing_compared_images_keeps_slider_position(page):
    pair = page.locator(".pair").first
    pair.locator("input").fill("20")
    page.locator("#right").select_option("photo")
    page.locator("#left").select_option("target")
    assert page.locator(".sides").first.locator("span").all_text_contents() == ["Target", "Photo"]
    page.wait_for_function("[...document.images].every(image => image.complete)")
    assert measure_photo_fraction(pair) == pytest.approx(0.8, abs=0.03)


def test_table_lists_every_pair_and_sorts(page):
    table = page.locator("table", has=page.locator("button"))
    assert sorted(table.locator("tbody th").all_text_contents()) == sorted(NAMES)
    for descending in (False, True):
        table.get_by_role("button", name="PSNR gain").first.click()
        gains = [float(text) for text in table.locator("tbody td:nth-child(3)").all_text_contents()]
        assert gains == sorted(set(gains), reverse=descending)


def test_page_fits_phone_viewport(page):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
