"""The smoothing gates of a staged remover."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import moirekit
from moirekit.core.models import Model, ModelConfig

CONFIG = ModelConfig(
    "unet", {"fine": [{"encode": [4], "decode": [4]}] * 2, "coarse": [{"width": 4}], "smoothing": True}
)


def create_model(gate_bias=None):
    """Return a model with random weights, or with zero residuals and constant gates if `gate_bias` is given."""
    torch.manual_seed(0)
    network = CONFIG.build().eval().requires_grad_(False)
    if gate_bias is None:
        for parameter in (*network.heads.parameters(), *network.smoothing.parameters()):
            parameter.normal_(std=0.1)
    else:
        network.smoothing.fine.bias.fill_(gate_bias)
        network.smoothing.coarse.bias.fill_(gate_bias)
    return Model("test", CONFIG, network)


def test_saturated_gates_remove_a_grid_and_preserve_a_gradient_or_change_nothing():
    columns = torch.arange(192.0)
    gradient = (0.3 + columns / 600).expand(1, 3, 64, -1)
    photo = gradient + 0.2 * (columns * 1.3).cos()
    flattened, unchanged = (moirekit.remove(photo, model=create_model(bias), dtype=torch.float32) for bias in (9, -9))
    assert (flattened - gradient)[..., 32:-32].abs().max() < 0.5 / 255
    torch.testing.assert_close(unchanged, photo)


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 300), st.integers(129, 300))
def test_tiled_result_equals_the_training_forward_pass(height, width):
    model = create_model()
    photo = 0.3 + 0.4 * torch.rand(1, 3, height, width)
    padded = torch.nn.functional.pad(photo, (0, -width % 8, 0, -height % 8), mode="replicate")
    expected = model.network(padded)[0][..., :height, :width].clamp(0, 1)
    torch.testing.assert_close(moirekit.remove(photo, model=model, tile=128, dtype=torch.float32), expected)


def test_gates_require_two_fine_levels():
    with pytest.raises(ValueError, match="smoothing requires 2 fine levels, got 1"):
        ModelConfig("unet", CONFIG.arguments | {"fine": CONFIG.arguments["fine"][:1]}).build()
