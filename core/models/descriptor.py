"""The description of a model: its architecture, how its weights are run, and its loaded network."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

import torch

from ..errors import MoirekitError
from ..networks import NETWORKS
from ..networks.base import ModelKind, Network
from ..removal.subjects import Preprocessing

_MAX_INFERENCE_VALUES = {"second_pass": 16, "pool": 2048, "pitch": 64}
# Declared explicitly, because a dataclass's `__replace__` makes type checkers infer invariance.
NetworkT_co = TypeVar("NetworkT_co", bound=Network, covariant=True)


@dataclass(frozen=True)
class InferenceConfig:
    """What a remover's weights were trained for, stored as `use`. The defaults, format 1's, run one full-image pass.

    Attributes:
        subject: The key of the simulator, or the kind of data, that it was trained on.
        finder: It treats all its input as a screen, so it runs only on detected or masked regions.
        second_pass: The downscale factor of the wide-band stage, or 0 to disable that stage.
        pool: The size in pixels of local average pooling, as in its training crops, or 0 for global pooling.
        pitch: The largest halftone pitch that it supports, in pixels, or 0. A coarser scan is downscaled.
        mosaic: It expects red sites in the even rows and columns, so the input may be shifted by a pixel.
        half_precision: It may run in a 16-bit precision where that is faster.
        cascade: With `mosaic`: the network runs after its demosaicer instead of being replaced by it, and is
            independent of the CFA offset.
    """

    subject: str = "screen"
    finder: bool = False
    second_pass: int = 0
    pool: int = 0
    pitch: int = 0
    mosaic: bool = False
    half_precision: bool = True
    cascade: bool = False

    def __post_init__(self) -> None:
        for name, maximum in _MAX_INFERENCE_VALUES.items():
            if not isinstance(value := getattr(self, name), int) or not 0 <= value <= maximum:
                raise ValueError(f"{name} must be an integer from 0 to {maximum}, not {value!r}")

    @property
    def has_preprocessing(self) -> bool:
        return self.preprocessing is not Preprocessing.NONE

    @property
    def preprocessing(self) -> Preprocessing:
        if self.pitch:
            return Preprocessing.HALFTONE_PITCH
        return Preprocessing.BAYER_ALIGNMENT if self.mosaic else Preprocessing.NONE


@dataclass(frozen=True)
class ModelConfig:
    """The contents of `config.json`.

    Attributes:
        network: A key of `NETWORKS`.
        arguments: The arguments of that network's constructor.
        use: For a remover, how its weights are run.
    """

    network: str
    arguments: dict[str, Any] = field(default_factory=dict)
    use: InferenceConfig = InferenceConfig()

    @property
    def kind(self) -> ModelKind:
        return NETWORKS[self.network].kind

    @overload
    def build(self) -> Network: ...
    @overload
    def build[N: Network](self, expected_type: type[N]) -> N: ...
    def build(self, expected_type: type[Network] = Network) -> Network:
        """Return a new, untrained network. Raise a MoirekitError if it would not be an `expected_type`."""
        network_type = NETWORKS[self.network]
        if not issubclass(network_type, expected_type):
            raise MoirekitError(f"network must be a {expected_type.__name__}, not {self.network}")
        return network_type(**self.arguments)


@dataclass(frozen=True, eq=False)
class Model(Generic[NetworkT_co]):  # noqa: UP046
    """A loaded model. `network` is float32, in evaluation mode and shared between callers: copy it to train it."""

    name: str
    config: ModelConfig
    network: NetworkT_co

    def get_network(self, device: torch.device) -> NetworkT_co:
        """Return `network`, moved to `device` in place so that a host can offload it again."""
        if next(self.network.parameters()).device != torch.empty(0, device=device).device:
            with torch.inference_mode(False):
                self.network.to(device)
        return self.network


ModelSource = Model[Network] | str | Path | None
