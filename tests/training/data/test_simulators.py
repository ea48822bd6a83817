from math import pi

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from moirekit.core.optics.panels import CELL_SIZE, PANEL_LAYOUTS, compute_harmonics, get_emitter_layout
from moirekit.training.data.content.bank import render_validation_bank
from moirekit.training.data.degradations.fabric import simulate_fabric_pair
from moirekit.training.data.degradations.halftones import diffuse_error
from moirekit.training.data.degradations.print_scan import simulate_print_pair
from moirekit.training.data.degradations.rng import BatchRNG
from moirekit.training.data.degradations.screen import MOIRE_TYPES, simulate_screen_pair
from moirekit.training.data.degradations.sensor import simulate_sensor
from moirekit.training.data.degradations.weights import FabricWeights, PrintWeights
from moirekit.training.data.detector_batches import DetectorBatchSampler
from moirekit.training.data.simulated import create_simulated_sampler
from moirekit.training.tasks.remover.losses import compute_zero_shot_loss

quick_settings = settings(max_examples=40, deadline=None, derandomize=True, database=None)
CPU = torch.device("cpu")


@pytest.mark.parametrize("panel", PANEL_LAYOUTS)
def test_panel_harmonics_match_fft_of_emitters(panel):
    sample_count = 400
    coordinates = torch.arange(sample_count) * CELL_SIZE / sample_count
    x, y, width, height = get_emitter_layout(panel)[..., None, None].unbind(2)

    def is_covered(center, size, coordinate):
        return ((coordinate - center + CELL_SIZE / 2) % CELL_SIZE - CELL_SIZE / 2).abs() < size / 2

    emitters = (is_covered(x, width, coordinates) & is_covered(y, height, coordinates[:, None])).any(1).float()
    spectrum = torch.fft.fft2(emitters) / emitters.sum((1, 2), keepdim=True)
    harmonic_x, harmonic_y = torch.tensor([0, 2, 0, 1, 4]), torch.tensor([0, 0, 2, 1, 2])
    assert torch.allclose(
        compute_harmonics(get_emitter_layout(panel), harmonic_x / CELL_SIZE, harmonic_y / CELL_SIZE),
        spectrum[:, harmonic_y, harmonic_x],
        atol=0.02,
    )


def test_stripes_near_cfa_frequency_produce_color_bands_at_beat_frequency():
    stripes = 0.4 + 0.2 * torch.cos(2 * pi * (1 / 2 - 1 / 32) * torch.arange(144))
    captured = simulate_sensor(BatchRNG(16, 0, CPU), stripes.expand(16, 3, 32, 144))[..., 8:-8, 8:-8]
    color = (captured[:, 0] - captured[:, 2]).mean(1)
    assert torch.fft.rfft(color).abs().mean(0).argmax() == 128 // 32


def test_sensor_preserves_flat_color():
    color = torch.tensor([0.7, 0.4, 0.1])
    captured = simulate_sensor(BatchRNG(8, 0, CPU), color[:, None, None].expand(8, 3, 48, 48))[..., 8:-8, 8:-8]
    assert torch.allclose(captured.mean((2, 3)), color, atol=0.01)


@quick_settings
@given(
    st.integers(0, 2**31),
    st.integers(1, 5),
    st.integers(1, 5),
    st.floats(0, 1),
    st.sampled_from(list(MOIRE_TYPES.values())),
)
def test_screen_pair_is_deterministic_in_range_and_exposure_matched(seed, rows, columns, gray, moire_type):
    images = torch.full((2, 3, 16 * rows, 16 * columns), gray)
    degraded, targets = simulate_screen_pair(images, seed, moire_type)
    assert degraded.shape == targets.shape == images.shape
    assert torch.equal(degraded, simulate_screen_pair(images, seed, moire_type)[0])
    assert degraded.min() >= 0 and degraded.max() <= 1
    assert (degraded - targets).mean((2, 3)).abs().max() < 0.03


@pytest.mark.parametrize("moire_type", MOIRE_TYPES)
def test_each_moire_type_degrades_flat_image_and_preserves_device(moire_type):
    degraded, targets = simulate_screen_pair(torch.full((8, 3, 128, 128), 0.6), 0, MOIRE_TYPES[moire_type])
    assert (degraded - targets).std((1, 2, 3)).min() > 1 / 255
    assert simulate_screen_pair(torch.empty(2, 3, 32, 32, device="meta"), 0, MOIRE_TYPES[moire_type])[0].is_meta


def test_samplers_and_loss_preserve_bank_device():
    bank = torch.empty(4, 3, 96, 96, dtype=torch.uint8, device="meta")
    degraded, targets = create_simulated_sampler("screen", bank, 64, 2)(1, 0, 0).chunk(2, 1)
    assert degraded.shape == targets.shape == (1, 3, 64, 64)
    assert compute_zero_shot_loss([degraded, degraded[..., ::2, ::2], degraded[..., ::4, ::4]], targets).is_meta
    assert [part.shape[1:] for part in DetectorBatchSampler(bank, 64, 32)(1, 0)] == [
        (3, 64, 64),
        *[(2, 2, 2)] * 2,
    ]


@pytest.mark.parametrize(
    ("simulate", "weights"), [(simulate_print_pair, PrintWeights()), (simulate_fabric_pair, FabricWeights())]
)
def test_print_and_fabric_are_deterministic_and_preserve_tone_and_device(simulate, weights):
    bank, degraded_count = render_validation_bank(64, 3, torch.device("cpu")), 0
    for seed in range(12):
        degraded, targets = simulate(BatchRNG(2, seed, bank.device), bank, 48, weights)
        assert degraded.shape == targets.shape == (2, 3, 48, 48) and 0 <= degraded.min() <= degraded.max() <= 1
        assert (degraded - targets).mean((1, 2, 3)).abs().max() < 0.05
        degraded_count += (degraded - targets).std() > 0.01
    assert degraded_count >= 6 and torch.equal(degraded, simulate(BatchRNG(2, seed, bank.device), bank, 48, weights)[0])
    assert simulate(BatchRNG(2, 0, torch.device("meta")), bank.to("meta"), 48, weights)[0].is_meta


@quick_settings
@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 2**31))
def test_wavefront_error_diffusion_matches_sequential_floyd_steinberg(height, width, seed):
    image = np.random.default_rng(seed).random((height, width))
    # The wavefronts also diffuse through the zeros on both sides of the image.
    margin = 2 * height + 2
    values = np.pad(image, ((0, 1), (margin, margin)))
    for row in range(height):
        for column in range(margin - 2 * row, width + 2 * margin - 1):
            error = values[row, column] - (values[row, column] > 0.5)
            values[row, column + 1] += error * 7 / 16
            values[row + 1, column - 1 : column + 2] += error * np.array([3, 5, 1]) / 16
    expected = values[:-1, margin:-margin] > 0.5
    assert np.array_equal(diffuse_error(torch.from_numpy(image)[None, None])[0, 0], expected)


def test_fabric_simulator_produces_wide_color_bands():
    bank = torch.full((1, 3, 160, 160), 128, dtype=torch.uint8)
    weights = FabricWeights(clean=0, resized=0, cloth=1, stripes=0)
    degraded, targets = simulate_fabric_pair(BatchRNG(16, 0, CPU), bank, 96, weights)
    artifact = torch.nn.functional.avg_pool2d(degraded - targets, 16)
    assert ((artifact[:, 0] - artifact[:, 2]).std((1, 2)) > 0.02).sum() >= 4
