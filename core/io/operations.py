"""Streaming operations on decoded images, independent of the file type."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, Self

if TYPE_CHECKING:
    import torch
    from torch import Tensor


class MediaImage(Protocol):
    """A still, a page or a video frame. Its alpha, metadata and timestamp bypass the operation."""

    def to_color_tensor(self, device: torch.device, allow_float16: bool = False) -> Tensor:
        """Return the upright color channels, shape (1, C, H, W), in [0, 1], on `device` or on the CPU.

        They are float32. With `allow_float16`, a large 8-bit image may be float16, which still holds all its levels.
        """
        ...

    def replace_colors(self, original: Tensor, result: Tensor) -> Self:
        """Return this image with the colors of `result`, where `original` came from `to_color_tensor`."""
        ...

    def flatten(self) -> Self:
        """Return this image without the data that is aligned with its pixels, such as alpha or a gain map."""
        ...


type ResultObserver = Callable[[MediaImage, Tensor, Tensor], None]
"""Called with each input image, its color tensor and the result for it."""


@dataclass(frozen=True)
class ImageOperation:
    """A transformation of a stream of images.

    Attributes:
        transform: Maps an iterator of (1, C, H, W) tensors in [0, 1] to one result for each, in order. It may read
            ahead before it yields, and must not modify its inputs.
        device: The device on which `transform` computes. Video frames are converted to RGB on it.
        changes_geometry: Whether `transform` resizes or warps. Its inputs are then flattened first.
        input_observer: Receives each image just before `transform` reads it.
        observer: Receives each result before it is converted back, for additional outputs.
        uses_cfa_samples: Whether `transform` receives a Bayer raw file in camera RGB, which holds the sensor's samples.
        accepts_float16: Whether `transform` saves memory if a large input is float16.
    """

    transform: Callable[[Iterator[Tensor]], Iterator[Tensor]]
    device: torch.device
    changes_geometry: bool = False
    input_observer: Callable[[MediaImage], None] | None = field(default=None, kw_only=True)
    observer: ResultObserver | None = None
    uses_cfa_samples: bool = False
    accepts_float16: bool = False

    def apply[ImageT: MediaImage](self, images: Iterable[ImageT]) -> Iterator[ImageT]:
        """Lazily transform `images`. Only the images that `transform` has read but not yet answered stay in memory."""
        pending: deque[tuple[ImageT, Tensor]] = deque()

        def read_tensors() -> Iterator[Tensor]:
            for image in images:
                image = image.flatten() if self.changes_geometry else image
                if self.input_observer:
                    self.input_observer(image)
                pending.append((image, image.to_color_tensor(self.device, self.accepts_float16)))
                yield pending[-1][1]

        for result in self.transform(read_tensors()):
            image, original = pending.popleft()
            if self.observer:
                self.observer(image, original, result)
            yield image.replace_colors(original, result)
            del image, original, result  # Otherwise they would add to the next image's peak memory.
        if pending:
            raise RuntimeError(f"transform must yield one result for each image, but omitted {len(pending)}")
