"""Copies between main memory and a device, which on a CUDA GPU are pinned and overlap with computation."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import torch
from torch import Tensor

# Pinned memory cannot be swapped, and torch retains it for reuse, so a larger tensor is copied directly.
_MAX_PINNED_BYTES = 2**27


class DeviceTransfers:
    """A context that uploads each input during the previous one's computation, and downloads results during the next.

    Args:
        device: The compute device, or None to leave tensors where they are.
    """

    def __init__(self, device: torch.device | None) -> None:
        self._device = device
        self._executor = ThreadPoolExecutor(2)
        self._download: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._executor.shutdown()
        self._wait_for_download()

    def iterate_uploads(self, tensors: Sequence[Tensor]) -> Iterator[Tensor]:
        """Yield each of `tensors` on the device. The first must be the largest."""
        if not (self._device and self._device.type == "cuda" and tensors and _can_pin(tensors[0])):
            yield from (tensor.to(self._device) for tensor in tensors)
            return
        compute_stream = torch.cuda.current_stream(self._device)
        current = _upload(tensors[0], compute_stream, compute_stream)
        for tensor in tensors[1:]:
            upload = self._executor.submit(_upload, tensor, torch.cuda.Stream(self._device), compute_stream)
            yield current
            current = upload.result()
        yield current

    def start_download(self, result: Tensor, destination: Tensor) -> None:
        """Copy `result` into `destination` before the context exits."""
        if not (result.is_cuda and _can_pin(destination)):
            destination.copy_(result)
            return
        self._wait_for_download()
        copy_stream = torch.cuda.Stream(result.device)
        copy_stream.wait_stream(torch.cuda.current_stream(result.device))
        self._download = self._executor.submit(_download, result, destination, copy_stream)

    def _wait_for_download(self) -> None:
        if self._download:
            self._download.result()


def _can_pin(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.nbytes <= _MAX_PINNED_BYTES


@torch.no_grad()
def _upload(tensor: Tensor, copy_stream: torch.cuda.Stream, compute_stream: torch.cuda.Stream) -> Tensor:
    with torch.cuda.stream(copy_stream):
        staging = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
        uploaded = staging.to(copy_stream.device)
    if copy_stream != compute_stream:
        uploaded.record_stream(compute_stream)
    return uploaded


@torch.inference_mode()  # The mode is thread-local, and `destination` may be an inference tensor.
def _download(result: Tensor, destination: Tensor, copy_stream: torch.cuda.Stream) -> None:
    with torch.cuda.stream(copy_stream):
        staging = torch.empty_like(destination, pin_memory=True).copy_(result)
    destination.copy_(staging)
