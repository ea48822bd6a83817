"""Data set layouts, and the crops sampled from them."""

import pytest
import torch
from PIL import Image
from torch.multiprocessing.reductions import StorageWeakRef

from moirekit.core.errors import MoirekitError
from moirekit.training.data import loader
from moirekit.training.data.datasets import find_pairs, read_pair
from moirekit.training.data.real_pairs import open_real_pairs

CPU = torch.device("cpu")
LAYOUTS = {
    "uhdm": ("pair_00/{:04}_moire.jpg", "pair_00/{:04}_gt.jpg"),
    "fhdmi": ("source/src_{:05}.png", "target/tar_{:05}.png"),
    "tip2018": ("source/image_{}_source.png", "target/image_{}_target.png"),
    "lcdmoire": ("moire/{:06}.jpg", "clear/{:06}.jpg"),
    "folder": ("photo/écran {}.v2.JPG", "target/écran {}.v2.png"),
}


@pytest.fixture(params=LAYOUTS)
def layout_files(request, tmp_path, write_pair):
    files = [[tmp_path / name.format(index) for name in LAYOUTS[request.param]] for index in range(3)]
    for index, pair in enumerate(files):
        write_pair(*pair, index)
    (files[0][0].parent / "Thumbs.db").touch()
    return request.param, files


def test_each_layout_is_detected_and_paired(layout_files, tmp_path):
    layout, files = layout_files
    dataset = find_pairs(tmp_path)
    assert dataset.layout == layout and dataset == find_pairs(tmp_path, layout)
    assert [[pair.degraded, pair.target] for pair in dataset.pairs] == files
    assert open_real_pairs(dataset, 32, CPU, 0)(2, 0).shape == (2, 6, 32, 32)


def test_error_lists_missing_and_mismatched_files(layout_files, tmp_path):
    _, files = layout_files
    files[0][1].unlink()
    files[1][0].unlink()
    Image.new("RGB", (64, 72)).save(files[2][1])
    with pytest.raises(MoirekitError) as error:
        find_pairs(tmp_path)
    for problem in f"{files[0][0]} has no target", f"{files[1][1]} has no photo", f"{files[2][1]} differ in size":
        assert problem in str(error.value)


def test_pair_names_include_directory_and_duplicates_are_rejected(tmp_path, write_pair):
    for directory in "ab":
        write_pair(tmp_path / directory / "1_moire.jpg", tmp_path / directory / "1_gt.jpg")
    assert [pair.name for pair in find_pairs(tmp_path).pairs] == ["a/1", "b/1"]
    write_pair(tmp_path / "a/1_moire.png", tmp_path / "a/1_gt.jpg")
    with pytest.raises(MoirekitError, match="share a partner"):
        find_pairs(tmp_path)


def test_tip2018_is_cropped_and_resized_to_256_pixels(tmp_path, write_pair):
    write_pair(tmp_path / "source/a_source.png", tmp_path / "target/a_target.png", size=(120, 90))
    _, target = read_pair(find_pairs(tmp_path).pairs[0], "tip2018")
    assert target.shape == (3, 256, 256)
    assert (target[:2, 0, 0] - 60).tolist() == [20, 15] and (target[:2, -1, -1] - 60).tolist() == [99, 74]


def test_crops_are_aligned_cover_each_epoch_and_match_when_prefetched(fixture_directory, monkeypatch):
    pairs = find_pairs(fixture_directory / "pairs")
    degraded, targets = open_real_pairs(pairs, 16, CPU, 0)(12, 0).chunk(2, 1)
    assert torch.equal(degraded[:, 1:], targets[:, 1:])
    assert ((degraded - targets)[:, 0].abs() * 255).round().unique().tolist() == [20]
    epochs = ((targets[:, 2, 0, 0] * 255).round() - 40).view(3, 4) / 10
    assert epochs.sort().values.tolist() == [[0, 1, 2, 3]] * 3 and len(epochs.unique(dim=0)) > 1

    monkeypatch.setattr(loader, "MAX_RESIDENT_BYTES", 0)
    streamed = open_real_pairs(pairs, 16, CPU, 0)
    for start in 2, 6, 10:
        assert torch.equal(streamed(2, start)[:, :3], degraded[start : start + 2])


def test_prefetching_is_bounded_and_releases_full_images(fixture_directory):
    storage_references = []

    def record_and_crop(pixels, _):
        storage_references.append(StorageWeakRef(pixels.untyped_storage()))
        return pixels[:, :16, :16]

    prefetcher = loader.PrefetchingLoader(
        [[path] for path in (fixture_directory / "clean").iterdir()], 2**40, record_and_crop, CPU, 0
    )
    for start in range(0, 60, 2):
        prefetcher(2, start)
    prefetcher.executor.shutdown()
    assert 60 < len(storage_references) <= 66 and len(prefetcher.pending) <= 6
    assert all(image.expired() for image in storage_references)
