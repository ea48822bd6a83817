"""Device placement, memory, progress and cancellation, on the probe's simulated accelerator."""

import time

import pytest
import torch

import moirekit

ACCELERATOR = "cpu:1"
TINY_GENERATOR = "MoirekitLoadModel", {"name": "local/tiny-generator"}


def create_batch_inputs(node, count, size=32):
    if node == "MoirekitPatternSampler":
        return {"width": size, "height": size, "count": count}
    return {"image": torch.rand(1, size, size, 3).repeat(count, 1, 1, 1)}


@pytest.mark.parametrize(
    ("node", "batch_size"),
    [
        ("MoirekitDemoire", 300),
        ("MoirekitScreenPhoto", 300),
        ("MoirekitPatternSampler", 300),
        ("MoirekitBlender", 300),
        ("MoirekitToneRefiner", 8),  # Its network takes as long for a small frame as for a large one.
    ],
)
def test_device_memory_does_not_grow_with_batch_size(comfy, node, batch_size):
    model = {"model": ("MoirekitLoadModel", {"name": "local/tiny-remover"})} if node == "MoirekitDemoire" else {}
    with comfy.monitor_resources() as short:
        comfy.get_image(node, **create_batch_inputs(node, 3), **model)
    with comfy.monitor_resources() as long:
        assert len(comfy.get_image(node, **create_batch_inputs(node, batch_size), **model)) == batch_size
    assert 0 < long["peak_bytes"] <= short["peak_bytes"]
    assert long["memory_requests"] and all(device == ACCELERATOR for _, device in long["memory_requests"])
    assert long["memory_requests"][-1][0] <= short["memory_requests"][-1][0]


WORKLOADS = {
    "tiles of one photo": ("MoirekitDemoire", {"image": torch.rand(1, 64, 4000, 3)}),
    "tiles of one capture": ("MoirekitScreenPhoto", {"image": torch.rand(1, 64, 2000, 3)}),
    "tiles of one pattern": ("MoirekitPatternSampler", {"width": 2000, "height": 64}),
    "steps of diffusion": ("MoirekitPatternSampler", {"engine": "diffusion", "model": TINY_GENERATOR}),
    "frames to blend": ("MoirekitBlender", {"image": torch.rand(8, 9, 9, 3), "pattern": torch.rand(1, 9, 9, 3)}),
    "frames to refine": ("MoirekitToneRefiner", {"image": torch.rand(5, 9, 9, 3)}),
}


@pytest.mark.parametrize(("node", "inputs"), WORKLOADS.values(), ids=WORKLOADS)
def test_progress_increases_to_completion(comfy, node, inputs):
    fractions = [
        update["value"] / update["max"] for update in comfy.run_node(node, **inputs).filter_messages("progress")
    ]
    assert 0 < fractions[0] < 0.25 and fractions[-1] == 1 and fractions == sorted(fractions)


@pytest.mark.parametrize(("node", "inputs"), WORKLOADS.values(), ids=WORKLOADS)
def test_cancel_takes_effect_within_one_step(comfy, node, inputs):
    def cancel_at_first_progress(message):
        if message["type"] == "progress":
            comfy.request("/interrupt", {})

    with comfy.monitor_resources() as completed:
        comfy.get_image(node, **inputs)
    with comfy.monitor_resources(pause=True) as cancelled:
        outcome = comfy.run_node(node, cancel_at_first_progress, **inputs)
    assert (outcome.status, outcome.details["node_type"]) == ("execution_interrupted", node)
    first_step = cancelled["calls_at_cancel"]
    assert cancelled["calls"] - first_step <= first_step + 1 < completed["calls"] / 2


def get_loaded_models(comfy):
    return comfy.request("/probe/models")


def unload_models(comfy):
    """Trigger "Unload models", and return the devices that the networks moved to."""
    with comfy.monitor_resources() as measurements:
        comfy.request("/free", {"unload_models": True})
        deadline = time.monotonic() + 60
        while get_loaded_models(comfy) and time.monotonic() < deadline:
            time.sleep(0.05)
    return measurements["moves"]


def test_comfyui_loads_and_unloads_networks(comfy):
    unload_models(comfy)
    inputs = {"route": "paper", "engine": "diffusion", "generator": TINY_GENERATOR}
    with comfy.monitor_resources(vram="NORMAL_VRAM") as measurements:
        comfy.get_image("MoirekitScreenPhoto", **create_batch_inputs("", 1), **inputs)
    assert measurements["moves"][-1] == ACCELERATOR
    assert sorted(name for name, _ in get_loaded_models(comfy)) == ["Generator", "ToneRefiner"]
    assert unload_models(comfy) == ["cpu", "cpu"]
    assert comfy.get_image("MoirekitScreenPhoto", **create_batch_inputs("", 1), **inputs).isfinite().all()


@pytest.mark.parametrize("mode", ["LOW_VRAM", "NO_VRAM"])
def test_low_vram_modes_leave_no_network_on_device(comfy, mode):
    inputs = create_batch_inputs("", 1)
    with comfy.monitor_resources(vram=mode) as measurements:
        result = comfy.get_image("MoirekitDemoire", **inputs)
    assert measurements["moves"][-4:] == [ACCELERATOR, ACCELERATOR, "cpu", "cpu"]
    torch.testing.assert_close(result, comfy.get_image("MoirekitDemoire", **inputs))


def test_model_loads_once(comfy):
    unload_models(comfy)
    with comfy.monitor_resources():
        comfy.get_image("MoirekitDemoire", **create_batch_inputs("", 1))
        first = get_loaded_models(comfy)
        comfy.get_image("MoirekitDemoire", **create_batch_inputs("", 2))
        comfy.get_image(
            "MoirekitDemoire", **create_batch_inputs("", 1), model=("MoirekitLoadModel", {"name": "fc3dnet-fast"})
        )
    assert sorted(name for name, _ in first) == ["FC3DNet", "ScreenDetector"] and get_loaded_models(comfy) == first


def test_force_fp32_is_respected(comfy):
    image = torch.rand(1, 64, 64, 3, generator=torch.Generator().manual_seed(0))
    expected = moirekit.remove(image.movedim(-1, 1), subject="screen", device="cpu", dtype=torch.float32)
    with comfy.monitor_resources(force_fp32=True):
        result = comfy.get_image("MoirekitDemoire", image=image, subject="screen")
    torch.testing.assert_close(result, expected.movedim(1, -1), atol=2e-5, rtol=0)
