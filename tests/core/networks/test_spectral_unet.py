"""The generator's spectral UNet."""

import pytest
import torch

from moirekit.core.networks.spectral_unet import SpectralUnet, create_fourier_basis


@pytest.mark.parametrize("size", [2, 8, 16])
def test_fourier_basis_is_orthonormal(size):
    basis = create_fourier_basis(size)
    torch.testing.assert_close(basis @ basis.T, torch.eye(size**2))


@pytest.mark.parametrize(("is_non_local", "expected"), [(True, True), (False, False)])
def test_only_non_local_layers_connect_opposite_corners(is_non_local, expected):
    torch.manual_seed(0)
    unet = SpectralUnet(channels=2, size=32, widths=[4, 4], block_count=1, head_count=1)
    for parameter in unet.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    latents = torch.randn(2, 2, 32, 32, requires_grad=True)
    prediction = unet(latents, torch.tensor([900, 100]), torch.tensor([is_non_local, True]))
    (gradient,) = torch.autograd.grad(prediction[0, 0, 0, 0], latents)
    assert gradient[0, :, -1, -1].any() == expected
    assert not gradient[1].any()
