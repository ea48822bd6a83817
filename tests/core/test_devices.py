"""Device selection and fallbacks, with mocked GPUs."""

import contextlib
import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import moirekit
from moirekit.core import devices
from moirekit.core.image_ops import filters
from moirekit.core.removal import cuda_graphs, tiling

ROOT = Path(__file__).parents[2]


@pytest.fixture
def mock_gpus(monkeypatch):
    """Return a function that mocks GPUs by device type. Each value is the error that the GPU raises, or None."""
    ones = torch.ones

    def install_mocks(**errors_by_type):
        def mock_ones(*size, device=None, **options):
            if device and (device_type := torch.device(device).type) in errors_by_type:
                probed_types.append(device_type)
                if errors_by_type[device_type]:
                    raise errors_by_type[device_type]
                device = None
            return ones(*size, device=device, **options)

        probed_types = []
        monkeypatch.setattr(torch, "ones", mock_ones)
        for device_type in ("cuda", "mps", "xpu"):
            monkeypatch.setitem(
                devices._GPU_COUNTERS, device_type, lambda device_type=device_type: device_type in errors_by_type
            )
        return probed_types

    for name in ("_select_default_device", "_probe_gpu"):
        monkeypatch.setattr(devices, name, functools.cache(getattr(devices, name).__wrapped__))
    return install_mocks


def test_unusable_gpu_is_probed_once_and_cpu_is_selected(mock_gpus, caplog):
    probed_types = mock_gpus(cuda=RuntimeError("CUDA error: no kernel image is available\nFor debugging..."))
    for _ in range(2):
        assert moirekit.remove(torch.rand(1, 3, 8, 8), subject="screen").isfinite().all()
    assert probed_types == ["cuda"] and len(caplog.messages) == 1
    assert "(CUDA error: no kernel image is available), so the CPU does the work" in caplog.messages[0]
    with pytest.raises(moirekit.MoirekitError, match="cannot be used"):
        devices.select_device("cuda")


def test_xpu_is_selected_and_out_of_memory_gpu_stays_usable(mock_gpus):
    mock_gpus(xpu=None)
    assert devices.select_device().type == "xpu" and not devices.get_gpu_error()
    mock_gpus(cuda=torch.OutOfMemoryError("Allocation on device"))
    assert devices.select_device("cuda").type == "cuda"


@pytest.mark.parametrize(
    ("name", "supports_fp16"),
    [
        ("GeForce GTX 1660", 0),
        ("Quadro T2000", 0),
        ("NVIDIA T500", 0),
        ("GeForce MX450", 0),
        ("Tesla T4", 1),
        ("RTX 2060", 1),
    ],
)
def test_gpus_without_tensor_cores_use_float32(monkeypatch, name, supports_fp16):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
    assert devices.get_fastest_dtype(torch.device("cuda")) == (torch.float16 if supports_fp16 else torch.float32)


def test_out_of_memory_error_without_known_message_reduces_tile_size(monkeypatch):
    extract_tile = tiling.extract_tile

    def extract_if_it_fits(images, box, device):
        if box.bottom - box.top > 250:
            raise torch.OutOfMemoryError("Allocation on device")
        return extract_tile(images, box, device)

    photo = torch.rand(1, 3, 320, 64, generator=torch.Generator().manual_seed(0))
    expected = moirekit.remove(photo, subject="screen", dtype=torch.float32)
    monkeypatch.setattr(tiling, "extract_tile", extract_if_it_fits)
    torch.testing.assert_close(moirekit.remove(photo, subject="screen", dtype=torch.float32), expected)


def test_failed_graph_capture_is_not_retried_and_host_can_disable_graphs(monkeypatch):
    attempts = []

    def graph(*_, **__):
        attempts.append(1)
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.version, "cuda", "13")
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: True)
    for name, mock in {
        "graph": graph,
        "CUDAGraph": object,
        "Stream": object,
        "device": contextlib.nullcontext,
    }.items():
        monkeypatch.setattr(torch.cuda, name, mock)

    def replay_three_times():
        network = torch.nn.Linear(1, 1)
        return [
            cuda_graphs.replay_cuda_graph(lambda _, image: image, network, torch.zeros(1, 3, 8, 8)) for _ in range(3)
        ]

    assert replay_three_times() == [None] * 3 and len(attempts) == 1
    token = devices.HOST_CAPABILITIES.set(devices.HostCapabilities(half_precision=False, cuda_graphs=False))
    try:
        assert replay_three_times() == [None] * 3 and len(attempts) == 1
        assert devices.get_fastest_dtype(torch.device("mps")) == torch.float32
    finally:
        devices.HOST_CAPABILITIES.reset(token)


def test_grid_sample_falls_back_to_cpu_on_mps(monkeypatch):
    class MpsTensor(torch.Tensor):
        device = torch.device("mps")

        def to(self, device):
            return self.as_subclass(torch.Tensor)

    moves = []
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: moves.append(device.type) or tensor)
    result = filters.sample_grid(torch.ones(1, 1, 4, 4).as_subclass(MpsTensor), torch.zeros(1, 2, 2, 2), "bicubic")
    assert moves == ["cpu", "mps"] and result.mean() == 1


def test_source_avoids_operations_missing_on_mps():
    unsupported_pattern = re.compile(r"grid_sample\(.*(bicubic|border)|distributions\.|ndtri\((?!values)")
    sources = [path for directory in ("core", "training") for path in (ROOT / directory).rglob("*.py")]
    assert [path.name for path in sources if unsupported_pattern.search(path.read_text("utf-8"))] == []


def test_openmp_wait_policy_defaults_to_passive():
    code = (
        "import os; from moirekit.core.runtime import configure_torch_environment as s; "
        "s(); print(os.getenv('OMP_WAIT_POLICY'))"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    default, chosen = (
        subprocess.check_output([sys.executable, "-c", code], env=environment | overrides, text=True)
        for overrides in ({}, {"OMP_WAIT_POLICY": "ACTIVE"})
    )
    assert (default.strip(), chosen.strip()) == ("PASSIVE", "ACTIVE")
