import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from moirekit.core.networks.contrast_floors import enforce_min_banding, enforce_min_detail, fit_chroma_projections


def create_bands(cycles):
    return ((torch.arange(32) + 0.5) * (2 * torch.pi * cycles / 32)).cos().expand(32, 32)


def test_detail_floor_amplifies_only_faint_detail():
    bands = create_bands(12).expand(1, 2, 32, 32)
    latents = torch.cat([3 + 0.1 * bands, 3 + 2 * bands, 3 + 0 * bands])
    result = enforce_min_detail(latents, 0.5)
    assert (result[0].mean().item(), result[0].std().item()) == pytest.approx((3, 0.5), abs=0.05)
    torch.testing.assert_close(result[1:], latents[1:], atol=1e-2, rtol=0)


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(cycles=st.integers(4, 15), amplitude=st.floats(0.01, 2), is_horizontal=st.booleans())
def test_banding_floor_amplifies_only_chroma_at_the_selected_frequency(cycles, amplitude, is_horizontal):
    bands = create_bands(cycles).T if is_horizontal else create_bands(cycles)
    others = torch.stack([create_bands(1), bands])[None]
    latents = others + torch.stack([amplitude * bands, 0 * bands])
    projections = torch.tensor([[[1.0, 0.0], [0.0, 0.0]]])
    result = enforce_min_banding(latents, 0.3, projections, torch.tensor([cycles]))
    expected = others + torch.stack([max(amplitude, 0.6) * bands, 0 * bands])  # An RMS of 0.3 over both channels.
    torch.testing.assert_close(result, expected, atol=1e-3, rtol=0)


def test_chroma_projection_changes_neither_brightness_nor_unused_channels():
    noise = torch.randn(2, 5, 32, 32, generator=torch.Generator().manual_seed(0))
    decoded = 0.7 + 0.1 * F.interpolate(noise[:, :3], scale_factor=4)
    expected = F.pad(torch.eye(3) - 1 / 3, (0, 2, 0, 2)).expand(2, -1, -1)
    torch.testing.assert_close(fit_chroma_projections(noise, decoded), expected, atol=1e-2, rtol=0)
