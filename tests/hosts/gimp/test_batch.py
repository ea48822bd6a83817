"""The filters in batch mode, in both GIMPs. Each GIMP starts once for all of CASES."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from moirekit.cli.main import run_cli

from ...gimp_plugin.samples import (
    assert_filtered,
    compute_expected,
    convert_to_encoded,
    generate_pixels,
    get_color_channels,
    get_white_level,
)
from .host import TEST_DIRECTORY, FilterCase, Gimp

PHOTO = generate_pixels(150, 100, 3, "uint8")
SCREEN = np.rint(compute_expected("add", {}, np.full((320, 400, 3), 200, np.uint8), False) * 255).astype(np.uint8)
PLAIN = np.random.default_rng(0).normal(128, 4, (100, 150, 3)).astype(np.uint8)
OUT_OF_RANGE = generate_pixels(150, 100, 3, "float32") * 3 - 0.5
ELLIPSE = (30, 20, 70, 50)
LAYER_LARGER_THAN_CANVAS = {"offsets": (-20, -10), "canvas": (90, 80), "ellipse": ELLIPSE}
LAYER_SMALLER_THAN_CANVAS = {"offsets": (45, 25), "canvas": (220, 140), "ellipse": ELLIPSE}

COMMAND_LINE_CASES = {
    "remove": FilterCase("remove", [SCREEN]),
    "add": FilterCase("add", [PHOTO]),
    "pattern": FilterCase("pattern", [PHOTO]),
    "print": FilterCase("remove", [PHOTO], {"subject": "print"}),
    "fabric": FilterCase("remove", [PHOTO], {"subject": "fabric"}),
    "shot": FilterCase("add", [PHOTO], {"preset": "tv", "glare": 0.5}),
    "remove-weakly": FilterCase("remove", [PHOTO], {"strength": 0.6, "subject": "screen"}, preparation="wide profile"),
}
PIXEL_FORMAT_CASES = {
    "rgba-8": FilterCase(
        "remove", [generate_pixels(150, 100, 4, "uint8")], {"strength": 2.0}, **LAYER_LARGER_THAN_CANVAS
    ),
    "gray-alpha-16-linear": FilterCase(
        "add", [generate_pixels(150, 100, 2, "uint16")], {"seed": 7}, "linear", **LAYER_SMALLER_THAN_CANVAS
    ),
    "rgba-32": FilterCase(
        "add",
        [generate_pixels(150, 100, 4, "uint32")],
        {"preset": "rings", "band_size": 2.0},
        **LAYER_LARGER_THAN_CANVAS,
    ),
    "gray-half": FilterCase(
        "pattern", [generate_pixels(150, 100, 1, "float16")], {"angle": 30.0}, "perceptual", **LAYER_SMALLER_THAN_CANVAS
    ),
    "layer-mask": FilterCase("pattern", [generate_pixels(150, 100, 1, "float32")], curve="linear", preparation="mask"),
    "gratings": FilterCase(
        "gratings", [PHOTO], {"preset": "eclipse", "pitch": 6.0, "first_ink": "teal"}, **LAYER_SMALLER_THAN_CANVAS
    ),
    "float-linear-beyond-white": FilterCase("add", [OUT_OF_RANGE], {"strength": 0.5}, "linear"),
}
MULTI_LAYER_CASE = FilterCase(
    "add", [generate_pixels(150, 100, 4, "uint16"), generate_pixels(60, 120, 3, "uint16")], **LAYER_LARGER_THAN_CANVAS
)
BLEND_LAYER_CASES = {
    "layers": FilterCase(
        "add", [generate_pixels(150, 100, 4, "uint8")], {"layers": True, "seed": 3}, **LAYER_LARGER_THAN_CANVAS
    ),
    "layers-linear": FilterCase(
        "add", [generate_pixels(150, 100, 3, "float32")], {"layers": True, "strength": 1.8}, "linear"
    ),
}
# Each case has substrings of the expected cause and hint.
FAILURE_CASES = {
    "missing": (FilterCase("remove", [PHOTO], worker_script=""), "cannot be started", "moirekit install gimp"),
    "no-torch": (
        FilterCase("remove", [PHOTO], worker_script="echo \"No module named 'torch' in Zoë's\" >&2; exit 1"),
        "No module named 'torch' in Zoë's",
        "moirekit doctor",
    ),
    "crash": (FilterCase("add", [PHOTO], worker_script="head -c 999 >/dev/null; kill -9 $$"), "signal 9", "memory"),
    "no-model": (FilterCase("remove", [PHOTO], {"model": "modèle"}), "there is no model modèle", "a directory"),
    "ignored": (
        FilterCase("pattern", [PHOTO], {"engine": "diffusion", "focus": 0.5}),
        "focus has no effect",
        "physical",
    ),
    "group": (FilterCase("remove", [PHOTO], preparation="group"), "is a layer group", "Select the layers inside"),
    "locked": (FilterCase("remove", [PHOTO], preparation="locked group"), "are locked", "Unlock"),
}
OTHER_CASES = {
    # GIMP's Cancel button kills the plug-in, which is the worker's parent.
    "cancelled": FilterCase(
        "remove", [PHOTO], worker_script='(sleep 0.5; kill -9 $PPID) >/dev/null & exec "$python" "$@"'
    ),
    "indexed": FilterCase("remove", [PHOTO], preparation="indexed"),
    "no-screen": FilterCase("remove", [PLAIN]),
    "new-layer": FilterCase("remove", [PHOTO], {"subject": "screen", "new_layer": True}),
    "red-off": FilterCase("add", [PHOTO], preparation="red off"),
    "selection-elsewhere": FilterCase("add", [PHOTO], **LAYER_SMALLER_THAN_CANVAS | {"offsets": (160, 100)}),
}
CASES = (
    COMMAND_LINE_CASES
    | PIXEL_FORMAT_CASES
    | BLEND_LAYER_CASES
    | OTHER_CASES
    | {name: failure[0] for name, failure in FAILURE_CASES.items()}
)


@pytest.fixture(scope="module", params=["3", "2.10"])
def gimp(request, tmp_path_factory):
    return Gimp(request.param, tmp_path_factory.mktemp("gimp with spaces"))


@pytest.fixture(scope="module")
def outcomes(gimp):
    # GIMP 2.10 has one active layer.
    return gimp.run(
        CASES
        | {
            "several": MULTI_LAYER_CASE
            if gimp.version == "3"
            else replace(MULTI_LAYER_CASE, layers=MULTI_LAYER_CASE.layers[:1])
        }
    )


def crop_to_layer(canvas, case, layer):
    """Crop the canvas-sized array `canvas` to `layer`, with zeros outside the canvas."""
    (x, y), (height, width) = case.offsets, layer.shape[:2]
    return np.pad(canvas, [(200, 200), (200, 200), (0, 0)])[200 + y : 200 + y + height, 200 + x : 200 + x + width]


def get_selection_mask(outcome, case, layer):
    return (
        crop_to_layer(outcome.selection, case, layer).astype(float) / get_white_level(layer.dtype)
        if case.ellipse
        else None
    )


@pytest.mark.parametrize("name", COMMAND_LINE_CASES)
def test_8_bit_result_matches_command_line(outcomes, name, tmp_path):
    case = CASES[name]
    Image.fromarray(case.layers[0]).save(tmp_path / "photo.png")
    source = ["--size", "150x100"] if case.filter_name == "pattern" else [str(tmp_path / "photo.png")]
    options = [f"--{key}={value}" for key, value in case.values.items()]
    assert not run_cli([case.filter_name, *source, "-o", str(tmp_path / "result.png"), *options])
    expected = np.asarray(Image.open(tmp_path / "result.png")).astype(int)
    assert outcomes[name].error is None
    assert abs(outcomes[name].layers[0] - expected).max() <= 1 < abs(case.layers[0] - expected).max()


@pytest.mark.parametrize("name", [*PIXEL_FORMAT_CASES, "several"])
def test_only_selected_colors_change_at_full_precision(outcomes, name):
    case, outcome = CASES.get(name, MULTI_LAYER_CASE), outcomes[name]
    assert outcome.error is None
    for original, filtered in zip(case.layers, outcome.layers, strict=False):
        mask = get_selection_mask(outcome, case, original)
        assert mask is None or ((mask > 0) & (mask < 1)).any()
        assert_filtered(filtered, case.filter_name, case.values, original, case.curve == "linear", mask)


def test_layer_without_screen_is_unchanged_with_notice(gimp, outcomes):
    assert outcomes["no-screen"].error is None and np.array_equal(outcomes["no-screen"].layers[0], PLAIN)
    assert "No screen was found" in gimp.log


def test_new_layer_holds_result_and_original_is_unchanged(outcomes):
    outcome = outcomes["new-layer"]
    assert [name for name, *_ in outcome.layer_tree] == ["photo, without moiré", "photo"]
    assert np.array_equal(outcome.layers[0], PHOTO)
    assert_filtered(outcome.visible[..., :3], "remove", {"subject": "screen"}, PHOTO, False)


def test_out_of_range_values_are_not_clipped(outcomes):
    result = outcomes["float-linear-beyond-white"].layers[0]
    assert result.max() > 2 and result.min() < -0.3


@pytest.mark.parametrize("name", BLEND_LAYER_CASES)
def test_layer_group_matches_blend(outcomes, name):
    case, outcome = CASES[name], outcomes[name]
    (layer,), is_linear = case.layers, case.curve == "linear"
    assert outcome.layer_tree == [
        ["Moiré", 28, [["Moiré, grain merge", 47, []], ["Moiré, multiply", 30, []], ["photo", 28, []]]]
    ]
    assert np.array_equal(outcome.layers[0], layer)

    visible = crop_to_layer(outcome.visible, case, layer)
    on_canvas = crop_to_layer(np.ones_like(outcome.visible), case, layer)[..., 0] > 0
    alpha = layer[..., 3] if layer.shape[2] == 4 else np.full(layer.shape[:2], get_white_level(layer.dtype))
    assert np.array_equal(visible[on_canvas, 3], alpha[on_canvas])
    expected = compute_expected("add", case.values, layer, is_linear, get_selection_mask(outcome, case, layer))
    is_visible = on_canvas & (alpha > 0)
    np.testing.assert_allclose(
        convert_to_encoded(visible, is_linear)[is_visible], expected[is_visible], atol=1e-3 if is_linear else 1.5 / 255
    )


@pytest.mark.parametrize("name", FAILURE_CASES)
def test_failure_leaves_image_unchanged_and_gives_cause_and_hint(gimp, outcomes, name):
    (case, cause, hint), outcome = FAILURE_CASES[name], outcomes[name]
    assert outcome.error
    assert np.array_equal(outcome.layers[0], case.layers[0])
    # gimpfu cannot return a message, so it shows one.
    messages = [outcome.error] if gimp.version == "3" else gimp.log.splitlines()
    assert any(cause in message and hint in message for message in messages), messages


def test_cancelled_filter_leaves_image_unchanged(outcomes):
    assert outcomes["cancelled"].error
    assert np.array_equal(outcomes["cancelled"].layers[0], PHOTO)


def test_no_worker_outlives_its_filter(outcomes):
    assert [name for name, outcome in outcomes.items() if outcome.remaining_worker_count] == []


def test_indexed_image_error_gives_hint(gimp, outcomes):
    assert "Image > Mode > RGB" in outcomes["indexed"].error + gimp.log


def test_inactive_channel_is_unchanged(outcomes):
    changed = (get_color_channels(outcomes["red-off"].layers[0]) != PHOTO).any(axis=(0, 1))
    assert changed.tolist() == [False, True, True]


def test_layer_outside_selection_is_unchanged(outcomes):
    assert outcomes["selection-elsewhere"].error is None
    assert np.array_equal(outcomes["selection-elsewhere"].layers[0], PHOTO)


def test_documented_script_runs_with_virtual_environment_on_path(gimp):
    scripts = re.findall(r"```scheme\n(.*?)```", (TEST_DIRECTORY.parents[2] / "docs/gimp.md").read_text(), re.DOTALL)
    (script,) = [script for script in scripts if script.startswith(f"; GIMP {gimp.version}\n")]
    Image.fromarray(SCREEN).save(gimp.work_directory / "photo.png")
    if gimp.version == "3":
        subprocess.run(gimp.build_command("python3", "-m", "venv", "--without-pip", "venv"), check=True)
    log = gimp.run_batch(script, "plug-in-script-fu-eval", PATH=f"{gimp.work_directory}/venv/bin:/usr/bin:/bin")
    assert (gimp.work_directory / "clean.png").exists(), log
    assert_filtered(np.asarray(Image.open(gimp.work_directory / "clean.png")), "remove", {}, SCREEN, False)
