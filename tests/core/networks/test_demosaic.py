import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import moirekit
from moirekit.core.models import InferenceConfig, ModelConfig, save_model
from moirekit.core.networks.demosaic import Demosaicer


def create_random_demosaicer():
    torch.manual_seed(0)
    demosaicer = Demosaicer(8, 2)
    demosaicer.head.reset_parameters()
    return demosaicer


def demosaic_linearly(images):
    return Demosaicer(8, 2)(images, gated=False)[0]


def create_cfa_mask(size):
    parity = torch.arange(size) % 2
    return parity[:, None] + parity == torch.arange(3).view(3, 1, 1)


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 1000))
def test_output_depends_only_on_cfa_samples(seed):
    demosaicer = create_random_demosaicer()
    first, second = torch.rand(2, 1, 3, 32, 32, generator=torch.Generator().manual_seed(seed))
    outputs = [demosaicer(image, gated=False)[0] for image in (first, first.where(create_cfa_mask(32), second))]
    assert (outputs[0] - outputs[1])[..., 10:-10, 10:-10].abs().max() < 1e-5


def test_untrained_network_preserves_samples_and_interpolates_gradients():
    noise, steps = torch.rand(1, 3, 16, 16), torch.arange(16) / 40
    assert torch.equal(demosaic_linearly(noise)[0][create_cfa_mask(16)], noise[0][create_cfa_mask(16)])
    ramps = torch.stack([steps + steps[:, None], 0.9 - steps.expand(16, -1), 0.4 + steps - steps[:, None]])[None]
    assert (demosaic_linearly(ramps * create_cfa_mask(16)) - ramps)[..., 2:-2, 2:-2].abs().max() < 1e-6


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_gate_opens_for_demosaiced_input_and_closes_for_original(dtype):
    demosaicer, original = create_random_demosaicer().to(dtype), torch.rand(1, 3, 32, 32).round()
    gate_ratios = []
    for image in demosaic_linearly(original).to(dtype), original.to(dtype):
        gated, ungated = ((demosaicer(image, gated)[0] - image).abs().mean() for gated in (True, False))
        gate_ratios.append(gated / ungated)
    assert gate_ratios[0] > 0.95 and gate_ratios[1] < 0.15


def test_standalone_demosaicer_matches_one_stored_with_fabric_model(tmp_path):
    fabric = moirekit.load_model("fabric")
    config = ModelConfig("demosaicer", fabric.config.arguments["demosaic"], InferenceConfig("fabric", mosaic=True))
    save_model(tmp_path, config, fabric.network.demosaicer, "")
    torch.manual_seed(0)
    photo = demosaic_linearly(torch.rand(1, 3, 48, 48) / 2 + 0.25).detach().clamp(0, 1)[..., 1:, :]
    expected = moirekit.remove(photo, model=fabric)
    assert torch.equal(moirekit.remove(photo, model=tmp_path), expected) and not torch.equal(expected, photo)
