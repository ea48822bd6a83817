"""GIMP 3's dialogs, opened from the menu. Set MOIREKIT_SCREENSHOTS to a directory to save the manual's screenshots."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from ...gimp_plugin.samples import compute_expected
from .desktop import SCREEN_SIZE, open_desktop, wait_until
from .host import Gimp, write_script

# Regular expressions for window titles.
CANVAS = "GIMP$"
REMOVE = "^Remove Moir"
ADD = "^Add Moir"
PATTERN = "^Moir"
GRATINGS = "^Interfering"
MENU_KEYS = {REMOVE: ("alt+r", "h", "m"), ADD: ("alt+r", "a", "m"), PATTERN: ("alt+r", "r", "p", "o")}
MENU_KEYS[GRATINGS] = ("alt+r", "r", "p", "t")


def render_slide():
    page = Image.new("RGB", (1200, 800), "whitesmoke")
    draw = ImageDraw.Draw(page)
    draw.rectangle((0, 0, 1200, 150), "darkslategrey")
    draw.text((70, 75), "Rainfall by month", "white", ImageFont.load_default(64), "lm")
    months = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
    for index, (month, rain) in enumerate(zip(months, (83, 64, 58, 47, 52, 41, 36, 49, 61, 88, 95, 90), strict=True)):
        x, top, font = 105 + 90 * index, 700 - 5 * rain, ImageFont.load_default(28)
        draw.rectangle((x - 30, top, x + 30, 700), "darkorange" if rain < 50 else "steelblue")
        draw.text((x, top - 24), str(rain), "black", font, "mm")
        draw.text((x, 735), month, "black", font, "mm")
    return np.asarray(page)


def apply_filter(name, pixels, **values):
    return np.rint(compute_expected(name, values, pixels, False) * 255).astype(np.uint8)


def images_match(first, second):
    return abs(first.astype(int) - second).max() <= 1


def crop_center(pixels, box, shift=(0, 0)):
    """Return the crop of `pixels` that a preview at the screen box `box` shows at 100% zoom."""
    width, height = box[2] - box[0], box[3] - box[1]
    left, top = (pixels.shape[1] - width) // 2 + shift[0], (pixels.shape[0] - height) // 2 + shift[1]
    return pixels[top : top + height, left : left + width]


@pytest.fixture(scope="module")
def desktop(tmp_path_factory):
    with open_desktop(Gimp("3", tmp_path_factory.mktemp("desktop"))) as desktop:
        yield desktop
    assert "Traceback" not in (desktop.work_directory / "log").read_text()


@pytest.fixture(scope="module")
def photo():
    return apply_filter("add", render_slide(), preset="ripples", seed=4)


def open_dialog(desktop, title, pixels):
    """Open the dialog `title` from the menu, and return a screen box at the center of its preview at 100% zoom."""
    desktop.run_xdotool("mousemove", 0, SCREEN_SIZE[1])
    desktop.press_keys(CANVAS, *MENU_KEYS[title])
    desktop.run_xdotool("windowmove", wait_until(lambda: desktop.find_window(title)), 360, 110)
    desktop.press_keys(title, "alt+p", "alt+1")
    if title == REMOVE:
        desktop.press_keys(title, "alt+i")  # Turn off the split view.
    box = wait_until(
        lambda: desktop.locate_pixels(crop_center(pixels, (0, 0, 600, 440)), desktop.get_window_box(title))
    )
    desktop.press_keys(title, "alt+p")
    return box


def close_dialog(desktop, title, key):
    desktop.press_keys(title, key)
    wait_until(lambda: not desktop.find_window(title) and not desktop.list_worker_pids())


def undo_filter(desktop, original):
    wait_until(lambda: not np.array_equal(desktop.read_pixels(), original))
    desktop.press_keys(CANVAS, "ctrl+z")
    wait_until(lambda: np.array_equal(desktop.read_pixels(), original), 20)


def save_screenshot(desktop, name, box=None):
    if directory := os.environ.get("MOIREKIT_SCREENSHOTS"):
        time.sleep(1)
        Image.fromarray(desktop.capture_screen(box)).save(Path(directory, f"gimp-{name}.jpg"), quality=88)


def test_remove_dialog_supports_split_zoom_mask_and_new_layer(desktop, photo):
    desktop.open_image(photo)
    box = open_dialog(desktop, REMOVE, photo)
    desktop.press_keys(REMOVE, "alt+i")
    before, after = crop_center(photo, box), crop_center(apply_filter("remove", photo), box)

    def is_split_at(x):
        displayed = desktop.capture_screen(box)
        return images_match(displayed[:, : x - 8], before[:, : x - 8]) and images_match(
            displayed[:, x + 8 :], after[:, x + 8 :]
        )

    wait_until(lambda: is_split_at(300))
    save_screenshot(desktop, "remove", desktop.get_window_box(REMOVE))
    x, y = box[0] + 300, box[1] + 100
    desktop.run_xdotool(
        "mousemove", x, y, "mousedown", 1, "sleep", 0.3, "mousemove", x - 150, y, "sleep", 0.3, "mouseup", 1
    )
    wait_until(lambda: is_split_at(150))

    desktop.press_keys(REMOVE, "alt+i", "alt+2")
    doubled = after[110:330, 150:450].repeat(2, 0).repeat(2, 1)
    wait_until(lambda: abs(desktop.capture_screen(box).astype(int) - doubled).mean() < 3)
    desktop.press_keys(REMOVE, "alt+1", "alt+m")
    wait_until(lambda: (desktop.capture_screen(box)[..., 0] < 0.8 * before[..., 0]).mean() > 0.3)

    desktop.press_keys(REMOVE, "alt+a")
    close_dialog(desktop, REMOVE, "alt+o")
    wait_until(
        lambda: (
            desktop.call_probe("count_layers") == b"\2" and images_match(crop_center(desktop.read_pixels(), box), after)
        ),
        20,
    )
    undo_filter(desktop, photo)


def test_remove_preview_matches_result_and_undoes_in_one_step(desktop, photo):
    desktop.open_image(photo)
    box, restored = open_dialog(desktop, REMOVE, photo), apply_filter("remove", photo)
    desktop.press_keys(REMOVE, "alt+r", "alt+f")  # Reset to Factory Defaults.
    desktop.click(box[2] + 200, box[3] - 50)  # Its menu stays open until a click.
    assert not images_match(crop_center(restored, box), crop_center(photo, box))
    wait_until(lambda: images_match(desktop.capture_screen(box), crop_center(restored, box)))
    worker = desktop.list_worker_pids()

    x, y = box[0] + 200, box[1] + 200
    desktop.run_xdotool("mousemove", x, y, "mousedown", 1, "sleep", 0.3, "mousemove", x + 90, y - 60, "sleep", 0.3)
    wait_until(lambda: np.array_equal(desktop.capture_screen(box), crop_center(photo, box, (-90, 60))))
    desktop.run_xdotool("mouseup", 1)
    wait_until(lambda: images_match(desktop.capture_screen(box), crop_center(restored, box, (-90, 60))))

    desktop.click(box[2] + 100, box[1] - 14)  # On the strength slider, towards its top.
    wait_until(lambda: not images_match(desktop.capture_screen(box), crop_center(restored, box, (-90, 60))))
    time.sleep(1)
    preview = desktop.capture_screen(box)
    assert desktop.list_worker_pids() == worker
    close_dialog(desktop, REMOVE, "alt+o")
    wait_until(lambda: np.array_equal(crop_center(desktop.read_pixels(), box, (-90, 60)), preview), 20)
    undo_filter(desktop, photo)


def test_gratings_are_displaced_by_layer(desktop):
    desktop.open_image(clean := render_slide())
    box = open_dialog(desktop, GRATINGS, clean)
    wait_until(
        lambda: (
            abs(desktop.capture_screen(box).astype(int) - crop_center(apply_filter("gratings", clean), box)).mean() < 2
        )
    )
    desktop.press_keys(GRATINGS, "alt+e")
    save_screenshot(desktop, "gratings", desktop.get_window_box(GRATINGS))
    close_dialog(desktop, GRATINGS, "Escape")


def test_add_dialog_creates_layers_and_persists_and_resets_values(desktop):
    clean = render_slide()
    desktop.open_image(clean)
    box = open_dialog(desktop, ADD, clean)
    default = crop_center(apply_filter("add", clean), box)
    wait_until(lambda: images_match(desktop.capture_screen(box), default))
    desktop.press_keys(ADD, "alt+t")
    save_screenshot(desktop, "add", desktop.get_window_box(ADD))
    desktop.press_keys(ADD, "alt+1", "alt+a")
    blended = crop_center(apply_filter("add", clean, layers=True), box)
    wait_until(lambda: images_match(desktop.capture_screen(box), blended))
    desktop.press_keys(ADD, "alt+n")
    wait_until(lambda: not images_match(desktop.capture_screen(box), blended))
    preview = desktop.capture_screen(box)
    close_dialog(desktop, ADD, "alt+o")
    wait_until(
        lambda: (
            desktop.call_probe("count_groups") == b"\1"
            and images_match(crop_center(desktop.read_pixels(), box), preview)
        ),
        20,
    )
    undo_filter(desktop, clean)
    assert desktop.call_probe("count_groups") == b"\0"

    box = open_dialog(desktop, ADD, clean)
    wait_until(lambda: images_match(desktop.capture_screen(box), preview))
    desktop.press_keys(ADD, "alt+r", "alt+f")  # Reset to Factory Defaults.
    wait_until(lambda: images_match(desktop.capture_screen(box), default))
    close_dialog(desktop, ADD, "alt+c")
    assert np.array_equal(desktop.read_pixels(), clean)


def test_pattern_dialog_opens_from_render_menu_and_cancels(desktop, photo):
    desktop.open_image(photo)
    box, pattern = open_dialog(desktop, PATTERN, photo), apply_filter("pattern", photo)
    wait_until(lambda: images_match(desktop.capture_screen(box), crop_center(pattern, box)))
    close_dialog(desktop, PATTERN, "Escape")
    assert np.array_equal(desktop.read_pixels(), photo)


def test_ok_restarts_crashed_worker_and_can_be_cancelled(desktop, photo):
    desktop.open_image(photo)
    open_dialog(desktop, REMOVE, photo)
    (first,), before = desktop.list_worker_pids(), desktop.get_window_box(REMOVE)
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: desktop.get_window_box(REMOVE)[3] > before[3])  # The error message makes the dialog taller.

    # The next worker never replies, which leaves time to press Cancel.
    python = desktop.work_directory / "python"
    python.unlink()
    write_script(python, 'exec "$HOME/real-python" "$@" 3>&1 >/dev/null')
    desktop.press_keys(REMOVE, "alt+o")
    wait_until(lambda: desktop.list_worker_pids() and not desktop.find_window(REMOVE))
    wait_until(lambda: desktop.click(SCREEN_SIZE[0] - 50, SCREEN_SIZE[1] - 18) or not desktop.list_worker_pids(), 20)
    assert np.array_equal(desktop.read_pixels(), photo)


def test_menu_entry_is_disabled_for_indexed_image(desktop, photo):
    desktop.open_image(photo)
    desktop.call_probe("convert_to_indexed")
    desktop.press_keys(CANVAS, *MENU_KEYS[REMOVE][:2])
    time.sleep(2)
    menu = desktop.capture_screen()
    desktop.run_xdotool("key", MENU_KEYS[REMOVE][2], "sleep", 2)
    # The key would close the menu if the entry were active.
    assert np.array_equal(desktop.capture_screen()[:400, 400:900], menu[:400, 400:900])
    desktop.run_xdotool("key", "Escape", "key", "Escape")
    wait_until(lambda: not np.array_equal(desktop.capture_screen()[:400, 400:900], menu[:400, 400:900]), 10)
