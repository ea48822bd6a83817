"""The media interface: look-ahead, size changes and streaming, for stills, pages and frames."""

from collections import deque

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageSequence

from moirekit.core.io.media import MediaOutput, open_media
from moirekit.core.io.operations import ImageOperation

from . import video_helpers

FRAMES = video_helpers.generate_frames()


def transform_file(input_path, output_path, transform, **options):
    operation = ImageOperation(transform, torch.device("cpu"), **options)
    return open_media(input_path).transform(operation, MediaOutput(output_path, quality=100))()


def write_sequence(path):
    if path.suffix == ".tif":
        first, *others = map(Image.fromarray, FRAMES)
        first.save(path, save_all=True, append_images=others)
    else:
        video_helpers.write_clip(path, "ffv1", "yuv444p10le", audio_codecs=("flac",), rotation=90)


def read_sequence(path):
    if path.suffix == ".tif":
        return np.stack([np.asarray(page, float) for page in ImageSequence.Iterator(Image.open(path))])
    clip = video_helpers.read_clip(path)
    return np.rot90(clip.pixels, clip.first_frame.rotation // 90, axes=(1, 2))


@pytest.mark.parametrize("suffix", [".tif", ".mkv"])
def test_operation_can_read_ahead(tmp_path, suffix):
    def shift_by_two(images):
        window = deque()
        for image in images:
            window.append(image)
            if len(window) == 3:
                window.popleft()
                yield image
        yield from [window[-1]] * len(window)

    input_path, output_path = tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    write_sequence(input_path)
    assert transform_file(input_path, output_path, shift_by_two) is None
    assert np.abs(read_sequence(output_path) - read_sequence(input_path)[[2, 3, 4, 5, 5, 5]]).max() <= 1
    if suffix == ".mkv":
        assert video_helpers.read_clip(output_path).properties == video_helpers.read_clip(input_path).properties


@pytest.mark.parametrize("suffix", [".tif", ".mkv"])
def test_operation_can_change_size(tmp_path, suffix):
    input_path, output_path = tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    write_sequence(input_path)
    transform_file(input_path, output_path, lambda images: (x[..., 3:20, 5:38] for x in images), changes_geometry=True)
    assert np.abs(read_sequence(output_path) - read_sequence(input_path)[:, 3:20, 5:38]).max() <= 1


def test_geometry_change_composites_alpha_on_white(tmp_path):
    Image.new("RGBA", (8, 8), (0, 0, 255, 51)).save(tmp_path / "a.png")
    transform_file(
        tmp_path / "a.png",
        tmp_path / "b.png",
        lambda images: (F.avg_pool2d(x, 2) for x in images),
        changes_geometry=True,
    )
    assert np.array_equal(Image.open(tmp_path / "b.png"), np.broadcast_to([204, 204, 255], (4, 4, 3)))
