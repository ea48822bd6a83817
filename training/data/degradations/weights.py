"""The simulators' mixture weights. A checkpoint records them and checks them on resume. Does not import torch.

A mapping holds relative weights, and a float is a probability. Renaming a field or a key disables its resume check.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

MAX_HALFTONE_PITCH = 8
"""In pixels. `remove` downscales a page whose halftone pitch is larger."""

CONTENT_WEIGHTS: dict[str, float] = {"photo": 66, "screen": 26, "texture": 4, "leaves": 4}
"""The types of clean content in a bank."""

# More periodic texture than for a remover: cloth and façades are the detector's hardest negatives.
_DETECTOR_CONTENT_WEIGHTS = {"photo": 65, "screen": 14, "texture": 17, "leaves": 4}
_MOIRE_TYPE_WEIGHTS = {
    "bands": 0.41,
    "soft bands": 0.05,
    "ragged grid": 0.09,
    "maze": 0.07,
    "dashes": 0.11,
    "lattice": 0.1,
    "close-up": 0.06,
    "stripes": 0.05,
    "refresh": 0.06,
    "grain": 0.05,
    "rings": 0.05,
    "LED rings": 0.025,
}
_PITCH_RANGE_WEIGHTS = {(0.8, 1.5): 0.06, (1.5, 2.2): 0.12, (2.2, 4.5): 0.47, (4.5, MAX_HALFTONE_PITCH + 0.7): 0.35}


@dataclass(frozen=True)
class ScreenWeights:
    """The mixture of the `screen` simulator."""

    moire_types: Mapping[str, float] = field(default_factory=_MOIRE_TYPE_WEIGHTS.copy)
    """A weight for every key of `screen.MOIRE_TYPES`."""
    ring_overlay: float = 0.05
    refresh_overlay: float = 0.1
    partial_screen: float = 0.08
    """The screen covers only part of the image."""


@dataclass(frozen=True)
class PrintWeights:
    """The mixture of the `print` simulator."""

    pitch_ranges: Mapping[tuple[float, float], float] = field(default_factory=_PITCH_RANGE_WEIGHTS.copy)
    """Keyed by the minimum and maximum halftone pitch in pixels."""
    gray: float = 0.33
    one_bit: float = 0.3
    """Among gray pages with a resolved halftone."""
    frequency_modulated: float = 0.11
    unscreened: float = 0.03
    screentone: float = 0.09
    inset: float = 0.15
    """A halftone page has a region of solid color or continuous tone."""
    ordered_dither: float = 0.14
    continuous_tone: float = 0.18
    """Photographic prints and drawings, which have no halftone."""
    pencil: float = 0.35
    """Among continuous-tone pages."""
    embossed: float = 0.45
    """Among continuous-tone pages."""


@dataclass(frozen=True)
class FabricWeights:
    """The mixture of the `fabric` simulator. The remaining samples are demosaiced."""

    clean: float = 0.4
    resized: float = 0.2
    """Downscaled photos and video frames, which show bands without the weave that caused them."""
    rescaled_sensor: float = 0.25
    """A demosaiced photo is resized by a factor of up to 1.5."""
    cloth: float = 0.8
    cloth_when_clean: float = 0.25
    stripes: float = 0.55
    jpeg: float = 0.8


@dataclass(frozen=True)
class NegativeWeights:
    """The mixture of images without a screen. Each probability is conditional on the preceding cases not applying."""

    graphics: float = 0.1
    """Ordered dithers, halftones and graph paper."""
    threads: float = 0.2
    sensor_artifact: float = 0.25


@dataclass(frozen=True)
class DetectorWeights:
    """The mixtures of the detector's clean content, and of its positive and negative samples."""

    content: Mapping[str, float] = field(default_factory=_DETECTOR_CONTENT_WEIGHTS.copy)
    screen: ScreenWeights = field(default_factory=ScreenWeights)
    negative: NegativeWeights = field(default_factory=NegativeWeights)


SimulatorWeights = ScreenWeights | PrintWeights | FabricWeights

DEFAULT_SIMULATOR_WEIGHTS: dict[str, SimulatorWeights] = {
    "screen": ScreenWeights(),
    "print": PrintWeights(),
    "fabric": FabricWeights(),
}
