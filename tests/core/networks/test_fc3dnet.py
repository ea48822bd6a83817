import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from moirekit.core.networks.fc3dnet import FC3DNet
from moirekit.core.networks.fusion import FUSIONS

PRESETS = FC3DNet.presets


def test_paper_preset_matches_published_size():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = FC3DNet(**PRESETS["fc3dnet"])
        network(torch.empty(1, 3, 1080, 1920))
    assert sum(weight.numel() for weight in network.parameters()) == pytest.approx(1.98e6, rel=0.05)
    assert counter.get_total_flops() / 2 == pytest.approx(191e9, rel=0.15)


@pytest.mark.parametrize(
    "arguments", [PRESETS["fc3dnet-fast"], PRESETS["fc3dnet"] | {"connection": "skip", "fusion": "cbam"}]
)
def test_outputs_give_every_parameter_gradient(arguments):
    torch.manual_seed(0)
    network = FC3DNet(**arguments)
    for head in network.heads:
        head.reset_parameters()
    outputs = network(torch.rand(2, 3, 64, 96))
    assert [output.shape[2:] for output in outputs] == [(64, 96), (32, 48), (16, 24)]
    sum(output.square().mean() for output in outputs).backward()
    assert [name for name, weight in network.named_parameters() if not weight.grad.any()] == []


@pytest.mark.parametrize(("fusion", "residual"), [("mfmaf", True), ("cbam-residual", True), ("cbam", False)])
def test_only_residual_fusions_have_skip_connection(fusion, residual):
    module, maps = FUSIONS[fusion]([8, 8], 8), list(torch.rand(2, 1, 8, 6, 6))
    for parameter in module.compress.parameters():
        torch.nn.init.zeros_(parameter)
    assert torch.equal(module(maps), maps[0]) == residual
