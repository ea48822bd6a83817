"""`remove`: restoration quality, tiling, argument handling and fallbacks."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import moirekit
from moirekit.core.image_ops.color import compute_luma
from moirekit.core.image_ops.progress import ProgressReporter
from moirekit.core.models.descriptor import InferenceConfig, Model, ModelConfig
from moirekit.core.networks.fc3dnet import FC3DNet
from moirekit.core.removal.execution import ExecutionConfig
from moirekit.core.removal.tiling import TiledExecutor
from moirekit.training.data.degradations.screen import simulate_screen_pair

PRESETS = FC3DNet.presets
remove = partial(moirekit.remove, subject="screen")
fast_settings = settings(max_examples=15, deadline=None, derandomize=True, database=None)


def compute_psnr(a, b):
    return float(-10 * (a - b).square().mean().clamp(min=1e-12).log10())


def create_scene(height, width, seed=0):
    """Return a smooth color gradient with a few solid rectangles."""
    rng = torch.Generator().manual_seed(seed)
    image = torch.nn.functional.interpolate(torch.rand(1, 3, 2, 2, generator=rng), (height, width), mode="bilinear")
    image = 0.3 + 0.5 * image
    for y, x, r, g, b in torch.rand(5, 5, generator=rng).tolist():
        top, left = int(y * height), int(x * width)
        image[0, :, top : top + height // 4, left : left + width // 5] = torch.tensor([r, g, b])[:, None, None]
    return image


def create_untrained_model(arguments):
    config = ModelConfig("fc3dnet", arguments)
    return Model("test", config, config.build().eval())


@pytest.fixture(scope="module")
def photo():
    return simulate_screen_pair(create_scene(96, 128), seed=3)[0]


@pytest.fixture(scope="module")
def pairs():
    samples = [simulate_screen_pair(create_scene(256, 256, seed), seed) for seed in range(8)]
    photos, targets = (torch.cat(part) for part in zip(*samples, strict=True))
    return photos, targets, remove(photos)


def test_moire_is_removed(pairs):
    gains = [
        compute_psnr(result, target) - compute_psnr(photo, target) for photo, target, result in zip(*pairs, strict=True)
    ]
    assert min(gains) > 0.5, "the weakest moiré is near the noise level"
    assert sum(gains) / len(gains) > 5.5


def test_color_and_exposure_are_preserved(pairs):
    photos, _, results = pairs
    assert (results - photos).mean((2, 3)).abs().max() < 2 / 255


def run_in_tiles(photo, **overrides):
    executor = TiledExecutor(replace(ExecutionConfig.from_options("cpu"), **overrides), ProgressReporter())
    return executor.run_remover(moirekit.load_model().network, photo)


@pytest.mark.parametrize("max_cached_pixels", [0, 10**9])
def test_tiles_leave_no_seams(max_cached_pixels):
    photo = simulate_screen_pair(create_scene(400, 560), seed=1)[0][..., :397, :555]
    assert (
        run_in_tiles(photo, tile_size=4096) - run_in_tiles(photo, tile_size=128, max_cached_pixels=max_cached_pixels)
    ).abs().max() < 1e-4


def test_tiled_core_matches_untiled_core():
    photo = simulate_screen_pair(create_scene(128, 3072), seed=2)[0]
    assert 50 < compute_psnr(run_in_tiles(photo, core_tile_size=1536), run_in_tiles(photo)) < 120


def test_second_pass_reduces_wide_bands():
    bundled, gray = moirekit.load_model(), torch.full((1, 3, 768, 768), 0.6)
    photo = gray + 0.03 * torch.sin(torch.arange(768) / 30 + torch.tensor([0, 2.1, 4.2])[:, None, None])
    single_pass = replace(bundled, config=replace(bundled.config, use=InferenceConfig()))
    assert compute_psnr(remove(photo), gray) > compute_psnr(remove(photo, model=single_pass), gray) + 2


@pytest.mark.parametrize("size", [256, 384])
def test_second_pass_preserves_smooth_color_under_fine_moire(size):
    photo = simulate_screen_pair(create_scene(size, size, seed=6), seed=6)[0]
    bundled = moirekit.load_model()
    single_pass = replace(bundled, config=replace(bundled.config, use=replace(bundled.config.use, second_pass=0)))
    assert compute_psnr(remove(photo), remove(photo, model=single_pass)) > 42


@pytest.mark.parametrize("strength", [1.3, 2])
def test_strength_above_one_does_not_invert_grid(screen_photo, strength):
    photo = torch.from_numpy(screen_photo).permute(2, 0, 1)[None] / 255
    grid, default_grid, stronger_grid = (
        image.diff(dim=3) for image in (photo, remove(photo), remove(photo, strength=strength))
    )
    assert stronger_grid.std() < default_grid.std()
    assert (stronger_grid * grid).sum() / grid.square().sum() > -0.003


def test_half_precision_matches_float32(photo):
    assert compute_psnr(remove(photo, dtype=torch.bfloat16), remove(photo, dtype=torch.float32)) > 50


@fast_settings
@given(
    st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(1, 70), st.integers(1, 70)),
    st.sampled_from([torch.float16, torch.float32, torch.float64]),
)
def test_result_preserves_shape_dtype_and_alpha(shape, dtype):
    images = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(dtype).mT
    original = images.clone()
    result = remove(images)
    channel_count = 3 if shape[1] > 2 else 1
    assert (result.shape, result.dtype) == (images.shape, dtype)
    assert result.min() >= 0 and result.max() <= 1
    assert torch.equal(result[:, channel_count:], images[:, channel_count:])
    assert torch.equal(images, original)


def test_strength_and_mask_scale_residual(photo):
    full = remove(photo)
    assert torch.equal(remove(photo, strength=0), photo)
    assert compute_psnr(remove(photo, strength=0.5), (photo + full) / 2) > 60
    masked = remove(photo, mask=torch.tensor([[0.0, 0.0, 1.0, 1.0]]))
    assert torch.equal(masked[..., :40], photo[..., :40])
    assert compute_psnr(masked[..., -40:], full[..., -40:]) > 60


def test_values_above_one_are_not_clipped(photo):
    bright = photo.clone()
    bright[..., :8, :8] = 5
    assert remove(bright)[..., :8, :8].min() > 4.5


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (torch.zeros(3, 8, 8), {}, "B×C×H×W"),
        (torch.zeros(1, 8, 8, 3), {}, "1 to 4 channels"),
        (torch.zeros(1, 3, 8, 8, dtype=torch.uint8), {}, "floating-point"),
        (torch.arange(192.0).view(1, 3, 8, 8), {}, "divide it by 255"),
        (torch.eye(8).expand(1, 3, 8, 8) * 254.5, {}, "up to 254.5"),
        (torch.full((1, 3, 8, 8), torch.nan), {}, "NaN"),
        (torch.zeros(1).expand(1, 3, 16000, 16000), {}, "250 megapixels"),
        (torch.zeros(1, 3, 8, 8), {"strength": 3}, "from 0 to 2"),
        (torch.zeros(3, 3, 8, 8), {"mask": torch.ones(2, 8, 8)}, "2 masks for 3 images"),
        (torch.zeros(1, 3, 8, 8), {"device": "cuda:99"}, "no device"),
        (torch.zeros(1, 3, 8, 8), {"device": "xpu:99"}, "no device"),
        (torch.zeros(1, 3, 8, 8), {"device": "hip"}, "no device"),
        (torch.zeros(1, 3, 8, 8), {"mask": torch.full((8, 8), 128, dtype=torch.uint8)}, "divide it by 255"),
        (torch.zeros(1, 3, 8, 8), {"model": "~no-such-user"}, "there is no model"),
        (torch.zeros(1, 3, 8, 8), {"model": "tone"}, "needs a remover"),
        (torch.zeros(1, 3, 8, 8), {"subject": "tv"}, "one of auto, screen"),
    ],
)
def test_invalid_input_error_names_cause(images, options, message):
    with pytest.raises(moirekit.MoirekitError, match=message):
        remove(images, **options)


def test_progress_is_monotonic_and_can_cancel(photo):
    fractions = []
    remove(photo.expand(2, -1, -1, -1), progress=lambda done, total: fractions.append(done / total))
    assert fractions == sorted(fractions) and fractions[0] < 0.5 and fractions[-1] == 1
    with pytest.raises(ZeroDivisionError):
        remove(photo, progress=lambda done, total: 1 / 0)


def test_half_precision_overflow_falls_back_to_float32(photo):
    model = create_untrained_model(PRESETS["fc3dnet-fast"])
    model.network.enter[0].bias.data.fill_(1e6)
    assert torch.equal(remove(photo, model=model, dtype=torch.float16), photo)


def test_out_of_memory_reduces_tile_size(monkeypatch):
    photo, encode = simulate_screen_pair(create_scene(304, 608), seed=1)[0], FC3DNet.encode
    expected = remove(photo)

    def encode_if_it_fits(network, images):
        if images.shape[3] > max_width:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return encode(network, images)

    monkeypatch.setattr(FC3DNet, "encode", encode_if_it_fits)
    max_width = 300
    assert compute_psnr(remove(photo), expected) > 50
    max_width = 10
    with pytest.raises(moirekit.MoirekitError, match="out of memory"):
        remove(photo)


@pytest.mark.parametrize("subject", ["screen", "print", "fabric"])
def test_tensors_are_created_on_compute_device(screen_photo, subject):
    """With meta as the default device, a tensor that is created without a device cannot be mixed with the image."""
    image, mask = torch.from_numpy(screen_photo).permute(2, 0, 1)[None, :, :150, :300] / 255, torch.eye(4)
    options = {"model": moirekit.load_model(subject=subject), "mask": mask, "device": "cpu", "tile": 128}
    expected = moirekit.remove(image, subject=subject, **options)
    with torch.device("meta"):
        actual = moirekit.remove(image, subject=subject, **options)
    assert torch.equal(actual, expected)


@pytest.mark.usefixtures("readable_meta_tensors")
@pytest.mark.parametrize("preset", PRESETS)
def test_network_and_tiles_move_to_compute_device(preset):
    images = torch.empty(1, 4, 150, 700, device="meta")
    result = remove(images, mask=torch.ones(4, 4), model=create_untrained_model(PRESETS[preset]), device="meta")
    assert result.is_meta and result.shape == images.shape


def test_color_bands_wider_than_the_second_pass_are_removed():
    gray = torch.full((1, 3, 384, 3840), 0.6)
    phase = (torch.arange(3840) + 0.3 * torch.arange(384)[:, None]) / 100
    bands = 0.03 * torch.sin(phase + torch.tensor([0, 2.1, 4.2])[:, None, None])[None]
    photo = gray + bands - compute_luma(bands)
    assert compute_psnr(remove(photo), gray) > compute_psnr(photo, gray) + 10


@pytest.mark.parametrize("model", ["fc3dnet-fast", "unet"])
def test_gradient_in_a_small_image_is_preserved(model):
    y, x = torch.meshgrid(torch.arange(48), torch.arange(64), indexing="ij")
    gradient = torch.stack([60 + x, 60 + 2 * y, 190 - x])[None] / 255
    error = moirekit.remove(gradient + 12 / 255 * (2.3 * x).sin(), subject="screen", model=model) - gradient
    assert error.square().mean().sqrt() < 3 / 255
