"""The nodes' handling of images, masks and batches."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import moirekit
from moirekit.core.synthesis.parameters import PRESET_SPEC

from .scene import render_slide

DEMOIRE = "MoirekitDemoire"
SCREEN_PHOTO = "MoirekitScreenPhoto"
BLENDER = "MoirekitBlender"
TONE_REFINER = "MoirekitToneRefiner"
SAMPLER = "MoirekitPatternSampler"
API_FUNCTIONS = {
    DEMOIRE: partial(moirekit.remove, subject="screen"),
    SCREEN_PHOTO: moirekit.add,
    TONE_REFINER: moirekit.refine_tone,
    BLENDER: lambda images, **options: moirekit.blend(
        images, moirekit.sample_pattern(images.shape[3], images.shape[2], device="cpu"), **options
    ),
}
FULL_IMAGE_OPTIONS = {node: {"subject": "screen"} if node == DEMOIRE else {} for node in API_FUNCTIONS}
"""The test images are too small for screen detection."""
parametrize_image_nodes = pytest.mark.parametrize("node", API_FUNCTIONS)


def generate_photos(count=1, channels=3, width=88, height=56):
    """Return `count` different photos with moiré, shape (B, H, W, C)."""
    color = moirekit.add(render_slide(width, height).expand(count, -1, -1, -1), batch="varied", device="cpu").movedim(
        1, -1
    )
    alpha = torch.rand(count, height, width, 1, generator=torch.Generator().manual_seed(0))
    return torch.cat([color[..., : 3 if channels > 2 else 1], alpha[..., : 1 - channels % 2]], -1)


def call_api(node, image, **options):
    return API_FUNCTIONS[node](image.movedim(-1, 1), device="cpu", **options).movedim(1, -1)


def assert_images_match(actual, expected, tolerance=1 / 255):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@parametrize_image_nodes
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_every_batch_image_is_processed_and_alpha_is_kept(comfy, node, channels):
    image = generate_photos(3, channels)
    result = comfy.get_image(node, image=image, **FULL_IMAGE_OPTIONS[node])
    assert_images_match(result, torch.cat([call_api(node, frame[None]) for frame in image]))
    assert (result != image).flatten(1).any(1).all()
    assert torch.equal(result[..., 3:], image[..., 3:])


@parametrize_image_nodes
def test_float16_and_non_contiguous_images_are_supported(comfy, node):
    image = generate_photos(2, width=112)[:, :, ::2].transpose(1, 2).half()
    mask = torch.linspace(0, 1, 56).half().expand(56, 56)
    assert not image.is_contiguous() and not mask.is_contiguous()
    expected = call_api(node, image.float().contiguous(), mask=mask.float())
    assert_images_match(comfy.get_image(node, image=image, mask=mask), expected.half(), 2 / 255)


@parametrize_image_nodes
@pytest.mark.parametrize("shape", [(56, 88), (1, 64, 64), (2, 200, 30)])
def test_mask_of_any_shape_is_applied(comfy, node, shape):
    image, mask = generate_photos(2), torch.zeros(shape)
    mask[..., : shape[-1] // 2] = 1
    result = comfy.get_image(node, image=image, mask=mask)
    assert_images_match(result[:, :, :40], call_api(node, image)[:, :, :40])
    assert torch.equal(result[:, :, 48:], image[:, :, 48:])


@parametrize_image_nodes
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_empty_load_image_mask_is_ignored(comfy, node, mode):
    image = generate_photos()
    Image.new(mode, (88, 56), "white").save(comfy.base_directory / f"input/{mode}.png")
    unmasked = comfy.get_image(node, image=image, **FULL_IMAGE_OPTIONS[node])
    from_load_image = "LoadImage", {"image": f"{mode}.png"}, 1
    assert torch.equal(comfy.get_image(node, image=image, mask=from_load_image, **FULL_IMAGE_OPTIONS[node]), unmasked)


@parametrize_image_nodes
def test_static_scene_does_not_flicker(comfy, node):
    for result in comfy.get_outputs(node, image=generate_photos().repeat(4, 1, 1, 1)).values():
        assert result is None or (result == result[0]).all()


@pytest.mark.parametrize(
    ("node", "parameters"),
    [
        (DEMOIRE, {"strength": 0.4, "subject": "screen"}),
        (DEMOIRE, {"video": True, "subject": "screen"}),
        (SCREEN_PHOTO, {"preset": "stage", "surround": "room", "glare": 0.5, "batch": "looping"}),
        (TONE_REFINER, {"strength": 1.5}),
        (BLENDER, {"weight": 0.2, "multiply_opacity": 0.5, "grain_merge_opacity": 0.3}),
        (BLENDER, {"mode": "multiply"}),
        (SCREEN_PHOTO, {"preset": "random", "seed": 2**64 - 1, "angle": 30, "batch": "drifting", "drift": 5}),
        (SCREEN_PHOTO, {"route": "paper", "batch": "varied"}),
    ],
)
def test_parameters_reach_core(comfy, node, parameters):
    image = generate_photos(2)
    assert_images_match(comfy.get_image(node, image=image, **parameters), call_api(node, image, **parameters))


@pytest.mark.parametrize(("image_count", "pattern_count"), [(3, 1), (1, 3), (3, 3)])
def test_blender_broadcasts_images_and_patterns(comfy, image_count, pattern_count):
    image, pattern = generate_photos(image_count), generate_photos(pattern_count).flip(1).half()
    assert_images_match(comfy.get_image(BLENDER, image=image, pattern=pattern, mode="multiply"), image * pattern, 1e-6)


def test_mismatched_batches_are_rejected(comfy):
    assert (
        "2 patterns for 3 images" in comfy.get_error(BLENDER, image=generate_photos(3), pattern=generate_photos(2))[1]
    )
    assert "2 masks for 3 images" in comfy.get_error(DEMOIRE, image=generate_photos(3), mask=torch.ones(2, 8, 8))[1]
    assert "B×H×W×C" in comfy.get_error(DEMOIRE, image=generate_photos().movedim(-1, 1))[1]


@pytest.mark.parametrize("parameters", [{}, {"batch": "drifting", "band_size": 2}, {"engine": "diffusion"}])
def test_sampler_matches_api(comfy, parameters):
    result = comfy.get_image(SAMPLER, width=72, height=40, count=2, seed=5, **parameters)
    assert_images_match(
        result, moirekit.sample_pattern(72, 40, count=2, seed=5, device="cpu", **parameters).movedim(1, -1)
    )
    assert not torch.equal(*result)


def test_every_preset_in_sampler_menu_runs_with_default_engine(comfy):
    presets = comfy.request(f"/object_info/{SAMPLER}")[SAMPLER]["input"]["optional"]["preset"][1]["options"]
    assert "eclipse" in presets
    for preset in presets:
        engine = "physical" if preset in PRESET_SPEC.choices else "gratings"
        expected = moirekit.sample_pattern(48, 32, preset=preset, engine=engine, device="cpu").movedim(1, -1)
        assert_images_match(comfy.get_image(SAMPLER, width=48, height=32, preset=preset, engine="physical"), expected)


def test_sampler_uses_size_of_connected_image(comfy):
    assert comfy.get_image(SAMPLER).shape == (1, 1024, 1024, 3)
    assert comfy.get_image(SAMPLER, image=generate_photos(2, 4), width=512).shape == (1, 56, 88, 3)


def test_output_mask_covers_restored_area(comfy, screen_photo):
    image = torch.cat([render_slide(1024, 384).movedim(1, -1)] * 2)
    image[1, :, 512:] = torch.from_numpy(screen_photo) / 255
    mask = comfy.get_outputs(DEMOIRE, image=image)["mask"]
    assert_images_match(mask, moirekit.find_screens(image.movedim(-1, 1))[:, 0])
    assert not mask[0].any() and mask[1, :, 512:].mean() > 0.99
    assert comfy.get_outputs(DEMOIRE, image=generate_photos(), subject="print")["mask"].all()
    assert comfy.get_outputs(DEMOIRE, image=generate_photos(), mask=torch.full((1, 8, 8), 0.5))["mask"].mean() == 0.5


def test_gratings_support_displacement_and_transparency(comfy):
    image, parameters = generate_photos(), {"pitch": 8, "paper": "none", "second_ink": "teal"}
    expected = moirekit.sample_pattern(88, 56, engine="gratings", picture=image.movedim(-1, 1), **parameters)
    assert_images_match(comfy.get_image("MoirekitGratings", image=image, **parameters), expected.movedim(1, -1))


def test_invalid_request_error_names_cause(comfy):
    assert "count must be at most 119" in comfy.get_error(SAMPLER, width=4096, height=4096, count=4096)[1]
    assert "band_size has no effect" in comfy.get_error(SAMPLER, engine="gratings", band_size=2)[1]


def test_image_without_screen_is_unchanged_with_notice(comfy):
    image = render_slide(320, 200).movedim(1, -1)
    assert torch.equal(comfy.get_image(DEMOIRE, image=image), image)
    outputs = [message["output"] or {} for message in comfy.run_node(DEMOIRE, image=image).filter_messages("executed")]
    [[notice]] = [output["moirekit_notice"] for output in outputs if "moirekit_notice" in output]
    assert "no screen was found" in notice and "the subject screen" in notice


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(shape=st.tuples(st.integers(1, 3), st.integers(1, 70), st.integers(1, 70), st.integers(0, 4)))
def test_any_image_shape_gives_matching_image_and_mask(comfy, shape):
    image = torch.rand(shape if shape[3] else shape[:3], generator=torch.Generator().manual_seed(0))
    result, mask = comfy.get_outputs(DEMOIRE, image=image).values()
    assert result.shape == (*shape[:3], shape[3] or 1) and mask.shape == shape[:3]
    assert 0 <= mask.min() <= mask.max() <= 1


def test_flicker_subject_steadies_batch_without_video_switch(comfy):
    frames = 0.8 * generate_photos() * (1 + 0.15 * (2 * torch.arange(12.0)).sin()).view(-1, 1, 1, 1)
    result = comfy.get_image(DEMOIRE, image=frames, subject="flicker")
    assert result.mean((1, 2, 3)).std() < 0.1 * frames.mean((1, 2, 3)).std()
    assert "needs a video" in comfy.get_error(DEMOIRE, image=frames[:1], subject="flicker")[1]
