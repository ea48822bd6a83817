"""The gratings engine, raster and SVG."""

from xml.etree import ElementTree

import numpy as np
import pytest
import pyvips
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from moirekit import MoirekitError, pattern_as_svg, sample_pattern
from moirekit.core.synthesis.gratings.presets import GRATING_SHAPES
from moirekit.core.synthesis.parameters import DESIGN_SPEC, GRATING_SPECS, MOIRE_SPECS

DISC_IMAGE = (torch.hypot(*torch.meshgrid(*[torch.linspace(-1, 1, 64)] * 2, indexing="ij")) > 0.5).float()[None, None]


def render_gratings(width=240, height=160, **parameters):
    return sample_pattern(width, height, engine="gratings", **{"pitch": 4} | parameters)


def compute_svg_error(width, height, **parameters):
    """Return the mean absolute difference between the rasterized SVG and the raster engine, after a 3×3 average."""
    svg = pyvips.Image.svgload_buffer(pattern_as_svg(width, height, **parameters).encode())
    rasterized = torch.from_numpy(svg.numpy()[..., :3] / 255).permute(2, 0, 1)[None]
    return F.avg_pool2d(rasterized - render_gratings(width, height, **parameters), 3)[..., 2:-2, 2:-2].abs().mean()


@pytest.mark.parametrize("image", [None, DISC_IMAGE], ids=["undisplaced", "displaced"])
@pytest.mark.parametrize("preset", DESIGN_SPEC.choices)
def test_svg_matches_raster(preset, image):
    parameters = {"preset": preset, "pitch": 4, "angle": 20, "centre_x": 0.1, "picture": image}
    assert compute_svg_error(360, 240, **parameters) < 0.035


@pytest.mark.parametrize("preset", DESIGN_SPEC.choices)
def test_twist_changes_every_preset(preset):
    assert (render_gratings(preset=preset, twist=15) - render_gratings(preset=preset)).abs().mean() > 0.03


@pytest.mark.parametrize("shape", GRATING_SHAPES)
def test_svg_matches_raster_on_narrow_canvas(shape):
    parameters = {"first_shape": shape, "second_shape": shape, "pitch": 8, "angle": 35, "picture": DISC_IMAGE}
    assert compute_svg_error(1600, 100, **parameters) < 0.035


def test_svg_has_one_layer_per_grating_clipped_to_canvas():
    layers = ElementTree.fromstring(pattern_as_svg(300, 200, preset="trefoil", paper="none"))
    points = np.array(
        [pair.split(",") for layer in layers for path in layer for pair in path.get("d")[1:].split()], float
    )
    assert len(layers) == 3 and points.min() >= 0 and (points.max(0) <= (300, 200)).all()


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([shape for shape in GRATING_SHAPES if shape != "rays"]), st.floats(0.25, 1.6), st.floats(-90, 90)
)
def test_single_grating_does_not_alias(shape, pitch, angle):
    single_grating = render_gratings(
        pitch=pitch, angle=angle, first_shape=shape, first_ink="white", paper="white", second_shape=shape
    )
    blurred = single_grating
    for _ in range(3):
        blurred = F.avg_pool2d(blurred, 7, 1)
    assert blurred[0, 0].std() < 0.025


@pytest.mark.parametrize("spec", GRATING_SPECS, ids=lambda spec: spec.name)
def test_each_grating_parameter_changes_output_and_requires_gratings_engine(spec):
    value = "rays" if spec.choices else "teal" if spec.default == "" else (spec.default + spec.maximum) / 2
    base = {"preset": "rosette", "picture": DISC_IMAGE}
    assert (render_gratings(**base | {spec.name: value}) - render_gratings(**base)).abs().max() > 0.2
    with pytest.raises(MoirekitError, match=f"{spec.name} has no effect while engine is physical"):
        sample_pattern(8, 8, **{spec.name: value})


@pytest.mark.parametrize("spec", MOIRE_SPECS, ids=lambda spec: spec.name)
def test_unsupported_moire_parameters_are_rejected(spec):
    value = {spec.name: spec.choices[1] if spec.choices else spec.maximum}
    for engine, supported_name in ("gratings", "angle"), ("diffusion", "colourfulness"):
        if spec.name != supported_name:
            with pytest.raises(MoirekitError, match=f"no effect while engine is {engine}"):
                sample_pattern(8, 8, engine=engine, **value)


def test_paper_none_gives_transparent_background():
    transparent = render_gratings(preset="eclipse", paper="none")
    assert transparent.shape[1] == 4 and transparent[:, 3].min() < 0.01
    over_white = torch.ones(()).lerp(transparent[:, :3], transparent[:, 3:])
    torch.testing.assert_close(over_white, render_gratings(preset="eclipse", paper="white"), atol=1e-3, rtol=0)


def test_hidden_image_is_visible_only_through_interference():
    def measure_contrast(**colors):
        pattern = render_gratings(320, 320, preset="hidden-picture", pitch=2, picture=DISC_IMAGE, **colors)
        return pattern[..., :60, :].mean() - pattern[..., 130:190, 130:190].mean()

    assert measure_contrast() > 0.25 and abs(measure_contrast(first_ink="white")) < 0.03


def test_window_matches_crop_of_full_pattern():
    crop = render_gratings(50, 40, preset="silk", picture=DISC_IMAGE, window=(70, 30, 240, 160))
    torch.testing.assert_close(
        crop, render_gratings(preset="silk", picture=DISC_IMAGE)[..., 30:70, 70:120], atol=1e-3, rtol=0
    )


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"engine": "gratings", "paper": '"/><script>'}, "paper must be an opaque color"),
        ({"engine": "gratings", "preset": "crt"}, "set engine to physical"),
        ({"preset": "silk"}, "set engine to gratings"),
        ({"picture": DISC_IMAGE}, "picture requires the gratings engine"),
        ({"count": 4096, "width": 4096, "height": 4096}, "would take 825 GB"),
    ],
)
def test_invalid_arguments_are_rejected(parameters, message):
    with pytest.raises(MoirekitError, match=message):
        sample_pattern(**{"width": 8, "height": 8} | parameters)
