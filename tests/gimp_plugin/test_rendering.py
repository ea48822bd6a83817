"""The worker's results for every GIMP pixel format."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from moirekit import MoirekitError, add
from moirekit.core.parameters import REMOVE_SPECS
from moirekit.core.removal.pipeline import RemovalResult
from moirekit.gimp_plugin.filters import FilterName, describe_filters
from moirekit.gimp_plugin.worker import dispatch
from moirekit.gimp_plugin.worker.messages import OpenRequest, Rectangle, RenderRequest, Selection, Size
from moirekit.gimp_plugin.worker.renderer import Renderer

from .samples import assert_filtered, compute_expected, convert_to_encoded, generate_pixels, get_white_level

BABL_TYPES = {
    "uint8": "u8",
    "uint16": "u16",
    "uint32": "u32",
    "float16": "half",
    "float32": "float",
    "float64": "double",
}
DEFAULTS = {
    description["name"]: {spec["name"]: spec["default"] for spec in description["parameters"]}
    for description in describe_filters()
}
PHOTO = generate_pixels(96, 64, 3, "uint8")

layer_pixels = st.builds(
    generate_pixels, st.integers(24, 48), st.integers(24, 48), st.integers(1, 4), st.sampled_from(list(BABL_TYPES))
)
curves = st.sampled_from(["", "'", "~"])


def create_request(name, values, area, size=None, show_mask=False):
    """As in the client, a request with a `size` is a preview."""
    return RenderRequest(FilterName(name), values, Rectangle(*area), Size(*size or area[2:]), bool(size), show_mask)


class OpenLayer:
    def __init__(self, pixels, curve="'", mask=None, renderer=None):
        self.pixels = pixels
        self.renderer = renderer or Renderer()
        height, width, channel_count = pixels.shape
        color_model = curve.join("RGB" if channel_count > 2 else "Y") + curve + ("" if channel_count % 2 else "A")
        sample_type = BABL_TYPES[pixels.dtype.name]
        self.full_area = Rectangle(0, 0, width, height)
        selected = None if mask is None else Selection(f"Y {sample_type}", self.full_area, mask.tobytes())
        pixel_format = f"{color_model} {sample_type}"
        self.renderer.open_layer(OpenRequest(self.full_area.size, pixel_format, pixels.tobytes(), (True,), selected))

    def render(self, name, area=None, size=None, **values):
        """Return the reply's first block as an array, and store the reply and all of its blocks."""
        request = create_request(name, DEFAULTS[name] | values, area or self.full_area, size)
        self.reply = self.renderer.render(request, lambda *_: None)
        shape = (request.size.height, request.size.width, -1)
        self.blocks = [np.frombuffer(block, self.pixels.dtype).reshape(shape) for block in self.reply.blocks]
        return self.blocks[0]


def generate_selection(pixels):
    """Return a selection in GIMP's storage format, and as coverage in [0, 1]."""
    stored = generate_pixels(*pixels.shape[1::-1], 2, pixels.dtype, seed=1)[..., 1:]
    return stored, stored.astype(float) / get_white_level(pixels.dtype)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(layer_pixels, curves, st.sampled_from(["add", "pattern"]), st.booleans(), st.sampled_from([1.0, 1.7]))
def test_every_format_matches_api_and_preserves_unselected_pixels(pixels, curve, name, selected, strength):
    stored, mask = generate_selection(pixels) if selected else (None, None)
    result = OpenLayer(pixels, curve, stored).render(name, strength=strength)
    assert_filtered(result, name, {"strength": strength}, pixels, not curve, mask)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(layer_pixels, curves)
def test_zero_strength_is_bit_exact(pixels, curve):
    if pixels.dtype.kind == "f":
        pixels = pixels * 5 - 1
    assert np.array_equal(OpenLayer(pixels, curve).render("add", strength=0.0), pixels)


@pytest.mark.parametrize("strength", [0.4, 2.0])
@pytest.mark.parametrize("channels", [1, 3])
def test_cached_result_mix_matches_core_strength(channels, strength):
    pixels = np.interp(generate_pixels(64, 64, channels, "uint16"), (9000, 56000), (0, 65535)).astype(
        "uint16"
    )  # Full-range values make the results overshoot.
    for name, values in ("remove", {"subject": "screen"}), ("add", {}):
        values["strength"] = strength
        assert_filtered(OpenLayer(pixels).render(name, **values), name, values, pixels, False)


def test_layer_without_screen_is_unchanged_unless_selected(screen_photo):
    pixels = np.random.default_rng(0).normal(128, 4, (64, 64, 3)).astype(np.uint8)
    layer = OpenLayer(pixels)
    assert np.array_equal(layer.render("remove"), pixels)
    assert layer.reply.notice.startswith("No screen was found") and 'subject "screen"' in layer.reply.notice

    stored, mask = generate_selection(pixels)
    layer = OpenLayer(pixels, mask=stored)
    assert_filtered(layer.render("remove"), "remove", {"subject": "screen"}, pixels, False, mask)
    assert not layer.reply.notice
    assert_filtered(OpenLayer(screen_photo).render("remove"), "remove", {}, screen_photo, False)


def test_all_removal_parameters_reach_core(monkeypatch):
    received = {}
    monkeypatch.setattr(
        dispatch, "run_removal", lambda image, **kwargs: received.update(kwargs) or RemovalResult(image, [])
    )
    OpenLayer(PHOTO).render("remove", subject="print")
    assert received["subject"] == "print" and received.keys() > {spec.name for spec in REMOVE_SPECS}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("remove", {"subject": "screen"}),
        ("add", {}),
        ("add", {"layers": True}),
        ("add", {"route": "paper"}),
        ("pattern", {}),
    ],
)
@pytest.mark.parametrize("area", [[0, 0, 40, 30], [31, 17, 40, 30], [56, 34, 40, 30]])
def test_preview_matches_crop_of_full_result(name, values, area):
    x, y, width, height = area
    preview = OpenLayer(PHOTO).render(name, area, area[2:], **values)
    full_result = compute_expected(name, values, PHOTO, False)
    np.testing.assert_allclose(
        convert_to_encoded(preview, False), full_result[y : y + height, x : x + width], atol=0.6 / 255
    )


@pytest.mark.parametrize("channel_count", [1, 3])
def test_paper_route_preview_processes_only_the_view_and_matches_final_result(monkeypatch, channel_count):
    layer = OpenLayer(np.kron(PHOTO[..., :channel_count], np.ones((10, 10, 1), np.uint8)))
    values = {"route": "paper", "preset": "rings", "seed": 4}
    final = layer.render("add", **values)
    shapes = []
    monkeypatch.setattr(dispatch, "add", lambda image, **kwargs: shapes.append(image.shape) or add(image, **kwargs))
    preview = layer.render("add", [800, 30, 120, 90], [120, 90], **values)
    assert shapes == [(1, channel_count, 90, 120)]
    difference = abs(preview.astype(int) - final[30:120, 800:920])
    assert difference.max() <= 1 and difference.mean() < 0.1


@pytest.mark.parametrize("name", ["remove", "add", "pattern"])
def test_downscaled_preview_approximates_downscaled_result(name):
    layer = OpenLayer(np.kron(PHOTO[:32, :48], np.ones((8, 8, 1), np.uint8)))
    downscaled = layer.render(name).reshape(128, 2, 192, 2, 3).mean((1, 3))
    assert abs(layer.render(name, size=[192, 128]) - downscaled).mean() < 5


@pytest.fixture
def core_calls(monkeypatch):
    """The names of the core functions that were called, in order."""
    called_names = []

    def record_calls(name, function):
        monkeypatch.setattr(
            dispatch, name, lambda *args, **kwargs: called_names.append(name) or function(*args, **kwargs)
        )

    record_calls("run_removal", dispatch.run_removal)
    record_calls("add", dispatch.add)
    # The generator takes seconds.
    record_calls("sample_pattern", lambda width, height, **_: torch.linspace(0, 1, width).expand(1, 3, height, width))
    return called_names


def test_remover_runs_once_across_previews_and_final_render(core_calls):
    layer = OpenLayer(PHOTO)
    layer.render("remove", [0, 0, 40, 30], [40, 30])
    layer.render("remove", [0, 0, 40, 30], [40, 30], strength=0.5)
    layer.render("remove", [9, 9, 40, 30], [40, 30])
    layer.render("remove", size=[48, 32])
    OpenLayer(PHOTO, renderer=layer.renderer).render("remove", strength=0.9)
    assert core_calls == ["run_removal"]


def test_edited_layer_invalidates_cache():
    layer, edited = OpenLayer(PHOTO), PHOTO[::-1]
    layer.render("add")
    assert_filtered(OpenLayer(edited, renderer=layer.renderer).render("add"), "add", {}, edited, False)


@pytest.mark.parametrize(
    ("name", "values"), [("add", {}), ("add", {"layers": True}), ("pattern", {"engine": "diffusion"})]
)
def test_strength_change_does_not_call_core(core_calls, name, values):
    layer = OpenLayer(PHOTO)
    first_result, second_result = (
        layer.render(name, size=[48, 32], strength=strength, **values) for strength in (1.0, 0.5)
    )
    assert len(core_calls) == 1 and not np.array_equal(first_result, second_result)
    layer.render(name, size=[48, 32], seed=1, **values)
    assert len(core_calls) == 2


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.sampled_from([1, 3]), st.floats(0, 2), st.sampled_from(["classic", "crt", "rainbow"]))
def test_stacked_layers_match_blend(channels, strength, preset):
    pixels, values = (
        generate_pixels(40, 30, channels, "uint16"),
        {"layers": True, "strength": strength, "preset": preset},
    )
    layer = OpenLayer(pixels)
    layer.render("add", **values)
    (multiply, merge), base = (
        (convert_to_encoded(block, False) for block in layer.blocks),
        convert_to_encoded(pixels, False),
    )
    multiply_opacity, merge_opacity = layer.reply.opacities
    stacked = base + multiply_opacity * (base * multiply - base) + merge_opacity * (merge - 0.5)
    np.testing.assert_allclose(stacked, compute_expected("add", values, pixels, False), atol=1e-4)


def test_pattern_on_transparent_layer_returns_notice():
    for alpha, has_notice in ((0, True), (1, False)):
        layer = OpenLayer(np.full((8, 8, 4), alpha, np.uint8))
        layer.render("pattern")
        assert ("transparent" in layer.reply.notice) == has_notice


@pytest.mark.parametrize(
    ("pixels", "values", "cause"),
    [
        (PHOTO, {"strength": 3.0}, "strength must be from 0 to 2"),
        (PHOTO, {"preset": 99}, "preset must be one of classic"),
        (np.full((8, 8, 3), np.nan, np.float32), {}, "NaN"),
    ],
)
def test_invalid_input_is_rejected(pixels, values, cause):
    with pytest.raises(MoirekitError, match=cause):
        OpenLayer(pixels).render("add", **values)


@pytest.mark.parametrize(("name", "values"), [("gratings", {"pitch": 5.0}), ("add", {"preset": "tv", "strength": 0.6})])
def test_gratings_and_camera_effects_match_api(name, values):
    full_result = OpenLayer(PHOTO).render(name, **values)
    assert np.abs(full_result / 255 - compute_expected(name, values, PHOTO, False)).max() < 1 / 255
    part = OpenLayer(PHOTO).render(name, [20, 10, 40, 30], [40, 30], **values)
    assert np.abs(part.astype(int) - full_result[10:40, 20:60]).max() <= 1


def test_inactive_parameter_is_rejected():
    with pytest.raises(MoirekitError, match="glare has no effect while layers is True"):
        OpenLayer(PHOTO).render("add", layers=True, glare=0.5)
    with pytest.raises(MoirekitError, match="band_size has no effect while engine is diffusion"):
        OpenLayer(PHOTO).render("pattern", engine="diffusion", band_size=2.0)


def test_small_view_of_large_layer_gets_one_draft(screen_photo):
    layer = OpenLayer(np.tile(screen_photo, (1, 2, 1)))
    request = create_request("remove", {"subject": "screen"}, [100, 100, 120, 90], [120, 90])
    draft = layer.renderer.render_draft(request, lambda *_: None)
    final = layer.render("remove", request.area, request.size, subject="screen")
    assert draft.is_draft and np.abs(np.frombuffer(draft.blocks[0], np.uint8).astype(int) - final.ravel()).mean() < 1.5
    assert layer.renderer.render_draft(request, lambda *_: None) is None


def test_mask_overlay_tints_only_restored_area(screen_photo):
    for pixels, tinted in (screen_photo, True), (np.full((64, 64, 3), 128, np.uint8), False):
        layer = OpenLayer(pixels)
        request = create_request("remove", {"strength": 0.2}, layer.full_area, layer.full_area[2:], show_mask=True)
        preview = np.frombuffer(layer.renderer.render(request, lambda *_: None).blocks[0], np.uint8).reshape(
            pixels.shape
        )
        assert (preview[..., 1] > pixels[..., 1] + 20).mean() == pytest.approx(float(tinted), abs=0.02)
