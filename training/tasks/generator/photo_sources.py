"""Sources of white-screen photos: image files, video frames and the physical engine."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from ....core.errors import MoirekitError
from ....core.image_ops.filters import resize_images
from ....core.parameters import SEED_COUNT, resolve_parameters
from ....core.synthesis.coordinates import FrameWindow
from ....core.synthesis.frame_renderer import FrameRenderer
from ....core.synthesis.parameters import PATTERN_BATCH_SPECS, PATTERN_SPECS

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm")


class SourcePhoto(NamedTuple):
    width: int
    height: int
    crop_patch: Callable[[FrameWindow, int], Tensor]
    """Maps (window, size) to a (1, 3, size, size) crop in [0, 1] of the photo resized to the window's frame size."""


@dataclass(frozen=True)
class PhotoSource:
    """A collection of photos.

    Attributes:
        sample_photo: Maps a seed to a photo. Thread-safe.
        description: Markdown for the model card.
        count: The number of photos, or None if unlimited.
    """

    sample_photo: Callable[[int], SourcePhoto]
    description: str
    count: int | None


def open_simulated_photos(width: int, height: int, device: torch.device) -> PhotoSource:
    """Return an unlimited source of `width`×`height` photos, rendered on `device` by the physical engine."""
    parameters = resolve_parameters(PATTERN_SPECS + PATTERN_BATCH_SPECS, {"preset": "random"})

    def sample_photo(seed: int) -> SourcePhoto:
        # The pattern is resolution-independent, so only the patch itself is rendered.
        pattern_seed = seed % (SEED_COUNT - 1)

        def crop_patch(window: FrameWindow, size: int) -> Tensor:
            return FrameRenderer(parameters, 1, size, size, pattern_seed, window, device).render_pattern(0)

        return SourcePhoto(width, height, crop_patch)

    return PhotoSource(sample_photo, "simulated photos of a white screen (the physical engine's preset `random`)", None)


def open_directory_photos(directory: Path, device: torch.device) -> PhotoSource:
    """Return a source that samples uniformly from the images and video frames under `directory`."""
    from ....core.io.images import find_image_files, read_rgb

    image_paths = find_image_files(directory, recursive=True)
    video_paths = sorted(
        path for path in directory.rglob("[!.]*") if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()
    )
    videos = [_SeekableVideo(path) for path in video_paths]
    weights = [len(image_paths), *(len(video.timestamps) for video in videos)]
    if not sum(weights):
        raise MoirekitError(f"{directory} contains no images or videos")

    def sample_photo(seed: int) -> SourcePhoto:
        rng = Random(seed)
        video = rng.choices([None, *videos], weights)[0]
        pixels = video.read_frame(rng.choice(video.timestamps)) if video else read_rgb(rng.choice(image_paths))
        pixels = pixels.to(device)

        def crop_patch(window: FrameWindow, size: int) -> Tensor:
            resized = resize_images(pixels[None] / 255, window.frame_height, window.frame_width)
            return resized[..., window.top : window.top + size, window.left : window.left + size]

        return SourcePhoto(pixels.shape[2], pixels.shape[1], crop_patch)

    description = f"`{directory.resolve().name}` (images: {len(image_paths):,}; videos: {len(videos):,})"
    return PhotoSource(sample_photo, description, sum(weights))


class _SeekableVideo:
    def __init__(self, path: Path) -> None:
        import av.error

        self.path = path
        try:
            with av.open(path) as container:
                stream = container.streams.video[0]
                # Demuxing yields the timestamps without decoding, and does not require an index.
                packets = container.demux(stream)
                self.timestamps = [
                    packet.dts or 0 if packet.pts is None else packet.pts for packet in packets if packet.size
                ]
        except (av.error.FFmpegError, IndexError, ValueError) as error:
            raise MoirekitError(f"{path} is not a video that can be read; remove it from the directory") from error

    def read_frame(self, timestamp: int) -> Tensor:
        """Decode the frame at `timestamp`, an element of `timestamps`, as a (3, H, W) uint8 tensor."""
        import av.error

        frame = None
        try:
            with av.open(self.path) as container:
                stream = container.streams.video[0]
                container.seek(timestamp, stream=stream)
                for frame in container.decode(stream):
                    if (frame.pts or 0) >= timestamp:
                        break
        except av.error.FFmpegError:
            frame = None
        if frame is None:
            raise MoirekitError(f"{self.path} is damaged; remove it from the directory")
        return torch.from_numpy(frame.to_ndarray(format="rgb24")).permute(2, 0, 1)
