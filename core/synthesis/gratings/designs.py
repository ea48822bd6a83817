"""Resolving a preset, a seed and the user's parameters to the design of one frame."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any

from PIL import ImageColor

from ...errors import MoirekitError
from ..coordinates import AnimationTime
from .presets import GRATING_ORDINALS, GRATING_PRESETS, GRATING_SHAPES, Grating, GratingDesign

# The sign with which `twist`, `offset` and `pitch_step` apply to each grating. The first is the fixed reference.
_LAYER_DIRECTIONS = (0, 1, -1)
_OSCILLATION_FREQUENCIES = (0.6, 0.8, 0.5)  # Of the angle, x and y, in radians per second.
_JITTER_DEGREES = 1.5
_MAX_COVERAGE = 0.95


def resolve_design(settings: Mapping[str, Any], seed: int, time: AnimationTime) -> GratingDesign:
    """Apply the user's parameters to a preset.

    Args:
        settings: Resolved parameters.
        seed: 0 gives the preset exactly. Other seeds jitter the positions and angles of the upper gratings.
        time: The frame's time.

    Returns:
        A design with two or three gratings.
    """
    rng = Random(f"design {seed}")
    design = _sample_design(rng) if settings["preset"] == "random" else GRATING_PRESETS[settings["preset"]]
    bottom, top = design.gratings[0], design.gratings[-1]
    default_third = replace(top, angle=2 * bottom.angle - top.angle - 3, center=bottom.center + 0.1j)
    rotation = 1j ** (-settings["angle"] / 90)
    translation = complex(settings["centre_x"], settings["centre_y"])
    gratings = []
    for ordinal, direction, preset in zip(GRATING_ORDINALS, _LAYER_DIRECTIONS, (*design.gratings, None), strict=False):
        shape = settings[f"{ordinal}_shape"]
        if shape == "none" or (shape == "preset" and not preset):
            continue
        base = preset or default_third
        motion_scale = abs(direction)
        jitter_scale = motion_scale if seed else 0
        angle_motion, *center_motion = (
            time.compute_oscillation(frequency, rng.uniform(0, math.tau)) for frequency in _OSCILLATION_FREQUENCIES
        )
        twist = settings["twist"] * direction + jitter_scale * rng.uniform(-_JITTER_DEGREES, _JITTER_DEGREES)
        twist += _JITTER_DEGREES * motion_scale * angle_motion
        offset = settings["offset"] * direction + jitter_scale * rng.uniform(0, 0.03) * 1j ** rng.uniform(0, 4)
        offset += 0.02 * motion_scale * complex(*center_motion)
        shape = base.shape if shape == "preset" else shape
        center = base.center + offset
        if shape == "rings":  # Rings are invariant to rotation about their own center, so twist moves that center.
            center *= 1j ** (-settings["twist"] * direction / 90)
        gratings.append(
            Grating(
                shape=shape,
                pitch=base.pitch * settings["pitch"] * (1 + settings["pitch_step"]) ** direction,
                weight=min(_MAX_COVERAGE, base.weight * settings["line_weight"] * max(1, settings["strength"])),
                angle=base.angle + twist + settings["angle"],
                center=center * rotation + translation,
                color=_parse_color(settings, f"{ordinal}_ink") or base.color,
            )
        )
    is_transparent = settings["paper"].strip().lower() in ("none", "transparent")
    background_color = "none" if is_transparent else _parse_color(settings, "paper")
    return GratingDesign(tuple(gratings), background_color or design.background_color)


def _parse_color(settings: Mapping[str, Any], name: str) -> str:
    """Return the parameter `name` as #rrggbb, or an empty string if it is unset."""
    if not (text := settings[name].strip()):
        return ""
    with suppress(ValueError):
        if len(channels := bytes(ImageColor.getrgb(text))) == 3:
            return f"#{channels.hex()}"
    raise MoirekitError(f"{name} must be an opaque color, such as navy or #ff5a36, got {text!r}")


def _sample_design(rng: Random) -> GratingDesign:
    """Sample a random geometry, with the colors and weights of a random preset."""
    preset = list(GRATING_PRESETS.values())[int(rng.random() * len(GRATING_PRESETS))]
    shape = GRATING_SHAPES[int(rng.random() * len(GRATING_SHAPES))]
    pitch = rng.uniform(0.01, 0.022)
    angle = rng.uniform(0, 180)
    gratings = (
        replace(
            grating,
            shape=shape,
            pitch=pitch * rng.uniform(0.96, 1.04),
            angle=angle + rng.uniform(-4, 4),
            center=rng.uniform(0.02, 0.12) * 1j ** rng.uniform(0, 4),
        )
        for grating in preset.gratings
    )
    return GratingDesign(tuple(gratings), preset.background_color)
