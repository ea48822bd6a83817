"""The tone refiner, through the public API."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import moirekit
from moirekit.core.errors import MoirekitError
from moirekit.core.models.descriptor import Model, ModelConfig
from moirekit.core.networks.trn import Carafe, ToneRefiner, fuse_feature_statistics


def create_noise(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def create_untrained_model(formula, head_std=0.05):
    """Create a refiner whose raw output is noisy, so that a smooth result must come from the formula."""
    torch.manual_seed(0)
    config = ModelConfig("trn", {"formula": formula})
    network = config.build().eval().requires_grad_(False)
    network.head.weight.normal_(0, head_std)
    return Model(formula, config, network)


@pytest.fixture(scope="module", params=["curves", "min-max"])
def model(request):
    return create_untrained_model(request.param)


@pytest.mark.parametrize(("modulators", "count"), [(False, 3_005_344), (True, 3_036_064)])
def test_parameter_count_matches_published_network(modulators, count):
    with torch.device("meta"):
        assert (
            sum(parameter.numel() for parameter in ToneRefiner("min-max", modulators=modulators).parameters()) == count
        )


@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(height=st.integers(1, 300), width=st.integers(1, 300), channels=st.integers(1, 4))
def test_any_size_is_supported(model, height, width, channels):
    images = create_noise(1, channels, height, width)
    refined = moirekit.refine_tone(images, model=model)
    assert refined.shape == images.shape
    assert 0 <= refined.min() <= refined.max() <= 1


def test_result_is_independent_of_batch(model):
    images = create_noise(2, 3, 40, 50) * torch.tensor([0.3, 1]).view(2, 1, 1, 1)
    single_result = moirekit.refine_tone(images[:1], model=model)
    assert torch.equal(moirekit.refine_tone(images, model=model)[:1], single_result)
    torch.testing.assert_close(model.network(images)[:1], single_result, atol=1e-3, rtol=0)


def test_training_and_inference_use_same_formula(model):
    blends, real = create_noise(2, 1, 3, 40, 50)
    torch.testing.assert_close(model.network(blends, real, fusion=0), model.network(blends), atol=1e-3, rtol=0)


def test_output_stays_on_input_device():
    with torch.device("meta"):
        network = ToneRefiner()
    images = torch.empty(1, 3, 50, 60, device="meta")
    assert network(images).device == images.device


@pytest.mark.parametrize("source", [None, create_untrained_model("curves")], ids=["shipped", "untrained"])
def test_gain_has_no_grid_or_halo(source):
    image = torch.full((1, 3, 300, 400), 0.6)
    image[..., 100:200, 150:250] = torch.tensor([0.3, 0.1, 0.05]).view(3, 1, 1)
    gain = (moirekit.refine_tone(image, model=source) / image).log()
    assert gain.abs().max() > 0.01
    # Up to the square's edge, the gain's second difference is below 1% of an 8-bit level.
    for area in gain[..., :100, :], gain[..., :150], gain[..., 100:200, 150:250]:
        assert max(area.diff(n=2, dim=axis).abs().max() for axis in (2, 3)) < 4e-5


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_constant_image_gives_finite_output(model, level):
    assert moirekit.refine_tone(torch.full((1, 3, 20, 20), level), model=model).isfinite().all()


def test_min_max_formula_normalizes_product():
    model, image = create_untrained_model("min-max"), create_noise(1, 3, 128, 128)
    product = image * model.network.run_uformer(image)
    expected = (product - product.min()) / (product.max() - product.min())
    torch.testing.assert_close(moirekit.refine_tone(image, model=model), expected, atol=1e-4, rtol=0)


def test_strength_and_mask_scale_residual():
    image, mask = create_noise(1, 3, 16, 16), torch.arange(16.0).expand(16, 16).ge(8).float()
    half_strength = moirekit.refine_tone(image, strength=0.5, mask=mask)
    assert torch.equal(half_strength[..., :8], image[..., :8])
    torch.testing.assert_close(half_strength[..., 8:], image.lerp(moirekit.refine_tone(image), 0.5)[..., 8:])
    with pytest.raises(MoirekitError, match="from 0 to 2"):
        moirekit.refine_tone(image, strength=3)


def test_carafe_weights_neighbors_in_row_major_order():
    torch.manual_seed(0)
    layer, x = Carafe(8, 4), create_noise(1, 8, 3, 5)
    weights = F.pixel_shuffle(layer.kernels(layer.compress(x)), 2).softmax(1)
    neighbors = F.interpolate(F.unfold(x, 3, padding=1).view(1, 72, 3, 5), scale_factor=2).view(1, 8, 9, 6, 10)
    torch.testing.assert_close(layer(x), layer.out((neighbors * weights[:, None]).sum(2)))


def test_fusion_interpolates_mean_and_std_with_same_weight():
    torch.manual_seed(0)
    synthetic, real = create_noise(64, 2, 8, 8), 3 * create_noise(64, 2, 8, 8, seed=1) + 2
    mixed, unchanged = fuse_feature_statistics(torch.cat([synthetic, real]), 1).chunk(2)
    assert torch.equal(unchanged, real)
    weights = [
        (statistic(mixed, (2, 3)) - statistic(real, (2, 3))) / (statistic(synthetic, (2, 3)) - statistic(real, (2, 3)))
        for statistic in (torch.mean, torch.std)
    ]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)
    assert weights[0].min() < 0.01 < 0.99 < weights[0].max()
