"""The pipeline's video stages."""

from functools import cache

import pytest
import torch
import torch.nn.functional as F

import moirekit
from moirekit.core.removal.deflicker import Deflicker
from moirekit.core.removal.masks import MaskTracker
from moirekit.core.removal.pipeline import load_remover

CAMERA_OFFSETS = [(0, 0), (2, 1), (3, 3), (5, 2), (4, 5), (6, 7), (9, 6), (8, 8)]


@cache
def load_scene():
    from skimage.data import coffee

    return torch.from_numpy(coffee()).permute(2, 0, 1)[None] / 255 * 0.7 + 0.15


def create_handheld_clip(count=8):
    return torch.cat(
        [load_scene()[..., 100 + y : 228 + y, 200 + x : 392 + x] for y, x in (CAMERA_OFFSETS * count)[:count]]
    )


def deflicker_clip(frames):
    deflicker = Deflicker(removes_flicker=True, smooths_residue=True)
    return torch.cat(list(deflicker.filter_frames((frame.clone(), None) for frame in frames.split(1))))


@pytest.mark.requires("skimage")
@pytest.mark.parametrize("model", ["fc3dnet-fast", "unet"])
def test_video_mode_reduces_temporal_error_of_handheld_clip(model):
    clean = create_handheld_clip()
    degraded = moirekit.add(clean, batch="drifting", drift=10, camera=0)

    def compute_errors(**options):
        results = moirekit.remove(degraded, subject="screen", model=model, **options) - clean
        return torch.stack(
            [item.roll(offset, (1, 2))[:, 10:, 10:] for item, offset in zip(results, CAMERA_OFFSETS, strict=True)]
        )

    per_frame_errors, video_errors = compute_errors(), compute_errors(video=True)
    assert (
        video_errors.diff(dim=0).std() < 0.9 * per_frame_errors.diff(dim=0).std()
        and video_errors.std() < per_frame_errors.std()
    )


@pytest.mark.requires("skimage")
@pytest.mark.parametrize("is_transposed", [False, True])
def test_rolling_bands_are_removed(is_transposed):
    clean = create_handheld_clip(16)
    bands = 1 + 0.15 * torch.sin(torch.arange(128)[:, None] / 12 + torch.arange(16).view(-1, 1, 1, 1) * 0.9)
    clean, degraded = (item.mT if is_transposed else item for item in (clean, clean * bands))
    assert (deflicker_clip(degraded) - clean).std((1, 2, 3)).max() < 0.25 * (degraded - clean).std()


@pytest.mark.requires("skimage")
def test_moving_object_leaves_no_trail_and_fade_is_not_delayed():
    frames = create_handheld_clip() * torch.linspace(1, 0.85, 8).view(-1, 1, 1, 1)
    for index, frame in enumerate(frames):
        frame[:, 40:70, 10 + 12 * index : 40 + 12 * index] = 0.9
    error = F.avg_pool2d(deflicker_clip(frames) - frames, 4)
    assert error.abs().max() < 5 / 255 and error.abs().mean() < 0.7 / 255


@pytest.mark.requires("skimage")
def test_scene_cut_resets_filter():
    first, second = create_handheld_clip(3), create_handheld_clip(3).flip(2, 3)
    assert torch.equal(deflicker_clip(torch.cat([first, second]))[3:], deflicker_clip(second))


def test_tracked_mask_survives_weak_frame_and_fades_out():
    tracker, mask_means = MaskTracker(), []
    for logit in [6, 6, -3, 6, 1, 1, 1, 1, *[-8] * 9]:
        mask_means.append(
            float(tracker.track_mask(torch.tensor([logit, -5.0]).view(1, 2, 1, 1).expand(1, 2, 9, 9)).mean())
        )
    assert mask_means[:8] == [1] * 8 and mask_means[-1] == 0 and torch.tensor(mask_means).diff().abs().max() < 0.17


@pytest.mark.requires("skimage")
def test_shot_without_screen_after_cut_is_unchanged(screen_photo):
    screen = torch.from_numpy(screen_photo).permute(2, 0, 1)[None] / 255
    frames = torch.cat([screen, screen, load_scene()[..., :384, :512]])
    with pytest.warns(moirekit.NoScreenWarning, match="in 1 of 3"):
        results = moirekit.remove(frames, video=True)
    assert torch.equal(results[2], frames[2]) and results[1].std(1).mean() < 0.3 * screen.std(2).mean()


@pytest.mark.parametrize(("is_video", "expected_model"), [(False, "fc3dnet-fast"), (True, "unet")])
def test_default_remover_on_cpu_depends_on_video(is_video, expected_model):
    frames = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    options = {"subject": "screen", "video": is_video, "device": "cpu"}
    default = moirekit.remove(frames, **options)
    for model in "fc3dnet-fast", "unet":
        assert torch.equal(default, moirekit.remove(frames, model=model, **options)) == (model == expected_model)


def test_default_remover_for_video_on_gpu_is_fc3dnet_fast():
    assert load_remover(None, "auto", True, torch.device("cuda")).name == "fc3dnet-fast"
