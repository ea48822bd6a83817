"""Running a network on an image of any size, in tiles."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from ..image_ops.progress import ProgressReporter
from ..image_ops.tiles import Box, Tile, extract_tile, round_up, split_into_tiles
from ..networks.base import Remover, StagedTiling
from ..networks.staged import StagedRemover
from .cuda_graphs import replay_cuda_graph
from .execution import ExecutionConfig

_MEAN_SAMPLE_GRID_SIZE = 4


@dataclass(frozen=True)
class TiledExecutor:
    """Runs networks with the device and tile sizes of `config`, and reports each tile to `progress`."""

    config: ExecutionConfig
    progress: ProgressReporter

    def run_remover(self, network: Remover, image: Tensor, out: Tensor | None = None) -> Tensor:
        """Run `network` once.

        Args:
            network: A remover on `config.device`.
            image: Float32 in [0, 1], shape (B, 3, H, W), on any device.
            out: Receives the output. By default, a new tensor is allocated.

        Returns:
            The unclipped float32 output, with the shape and device of `image`.
        """
        requirements = network.tiling_requirements
        height, width = (round_up(length, requirements.multiple) for length in image.shape[2:])
        result = torch.empty_like(image, memory_format=torch.channels_last) if out is None else out
        if isinstance(network, StagedRemover) and requirements.stages:
            self._run_in_stages(network, requirements.stages, image, height, width, result)
        else:
            self._run_in_overlapping_tiles(network, image, height, width, result)
        return result

    def replay_or_run[N: nn.Module](
        self, run: Callable[["TiledExecutor", N, Tensor], Tensor], network: N, images: Tensor
    ) -> Tensor:
        """Return `run(executor, network, images)`, from a CUDA graph if `images` is one tile of a repeated size."""
        if max(images.shape[2:]) <= self.config.tile_size:
            # A progress callback may raise to cancel, which must not happen during graph capture.
            silent_executor = TiledExecutor(self.config, ProgressReporter())
            if (result := replay_cuda_graph(partial(run, silent_executor), network, images)) is not None:
                return result
        return run(self, network, images)

    def encode_tiles(self, encode_tile: Callable[[Box], Tensor], tiles: list[Tile], stride: int) -> Tensor:
        """Assemble one feature map from the features of `tiles`.

        Args:
            encode_tile: Maps a tile's outer box to features, shape (B, C, box height / stride, box width / stride).
            tiles: The tiles of an H×W image, in row-major order.
            stride: The size of a feature cell in pixels.

        Returns:
            Channels-last features, shape (B, C, H / stride, W / stride).
        """
        if len(tiles) == 1:
            (features,) = (encode_tile(tile.outer) for tile in self.progress.iterate_steps(tiles))
            return features
        features = None
        for tile in self.progress.iterate_steps(tiles):
            tile_features = encode_tile(tile.outer)
            if features is None:
                batch_size, channel_count = tile_features.shape[:2]
                rows, columns = tiles[-1].inner.bottom // stride, tiles[-1].inner.right // stride
                features = tile_features.new_empty(batch_size, rows, columns, channel_count).permute(0, 3, 1, 2)
            tile.paste(tile_features, features, stride)
        assert features is not None
        return features

    def _run_in_overlapping_tiles(
        self, network: Remover, image: Tensor, padded_height: int, padded_width: int, result: Tensor
    ) -> None:
        device, requirements = self.config.device, network.tiling_requirements
        # Most of these networks pool globally, so a full-HD image should be a single tile on a CPU too.
        tile_size = self.config.tile_size * 2 if device.type == "cpu" else self.config.tile_size
        tiles = split_into_tiles(padded_height, padded_width, tile_size, requirements.halo, requirements.multiple)
        shares_means = len(tiles) > 1 and requirements.global_pool_modules
        with _freeze_global_means(network, image, tile_size, device) if shares_means else nullcontext():
            for tile in self.progress.iterate_steps(tiles):
                tile.paste(network(extract_tile(image, tile.outer, device))[0], result)

    def _run_in_stages(
        self,
        network: StagedRemover,
        stages: StagedTiling,
        image: Tensor,
        padded_height: int,
        padded_width: int,
        result: Tensor,
    ) -> None:
        """Run the fine encoder in tiles, the core on the assembled features, and the fine decoder in tiles."""
        config, stride = self.config, stages.stride
        tiles = split_into_tiles(padded_height, padded_width, config.tile_size, stages.halo, stride)
        fits_cache = padded_height * padded_width <= config.max_cached_pixels
        caches_skips = fits_cache and (config.device.type == "cpu" or len(tiles) == 1)
        cache: dict[Box, tuple[Tensor, list[Tensor]]] = {}

        def encode_tile(box: Box) -> tuple[Tensor, list[Tensor]]:
            pixels = extract_tile(image, box, config.device)
            return pixels, network.encode(pixels)

        def compute_core_input(box: Box) -> Tensor:
            pixels, skips = encode_tile(box)
            if caches_skips:
                cache[box] = pixels, skips
            return skips[-1]

        with self.progress.enter_span(0, 1 / 3):
            features = self.encode_tiles(compute_core_input, tiles, stride)

        context = torch.empty_like(features)
        core_tile_size = config.get_core_tile_size(padded_height * padded_width)
        core_tiles = split_into_tiles(
            padded_height, padded_width, core_tile_size, stages.core_halo, stages.core_multiple
        )
        with self.progress.enter_span(1 / 3, 2 / 3):
            for tile in self.progress.iterate_steps(core_tiles):
                tile.paste(network.core(tile.outer.crop_view(features, stride))[0], context, stride)
        del features  # The decoder's pass over `result` is the peak of memory use.

        with self.progress.enter_span(2 / 3, 1):
            for tile in self.progress.iterate_steps(tiles):
                tile_context = tile.outer.crop_view(context, stride).contiguous(memory_format=torch.channels_last)
                tile.paste(
                    network.decode(*(cache.pop(tile.outer, None) or encode_tile(tile.outer)), tile_context), result
                )


@contextmanager
def _freeze_global_means(network: Remover, image: Tensor, sample_size: int, device: torch.device) -> Iterator[None]:
    """Fix each global pooling module's output to its value on a sample of `image`, so that tiles agree in tone.

    The sample is a grid of crops, at most `sample_size` pixels per side: downscaling would change the moiré.
    """
    requirements = network.tiling_requirements
    means: dict[nn.Module, Tensor] = {}

    def reuse_first_mean(module: nn.Module, _inputs: tuple[Tensor, ...], mean: Tensor) -> Tensor:
        return means.setdefault(module, mean)

    with ExitStack() as hooks:
        for module in requirements.global_pool_modules:
            hooks.enter_context(module.register_forward_hook(reuse_first_mean))
        rows, columns = (_select_sample_indices(length, sample_size, image.device) for length in image.shape[2:])
        box = Box(0, 0, round_up(len(rows), requirements.multiple), round_up(len(columns), requirements.multiple))
        network(extract_tile(image[:, :, rows[:, None], columns], box, device))
        yield


def _select_sample_indices(length: int, max_count: int, device: torch.device) -> Tensor:
    """Return at most `max_count` indices below `length`: a contiguous run from the center of each grid interval."""
    if length <= max_count:
        return torch.arange(length, device=device)
    run_length = max_count // _MEAN_SAMPLE_GRID_SIZE
    centers = (2 * torch.arange(_MEAN_SAMPLE_GRID_SIZE, device=device) + 1) * length // (2 * _MEAN_SAMPLE_GRID_SIZE)
    return (centers[:, None] - run_length // 2 + torch.arange(run_length, device=device)).flatten()
