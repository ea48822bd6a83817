"""The interfaces between networks and the code that runs them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from torch import Tensor, nn

ModelKind = Literal["remover", "finder", "tone", "generator"]


class Network(nn.Module):
    """An architecture that a model directory can name. Its constructor's arguments are JSON values."""

    kind: ClassVar[ModelKind]


@dataclass(frozen=True)
class StagedTiling:
    """The tiling of a `StagedRemover`, whose fine levels can be tiled exactly. Lengths are in pixels of the image.

    Attributes:
        stride: The size of a cell of the core's input.
        halo: The radius of the fine levels' receptive field.
        core_halo: The context that a tile of the core needs.
        core_multiple: The alignment of the core's tiles.
    """

    stride: int
    halo: int
    core_halo: int
    core_multiple: int


@dataclass(frozen=True)
class TilingRequirements:
    """A remover's constraints on its input.

    Attributes:
        multiple: Must divide the height and the width.
        halo: The context that a tile needs, in pixels.
        global_pool_modules: The layers that pool over the whole input. Tiles must share their outputs to agree in tone.
        stages: Set if the network is a `StagedRemover` with fine levels.
    """

    multiple: int
    halo: int
    global_pool_modules: tuple[nn.Module, ...] = ()
    stages: StagedTiling | None = None


class Remover(Network):
    """Maps images in [0, 1], shape (B, 3, H, W), to a list of restored images at full, half and quarter size."""

    kind = "remover"
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    """The constructor's arguments for each named configuration."""
    tiling_requirements: TilingRequirements

    if TYPE_CHECKING:  # nn.Module declares its call as untyped.

        def __call__(self, images: Tensor) -> list[Tensor]: ...

    def set_pooling_window(self, size: int) -> None:
        """Replace global average pooling with local pooling over about `size`×`size` pixels."""
        raise ValueError(f"use.pool must be 0 for {type(self).__name__}, which has no local pooling, not {size}")
