"""Batching and float16 storage change speed and memory use, not results."""

import numpy as np
import pytest
import torch
from PIL import Image

import moirekit
from moirekit.cli.main import run_cli
from moirekit.core.removal.execution import ExecutionConfig

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")


@pytest.fixture(scope="module")
def frames(screen_photo):
    """Three full screens, a partial screen and an image without a screen."""
    screen = torch.from_numpy(screen_photo).permute(2, 0, 1)[None] / 255
    plain = torch.full_like(screen, 0.4)
    partial = torch.cat([screen[..., :224], plain[..., 224:]], 3)
    return torch.cat([screen, screen.flip(2), screen.flip(3), partial, plain])


@pytest.mark.filterwarnings("ignore::moirekit.NoScreenWarning")
@pytest.mark.parametrize("chunk_size", [2, 3, 8])
def test_batched_frames_match_single_frames(frames, chunk_size, monkeypatch):
    expected = moirekit.remove(frames, device="cpu", dtype=torch.float32)
    monkeypatch.setattr(ExecutionConfig, "get_chunk_size", lambda *_: chunk_size)
    with pytest.warns(moirekit.NoScreenWarning, match="in 1 of 5"):
        actual = moirekit.remove(frames, device="cpu", dtype=torch.float32)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    assert torch.equal(actual[4], frames[4])


@requires_cuda
@pytest.mark.filterwarnings("ignore::moirekit.NoScreenWarning")
@pytest.mark.parametrize("tile", [None, 768])
def test_gpu_matches_cpu_for_frames_in_main_memory(frames, tile):
    expected = moirekit.remove(frames, device="cpu", dtype=torch.float32)
    with torch.inference_mode():
        assert (moirekit.remove(frames, device="cuda", tile=tile) - expected).abs().mean() < 1e-3
    for _ in range(3):  # The second call captures CUDA graphs.
        assert (moirekit.remove(frames[:1], device="cuda", tile=tile) - expected[:1]).abs().mean() < 1e-3


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("options", [[], ["--strength", "0.5"], ["--strength", "1.5"], ["--mask", "mask.png"]])
def test_large_file_in_float16_matches_float32(screen_photo, mode, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = np.pad(screen_photo, ((0, 0), (0, 512), (0, 0)), constant_values=77)
    pixels[0, -256:] = np.arange(256)[:, None]
    Image.fromarray(pixels).convert(mode).save("photo.png")
    Image.fromarray(np.uint8([[255, 0, 0, 0]])).save("mask.png")
    assert run_cli(["remove", "photo.png", "-o", "expected.png", "--device", "cpu", *options]) == 0
    monkeypatch.setattr("moirekit.core.io.images.decoded_image._MAX_FLOAT32_PIXELS", 0)
    monkeypatch.setattr("moirekit.core.removal.pipeline._MAX_DEVICE_RESIDENT_PIXELS", 0)
    assert run_cli(["remove", "photo.png", "-o", "actual.png", "--device", "cpu", *options]) == 0
    photo, expected, actual = (np.int16(Image.open(f"{name}.png")) for name in ("photo", "expected", "actual"))
    assert 0 < np.abs(actual - expected).mean() < 0.1
    assert np.array_equal(actual[:, -256:], photo[:, -256:])
