"""The designs of the gratings engine. This module does not import torch."""

from dataclasses import dataclass

GRATING_SHAPES = ("lines", "rings", "rays", "dots", "waves")
GRATING_ORDINALS = ("first", "second", "third")
"""The prefixes of the per-grating parameters, from the bottom layer to the top."""


@dataclass(frozen=True)
class Grating:
    """One periodic layer. Lengths are fractions of the canvas's shorter side, from its center, with y pointing down."""

    shape: str = "lines"
    pitch: float = 0.012
    """The distance between lines. For rays, it is measured at a radius of 0.5."""
    weight: float = 0.4
    """The fraction of the canvas that the grating covers."""
    angle: float = 0
    """Counterclockwise, in degrees."""
    center: complex = 0j
    color: str = "#111111"


@dataclass(frozen=True)
class GratingDesign:
    """Gratings from bottom to top, over `background_color`, which is "none" for transparency."""

    gratings: tuple[Grating, ...]
    background_color: str = "#f6f2e8"


GRATING_PRESETS = {
    "classic": GratingDesign((Grating(angle=88), Grating(pitch=0.0125, angle=93))),
    "two-stones": GratingDesign((Grating("rings", 0.016, center=-0.11), Grating("rings", 0.016, center=0.11))),
    "starburst": GratingDesign(
        (
            Grating("rays", 0.034, 0.42, center=-0.09, color="#e8402a"),
            Grating("rays", 0.034, 0.42, center=0.09, color="#14213d"),
        )
    ),
    "rosette": GratingDesign(
        (
            Grating("dots", 0.02, 0.27, 0, color="#00a0c8"),
            Grating("dots", 0.02, 0.25, 4, color="#e6246e"),
            Grating("dots", 0.02, 0.2, -4, color="#1b1b3a"),
        ),
        "#fffaf0",
    ),
    "silk": GratingDesign(
        (Grating("waves", 0.013, 0.42, 90, color="#e9c46a"), Grating("waves", 0.0138, 0.42, 91, 0.04j, "#e9c46a")),
        "#0d1b2a",
    ),
    "eclipse": GratingDesign(
        (Grating("lines", 0.013, 0.45, color="#ff5a36"), Grating("rings", 0.0138, 0.45, center=0.12j, color="#16161d")),
        "#ffe8c7",
    ),
    "trefoil": GratingDesign(
        tuple(
            Grating("rings", 0.015, 0.24, center=0.07 * 1j ** (4 * index / 3 - 1), color=color)
            for index, color in enumerate(("#ff3d7f", "#2de2e6", "#f9f871"))
        ),
        "#0b0b14",
    ),
    "hidden-picture": GratingDesign((Grating(pitch=0.009, weight=0.46, angle=45),) * 2, "#ffffff"),
}
